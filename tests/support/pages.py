"""The manual's pages and their code. `run` runs a page's Python as the main program, in the current folder.

A page's blocks share one namespace, which `page_setups` may fill first. A `text` block directly behind one is what it
must print, where `...` stands for anything. `<!-- not run: REASON -->` on the line before one leaves it out.
"""

import contextlib
import doctest
import io
import re
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [path.relative_to(ROOT).as_posix() for path in sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])]
FENCE = re.compile(r"(?ms)^(?:<!-- not run: (?P<excuse>[^\n]+) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```\n")


class Block(NamedTuple):
    page: str
    line: int
    language: str
    code: str
    excuse: str | None
    output: str | None

    def compiled(self):
        return compile("\n" * (self.line - 1) + self.code, ROOT / self.page, "exec")


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, *languages):
    text = text_of(page)
    for match in FENCE.finditer(text):
        if not languages or match["language"] in languages:
            behind = FENCE.match(text, match.end() + 1)
            output = behind["code"] if behind and behind["language"] == "text" else None
            line = text.count("\n", 0, match.start("code")) + 1
            yield Block(page, line, match["language"], match["code"], match["excuse"], output)


def run(page):
    from support import page_setups

    setup = getattr(page_setups, Path(page).stem.replace("-", "_"), None)
    with contextlib.ExitStack() as stack:
        namespace = vars(sys.modules["__main__"])  # where pickle and a loader's workers look for the page's classes
        namespace |= setup(stack) if setup else {}
        for block in blocks(page, "python"):
            if block.excuse is None:
                with contextlib.redirect_stdout(io.StringIO()) as printed:
                    exec(block.compiled(), namespace)
                found = printed.getvalue()
                if block.output and not doctest.OutputChecker().check_output(block.output, found, doctest.ELLIPSIS):
                    sys.exit(f"{page}, line {block.line}: the block prints\n{found}but the page shows\n{block.output}")

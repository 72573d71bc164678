import os
import posixpath
import re
import shlex
import shutil
import subprocess
import sys

import click
import pytest
from support.pages import FENCE, PAGES, ROOT, blocks, text_of

from danlu import _cli

TRANSLATED = [page for page in PAGES if page.endswith(".zh-CN.md")]
WITH_PYTHON = [page for page in PAGES if page not in TRANSLATED and any(blocks(page, "python"))]


def prose(page):
    return FENCE.sub("", text_of(page))


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub("`[^`\n]*`", "", prose(page)))


@pytest.mark.parametrize("page", WITH_PYTHON)
def test_the_python_of_a_page_runs_and_prints_what_the_page_shows(page, tmp_path):
    for block in blocks(page, "python"):
        block.compiled()
    path = os.pathsep.join([str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "TORCH_HOME": str(tmp_path)}
    command = [sys.executable, "-c", f"__import__('support.pages').pages.run({page!r})"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8", timeout=240)
    if done.returncode:
        pytest.fail(done.stderr[-4000:], pytrace=False)


def test_few_blocks_are_left_out():
    every = [block for page in WITH_PYTHON for block in blocks(page, "python")]
    assert len([block for block in every if block.excuse]) <= len(every) / 10


@pytest.mark.skipif(not shutil.which("c++"), reason="no compiler")
def test_the_kernel_of_the_worked_example_compiles(tmp_path):
    for block in blocks("docs/extending.md", "cpp"):
        file = tmp_path / block.code.split()[1]  # its first line names it
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(block.code)
    command = ["c++", "-std=c++20", "-fsyntax-only", "-Inative", f"-I{ROOT}/native", "native/kernels/discounting.cpp"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def shown_commands(page):
    """The words of each command, in a shell block or between backticks."""
    lines = [line for block in blocks(page, "sh", "") for line in block.code.replace("\\\n", " ").splitlines()]
    for text in lines + re.findall("`([^`]+)`", prose(page)):
        for part in re.split(r"&&|\|", re.sub(r"(^|\s)#.*", "", text)):
            if found := re.match(r"(?s)\s*(?:\w+=\S* |mpiexec -n \w+ )*((?:danlu|make|python)\s+\S.*)", part):
                yield shlex.split(found[1].replace("'", ""))


def flags_of(command):
    options = command.get_params(click.Context(command))
    return {flag: p for p in options if isinstance(p, click.Option) for flag in (*p.opts, *p.secondary_opts)}


def faults_of(program, *words):
    if program == "make":
        targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
        yield from (f"no target {word}" for word in words if re.fullmatch("[a-z][a-z-]*", word) and word not in targets)
    elif program == "python":
        script, *rest = words
        if script.startswith(("examples/", "benchmarks/", "tools/")) and script.endswith(".py"):
            source = (ROOT / script).read_text(encoding="utf-8")
            if "command_line(" in source:  # The benchmarks share some options.
                source += (ROOT / "benchmarks/harness.py").read_text(encoding="utf-8")
            yield from (f"no flag {w}" for w in rest if w.startswith("--") and w.partition("=")[0] not in source)
    elif words[0] not in (*_cli.main.commands, "COMMAND", "--version", "--help"):
        yield "no such command"
    elif words[0] in _cli.main.commands.keys() - {"run"}:  # which passes everything on
        flags, rest = flags_of(_cli.main.commands[words[0]]), iter(words[1:])
        for word in rest:
            if not word.startswith("-"):
                if words[0] == "launch":  # The rest is the script's.
                    return
            elif (option := flags.get(word.partition("=")[0])) is None:
                yield f"no flag {word}"
            elif not option.is_flag and "=" not in word:
                next(rest, None)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_of_a_page_exist_with_their_flags(page):
    assert [f"{' '.join(words)}: {fault}" for words in shown_commands(page) for fault in faults_of(*words)] == []


@pytest.mark.parametrize("line", ["danlu serve run --prot 1", "danlu launch -n 2 -x a.py", "danlu trian", "make tset"])
def test_a_wrong_command_is_noticed(line):
    assert len(list(faults_of(*line.split()))) == 1


@pytest.mark.parametrize(("page", "command"), [("docs/training.md", "train"), ("docs/serving.md", "serve")])
def test_a_table_of_options_has_those_of_its_command(page, command):
    listed = set(re.findall(r"(?m)^\| `(--[\w-]+)`", text_of(page)))
    flags = flags_of(_cli.main.commands[command])
    assert listed <= flags.keys()
    assert {flags[flag] for flag in listed} == {p for p in flags.values() if p.expose_value and not p.required}


@pytest.mark.parametrize("page", PAGES)
def test_the_links_of_a_page_lead_to_files_of_the_repository(page):
    paths = [link.partition("#")[0] for link in links(page) if "://" not in link]
    assert [path for path in paths if not (ROOT / posixpath.dirname(page) / path).exists()] == []


@pytest.mark.parametrize("page", TRANSLATED)
def test_a_translation_has_the_code_figures_and_links_of_its_original(page):
    """Comments are translated. A number that the original spells as a word is a word in the translation too."""

    def facts(page):
        return {
            "code": [(block.language, re.sub(r" +# .*", "", block.code)) for block in blocks(page)],
            "figures": [sorted(re.findall(r"\d+(?:[.,]\d+)*", part)) for part in re.split(r"(?m)^#+ ", prose(page))],
            "links": sorted(link.replace(".zh-CN", "") for link in links(page)),
        }

    assert facts(page) == facts(page.replace(".zh-CN", ""))

"""What MkDocs needs beyond docs/: the READMEs, the API reference, linked source files and a search index for file://.

The pages link as they do in the repository. A link that leaves docs/ is led to a copy of its target in the site.
"""

import html
import json
import posixpath
import re
import sys
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
HOMES = {"README.md": "index.md", "README.zh-CN.md": "index.zh-CN.md"}
_LINK = re.compile(r"(?ms)^```.*?^```|`[^`\n]*`|(?<=\]\()(?P<path>[^:()#\s]+)(?=[#)])")
_HEADING = re.compile(r'<h[1-6] id="([^"]+)">(.*?)</h[1-6]>')
_sections: dict[str, list[list[str]]] = {}  # by page: each one's address, title, page's title and text


def on_files(files: Files, config: MkDocsConfig) -> Files:
    sys.path[:0] = [str(ROOT / "tools"), str(ROOT / "tools/manual")]
    try:
        import reference
    finally:
        del sys.path[:2]

    def add(uri: str, text: str, listed: bool) -> None:
        if old := files.get_file_from_path(uri):
            files.remove(old)
        inclusion = InclusionLevel.INCLUDED if listed else InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, uri, content=text, inclusion=inclusion))

    _sections.clear()
    wanted: set[str] = set()
    for path in [*HOMES, *(f"docs/{file.src_uri}" for file in files.documentation_pages())]:
        text = _relinked((ROOT / path).read_text(encoding="utf-8"), path, wanted)
        add(_place(path), text.replace("<!-- modules: listed in the built manual -->", reference.contents()), True)
    for path in sorted(wanted):
        for uri, text in _copies(path).items():
            add(uri, text, False)
    for uri, text in reference.pages().items():
        add(uri, text, False)
    return files


def _place(path: str) -> str:
    """Where a path of the repository is in the site."""
    return HOMES.get(path) or (path.removeprefix("docs/") if path.startswith("docs/") else f"source/{path}.md")


def _relinked(text: str, page: str, wanted: set[str]) -> str:
    """A page with its links as the site needs them. Targets outside the site that exist are added to `wanted`."""

    def moved(match: re.Match[str]) -> str:
        if match["path"] is None:  # code
            return match[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(page), match["path"]))
        if _place(target).startswith("source/") and (ROOT / target).exists():
            wanted.add(target)
        return posixpath.relpath(_place(target), posixpath.dirname(_place(page)) or ".")

    return _LINK.sub(moved, text)


def _copies(path: str) -> dict[str, str]:
    """The page of a source file; or that of a folder, with those of the Python and C++ files in it."""
    source = ROOT / path
    if source.is_file():
        language = {".py": "python", ".cpp": "cpp", ".h": "cpp", ".toml": "toml"}.get(source.suffix, "text")
        return {_place(path): f"# {path}\n\n````{language}\n{source.read_text(encoding='utf-8')}\n````\n"}
    names = sorted(file.name for file in source.iterdir() if file.suffix in (".py", ".cpp", ".h"))
    pages = {uri: text for name in names for uri, text in _copies(f"{path}/{name}").items()}
    return pages | {_place(path): f"# {path}\n\n" + "".join(f"- [`{n}`]({source.name}/{n}.md)\n" for n in names)}


def on_page_content(content: str, page: Page, **_: object) -> str:
    if not page.url.startswith("source/"):
        _, *parts = _HEADING.split(content)
        _sections[page.url] = [
            [f"{page.url}#{anchor}", _text(title), _text(parts[1]), _text(body)]
            for anchor, title, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
        ]
    return content.replace("<table>", '<div class="table"><table>').replace("</table>", "</table></div>")


def _text(markup: str) -> str:
    spaced = re.sub(r"</(p|pre|td|th|li)>", " ", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())


def on_post_build(config: MkDocsConfig) -> None:
    """The index of search.js. A page under file:// may load a script, but not the JSON of MkDocs' own search."""
    every = [section for sections in _sections.values() for section in sections]
    Path(config.site_dir, "sections.js").write_text(f"window.sections = {json.dumps(every)};\n", encoding="ascii")

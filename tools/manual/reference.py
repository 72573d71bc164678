"""The API reference, from the live objects, since a decorator derives most of the operators' forms.

Run this file to list the public functions and classes that have no docstring.
"""

import enum
import functools
import html
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))

import public_names as public

from danlu import _cli

_ON_THEIR_OWN = {"danlu.Tensor"}  # classes that fill a page


def docstring(value: Any) -> str:
    """A function's, a class's or a property's own. Not that of a value's type, nor one that Python made up."""
    value = getattr(value, "__func__", None) or getattr(value, "fget", None) or value
    if inspect.isclass(value):
        text = vars(value).get("__doc__") or ""
        return "" if text.startswith((f"{value.__name__}(", "An enumeration.")) else inspect.cleandoc(text)
    return inspect.cleandoc(value.__doc__ or "") if inspect.isfunction(inspect.unwrap(value)) else ""


def _prose(text: str) -> str:
    """A docstring as HTML. Only backticks and indented blocks are markup: `*` and `_` belong to formulas."""
    blocks = []
    for block in filter(None, re.split(r"\n\s*\n", text)):
        escaped = html.escape(block, quote=False)
        if block.startswith("  "):
            blocks.append(f"<pre>{textwrap.dedent(escaped)}</pre>")
        else:
            blocks.append("<p>" + re.sub("`([^`]+)`", r"<code>\1</code>", escaped) + "</p>")
    return "".join(blocks)


def _default(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    text = getattr(value, "__name__", None) or repr(value)
    return "..." if "<" in text or len(text) > 60 else text


def _call(name: str, value: Any, owner: type | None = None) -> str:
    signature = public.parameters(value, owner)
    return html.escape(name + ("" if signature is None else public.spelled(signature, _default)), quote=False)


@functools.cache
def _paths() -> dict[str, list[public.Name]]:
    """All the names of each thing, by its home."""
    found: dict[str, list[public.Name]] = {}
    for name in public.public_names():
        found.setdefault(name.home, []).append(name)
    return found


def _page_of(home: str) -> str:
    return home if home in _ON_THEIR_OWN else home.rpartition(".")[0]


def _link(home: str, text: str) -> str:
    return f'<a href="{_page_of(home)}.html#{home}"><code>{text}</code></a>'


def _section(level: int, path: str, title: str, body: str) -> str:
    return f'{"#" * level} `{title}` {{ #{path} }}\n\n<div class="entry">{body}</div>\n'


def _entry(name: public.Name, level: int = 2) -> Iterator[str]:
    value, notes, members = name.value, [], {}
    if others := [f"<code>{other.path}</code>" for other in _paths()[name.home] if other is not name]:
        notes.append(f"Also {', '.join(others)}.")
    if inspect.isclass(value) and value.__module__ != "builtins":
        homes, members = public.class_homes(), public.members(value)
        bases = [_link(homes[b], b.__name__) if b in homes else b.__name__ for b in public.public_bases(value)]
        notes += [f"A subclass of {', '.join(bases)}."] if bases else []
        if bare := [f"<code>{_call(key, x, value)}</code>" for key, x in members.items() if not docstring(x)]:
            notes.append(f"It has {', '.join(bare)}.")
    signature = f'<pre class="signature">{"class " * inspect.isclass(value)}{_call(name.name, value)}</pre>'
    facts = f'<p class="facts">{" ".join(notes)}</p>' if notes else ""
    yield _section(level, name.path, name.path, signature + _prose(docstring(value)) + facts)
    for key, member in members.items():
        if text := docstring(member):
            body = f'<pre class="signature">{_call(key, member, value)}</pre>{_prose(text)}'
            yield _section(level + 1, f"{name.path}.{key}", f"{name.name}.{key}", body)


def _is_described(name: public.Name) -> bool:
    return inspect.isclass(name.value) or public.parameters(name.value) is not None


@functools.cache
def _modules() -> dict[str, list[public.Name]]:
    """Those that are the home of something, with all their names. The others only repeat names at PyTorch's paths."""
    found: dict[str, list[public.Name]] = {}
    for name in public.public_names():
        found.setdefault(name.module, []).append(name)
    return {module: names for module, names in found.items() if any(name.home == name.path for name in names)}


def _module_page(module: str, names: list[public.Name]) -> Iterator[str]:
    own = [name for name in names if _page_of(name.home) == module and name.home == name.path]
    body = _prose(inspect.cleandoc(sys.modules[module].__doc__ or ""))
    if values := [f"<code>{name.name}</code>" for name in own if not _is_described(name)]:
        body += f"<p>Values: {', '.join(values)}.</p>"
    if elsewhere := [_link(name.home, name.name) for name in names if _page_of(name.home) != module]:
        body += f"<p>Described elsewhere: {', '.join(elsewhere)}.</p>"
    yield _section(1, module, module, body)
    for name in filter(_is_described, own):
        yield from _entry(name)


def _commands() -> Iterator[str]:
    yield "# The command's options\n"
    for name, command in sorted(_cli.main.commands.items()):
        text = command.get_help(click.Context(command, info_name=f"danlu {name}", terminal_width=100))
        yield f"## danlu {name}\n\n```text\n{text}\n```\n"


def pages() -> dict[str, str]:
    """The Markdown of each page, by its path in the site."""
    found = {module: _module_page(module, names) for module, names in _modules().items()}
    found |= {name.path: _entry(name, level=1) for name in public.public_names() if name.path in _ON_THEIR_OWN}
    return {f"api/{name}.md": "\n".join(parts) for name, parts in (found | {"commands": _commands()}).items()}


@functools.cache
def contents() -> str:
    """The table that leads to the pages."""
    about = {module: sys.modules[module].__doc__ or "" for module in _modules()}
    about |= {name.path: docstring(name.value) for name in public.public_names() if name.path in _ON_THEIR_OWN}
    rows = ["| module | holds |", "|---|---|", "| [the command](api/commands.md) | Every option of `danlu`. |"]
    for name, text in sorted(about.items()):
        first = " ".join(text.partition("\n\n")[0].split()).replace("|", "\\|")
        rows.append(f"| [`{name}`](api/{name}.md) | {first} |")
    return "\n".join(rows)


if __name__ == "__main__":
    for name in public.public_names():
        if name.home == name.path and _is_described(name) and not docstring(name.value):
            print(name.path)

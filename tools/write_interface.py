"""Write tests/stability/interface.txt, the record of the public interface. docs/stability.md gives the rules.

It refuses to record a change that breaks programs, unless it is given `--break`. `--check` only compares.
"""

import functools
import importlib
import inspect
import itertools
import re
import sys
import textwrap
from collections.abc import Iterator
from inspect import Parameter
from pathlib import Path
from typing import Any

import click
import public_names as public

from danlu import _cli
from danlu.serve._app import ROUTES

RECORD = Path(__file__).parents[1] / "tests/stability/interface.txt"
HEADER = """\
# The public interface, written by tools/write_interface.py. Do not edit.
# `x=` has a default. A class has its bases after `<`, and then its members. `from M:` lists names that are M's.
"""
_ENTRY = re.compile(r"(\w+)(\(.*\))?(?: < (.*))?")


def describe() -> str:
    """The record of today's interface."""
    lines = [HEADER.rstrip()]
    by_module = {module: list(names) for module, names in itertools.groupby(public.public_names(), lambda n: n.module)}
    for module in public.module_names():
        lines += [f"[{module}]", *_module_lines(by_module.get(module, []))]
    lines += ["[commands]", *_command_lines(_cli.main, "danlu")]
    lines += ["[routes]", *sorted(f"{method} {path}" for method, path, _ in ROUTES)]
    return "\n".join([*lines, ""])


def _module_lines(names: list[public.Name]) -> Iterator[str]:
    borrowed: dict[str, list[str]] = {}
    for name in names:
        module, _, called = name.home.rpartition(".")
        if name.home != name.path:
            borrowed.setdefault(module, []).append(name.name if called == name.name else f"{name.name}={called}")
        elif inspect.isclass(cls := name.value) and cls.__module__ != "builtins":
            bases = [public.class_homes().get(base, f"builtins.{base.__name__}") for base in public.public_bases(cls)]
            yield _entry(name.name, cls) + (f" < {' '.join(bases)}" if bases else "")
            yield from (f"  {_entry(key, value, cls)}" for key, value in public.members(cls).items())
        else:
            yield _entry(name.name, name.value)
    for module, words in sorted(borrowed.items()):
        yield from (f"from {module}: {line}" for line in textwrap.wrap(" ".join(words), 100))


def _entry(name: str, value: Any, owner: type | None = None) -> str:
    signature = public.parameters(value, owner)
    return name if signature is None else name + public.spelled(signature)


def _command_lines(command: click.Command, path: str) -> Iterator[str]:
    """A command's arguments are written as parameters, and each of its flags has a line."""
    arguments = [
        Parameter(p.name, Parameter.VAR_POSITIONAL)
        if p.nargs < 0
        else Parameter(p.name, Parameter.POSITIONAL_ONLY, default=Parameter.empty if p.required else None)
        for p in command.params
        if isinstance(p, click.Argument)
    ]
    options = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
    arguments += [Parameter(p.name, Parameter.KEYWORD_ONLY) for p in options if p.required]
    yield path + public.spelled(sorted(arguments, key=lambda p: p.kind))
    yield from sorted(
        f"{path} {flag}{' VALUE' * (not p.is_flag)}" for p in options for flag in p.opts + p.secondary_opts
    )
    for name, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield from _command_lines(subcommand, f"{path} {name}")


def sections(record: str) -> dict[str, list[str]]:
    parts = re.split(r"(?m)^\[(.+)\]\n", record)
    return {name: body.splitlines() for name, body in zip(parts[1::2], parts[2::2], strict=True)}


def breaks(record: str) -> list[str]:
    """Each way in which a program that was written against `record` would fail today."""
    recorded = sections(record)
    found = list(_command_breaks(recorded.pop("commands", [])))
    routes = {f"{method} {path}" for method, path, _ in ROUTES}
    found += [f"{route}: the route is gone" for route in recorded.pop("routes", []) if route not in routes]
    promises = dict(_promises(recorded))
    for path, (signature, bases) in promises.items():
        if _lookup(path) is not None:
            found += [f"{path}: {fault}" for fault in _faults(path, signature, bases)]
        elif (parent := path.rpartition(".")[0]) not in promises or _lookup(parent) is not None:
            found.append(f"{path}: the name is gone")
    return found


def _command_breaks(recorded: list[str]) -> Iterator[str]:
    today = {line.partition("(")[0]: line for line in _command_lines(_cli.main, "danlu")}
    for line in recorded:
        name = line.partition("(")[0]
        if name not in today:
            yield f"{name}: the command or flag is gone"
        elif name != line:
            old, new = (_parsed(text.removeprefix(name)) for text in (line, today[name]))
            yield from (f"{name}: {fault}" for fault in incompatibilities(old, new))


def _promises(recorded: dict[str, list[str]]) -> Iterator[tuple[str, tuple[str | None, str | None]]]:
    """Each path, with the signature and the bases that were recorded for it or for the name that it repeats."""
    own: dict[str, tuple[str | None, str | None]] = {}
    repeated = {}
    for module, lines in recorded.items():
        own[module], parent = (None, None), module
        for line in lines:
            if line.startswith("from "):
                home, *words = line.removeprefix("from ").replace(":", "").split()
                repeated |= {f"{module}.{w.partition('=')[0]}": f"{home}.{w.rpartition('=')[2]}" for w in words}
                continue
            name, signature, bases = _ENTRY.fullmatch(line.strip()).groups()
            path = f"{parent}.{name}" if line.startswith(" ") else (parent := f"{module}.{name}")
            own[path] = signature, bases
    yield from own.items()
    for path, home in repeated.items():
        same = _lookup(path) is not None and _lookup(home) is not None and _lookup(path)[0] is _lookup(home)[0]
        yield path, (None, None) if same else own[home]


def _lookup(path: str) -> tuple[Any, type | None] | None:
    """Today's value at a path, with the class that it is a member of; None if there is none.

    As in Python, a function hides a module of its name, such as `nn.utils.weight_norm`, but not the names in that.
    """
    parent, _, name = path.rpartition(".")
    if (module := _module(parent)) is not None and hasattr(module, name):
        return getattr(module, name), None
    if (module := _module(path)) is not None:
        return module, None
    if not parent or (outer := _lookup(parent)) is None or not inspect.isclass(cls := outer[0]):
        return None
    for holder in (*map(vars, cls.__mro__), getattr(cls, "__members__", {}), getattr(cls, "__dataclass_fields__", {})):
        if name in holder:
            return holder[name], cls
    return None


@functools.cache
def _module(path: str) -> Any:
    return importlib.import_module(path) if path in _module_names() or path == "builtins" else None


_module_names = functools.cache(public.module_names)


def _faults(path: str, signature: str | None, bases: str | None) -> Iterator[str]:
    value, owner = _lookup(path)
    for base in (bases or "").split():
        if (found := _lookup(base)) and not (inspect.isclass(value) and issubclass(value, found[0])):
            yield f"it is no longer a subclass of {base}"
    if signature is None:
        return
    if (today := public.parameters(value, owner)) is None:
        yield f"it was called as {signature}, and now has no signature"
    elif public.spelled(today) != signature:
        for fault in incompatibilities(_parsed(signature), today):
            yield f"{fault}. It took {signature}, and now takes {public.spelled(today)}"


def _parsed(signature: str) -> list[Parameter]:
    found: list[Parameter] = []
    kind = Parameter.POSITIONAL_OR_KEYWORD
    for word in signature.strip("()").replace(",", " ").split():
        if word == "/":
            found = [p.replace(kind=p.POSITIONAL_ONLY) for p in found]
        elif word.startswith("**"):
            found.append(Parameter(word[2:], Parameter.VAR_KEYWORD))
        elif word.startswith("*"):
            found += [Parameter(word[1:], Parameter.VAR_POSITIONAL)] if word[1:] else []
            kind = Parameter.KEYWORD_ONLY
        else:
            found.append(Parameter(word.rstrip("="), kind, default=None if word.endswith("=") else Parameter.empty))
    return found


def incompatibilities(old: list[Parameter], new: list[Parameter]) -> Iterator[str]:
    """Why a call that fitted the parameters `old` might not fit `new`, or might mean something else."""
    positional = [p for p in new if p.kind < p.VAR_POSITIONAL]
    by_name = {p.name: p for p in new if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    matched = set()
    for place, p in enumerate(old):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            if not any(q.kind is p.kind for q in new):
                yield f"{p} is gone"
            elif p.kind is p.VAR_POSITIONAL and len(positional) > place:
                yield f"`{positional[place].name}` now stands before {p}"
            continue
        there = positional[place] if place < len(positional) else None
        now = there if p.kind is p.POSITIONAL_ONLY else by_name.get(p.name)
        if now is None:
            yield f"the argument `{p.name}` is gone"
            continue
        matched.add(now.name)
        if p.kind is p.POSITIONAL_OR_KEYWORD and now is not there:
            yield f"the argument `{p.name}` has left position {place + 1}"
        if p.default is not p.empty and now.default is now.empty:
            yield f"the argument `{p.name}` has lost its default"
    for q in new:
        if q.name not in matched and q.default is q.empty and q.kind not in (q.VAR_POSITIONAL, q.VAR_KEYWORD):
            yield f"the new argument `{q.name}` has no default"


def main() -> None:
    record = RECORD.read_text(encoding="utf-8")
    if "--break" not in sys.argv and (faults := breaks(record)):
        advice = "Keep the old form working. If the break is meant, run tools/write_interface.py --break."
        sys.exit("\n  ".join(["These changes break programs that work today:", *faults]) + f"\n{advice}")
    if (today := describe()) == record:
        return
    if "--check" in sys.argv:
        print(f"{RECORD.name}: the interface has grown, and nothing breaks. Run tools/write_interface.py to record it.")
    else:
        RECORD.write_text(today, encoding="utf-8")


if __name__ == "__main__":
    main()

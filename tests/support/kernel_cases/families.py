"""A family is a function that makes one random call, and the kernels that its calls together must reach."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from danlu._devices.cpu.backend import RULES

SOURCES = Path(__file__).parents[3] / "native/kernels"


class Family(NamedTuple):
    call: Callable  # takes a `Draw`, and returns the results whose gradients are wanted
    cases: int
    rules: list[str]  # modules of `_devices/cpu`
    sources: list[str]  # folders and files of `native/kernels`, without a suffix

    def primitives(self):
        return {primitive for primitive in RULES if rule_module(primitive) in self.rules}

    def kernel_classes(self):
        return {name for source, name in kernel_classes() if source in self.sources}


FAMILIES = {}


def family(cases, rules="", sources=""):
    def register(call):
        FAMILIES[call.__name__] = Family(call, cases, rules.split(), sources.split())
        return call

    return register


def rule_module(primitive):
    return RULES[primitive].__module__.rpartition(".")[2]


def source_of(path):
    return Path(path.relative_to(SOURCES).parts[0]).stem


def kernel_classes():
    """The source and the name of each C++ class that derives from `Kernel`, and from which no other derives."""
    classes = [
        (source_of(path), name, set(re.findall(r"\w+", bases)))
        for path in SOURCES.rglob("*.*")
        for name, bases in re.findall(r"^(?:class|struct) (\w+)(?: final)?\s+: ([^{]+)\{", path.read_text(), re.M)
    ]
    kernels = {"Kernel", "Producing"}  # The second derives from its template's argument.
    while more := {name for _, name, bases in classes if bases & kernels} - kernels:
        kernels |= more
    parents = set().union(*[bases for _, _, bases in classes])
    return {(source, name) for source, name, bases in classes if bases & kernels and name not in parents}

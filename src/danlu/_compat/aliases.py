"""Makes `torch.X` the very module `danlu.X`, and `torchvision.X` the module `danlu.vision.X`."""

import importlib
import importlib.util
import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NamedTuple

from danlu._compat import placeholders
from danlu.torch_version import TorchVersion


class Package(NamedTuple):
    served_by: str
    version: str


# The longer prefix comes first, so that `danlu.vision` is never taken for `torch.vision`.
PACKAGES = {"torchvision": Package("danlu.vision", "0.29.1"), "torch": Package("danlu", "2.14.1")}


def alias_spec(name: str) -> ModuleSpec:
    """How to import `name`, a module of a served package. Raises if danlu lacks it, so no other finder is asked."""
    placeholders.install()
    root, dot, rest = name.partition(".")
    target = importlib.util.find_spec(PACKAGES[root].served_by + dot + rest)
    if target is None:
        raise ModuleNotFoundError(f"No module named {name!r}: danlu, which serves {root}, does not have it", name=name)
    spec = ModuleSpec(name, AliasLoader(target.name), origin=target.origin)
    spec.submodule_search_locations = target.submodule_search_locations
    return spec


class AliasLoader(Loader):
    """Puts an existing module into `sys.modules` under a second name, and leaves its own name and spec alone."""

    def __init__(self, target: str) -> None:
        self.target = target

    def exec_module(self, module: ModuleType) -> None:
        served = sys.modules[module.__name__] = importlib.import_module(self.target)
        if module.__name__ in PACKAGES:
            vars(served)["__version__"] = TorchVersion(PACKAGES[module.__name__].version)
        if module.__name__ == "torch":  # libraries recognise a tensor by "torch" in the name of its type
            served.Tensor.__module__, served.nn.Parameter.__module__ = "torch", "torch.nn.parameter"
        alias_loaded_modules()


def alias_loaded_modules() -> None:
    """Give every loaded module its second name.

    Importing a module binds it to its parent's attribute. Under a new name that would happen a second time, and
    replace the function `nn.utils.weight_norm` by the module of the same name.
    """
    for name, module in list(sys.modules.items()):
        for alias, (prefix, _) in PACKAGES.items():
            if name == prefix or name.startswith(prefix + "."):
                if alias in sys.modules:
                    sys.modules.setdefault(alias + name[len(prefix) :], module)
                break

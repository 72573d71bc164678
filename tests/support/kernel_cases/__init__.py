"""Random calls of every native kernel. Each module but `draws`, `families` and `shadow` defines some families."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

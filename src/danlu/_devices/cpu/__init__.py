"""The CPU back end. Most modules here hold the rules of one family of kernels; importing them registers those."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

"""The compiled engine: loads the module of the best instruction set and offers its names as this package's.

`__init__.pyi` describes those names, and each family of kernels has a stub beside it.
"""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def _load(name: str) -> ModuleType:
    try:
        return import_module(f"{__name__}._{name}")
    except ModuleNotFoundError as error:
        raise ImportError(
            f"danlu's compiled modules for Python {sys.version_info.major}.{sys.version_info.minor} are not in "
            f"{os.path.dirname(__file__)}. In a checkout, build them with `make build`, or run `pip install .` and "
            "keep `src` off the import path."
        ) from error


def _choose(supported: list[str], built: list[str]) -> str:
    asked = os.environ.get("DANLU_ISA", "").strip().lower()
    if asked and asked not in supported:
        raise ImportError(
            f"DANLU_ISA asks for {asked!r}, but this machine runs only {', '.join(supported)}. "
            "Set it to one of those, or unset it to get the fastest."
        )
    for name in [asked] if asked else reversed(supported):
        if name in built:
            return name
    need = f"DANLU_ISA asks for {asked!r}" if asked else f"this machine runs only {', '.join(supported)}"
    raise ImportError(
        f"{need}, but this build of danlu holds {', '.join(built) or 'no instruction set'}. "
        "Build or install it again with DANLU_ISAS=all in the environment."
    )


def _adopt(module: ModuleType) -> None:
    for name, value in vars(module).items():
        if not name.startswith("_"):
            globals()[name] = value
            if isinstance(value, ModuleType):
                sys.modules[f"{__name__}.{name}"] = value


_features = _load("features")
_supported = _features.supported.split()
# A module that the last build does not name was left by an earlier one, and may not fit the Python code any more.
_built = [name for name in _features.built.split() if find_spec(f"{__name__}._{name}")]
available_isas = tuple(name for name in _supported if name in _built)
isa = _choose(_supported, _built)
_adopt(_load(isa))

"""Sets of pretrained weights, and the register of models by name."""

import fnmatch
import importlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from types import ModuleType
from typing import Any, TypeVar

from danlu import nn
from danlu.vision.models import _sources
from danlu.vision.models._preprocessing import described_by

_F = TypeVar("_F", bound=Callable[..., nn.Module])

_BUILDERS: dict[str, Callable[..., nn.Module]] = {}
_WEIGHTS: dict[Callable[..., nn.Module], type["WeightsEnum"]] = {}


@dataclass(eq=False)
class Weights:
    """Where a set of weights is, what makes its preprocessing (`transforms()`), and facts such as its `categories`."""

    url: str
    transforms: Callable[..., Any]
    meta: dict[str, Any]

    def get_state_dict(self, progress: bool = True) -> dict[str, Any]:
        return _sources.read(self.url, progress)


class WeightsEnum(Enum):
    """The published weights of one model. Each member's value is a `Weights`."""

    value: Weights

    @classmethod
    def verify(cls, obj: Any) -> Any:
        """The member that `obj` is or names, or None for None."""
        if isinstance(obj, str):
            if (name := obj.removeprefix(f"{cls.__name__}.")) not in cls.__members__:
                raise KeyError(f"{cls.__name__} has no {obj!r}. It has {', '.join(cls.__members__) or 'no members'}.")
            return cls[name]
        if obj is None or isinstance(obj, cls):
            return obj
        raise TypeError(f"weights must be one of {cls.__name__}, but got {obj!r}.")

    def get_state_dict(self, progress: bool = True, check_hash: bool = True, **kwargs: Any) -> dict[str, Any]:
        """Fetch the weights. Further arguments are those of `hub.load_state_dict_from_url`."""
        return _sources.read_published(self.url, progress, check_hash, **kwargs)

    @property
    def url(self) -> str:
        return self.value.url

    @property
    def transforms(self) -> Callable[..., Any]:
        return self.value.transforms

    @property
    def meta(self) -> dict[str, Any]:
        return self.value.meta

    def __repr__(self) -> str:
        return str(self)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return getattr, (type(self), self.name)  # A copy of the value would match no member.


def register_model(name: str | None = None, weights: type[WeightsEnum] | None = None) -> Callable[[_F], _F]:
    """Decorate a function that builds a model, so that `get_model` finds it and `get_model_weights` its `weights`."""

    def register(build: _F) -> _F:
        if _BUILDERS.setdefault(name or build.__name__, build) is not build:
            raise ValueError(f"register_model: there is a model called {name or build.__name__!r} already.")
        if weights is not None:
            _WEIGHTS[build] = weights
        return build

    return register


def _register_detectors() -> None:
    importlib.import_module("danlu.vision.models.detection")


def list_models(
    module: ModuleType | None = None,
    include: Iterable[str] | str | None = None,
    exclude: Iterable[str] | str | None = None,
) -> list[str]:
    """The sorted names of the models of a package, or of all. `include` and `exclude` are patterns such as `res*`."""
    _register_detectors()
    names = {
        name
        for name, build in _BUILDERS.items()
        if module is None or build.__module__.rpartition(".")[0] == module.__name__
    }

    def matching(patterns: Iterable[str] | str) -> set[str]:
        listed = [patterns] if isinstance(patterns, str) else patterns
        return {name for pattern in listed for name in fnmatch.filter(names, pattern)}

    return sorted(matching(include or "*") - matching(exclude or ()))


def get_model_builder(name: str) -> Callable[..., nn.Module]:
    """The function that builds the model called `name`, in any case of letters."""
    if (key := name.lower()) not in _BUILDERS and key not in (known := list_models()):
        import difflib

        close = difflib.get_close_matches(key, known, 3)
        advice = f"Did you mean {' or '.join(close)}?" if close else "list_models() gives the names."
        raise ValueError(f"Unknown model {name}. {advice}")
    return _BUILDERS[key]


def get_model(name: str, **config: Any) -> nn.Module:
    """Build the model called `name`: `get_model("resnet18", num_classes=10)`."""
    return get_model_builder(name)(**config)


def get_model_weights(name: Callable[..., nn.Module] | str) -> type[WeightsEnum]:
    """The enum of a model's published weights, from its name or its builder."""
    build = get_model_builder(name) if isinstance(name, str) else name
    if build not in _WEIGHTS:
        raise ValueError(f"get_model_weights: {getattr(build, '__name__', build)} has no published weights.")
    return _WEIGHTS[build]


def get_weight(name: str | os.PathLike[str]) -> WeightsEnum | Weights:
    """The weights called `ResNet50_Weights.DEFAULT`, or those of a hub repository or folder in timm's layout."""
    if isinstance(name, str) and "/" not in name:
        _register_detectors()
        for enum in _WEIGHTS.values():
            if name.startswith(f"{enum.__name__}.") and (member := name.partition(".")[2]) in enum.__members__:
                return enum[member]
        if not os.path.isdir(name):
            raise ValueError(f"get_weight: no weights are called {name!r}. A name is like ResNet50_Weights.DEFAULT.")
    return Weights(os.fspath(name), *described_by(_sources.locate(name, [_sources.CONFIG], progress=False)))

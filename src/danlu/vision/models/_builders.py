"""The functions such as `resnet18`: each is a class, its settings and its published weights."""

import functools
import os
import re
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import danlu
from danlu import nn
from danlu.vision.models import _sources
from danlu.vision.models._api import Weights, WeightsEnum, register_model

_M = TypeVar("_M", bound=nn.Module)
_M_co = TypeVar("_M_co", bound=nn.Module, covariant=True)

WeightsLike = WeightsEnum | Weights | str | os.PathLike[str] | bool | None

_MEMBER_NAME = re.compile(r"(\w+_Weights\.)?\w+")


class Builder(Protocol[_M_co]):
    __name__: str

    def __call__(
        self, weights: WeightsLike = None, progress: bool = True, *, pretrained: bool = False, **kwargs: Any
    ) -> _M_co: ...


def choose(published: type[WeightsEnum] | None, weights: WeightsLike, pretrained: bool = False) -> Any:
    """What `weights=` and `pretrained=` ask for: None, a member of `published`, `Weights`, or a place to read."""
    if not isinstance(pretrained, bool | int | None):
        raise TypeError(f"pretrained must be True or False, but is {pretrained!r}. Pass that as weights=.")
    if pretrained and weights is not None:
        raise ValueError("Pass weights= or pretrained=True, not both.")
    if pretrained or weights is True:
        if published is None:
            raise ValueError("This model has no published weights. Pass weights= a file, a folder or a URL.")
        return published.__members__.get("IMAGENET1K_V1") or next(iter(published))
    if weights is None or weights is False:
        return None
    if (
        isinstance(weights, str)
        and published
        and weights.removeprefix(f"{published.__name__}.") in published.__members__
    ):
        return published.verify(weights)
    named = isinstance(weights, str) and _MEMBER_NAME.fullmatch(weights) and not os.path.exists(weights)
    if not named and isinstance(weights, str | os.PathLike | Weights):
        return weights
    if published is None:
        raise ValueError(f"This model has no published weights, and {weights!r} is no file, folder or URL.")
    return published.verify(weights)


def state_of(chosen: Any, progress: bool) -> dict[str, Any]:
    """Fetch what `choose` gave."""
    if isinstance(chosen, WeightsEnum | Weights):
        return chosen.get_state_dict(progress=progress)
    return _sources.read(chosen, progress)


def builder(
    name: str,
    kind: Callable[..., _M],
    published: type[WeightsEnum] | None = None,
    *,
    fit: Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]] | None = None,
    **settings: Any,
) -> Builder[_M]:
    """Register the function `name`, which calls `kind` with `settings` and loads weights.

    `fit(state, arguments)` returns the state dict to load, and may add the arguments that it calls for.
    """

    def build(weights: WeightsLike = None, progress: bool = True, *, pretrained: bool = False, **kwargs: Any) -> _M:
        make, chosen = functools.partial(kind, **settings), choose(published, weights, pretrained)
        if chosen is None:
            return make(**kwargs)
        state = state_of(chosen, progress)
        if fit is not None:
            state = fit(state, kwargs)
        if (classes := _classes_in(state, make, kwargs)) and kwargs.setdefault("num_classes", classes) != classes:
            raise ValueError(
                f"{name}: the weights are for {classes} classes, but num_classes is {kwargs['num_classes']}. "
                "Leave num_classes out, then replace the model's last layer."
            )
        model = make(**kwargs)
        try:
            model.load_state_dict(state)
        except RuntimeError as error:
            lines = [line if len(line) < 300 else f"{line[:300]} ..." for line in str(error).splitlines()[1:6]]
            source = chosen.url if isinstance(chosen, Weights) else chosen
            raise RuntimeError("\n".join([f"{name}: the weights {source} are for another model.", *lines])) from None
        return model

    build.__name__ = build.__qualname__ = name
    build.__module__ = kind.__module__
    members = "".join(f"a member of `{enum.__name__}` or its name, " for enum in [published] if enum)
    build.__doc__ = (
        f"Build {name}. `weights` is {members}a Hugging Face repository, a URL, a folder or a file; "
        "other keywords configure the model."
    )
    return register_model(name, published)(build)


def _classes_in(state: dict[str, Any], make: Callable[..., nn.Module], arguments: dict[str, Any]) -> int | None:
    """The length of the saved output layer, which is every model's last."""
    with danlu.device("meta"):
        *_, (last, _) = make(**arguments).named_parameters()
    return len(state[last]) if last in state else None

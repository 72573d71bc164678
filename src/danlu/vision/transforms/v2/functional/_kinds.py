"""How one function serves images, masks, boxes and key points."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from PIL import Image

from danlu._core.tensor import Tensor
from danlu.vision import tv_tensors
from danlu.vision.transforms import _geometry
from danlu.vision.transforms._cutout import Cutout

Function = TypeVar("Function", bound=Callable[..., Any])

PIXELS = (tv_tensors.Image, tv_tensors.Video)
POINTS = (tv_tensors.BoundingBoxes, tv_tensors.KeyPoints)
PICTURES = (Image.Image, Cutout)

KERNELS: dict[tuple[str, type], Callable[..., Any]] = {}  # those that users have registered


def is_pure_tensor(inpt: Any) -> bool:
    """Whether this is a tensor, and none of `tv_tensors`."""
    return isinstance(inpt, Tensor) and not isinstance(inpt, tv_tensors.TVTensor)


def is_image(inpt: Any) -> bool:
    return isinstance(inpt, (*PICTURES, *PIXELS)) or is_pure_tensor(inpt)


def plain(inpt: Any) -> Any:
    return inpt.as_subclass(Tensor) if isinstance(inpt, tv_tensors.TVTensor) else inpt


def like(result: Any, inpt: Any) -> Any:
    return tv_tensors.wrap(result, like=inpt) if isinstance(inpt, tv_tensors.TVTensor) else result


def registered(name: str, inpt: Any) -> Callable[..., Any] | None:
    return next((KERNELS[name, kind] for kind in type(inpt).__mro__ if (name, kind) in KERNELS), None)


def register_kernel(functional: str | Callable[..., Any], tv_tensor_cls: type) -> Callable[[Function], Function]:
    """A decorator: make this function what `functional` does with a subclass of `TVTensor` of your own."""
    from danlu.vision.transforms.v2 import functional as known

    function = getattr(known, functional if isinstance(functional, str) else functional.__name__, None)
    if function is None or not issubclass(tv_tensor_cls, tv_tensors.TVTensor):
        raise ValueError(
            f"register_kernel: expected a function of v2 and a TVTensor, not {functional}, {tv_tensor_cls}."
        )

    def register(kernel: Function) -> Function:
        KERNELS[function.__name__, tv_tensor_cls] = kernel
        return kernel

    return register


def dispatching(*others: type) -> Callable[[Function], Function]:
    """Check the first argument: an image, one of the `others`, or a kind with a registered kernel."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def dispatch(inpt: Any, *args: Any, **kwargs: Any) -> Any:
            if KERNELS and (kernel := registered(function.__name__, inpt)):
                return kernel(inpt, *args, **kwargs)
            if not (is_image(inpt) or isinstance(inpt, others)):
                raise TypeError(f"{function.__name__}: it does not apply to a {type(inpt).__name__}.")
            return function(inpt, *args, **kwargs)

        dispatch._others = others  # type: ignore[attr-defined]
        return dispatch  # type: ignore[return-value]

    return decorate


def for_images(function: Function) -> Function:
    """A classic function, made to keep an `Image` or a `Video` what it is."""

    @functools.wraps(function)
    def keeping(inpt: Any, *args: Any, **kwargs: Any) -> Any:
        return like(function(plain(inpt), *args, **kwargs), inpt)

    return dispatching()(keeping)  # type: ignore[return-value]


def applies(function: Any, inpt: Any) -> bool:
    return is_image(inpt) or isinstance(inpt, function._others) or registered(function.__name__, inpt) is not None


def get_size(inpt: Any) -> list[int]:
    """[height, width] of an image or a mask, or of the canvas of boxes or key points."""
    return list(inpt.canvas_size) if isinstance(inpt, POINTS) else _geometry.get_dimensions(inpt)[1:]

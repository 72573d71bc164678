"""The fast path of `Compose`: crops, flips, resizing, conversion and normalisation of a picture as one native pass.

The geometric steps run as they always do, and so draw the same numbers, but on a `Cutout`. What follows them changes
each level of each channel alike, so the real transforms are run once over all 256 levels, to make a table.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import danlu
from danlu._core.modes import local
from danlu._core.tensor import Tensor
from danlu.nn import Module
from danlu.vision.transforms._cutout import Cutout, can_cut
from danlu.vision.transforms._pixels import convert_image_dtype, normalize, to_dtype

Step = Callable[[Any], Any]
Recipe = tuple[tuple[Any, ...], ...]

# Filled where the transforms are defined. Types are matched exactly, since a subclass may do anything.
COMPOSERS: set[type] = set()
GEOMETRIC: dict[type, Callable[[Any, Cutout], Any]] = {}  # how the step takes a cutout
CONVERTERS: dict[type, tuple[Recipe, Callable[[Tensor], Tensor] | None]] = {}  # what it does to bytes; a last wrapper
LEVELS: dict[type, Callable[[Any], tuple[Any, ...] | None]] = {}  # the step's entry in a recipe, if it has one

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "unit": lambda levels: levels.float().div_(255),
    "convert": convert_image_dtype,
    "to_dtype": to_dtype,
    "normalize": normalize,
}


def steps_of(transform: Any) -> Sequence[Step] | None:
    """The steps of a `Compose`, or a single step, if the first can take a cutout."""
    steps = list(transform.transforms) if type(transform) in COMPOSERS and not _is_watched(transform) else [transform]
    return steps if steps and (type(steps[0]) in GEOMETRIC or type(steps[0]) in CONVERTERS) else None


def run(steps: Sequence[Step], image: Any) -> Any:
    """`image`, which may be a cutout, after all of the steps."""
    return finish(*begin(steps, image))


def begin(steps: Sequence[Step], image: Any) -> tuple[Any, Sequence[Step]]:
    """Run the leading steps that a cutout can take. Returns the image so far, and the steps that are left."""
    done = 0
    if type(image) is Cutout or (steps and type(steps[0]) in GEOMETRIC and can_cut(image)):
        image = image if type(image) is Cutout else Cutout.of(image)
        for step in steps:
            if type(image) is not Cutout or type(step) not in GEOMETRIC or _is_watched(step):
                break
            image, done = GEOMETRIC[type(step)](step, image), done + 1
    return image, steps[done:]


def finish(image: Any, steps: Sequence[Step]) -> Any:
    if type(image) is Cutout or (steps and type(steps[0]) in CONVERTERS and can_cut(image)):
        cutout = image if type(image) is Cutout else Cutout.of(image)
        if (fused := conversion(cutout, steps)) is None:
            image = cutout.picture()
        else:
            image, write, steps = fused
            write()
    for done, step in enumerate(steps, 1):
        image = step(image)
        if done < len(steps) and type(steps[done]) in CONVERTERS and can_cut(image):
            return finish(image, steps[done:])
    return image


def conversion(cutout: Cutout, steps: Sequence[Step]) -> tuple[Tensor, Callable[[], object], Sequence[Step]] | None:
    """If the steps start with a conversion: a blank tensor, a call that fills it, and the steps that are left."""
    plain = danlu.get_default_dtype() is danlu.float32 and not local.mode.function_modes
    if not (plain and steps and type(steps[0]) in CONVERTERS) or _is_watched(steps[0]):
        return None
    recipe, wrapper = CONVERTERS[type(steps[0])]
    used = 1
    for step in steps[1:]:
        entry = LEVELS[type(step)](step) if type(step) in LEVELS and not _is_watched(step) else None
        if entry is None or (wrapper is not None and entry[0] == "convert"):
            break
        recipe, used = (*recipe, entry), used + 1
    table = (_table(recipe, cutout.channels),) if recipe else ()
    tensor = cutout.blank(danlu.float32 if recipe else danlu.uint8)
    write = functools.partial(cutout.fill, tensor, *table)
    return tensor if wrapper is None else wrapper(tensor), write, steps[used:]


def normalization(step: Any) -> tuple[Any, ...] | None:
    """The entry of a `Normalize`."""
    if type(step.mean) in (list, tuple) and type(step.std) in (list, tuple):
        return "normalize", tuple(step.mean), tuple(step.std)
    return None


@functools.lru_cache(maxsize=32)
def _table(recipe: Recipe, channels: int) -> NDArray[np.float32]:
    levels = danlu.arange(256, device="cpu").to(danlu.uint8).repeat(channels, 1, 1)
    for name, *arguments in recipe:
        levels = _FUNCTIONS[name](levels, *arguments)
    return np.array(levels.numpy()).reshape(channels, 256)


def _is_watched(step: Step) -> bool:
    return isinstance(step, Module) and bool(step._forward_hooks or step._forward_pre_hooks)

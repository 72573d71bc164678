"""What the transforms that are modules share: printing, and the random draws that torchvision's make."""

import inspect
import math
from collections.abc import Sequence

import numpy as np

from danlu._core.generator import default_generator
from danlu.nn import Module


class Transform(Module):
    """A transform that prints its arguments."""

    def extra_repr(self) -> str:
        arguments = inspect.signature(type(self).__init__).parameters
        values = {name: vars(self)[name] for name in arguments if name in vars(self)}
        return ", ".join(f"{name}={getattr(value, 'value', value)}" for name, value in values.items())


# These take from the default generator just what `rand`, `randint` and `uniform_` would, without making tensors.


def between(low: float, high: float) -> float:
    if low > high:
        raise ValueError(f"there is nothing to draw from between {low} and {high}.")
    default_generator._draws().uniform(drawn := np.empty(1, np.float32), low, high)
    return float(drawn[0])


def happens(probability: float) -> bool:
    return between(0.0, 1.0) < float(np.float32(probability))


def below(bound: int, low: int = 0) -> int:
    if bound <= low:
        raise ValueError(f"there is no whole number to draw from {low} to below {bound}.")
    default_generator._draws().integers(drawn := np.empty(1, np.int64), low, bound - low, False)
    return int(drawn[0])


def aspect_between(ratio: Sequence[float]) -> float:
    """A ratio whose logarithm is uniform. Each step is rounded to float32, as with tensors."""
    low, high = (float(np.float32(math.log(np.float32(bound)))) for bound in ratio)
    return float(np.float32(math.exp(between(low, high))))

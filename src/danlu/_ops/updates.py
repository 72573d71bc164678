"""Optimizer steps: one primitive call changes all the parameters of a group, and their state, in place.

The numbers are inputs, so a schedule never makes a new plan. The tensors follow as lists of equal length, one after
the other: the parameters, their gradients, the scalars of the state (the step counts first), and its arrays.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from danlu._core.arrays import Array, ArrayModule
from danlu._core.dispatch import bind
from danlu._core.primitive import BACKENDS, FLOATS, Primitive, require
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor

Tensors = Sequence[Tensor]


class Update(Primitive):
    """A step for `count` parameters. It writes every tensor but the gradients."""

    writes = ("tensors",)
    scalar_lists: ClassVar[int] = 1  # how many lists after the gradients hold tensors of one value

    @classmethod
    def numbers(cls) -> int:
        """How many inputs come before the tensors."""
        return len(cls.input_names) - 1

    def infer(self, *inputs: Spec, count: int, **options: bool) -> tuple[()]:
        tensors = inputs[self.numbers() :]
        for position, spec in enumerate(tensors):
            parameter, is_scalar = tensors[position % count], 2 <= position // count < 2 + self.scalar_lists
            require(spec.dtype, FLOATS)
            if spec.numel != 1 if is_scalar else spec.shape != parameter.shape:
                raise RuntimeError(
                    f"{self.name}: a parameter of shape {parameter.shape} has a gradient or a state of shape "
                    f"{spec.shape}. Load only the state of an optimizer over the same parameters."
                )
        return ()

    def written(self, *inputs: Any, count: int, **options: bool) -> Sequence[int]:
        first = self.numbers()
        return [*range(first, first + count), *range(first + 2 * count, len(inputs))]


def _by_parameter(tensors: Sequence[Array], count: int) -> list[Sequence[Array]]:
    return [tensors[number::count] for number in range(count)]


def _descent(parameter: Array, gradient: Array, decay: float, maximize: bool) -> Array:
    gradient = -gradient if maximize else gradient
    return gradient + decay * parameter if decay else gradient


def _track(mean: Array, square: Array, g: Array, beta1: float, beta2: float) -> None:
    """Adds g to the running means of g and of g²."""
    mean += (1 - beta1) * (g - mean)
    square[...] = beta2 * square + (1 - beta2) * g * g


class SgdUpdate(Update):
    """v = momentum v + (1 - dampening) g, and p -= lr v; Nesterov's form steps along g + momentum v."""

    scalar_lists = 0

    def compute(
        self, xp: ArrayModule, lr: float, decay: float, momentum: float, dampening: float, *tensors: Array,
        count: int, maximize: bool, has_momentum: bool, nesterov: bool,
    ) -> None:  # fmt: skip
        for p, gradient, *state in _by_parameter(tensors, count):
            g = _descent(p, gradient, decay, maximize)
            if has_momentum:
                (velocity,) = state
                velocity[...] = momentum * velocity + (1 - dampening) * g
                g = g + momentum * velocity if nesterov else velocity
            p -= lr * g


class AdamUpdate(Update):
    """p -= lr m / (√v + eps), for running means m of g and v of g², each corrected for its start at zero.

    `amsgrad` takes the largest v so far; `decoupled` shrinks p by lr decay in place of adding decay p to g.
    """

    def compute(
        self, xp: ArrayModule, lr: float, decay: float, beta1: float, beta2: float, eps: float, *tensors: Array,
        count: int, maximize: bool, amsgrad: bool, decoupled: bool,
    ) -> None:  # fmt: skip
        for p, gradient, step, mean, square, *largest in _by_parameter(tensors, count):
            step += 1
            g = _descent(p, gradient, 0 if decoupled else decay, maximize)
            _track(mean, square, g, beta1, beta2)
            if amsgrad:
                square = xp.maximum(largest[0], square, out=largest[0])
            if decoupled:
                p *= 1 - lr * decay
            p -= lr / (1 - beta1 ** step.item()) * mean / (xp.sqrt(square / (1 - beta2 ** step.item())) + eps)


class RmspropUpdate(Update):
    """p -= lr g / (√v + eps), for a running mean v of g², less the squared mean of g if `centered`."""

    def compute(
        self, xp: ArrayModule, lr: float, decay: float, alpha: float, eps: float, momentum: float, *tensors: Array,
        count: int, maximize: bool, centered: bool, has_momentum: bool,
    ) -> None:  # fmt: skip
        for p, gradient, step, square, *state in _by_parameter(tensors, count):
            step += 1
            g = _descent(p, gradient, decay, maximize)
            square[...] = alpha * square + (1 - alpha) * g * g
            if centered:
                state[0] += (1 - alpha) * (g - state[0])
                square = square - state[0] * state[0]
            change = g / (xp.sqrt(square) + eps)
            if has_momentum:
                change = state[-1][...] = momentum * state[-1] + change
            p -= lr * change


class AdamaxUpdate(Update):
    """Adam with u = max(beta2 u, |g| + eps) in place of the root of the mean square."""

    def compute(
        self, xp: ArrayModule, lr: float, decay: float, beta1: float, beta2: float, eps: float, *tensors: Array,
        count: int, maximize: bool,
    ) -> None:  # fmt: skip
        for p, gradient, step, mean, peak in _by_parameter(tensors, count):
            step += 1
            g = _descent(p, gradient, decay, maximize)
            mean += (1 - beta1) * (g - mean)
            peak[...] = xp.maximum(beta2 * peak, abs(g) + eps)
            p -= lr / (1 - beta1 ** step.item()) * mean / peak


class NadamUpdate(Update):
    """Adam that steps along a mix of g and the next step's mean. `product` is that of all momenta so far."""

    scalar_lists = 2

    def compute(
        self, xp: ArrayModule, lr: float, decay: float, beta1: float, beta2: float, eps: float, momentum_decay: float,
        *tensors: Array, count: int, maximize: bool, decoupled: bool,
    ) -> None:  # fmt: skip
        for p, gradient, step, product, mean, square in _by_parameter(tensors, count):
            step += 1
            g, t = _descent(p, gradient, 0 if decoupled else decay, maximize), step.item()
            now, ahead = (beta1 * (1 - 0.96 ** (n * momentum_decay) / 2) for n in (t, t + 1))
            product *= now
            _track(mean, square, g, beta1, beta2)
            if decoupled:
                p *= 1 - lr * decay
            direction = ahead / (1 - product.item() * ahead) * mean + (1 - now) / (1 - product.item()) * g
            p -= lr * direction / (xp.sqrt(square / (1 - beta2**t)) + eps)


class RadamUpdate(Update):
    """Adam whose rate is damped by the length of the plain average that v resembles; up to 5, v is not used."""

    def compute(
        self, xp: ArrayModule, lr: float, decay: float, beta1: float, beta2: float, eps: float, *tensors: Array,
        count: int, maximize: bool, decoupled: bool,
    ) -> None:  # fmt: skip
        for p, gradient, step, mean, square in _by_parameter(tensors, count):
            step += 1
            _track(mean, square, _descent(p, gradient, 0 if decoupled else decay, maximize), beta1, beta2)
            if decoupled:
                p *= 1 - lr * decay
            t, longest = step.item(), 2 / (1 - beta2) - 1
            change, length = lr / (1 - beta1**t) * mean, longest - 2 * t * beta2**t / (1 - beta2**t)
            if length > 5:
                now, eventually = ((n - 4) * (n - 2) / n for n in (length, longest))
                change = change * math.sqrt((1 - beta2**t) * now / eventually) / (xp.sqrt(square) + eps)
            p -= change


class AdagradUpdate(Update):
    """p -= lr g / (√s + eps) / (1 + lr_decay t), where s sums g² and t counts the earlier steps."""

    def compute(
        self, xp: ArrayModule, lr: float, decay: float, lr_decay: float, eps: float, *tensors: Array,
        count: int, maximize: bool,
    ) -> None:  # fmt: skip
        for p, gradient, step, total in _by_parameter(tensors, count):
            g = _descent(p, gradient, decay, maximize)
            total += g * g
            p -= lr / (1 + lr_decay * step.item()) * g / (xp.sqrt(total) + eps)
            step += 1


class AdadeltaUpdate(Update):
    """p -= lr d, where d = g √((u + eps) / (v + eps)), for running means u of the earlier d² and v of g²."""

    def compute(
        self, xp: ArrayModule, lr: float, decay: float, rho: float, eps: float, *tensors: Array,
        count: int, maximize: bool,
    ) -> None:  # fmt: skip
        for p, gradient, step, square, moved in _by_parameter(tensors, count):
            step += 1
            g = _descent(p, gradient, decay, maximize)
            square[...] = rho * square + (1 - rho) * g * g
            delta = g * xp.sqrt((moved + eps) / (square + eps))
            moved[...] = rho * moved + (1 - rho) * delta * delta
            p -= lr * delta


class AsgdUpdate(Update):
    """p = (1 - lambd rate) p - rate g, and the average moves `share` of its way to p. Both are then set for the next
    step: rate = lr / (1 + lambd lr t)^alpha, and share = 1 / max(t - t0, 1)."""

    scalar_lists = 3

    def compute(
        self, xp: ArrayModule, lr: float, decay: float, lambd: float, alpha: float, t0: float, *tensors: Array,
        count: int, maximize: bool,
    ) -> None:  # fmt: skip
        for p, gradient, step, rate, share, average in _by_parameter(tensors, count):
            step += 1
            p[...] = (1 - lambd * rate.item()) * p - rate.item() * _descent(p, gradient, decay, maximize)
            average[...] = p if share.item() == 1 else average + share.item() * (p - average)
            rate[...] = lr / (1 + lambd * lr * step.item()) ** alpha
            share[...] = 1 / max(step.item() - t0, 1)


class RpropUpdate(Update):
    """p -= size sign(g). A size grows while the sign holds; when that flips it shrinks, and g counts as zero."""

    def compute(
        self, xp: ArrayModule, shrink: float, grow: float, least: float, most: float, *tensors: Array,
        count: int, maximize: bool,
    ) -> None:  # fmt: skip
        for p, gradient, step, previous, size in _by_parameter(tensors, count):
            step += 1
            g = _descent(p, gradient, 0, maximize)
            holds, flips = g * previous > 0, g * previous < 0
            size[...] = xp.clip(xp.where(holds, size * grow, xp.where(flips, size * shrink, size)), least, most)
            previous[...] = xp.where(flips, 0, g)
            p -= xp.where(previous > 0, size, xp.where(previous < 0, -size, 0))


def update(
    primitive: type[Update], numbers: Sequence[Any], lists: Sequence[Tensors | None], options: Sequence[object]
) -> None:
    """Apply `primitive` to the lists that are present, of which the first holds the parameters."""
    count, inputs = len(lists[0] or ()), list(map(float, numbers))
    tensors: list[Tensor] = []
    for own in lists:
        if own is not None:
            if len(own) != count:
                raise ValueError(f"{primitive.name}: there are {count} parameters, but a list of {len(own)} tensors.")
            tensors += own
    if "cuda" in BACKENDS and len(places := {p.device: None for p in tensors[:count]}) > 1:
        for place in places:
            part = [x for position, x in enumerate(tensors) if tensors[position % count].device is place]
            bind(primitive, (*inputs, *part), (len(part) * count // len(tensors), *map(bool, options)))
    elif count:
        bind(primitive, (*inputs, *tensors), (count, *map(bool, options)))

"""Whether a tape holds at other sizes than the example's.

Shape rules tell cheaply whether an axis can have another size at all. Where Python compared a size, the model and the
tape both run at a size that gives the other answer: the tape is wrong if the model works there and they differ.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import danlu
from danlu._core.plans import spec_of
from danlu._core.spec import Spec, contiguous
from danlu._core.tensor import Tensor
from danlu.onnx._exporting.errors import OnnxExporterError, fixed_axis
from danlu.onnx._exporting.sizes import Atom, concrete
from danlu.onnx._exporting.tape import Guard, Run, Step, Tape, Value, steps_for

Trial = dict[Atom, int]
_TRIALS = 3  # for one comparison
_MOST_ELEMENTS = 1 << 22  # in the inputs of a trial, unless the example has nearly as many
_FAILURES = (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError)


def resized(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`x` cut or repeated to `shape`. Its own values are ones that the model accepts."""
    for dim, size in enumerate(shape):
        if size != x.shape[dim]:
            x = x.index_select(dim, danlu.arange(size) % x.shape[dim])
    return x


def _sizes_near(hint: int) -> list[int]:
    powers = [2**power + 1 for power in range(6, 17)]
    sizes = {*range(1, 65), *range(hint - 32, hint + 33), *powers, *(hint * times for times in (2, 3, 4)), hint // 2}
    return sorted((size for size in sizes if 0 < size != hint), key=lambda size: (abs(size - hint), size))


def _trials(tape: Tape, root: Atom) -> Iterator[Trial]:
    """Other sizes for an axis, alone and together with those that may have to equal it."""
    equals = [other for other in tape.axes if other.hint == root.hint]
    for size in _sizes_near(root.hint):
        groups = [[root], equals][: len(equals)]
        groups += [[root, other] for other in equals if other is not root and len(equals) > 2]
        yield from (dict.fromkeys(group, size) for group in groups if all(x.least <= size <= x.most for x in group))


def _misfit(steps: list[Step], trial: Trial) -> Step | None:
    """The first step whose shape rule refuses these sizes."""
    for step in steps:
        try:
            specs = [
                contiguous(concrete(x.shape, trial), x.dtype) if isinstance(x, Value) else spec_of(concrete(x, trial))
                for x in step.inputs
            ]
            params = dict(zip(step.primitive.param_names, concrete(step.params, trial), strict=True))
            outputs = step.primitive().infer(*specs, **params)
            if isinstance(outputs, Spec) and outputs.shape != concrete(step.outputs[0].shape, trial):
                return step
        except _FAILURES:
            return step
    return None


def _answers_otherwise(guard: Guard, trial: Trial) -> bool:
    try:
        return guard.comparison(guard.difference.at(trial), 0) != guard.comparison(guard.difference.hint, 0)
    except (ArithmeticError, TypeError):
        return False


def _named(trial: Trial) -> str:
    return ", ".join(f"{root.name}={size}" for root, size in trial.items())


def check_sizes(tape: Tape, model: Callable[[list[Tensor]], list[Tensor]]) -> None:
    """Raise unless the tape is right for all sizes of its dynamic axes. `model` runs eagerly, from flat inputs."""
    steps = [step for step in steps_for(tape.outputs) if not step.outputs[0].static]
    for root in tape.axes:
        refusals = []
        for trial in _trials(tape, root):
            if (step := _misfit(steps, trial)) is None and 1 not in trial.values():
                break
            refusals += [step] if step else []
        else:
            if refusals:
                raise fixed_axis(root.name, f"to {root.hint} at {max(refusals, key=lambda step: step.position).line}")
    verdicts: dict[Any, bool | None] = {}
    for guard in tape.guards:
        if found := guard.difference.roots & tape.found.keys():
            _check_found(guard, found)
        else:
            _check_declared(tape, steps, guard, model, verdicts)


def _check_found(guard: Guard, roots: Any) -> None:
    """No input can be made to order for these. Operators only take shortcuts for sizes under 2 and for signs."""
    for root in roots:
        values: list[Any] = _sizes_near(int(root.hint) if math.isfinite(root.hint) else 0)
        values = (
            [value for value in values if value > 1] if guard.ours else [*values, 0, *([-1e9, 1e9] * (root.least < 0))]
        )
        if any(_answers_otherwise(guard, {root: value}) for value in values):
            raise OnnxExporterError(
                f"Python decides by a number that depends on the inputs' values, at {guard.line}\n"
                "The file would keep the example's decision. Compute with tensors instead, as torch.where does."
            )


def _check_declared(tape: Tape, steps: list[Step], guard: Guard, model: Any, verdicts: dict[Any, bool | None]) -> None:
    limit = max(_MOST_ELEMENTS, 4 * sum(x.numel() for x in tape.inputs.values()))
    for root in sorted(guard.difference.roots, key=lambda root: root.serial):
        trials = [trial for trial in _trials(tape, root) if _answers_otherwise(guard, trial)]
        small = [trial for trial in trials if sum(math.prod(concrete(x.shape, trial)) for x in tape.inputs) <= limit]
        if trials and not small:
            reason = f"Python decides otherwise at {guard.line}"
            warnings.warn(f"export: the file is unchecked from {_named(trials[0])} on, where {reason}", stacklevel=2)
        if any(verdicts.get(frozenset(trial.items())) for trial in small):
            continue
        fitting = next((trial for trial in small if _misfit(steps, trial) is None), None)
        for trial in ([fitting] if fitting else []) + small[:_TRIALS]:
            if (key := frozenset(trial.items())) not in verdicts:
                verdicts[key] = _agrees(tape, model, trial)
            if verdicts[key] is False:
                flipped = [other for other in tape.guards if _answers_otherwise(other, trial)]
                raise fixed_axis(
                    root.name,
                    f"at {min(flipped, key=lambda each: each.ours).line}\n"
                    f"Python decides by its size there, and with {_named(trial)} the model computes something else.",
                )
            if verdicts[key]:
                break


def _agrees(tape: Tape, model: Callable[[list[Tensor]], list[Tensor]], trial: Trial) -> bool | None:
    """None if the model itself refuses these sizes."""
    inputs = {value: resized(x, concrete(value.shape, trial)) for value, x in tape.inputs.items()}
    try:
        expected = model(list(inputs.values()))
    except _FAILURES:
        return None
    try:
        results = Run(tape, inputs, dict(trial)).results(tape.outputs, keep=False)
    except _FAILURES:
        return False
    # `squeeze()` drops an axis of size 1 that the file keeps.
    shapes = [[x.squeeze().shape for x in tensors] for tensors in (expected, results)]
    if shapes[0] != shapes[1] or any(step.primitive.draws_random for step in tape.steps):
        return shapes[0] == shapes[1]
    return all(are_close(a.flatten(), b.flatten()) for a, b in zip(expected, results, strict=True))


def are_close(expected: Tensor, result: Tensor) -> bool:
    """Equal up to rounding, on the scale of the largest value."""
    if expected.shape != result.shape or not expected.numel():
        return expected.shape == result.shape
    share = 0.0 if not expected.is_floating_point() else 1e-3 if expected.itemsize > 2 else 3e-2
    expected, result = expected.double(), result.double()
    scale = float(expected.nan_to_num(0, 0, 0).abs().max())
    return bool(danlu.allclose(result, expected, rtol=0, atol=share * (scale + 1e-3), equal_nan=True))

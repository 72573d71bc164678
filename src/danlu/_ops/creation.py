"""The factories: tensors from a value or a range."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from danlu._core import devices, dispatch, dtypes, primitives
from danlu._core.arrays import Array, ArrayModule
from danlu._core.devices import DeviceLike, as_device
from danlu._core.dispatch import bind
from danlu._core.dtypes import as_dtype
from danlu._core.geometry import as_size, as_sizes
from danlu._core.plans import spec_of
from danlu._core.primitive import Primitive
from danlu._core.spec import Spec, contiguous
from danlu._core.tensor import Tensor
from danlu._core.writes import assign
from danlu._ops.operands import Sizes, as_number, given_size, number_for, plain_number
from danlu._ops.registry import DANLU, METHOD, Number, Operand, operator, publish

DtypeLike = dtypes.dtype | type | None


def new_spec(
    size: Sequence[int],
    dtype: DtypeLike,
    device: DeviceLike,
    layout: devices.layout | None = None,
    memory_format: devices.memory_format | None = None,
) -> Spec:
    """The spec that a factory's arguments describe."""
    if layout is not None:
        _check_layout(layout)
    spec = contiguous(
        as_sizes(*size) if type(size) is tuple and len(size) > 1 else as_sizes(size),
        dtypes.get_default_dtype() if dtype is None else as_dtype(dtype),
        devices.get_default_device() if device is None else as_device(device),
    )
    return spec if memory_format is None else spec.formatted(memory_format)


def like_spec(
    input: Tensor,
    dtype: DtypeLike,
    device: DeviceLike,
    layout: devices.layout | None = None,
    memory_format: devices.memory_format | None = None,
) -> Spec:
    """The spec that the arguments of a `_like` factory describe."""
    _check_layout(layout)
    return input._spec.formatted(
        memory_format or devices.preserve_format,
        None if dtype is None else as_dtype(dtype),
        None if device is None else as_device(device),
    )


def _check_layout(layout: devices.layout | None) -> None:
    if layout is not None and layout is not devices.strided:
        raise NotImplementedError(f"a factory makes dense tensors, not {layout}. Convert with .to_sparse().")


def finished(result: Tensor, requires_grad: bool) -> Tensor:
    return result.requires_grad_() if requires_grad else result


def _family(name: str, contents: str, make: Callable[[Spec], Tensor]) -> None:
    """Publish `name`, `name_like` and `new_name`."""

    def plain(
        *sizes: Sizes,
        size: Sizes | None = None,
        dtype: DtypeLike = None,
        layout: devices.layout | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
        memory_format: devices.memory_format | None = None,
    ) -> Tensor:
        shape: Any = sizes
        for n in sizes:
            if type(n) is not int:
                shape = None
        if not shape or size is not None:
            shape = given_size(sizes, size)
        if dtype is None and layout is None and device is None and memory_format is None:
            result = make(contiguous(shape, dtypes.get_default_dtype(), devices.get_default_device()))
        else:
            result = make(new_spec(shape, dtype, device, layout, memory_format))
        return result.requires_grad_() if requires_grad else result

    def like(
        input: Tensor,
        *,
        dtype: DtypeLike = None,
        layout: devices.layout | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
        memory_format: devices.memory_format | None = None,
    ) -> Tensor:
        return finished(make(like_spec(input, dtype, device, layout, memory_format)), requires_grad)

    def new(
        input: Tensor,
        *sizes: Sizes,
        size: Sizes | None = None,
        dtype: DtypeLike = None,
        layout: devices.layout | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        place = input._spec.device if device is None else device
        spec = new_spec(given_size(sizes, size), dtype or input.dtype, place, layout)
        return finished(make(spec), requires_grad)

    plain.__doc__ = f"A tensor of {contents}."
    like.__doc__ = f"A tensor of {contents}, with the shape, dtype, device and layout of `input`."
    new.__doc__ = f"A tensor of {contents}, with this tensor's dtype and device."
    publish(plain, DANLU, name)
    publish(like, DANLU, f"{name}_like")
    publish(new, METHOD, f"new_{name}")


_family("empty", "uninitialised values", dispatch.empty)
_family("zeros", "zeros", lambda spec: bind(primitives.Fill, (0,), (spec,)))
_family("ones", "ones", lambda spec: bind(primitives.Fill, (1,), (spec,)))


def _natural_dtype(*values: Any) -> dtypes.dtype:
    return dtypes.default_of(max(spec_of(value).dtype._category for value in values))


def _filled(spec: Spec, value: Any, requires_grad: bool) -> Tensor:
    return finished(primitives.full(spec, number_for(as_number(value), spec.dtype)), requires_grad)


@operator(DANLU)
def full(
    size: Sequence[int],
    fill_value: Operand,
    *,
    dtype: DtypeLike = None,
    layout: devices.layout | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor whose every element is `fill_value`."""
    return _filled(new_spec(size, dtype or _natural_dtype(fill_value), device, layout), fill_value, requires_grad)


@operator(DANLU)
def full_like(
    input: Tensor,
    fill_value: Operand,
    *,
    dtype: DtypeLike = None,
    layout: devices.layout | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    memory_format: devices.memory_format | None = None,
) -> Tensor:
    """`full` with the shape, dtype, device and layout of `input`."""
    return _filled(like_spec(input, dtype, device, layout, memory_format), fill_value, requires_grad)


@operator(METHOD)
def new_full(
    input: Tensor,
    size: Sequence[int],
    fill_value: Operand,
    *,
    dtype: DtypeLike = None,
    layout: devices.layout | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """`full` with this tensor's dtype and device."""
    place = input._spec.device if device is None else device
    return _filled(new_spec(size, dtype or input.dtype, place, layout), fill_value, requires_grad)


@operator(DANLU)
def empty_strided(
    size: Sequence[int],
    stride: Sequence[int],
    *,
    dtype: DtypeLike = None,
    layout: devices.layout | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Uninitialised values under the given strides."""
    spec = new_spec(size, dtype, device, layout)
    if len(strides := as_sizes(stride)) != spec.ndim:
        raise RuntimeError(f"the shape {spec.shape} and the strides {strides} differ in length.")
    low, high = spec.viewed(spec.shape, strides).byte_reach
    flat = dispatch.empty(spec.like(((high - low) // spec.dtype.itemsize,)))
    return finished(flat.as_strided(size, stride, -low // spec.dtype.itemsize).detach(), requires_grad)


@operator(METHOD)
def new_empty_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], **options: Any) -> Tensor:
    """`empty_strided` with this tensor's dtype and device."""
    options = {"dtype": input.dtype, "device": input.device, **{k: v for k, v in options.items() if v is not None}}
    return empty_strided(size, stride, **options)


@operator(DANLU)
def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: DtypeLike = None,
    layout: devices.layout | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """An n by m matrix with ones on its diagonal."""
    result = primitives.full(new_spec((n, n if m is None else m), dtype, device, layout), 0)
    assign(result.diagonal(), 1)
    result._clock.version = 0
    return finished(result, requires_grad)


class Arange(Primitive):
    """y[i] = start + i step, computed in the precision of the two numbers."""

    places_output = True

    def infer(self, start: Spec, step: Spec, *, like: Spec) -> Spec:
        return like

    def compute(self, xp: ArrayModule, start: Any, step: Any, *, like: Spec) -> Array:
        return start + step * xp.arange(like.numel, dtype=xp.int64)


@operator(DANLU)
def arange(
    start: Operand | None = None,
    end: Operand | None = None,
    step: Operand = 1,
    *,
    dtype: DtypeLike = None,
    layout: devices.layout | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """The numbers from `start` up to, but without, `end`, `step` apart. One argument alone is the end."""
    if start is None and end is None:
        raise TypeError("the end of the range is missing.")
    bounds: tuple[Any, Any, Any] = (0, start, step) if end is None else (0 if start is None else start, end, step)
    first, last, by = bounds
    if not (exact := type(first) is type(last) is type(by) is int):
        first, last, by = map(plain_number, bounds)
        exact = not any(isinstance(value, float) for value in (first, last, by))
    if by == 0 or not (exact or all(map(math.isfinite, (first, last, by)))) or (last - first) * by < 0:
        raise RuntimeError(f"there is no range from {first} to {last} in steps of {by}.")
    kind = as_dtype(dtype) if dtype else dtypes.int64 if exact else dtypes.get_default_dtype()
    count = -((first - last) // by) if exact else math.ceil((last - first) / by)
    if not exact and not kind._differentiable:
        first, by = int(first), int(by)
    return finished(bind(Arange, (first, by), (new_spec((count,), kind, device, layout),)), requires_grad)


@operator(DANLU, name="range")
def closed_range(start: Operand, end: Operand, step: Operand = 1, *, dtype: DtypeLike = None, **options: Any) -> Tensor:
    """The retired form of `arange` that includes `end`, and gives floats."""
    first, last, by = map(plain_number, (start, end, step))
    beyond = first + (math.floor((last - first) / by) + 0.5) * by if by else last
    return arange(first, beyond, by, dtype=dtype or dtypes.get_default_dtype(), **options)


class Linspace(Primitive):
    """Evenly spaced values, exact at both ends."""

    places_output = True

    def infer(self, start: Spec, end: Spec, *, like: Spec) -> Spec:
        return like

    def compute(self, xp: ArrayModule, start: Any, end: Any, *, like: Spec) -> Array:
        count, index = like.numel, xp.arange(like.numel)
        step = (end - start) / max(count - 1, 1)
        return xp.where((index < count // 2) | (count == 1), start + step * index, end - step * (count - 1 - index))


@operator(DANLU)
def linspace(
    start: Operand,
    end: Operand,
    steps: int,
    *,
    dtype: DtypeLike = None,
    layout: devices.layout | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    first, last = plain_number(start), plain_number(end)
    spec = new_spec((as_size(steps),), dtype or _natural_dtype(first, last, 0.0), device, layout)
    if not spec.dtype._differentiable:
        first, last = int(first), int(last)
    return finished(bind(Linspace, (first, last), (spec,)), requires_grad)


@operator(DANLU)
def logspace(
    start: Operand,
    end: Operand,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DtypeLike = None,
    layout: devices.layout | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    first, last = plain_number(start), plain_number(end)
    kind = as_dtype(dtype) if dtype else _natural_dtype(first, last, 0.0)
    if not kind._differentiable:
        first, last = int(first), int(last)
    wide = dtypes.complex128 if kind.is_complex else dtypes.float64
    powers = base ** linspace(first, last, steps, dtype=wide, layout=layout, device=device)
    return finished(powers.to(kind), requires_grad)


@operator(DANLU)
def scalar_tensor(
    s: Number,
    *,
    dtype: DtypeLike = None,
    layout: devices.layout | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A tensor without dimensions."""
    return _filled(new_spec((), dtype, device, layout), s, requires_grad)


@operator(METHOD | DANLU, name="fill_")
def _fill(input: Tensor, value: Operand) -> Tensor:
    """Sets every element to a number, or to the value of a tensor without dimensions."""
    if isinstance(value, Tensor):
        if value.ndim:
            raise RuntimeError(f"the value must have no dimensions, but its shape is {tuple(value.shape)}.")
        return assign(input, value)
    return assign(input, number_for(plain_number(value), input._spec.dtype))


@operator(DANLU)
def fill(input: Tensor, value: Operand) -> Tensor:
    """A tensor like `input` whose every element is `value`."""
    return _fill(input.clone(), value)


@operator()
def zero_(input: Tensor) -> Tensor:
    """Sets every element to zero."""
    return assign(input, 0)

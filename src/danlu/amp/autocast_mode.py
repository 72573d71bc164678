"""`autocast`: products and convolutions in a 16-bit type, and what needs the range in float32."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from danlu._core import dtypes
from danlu._core.dispatch import bind
from danlu._core.modes import Block, Mode, local, switched
from danlu._core.primitive import Primitive
from danlu._core.primitives import cast
from danlu._core.tensor import Tensor
from danlu._core.watching import surroundings
from danlu._core.writes import bind_into
from danlu._devices.cuda.driver import survey
from danlu._ops.precision import Precision, without_autocast
from danlu.amp import _kept_casts
from danlu.amp._policy import NARROWED

__all__ = ["autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

F = TypeVar("F", bound=Callable[..., Any])
_DEVICES = ("cpu", "cuda", "mps", "xpu")


class _Setting(NamedTuple):
    enabled: bool
    dtype: dtypes.dtype


class _State(NamedTuple):
    """A thread's `mode.autocast`. It is replaced as a whole."""

    settings: dict[str, _Setting]
    narrow: dict[str, dtypes.dtype]  # for each device type on which autocast is on
    caching: bool
    # Casts of parameters within the outermost block, by id: (the parameter, what the cast depends on, the cast)
    casts: dict[int, tuple[Tensor, tuple[Any, ...], Tensor]] | None


_OFF = _State(
    {name: _Setting(False, dtypes.bfloat16 if name == "cpu" else dtypes.float16) for name in _DEVICES}, {}, True, None
)


def _state() -> _State:
    return local.mode.autocast or _OFF


surroundings.append(lambda: ((settings := _state().settings)["cpu"], settings["cuda"]))


def _narrow_dtype(x: Any, mode: Mode) -> dtypes.dtype | None:
    """The 16-bit type of the device of `x`, if autocast applies to `x`."""
    if not isinstance(x, Tensor) or not (dtype := x._spec.dtype).is_floating_point or dtype is dtypes.float64:
        return None
    return (mode.autocast or _OFF).narrow.get(x._spec.device._shown.type)


def _cast(x: Any, dtype: dtypes.dtype | None) -> Any:
    """`x` in `dtype`, or with None in the 16-bit type of its device, if autocast applies to it."""
    mode = local.mode
    if (narrow := _narrow_dtype(x, mode)) is None:
        return x
    dtype = dtype or narrow
    if x._spec.dtype is dtype:
        return x
    _, _, caching, casts = mode.autocast
    if mode.recorder is not None:  # its passes share the casts, and a cache would keep them past the call
        return cast(x, dtype)
    if casts is None or not (caching and x.is_leaf and x.requires_grad) or x._storage.exposed:
        return _kept_casts.kept_cast(x, dtype) if caching else cast(x, dtype)
    stamp = (x._storage, x._storage.writes, x._spec, dtype, mode.grad)
    known = casts.get(id(x))
    if known is None or known[1] != stamp:
        known = casts[id(x)] = (x, stamp, _kept_casts.kept_cast(x, dtype))
    return known[2]


class _Casting:
    """The interceptor that is in place while autocast is on."""

    def __call__(
        self, primitive: type[Primitive], inputs: tuple[Any, ...], params: tuple[Any, ...], into: Tensor | None
    ) -> Any:
        if into is not None:
            return bind_into(into, primitive, inputs, params)
        if primitive in NARROWED:
            inputs = tuple([_cast(x, None) for x in inputs])
        return bind(primitive, inputs, params)

    def whole_call(self, precision: Precision, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        with switched(interceptors=without_autocast()):
            if precision is Precision.GIVEN:
                return function(*args, **kwargs)
            dtype = None if precision is Precision.NARROW else dtypes.float32
            if precision is Precision.WIDEST:
                found = {x.dtype for x in (*args, *kwargs.values()) if _narrow_dtype(x, local.mode)}
                dtype = found.pop() if len(found) == 1 else dtype
            return function(*[_cast(x, dtype) for x in args], **{name: _cast(x, dtype) for name, x in kwargs.items()})


_intercept = _Casting()


def _setting(device_type: str) -> _Setting:
    if device_type not in _DEVICES:
        raise RuntimeError(f"autocast: the device type must be one of {', '.join(_DEVICES)}, not {device_type!r}.")
    return _state().settings[device_type]


def _fields(state: _State, device_type: str, setting: _Setting) -> dict[str, Any]:
    """The fields of this thread's mode, with one setting of `state` changed."""
    settings = {**state.settings, device_type: setting}
    narrow, others = {name: own.dtype for name, own in settings.items() if own.enabled}, without_autocast()
    return {
        "autocast": _State(settings, narrow, state.caching, state.casts),
        "interceptors": (_intercept, *others) if narrow else others,
    }


def _apply(device_type: str, setting: _Setting) -> None:
    mode, fields = local.mode, _fields(_state(), device_type, setting)
    mode.autocast, mode.interceptors = fields["autocast"], fields["interceptors"]


def has_device(device_type: str) -> bool:
    return device_type == "cpu" or (device_type == "cuda" and survey().count > 0)


class autocast(Block):
    """A context and a decorator. Inside it, operations cast their floating-point inputs (but not float64) as needed."""

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self.device, self.fast_dtype = device_type, dtype or _setting(device_type).dtype
        _setting(device_type)
        present = enabled and has_device(device_type)
        usable = present and self.fast_dtype in (dtypes.bfloat16, dtypes.float16)
        if enabled and not usable:
            reason = f"{self.fast_dtype} is no 16-bit float" if present else f"there is no {device_type} device"
            warnings.warn(f"autocast stays off: {reason}.", stacklevel=2)
        self._enabled, self._cache_enabled = enabled and usable, cache_enabled

    def _mode_changes(self, mode: Mode) -> dict[str, Any]:
        settings, narrow, caching, casts = _state()
        caching = caching if self._cache_enabled is None else self._cache_enabled
        state = _State(settings, narrow, caching, {} if casts is None else casts)
        return _fields(state, self.device, _Setting(self._enabled, self.fast_dtype))

    def __call__(self, func: F) -> F:
        @functools.wraps(func)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return func(*args, **kwargs)

        return call  # type: ignore[return-value]


def current(device_type: str = "cpu") -> autocast:
    """A context that brings the present setting back later."""
    setting = _setting(device_type)
    return autocast(device_type, setting.dtype, setting.enabled, _state().caching)


def is_autocast_available(device_type: str) -> bool:
    """Whether `autocast` serves this kind of device."""
    return device_type in _DEVICES


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is under `autocast` for this kind of device."""
    return _setting(device_type).enabled


def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None) -> None:
    """Switch autocast without a context. One argument alone means CUDA."""
    name, on = (device_type, bool(enabled)) if isinstance(device_type, str) else ("cuda", device_type)
    _apply(name, _setting(name)._replace(enabled=on))


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """The dtype that `autocast` casts to on this kind of device."""
    return _setting(device_type).dtype


def set_autocast_dtype(device_type: str, dtype: dtypes.dtype) -> None:
    """Choose the dtype that `autocast` casts to on this kind of device."""
    _apply(device_type, _setting(device_type)._replace(dtype=dtype))


def is_autocast_cache_enabled() -> bool:
    """Whether `autocast` keeps its casts of unchanged weights."""
    return _state().caching


def clear_autocast_cache() -> None:
    """Drop the casts of parameters that were kept for reuse."""
    if (casts := _state().casts) is not None:
        casts.clear()
    _kept_casts.forget()


is_autocast_cpu_enabled = functools.partial(is_autocast_enabled, "cpu")
get_autocast_cpu_dtype = functools.partial(get_autocast_dtype, "cpu")
get_autocast_gpu_dtype = functools.partial(get_autocast_dtype, "cuda")


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: dtypes.dtype | None = None
) -> Any:
    """Decorates a Function's `forward`. With `cast_inputs`, autocast casts its inputs to that and stays outside."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def converted(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: converted(item) for key, item in value.items()}
        return (
            type(value)(map(converted, value))
            if type(value) in (list, tuple)
            else _cast(value, cast_inputs or dtypes.float32)
        )

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        casts = cast_inputs is not None and is_autocast_enabled(device_type)
        ctx._autocast = autocast(device_type, enabled=False) if casts else current(device_type)
        if casts:
            args, kwargs = converted(args), converted(kwargs)
        with ctx._autocast:
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorates a Function's `backward`, so that it runs under the setting that `forward` had."""
    _setting(device_type)
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        with ctx._autocast:
            return bwd(ctx, *args, **kwargs)

    return backward

"""Loss scaling, which keeps float16 gradients from rounding to zero."""

from __future__ import annotations

import warnings
from typing import Any

import danlu
from danlu._core.tensor import Tensor
from danlu.amp.autocast_mode import has_device

__all__ = ["GradScaler"]


class GradScaler:
    """Multiplies the loss by a scale, and divides the gradients again before a step. A step whose gradients are not
    finite is skipped and shrinks the scale; `growth_interval` good steps in a row enlarge it."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled and has_device(danlu.device(device).type)
        if enabled and not self._enabled:
            warnings.warn(f"GradScaler stays off: there is no {device} device.", stacklevel=2)
        if growth_factor <= 1 or backoff_factor >= 1:
            raise ValueError(
                f"expected growth_factor > 1 > backoff_factor, but got {growth_factor} and {backoff_factor}."
            )
        self._scale, self._growth_tracker = float(init_scale), 0
        self._growth_factor, self._backoff_factor, self._growth_interval = (
            growth_factor,
            backoff_factor,
            growth_interval,
        )
        self._finite: dict[int, bool] = {}  # by the id of each optimizer that was unscaled since the last update
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        """A tensor, or a list or tuple of them, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return outputs * danlu.tensor(self._scale, dtype=danlu.float32, device="cpu")
        return (
            type(outputs)(map(self.scale, outputs)) if isinstance(outputs, (list, tuple)) else map(self.scale, outputs)
        )

    def unscale_(self, optimizer: Any) -> None:
        """Divide the optimizer's gradients by the scale, so that they can be read or clipped before `step`."""
        if not self._enabled:
            return
        if id(optimizer) in self._finite:
            raise RuntimeError("unscale_: this optimizer's gradients were unscaled already since the last update().")
        grads = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        if any(g.dtype is danlu.float16 for g in grads):
            raise ValueError("unscale_: float16 gradients cannot be unscaled. Keep the parameters in float32.")
        with danlu.no_grad():
            values = [(g._values() if g.is_sparse else g).mul_(1 / self._scale) for g in grads]
            checks = [part.isfinite().all() for part in values]  # a GPU gets all the work before it is waited for
            self._finite[id(optimizer)] = all(checks)

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscale if need be, and step the optimizer unless a gradient is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("step: a closure cannot be used with loss scaling.")
        if id(optimizer) in self._stepped:
            raise RuntimeError("step: this optimizer has stepped already since the last update().")
        if id(optimizer) not in self._finite:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        return optimizer.step(*args, **kwargs) if self._finite[id(optimizer)] else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adjust the scale after all optimizers have stepped, or set it."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = float(new_scale)
        elif not self._finite:
            raise RuntimeError("update: no optimizer has stepped since the last update().")
        elif not all(self._finite.values()):
            self._scale, self._growth_tracker = self._scale * self._backoff_factor, 0
        else:
            self._growth_tracker = (self._growth_tracker + 1) % self._growth_interval
            if not self._growth_tracker and self._scale * self._growth_factor <= danlu.finfo(danlu.float32).max:
                self._scale *= self._growth_factor
        self._finite.clear()
        self._stepped.clear()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, f"_{key.lstrip('_')}") for key in _STATE} if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("load_state_dict: the state is empty, so it was saved from a scaler that was off.")
        for key in _STATE:
            setattr(self, f"_{key.lstrip('_')}", state_dict[key])


_STATE = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")

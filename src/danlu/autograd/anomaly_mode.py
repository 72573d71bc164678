"""Finding the line of the forward pass whose gradient is NaN."""

from __future__ import annotations

import sys
import traceback
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

from danlu._core.lines import PACKAGE
from danlu._core.modes import Block, Mode, local, switched
from danlu._core.nodes import Gradients, Node
from danlu._core.tensor import Tensor
from danlu.autograd._immediate import Immediate

__all__ = ["detect_anomaly", "is_anomaly_check_nan_enabled", "is_anomaly_enabled", "set_detect_anomaly"]


def _note_origin(node: Node) -> None:
    frames = [
        entry for entry in traceback.walk_stack(sys._getframe()) if not entry[0].f_code.co_filename.startswith(PACKAGE)
    ]
    node.metadata["traceback_"] = traceback.StackSummary.extract(reversed(frames[:8])).format()


def _origin(node: Node) -> str:
    lines = node.metadata.get("traceback_")
    if lines is None:
        return "Its forward call ran before anomaly detection was switched on."
    return "It comes from this forward call, innermost last:\n" + "".join(lines).rstrip()


def _inspected(check_nan: bool, node: Node, grads: Gradients, needs: Sequence[bool] | None) -> Sequence[Tensor | None]:
    try:
        results = node._backward(grads, needs)
    except Exception:
        warnings.warn(f"Error detected in {node._label()}. {_origin(node)}", stacklevel=1)
        raise
    with switched(grad=False):
        for position, g in enumerate(results if check_nan else ()):
            if g is not None and not g.is_meta and (g._values() if g.is_sparse else g).isnan().any():  # type: ignore[attr-defined, unused-ignore]
                raise RuntimeError(
                    f"Function '{node._label()}' returned nan values in its {position}th output. {_origin(node)}"
                )
    return results


_INSPECTORS = {check_nan: partial(_inspected, check_nan) for check_nan in (False, True)}


def is_anomaly_enabled() -> bool:
    """Whether operations note where they were called, as under `detect_anomaly`."""
    return _note_origin in local.mode.observers


def is_anomaly_check_nan_enabled() -> bool:
    """Whether anomaly detection raises for a gradient that holds NaN."""
    return local.mode.inspector is not _INSPECTORS[False]


class detect_anomaly(Block):
    """Inside this context, a backward step that fails or gives NaN names the forward line that it belongs to."""

    _enabled = True

    def __init__(self, check_nan: bool = True) -> None:
        self.check_nan = check_nan

    def _mode_changes(self, mode: Mode) -> dict[str, Any]:
        others = tuple(observer for observer in mode.observers if observer is not _note_origin)
        if not self._enabled:
            return {"observers": others, "inspector": None}
        return {"observers": (*others, _note_origin), "inspector": _INSPECTORS[bool(self.check_nan)]}


class set_detect_anomaly(Immediate, detect_anomaly):
    """Switches `detect_anomaly` at once, for this thread. As a context it switches back at the end."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._enabled, self.check_nan = mode, check_nan
        self._switch_now()

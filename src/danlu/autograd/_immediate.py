"""Switches such as `set_grad_enabled`, which are both a statement and the head of a `with` block."""

from __future__ import annotations

import opcode
import sys
from types import FrameType
from typing import Any

from danlu._core.concurrency import assignments
from danlu._core.modes import Block, Mode, local


class Immediate(Block):
    """Its constructor calls `_switch_now`. It must come before the class that defines the changes."""

    _before: tuple[tuple[str, Any], ...] = ()  # what the constructor has replaced

    def _switch_now(self) -> None:
        if not _awaited_by_with(sys._getframe(2)):  # else Ctrl-C could come after the switch and before the block
            mode = local.mode
            changes = self._mode_changes(mode)
            self._before = tuple([(name, getattr(mode, name)) for name in changes])
            any(assignments([(mode, *change) for change in changes.items()]))

    def _switch_back(self) -> None:
        if self._before:
            any(assignments([(self, "_before", ()), *[(local.mode, *field) for field in self._before]]))

    def _mode_changes(self, mode: Mode) -> dict[str, Any]:
        self._switch_back()
        return super()._mode_changes(mode)


def _awaited_by_with(caller: FrameType) -> bool:
    """Whether a `with` statement is about to enter what the call returns. The zeros are the interpreter's caches."""
    following = caller.f_code.co_code[caller.f_lasti + 2 : caller.f_lasti + 32 : 2].lstrip(b"\0")
    return bool(following) and opcode.opname[following[0]] in ("SETUP_WITH", "BEFORE_WITH")

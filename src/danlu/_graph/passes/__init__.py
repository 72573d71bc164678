"""The rewrites between a recording and its kernels. Each takes time in proportion to the program's length."""

from __future__ import annotations

from collections.abc import Callable

from danlu._graph.passes.chains import fuse_chains
from danlu._graph.passes.cleanup import drop_dead_code, share_common_results
from danlu._graph.passes.constants import fold_constants
from danlu._graph.passes.epilogues import fuse_epilogues
from danlu._graph.passes.overwrites import rename_overwritten
from danlu._graph.program import Program

PASSES: list[Callable[[Program], None]] = [
    rename_overwritten,
    share_common_results,
    drop_dead_code,
    fold_constants,
    fuse_epilogues,
    fold_constants,  # the scales and shifts of folded norms
    fuse_chains,
]

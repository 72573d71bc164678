"""Training when ranks have different numbers of batches."""

from danlu.distributed.algorithms.join import Join, Joinable, JoinHook

__all__ = ["Join", "JoinHook", "Joinable"]

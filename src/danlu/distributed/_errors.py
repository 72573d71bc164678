"""The exceptions of `danlu.distributed`, and the way that their messages name ranks."""

from collections.abc import Iterable

UNEVEN_BATCHES = (
    "If a rank runs out of batches first, give all the same number with DistributedSampler, or train under "
    "`with model.join():`."
)


class DistError(RuntimeError):
    """The processes of a job cannot go on together."""


class DistBackendError(DistError):
    """A rank has gone, is late or disagrees, or MPI has failed."""


class DistNetworkError(DistError):
    """An address cannot be reached or listened on."""


class DistStoreError(DistError):
    """A store did not get a key in time."""


def ranks_in_words(ranks: Iterable[int]) -> str:
    """Such as "rank 3" or "ranks 0, 2"."""
    numbers = [str(rank) for rank in ranks]
    more = f" and {len(numbers) - 8} more" if len(numbers) > 8 else ""
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(numbers[:8])}{more}"

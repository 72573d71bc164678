"""How a DTensor would lie on its ranks. danlu has none, but libraries fill tables with these when they are imported."""

from dataclasses import dataclass


class Placement:
    pass


@dataclass(frozen=True)
class Replicate(Placement):
    pass


@dataclass(frozen=True)
class Shard(Placement):
    dim: int


@dataclass(frozen=True)
class Partial(Placement):
    reduce_op: str = "sum"

"""The block of memory in which all programs keep their temporaries, one run at a time."""

from __future__ import annotations

from weakref import ref

from danlu._native import Memory

# A large arena fills whole pages of the allocator, so that no small tensor keeps them mapped once it is outgrown.
_LARGE_PAGE = 2 << 20


class Arenas:
    """One arena for each run that is under way at the same time. They go with the last program."""

    def __init__(self) -> None:
        self.idle: list[Memory] = []

    def take(self, nbytes: int) -> Memory:
        try:
            arena = self.idle.pop()
        except IndexError:
            pass
        else:
            if arena.nbytes >= nbytes:
                return arena
            del arena
        return Memory(nbytes if nbytes < 8 * _LARGE_PAGE else -(-nbytes // _LARGE_PAGE) * _LARGE_PAGE)


_shared: ref[Arenas] = ref(Arenas())


def shared_arenas() -> Arenas:
    global _shared
    arenas = _shared() or Arenas()
    _shared = ref(arenas)
    return arenas

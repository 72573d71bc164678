"""Unpickling at a cost in proportion to the pickle's length.

Admitting only harmless names is not enough. A pickle can declare any length, use one large object many times, and in
a few hundred bytes make a tuple whose hash takes years or overflows the C stack.
"""

import copyreg
import functools
import io
import pickle
import sys
from collections.abc import Callable, Collection, Iterable
from typing import IO, Any

_FREE_WORK, _WORK_PER_BYTE = 1 << 20, 16  # in elements that are copied or hashed
_DEEPEST_KEY = 100
_LONGEST_NAME = 1000
_SHORT = 1 << 16  # bytes that are read without a look at what is left
_CONTAINERS = (tuple, list, dict, set, frozenset)
_SIZED = (*_CONTAINERS, str, bytes, bytearray)


def _read_exactly(stream: IO[bytes], end: int, count: int) -> bytes:
    present = count < _SHORT or count <= end - stream.tell()
    if not present or len(data := stream.read(count)) < count:
        raise EOFError("it ends too early")
    return data


class BoundedUnpickler(pickle._Unpickler):
    """A subclass says what names mean, in `named`, and may check or refuse each `call` and `build`."""

    stack: list[Any]
    append: Callable[[Any], None]
    read: Callable[[int], bytes]
    pop_mark: Callable[[], list[Any]]
    stateful: Collection[type] = ()  # whose instances may be filled, besides lists, dicts and sets

    def __init__(self, stream: IO[bytes], **options: Any) -> None:
        super().__init__(stream, **options)
        self._stream, self._start = stream, stream.tell()
        end = stream.seek(0, io.SEEK_END)
        stream.seek(self._start)
        # Not a method: a cycle would keep all that was read alive until the collector runs.
        self._file_read = functools.partial(_read_exactly, stream, end)
        self._work = 0

    def named(self, module: str, name: str) -> Any:
        raise NotImplementedError

    def call(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        self.copies(arguments, *arguments)
        return function(*arguments)

    def create(self, kind: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """An instance whose state is to follow."""
        if keywords:
            raise pickle.UnpicklingError("it gives keyword arguments to what takes none")
        return self.call(kind, arguments)

    def build(self, target: Any, state: Any) -> None:
        self.copies_state(state)
        self.stack.append(state)
        super().load_build()  # type: ignore[misc]

    def spend(self, work: int) -> None:
        self._work += work
        if self._work > _FREE_WORK and self._work > _FREE_WORK + _WORK_PER_BYTE * (self._stream.tell() - self._start):
            raise pickle.UnpicklingError("it repeats its own contents far beyond its size")

    def copies(self, *values: Any) -> None:
        """Pay for a shallow copy of each value."""
        self.spend(sum(len(value) for value in values if isinstance(value, _SIZED)))

    def copies_state(self, state: Any) -> None:
        """Pay for a value, and for its parts if it is a tuple, as states and persistent ids are."""
        self.copies(state, *(state if isinstance(state, tuple) else ()))

    def hashes(self, keys: Iterable[Any]) -> None:
        """Pay for hashing and comparing these keys."""
        level = [key for key in keys if type(key) is not str or len(key) > _LONGEST_NAME]
        for _ in range(_DEEPEST_KEY):
            if not level:
                return
            nested = [key for key in level if isinstance(key, tuple | frozenset)]
            flat = sum(sys.getsizeof(key) >> 6 for key in level if type(key) in (int, str, bytes))
            self.spend(flat + sum(map(len, nested)))
            level = [part for key in nested for part in key]
        raise pickle.UnpicklingError(f"a key in it is nested more than {_DEEPEST_KEY} deep")

    def find_class(self, module: str, name: str) -> Any:
        if len(module) + len(name) > _LONGEST_NAME:
            raise pickle.UnpicklingError(f"it has a name of {len(module) + len(name)} characters")
        return self.named(module, name)

    def get_extension(self, code: int) -> None:
        """Without pickle's cache, which all unpicklers share."""
        self.append(self.find_class(*copyreg._inverted_registry[code]))  # type: ignore[attr-defined]

    def _bytearray(self) -> None:
        self.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    def _persistent(self) -> None:
        self.copies_state(identity := self.stack.pop())
        self.append(self.persistent_load(identity))

    def _arguments(self) -> tuple[Any, ...]:
        if not isinstance(arguments := self.stack.pop(), tuple):
            raise pickle.UnpicklingError(f"it gives a {type(arguments).__name__} as the arguments of a call")
        return arguments

    def _reduce(self) -> None:
        arguments = self._arguments()
        self.stack[-1] = self.call(self.stack[-1], arguments)

    def _new(self) -> None:
        arguments = self._arguments()
        self.stack[-1] = self.create(self.stack[-1], arguments, {})

    def _new_with_keywords(self) -> None:
        keywords, arguments = self.stack.pop(), self._arguments()
        if type(keywords) is not dict:
            raise pickle.UnpicklingError(f"it gives a {type(keywords).__name__} as the keywords of a call")
        self.stack[-1] = self.create(self.stack[-1], arguments, keywords)

    def _instantiate(self, kind: Any, arguments: list[Any]) -> None:
        self.append(self.call(kind, tuple(arguments)) if arguments else self.create(kind, (), {}))

    def _build(self) -> None:
        state = self.stack.pop()
        self.build(self.stack[-1], state)

    def _target(self, kind: type) -> Any:
        target = self.stack[-1]
        if not (isinstance(target, kind) or type(target) in self.stateful):
            raise pickle.UnpicklingError(f"it fills a {type(target).__name__} as if that were a {kind.__name__}")
        return target

    def _extend(self, items: list[Any]) -> None:
        if isinstance(target := self._target(list), list):
            target.extend(items)
        else:
            for item in items:
                target.append(item)

    def _set_items(self, items: list[Any]) -> None:
        target, keys = self._target(dict), items[::2]
        self.hashes(keys)
        for key, value in zip(keys, items[1::2], strict=True):
            target[key] = value

    def _add_items(self, items: list[Any]) -> None:
        target = self._target(set)
        self.hashes(items)
        for item in items:
            target.add(item)

    def _dict(self) -> None:
        items = self.pop_mark()
        self.append({})
        self._set_items(items)

    def _frozenset(self) -> None:
        self.hashes(items := self.pop_mark())
        self.append(frozenset(items))

    dispatch = pickle._Unpickler.dispatch | {
        pickle.BYTEARRAY8[0]: _bytearray,
        pickle.BINPERSID[0]: _persistent,
        pickle.REDUCE[0]: _reduce,
        pickle.NEWOBJ[0]: _new,
        pickle.NEWOBJ_EX[0]: _new_with_keywords,
        pickle.BUILD[0]: _build,
        pickle.APPEND[0]: lambda self: self._extend([self.stack.pop()]),
        pickle.APPENDS[0]: lambda self: self._extend(self.pop_mark()),
        pickle.SETITEM[0]: lambda self: self._set_items([self.stack.pop(-2), self.stack.pop()]),
        pickle.SETITEMS[0]: lambda self: self._set_items(self.pop_mark()),
        pickle.ADDITEMS[0]: lambda self: self._add_items(self.pop_mark()),
        pickle.DICT[0]: _dict,
        pickle.FROZENSET[0]: _frozenset,
    }


def check_nesting(value: Any) -> None:
    """Refuse containers that lie deeper than Python could write, print or copy. One that holds itself is no deeper."""
    level, seen = [value], set[int]()
    for _ in range(sys.getrecursionlimit()):
        fresh = {id(each): each for each in level if isinstance(each, _CONTAINERS) and id(each) not in seen}
        if not fresh:
            return
        seen.update(fresh)
        level = [part for each in fresh.values() for part in (each.values() if isinstance(each, dict) else each)]
    raise pickle.UnpicklingError(f"it is nested more than {sys.getrecursionlimit()} deep")


def cause_of(error: Exception) -> str:
    """In a few words. The unpickler's own errors for an unknown instruction and an empty stack have none."""
    if isinstance(error, pickle.UnpicklingError | EOFError | RuntimeError):
        return str(error)[:300].rstrip(".") or "it ends too early"
    if isinstance(error, LookupError):
        return "its instructions make no sense"
    return f"{type(error).__name__}: {str(error)[:300].rstrip('.')}"

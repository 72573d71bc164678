"""Changing an input token by token, so that it mostly stays well-formed and reaches the code behind the syntax."""

import contextlib
import pickle
import pickletools
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

_TEXT = re.compile(rb'"[^"\n]*"|-?\d[\w.+-]*|</?\w+>|\w+|\s+|.', re.DOTALL)
_INTEGERS = [
    0,
    1,
    -1,
    2,
    3,
    65,
    255,
    2**16,
    2**20,
    2**31 - 1,
    2**31,
    2**32 - 1,
    2**40,
    2**63 - 1,
    2**63,
    -(2**63),
    10**400,
]

TEXT_EXTREMES = [b"%d" % n for n in _INTEGERS] + rb"""0.5 -0.0 1e30 1e999 -1e-9 NaN Infinity nan inf true false null
    [] {} [[]] [null] {"":[]} "" "\u0000" "\ud800" "1" "../x" """.split()  # fmt: skip
PICKLE_EXTREMES = [pickle.dumps(n, 2)[2:-1] for n in _INTEGERS] + [
    *(opcode.code.encode("latin-1") for opcode in pickletools.opcodes if opcode.arg is None),
    *(b"h%c" % n for n in range(12)),  # something that was made before
    b"2\x86" * 40,  # a pair of pairs of pairs...
    b"\x85" * 2000,
    b"r\xff\xff\xff\x7f",
    b"\x96" + (2**40).to_bytes(8, "little"),
]


def text_pieces(data: bytes) -> list[bytes]:
    return _TEXT.findall(data)


def pickle_pieces(data: bytes) -> list[bytes]:
    """The instructions, and what cannot be read as any."""
    starts = [0]
    with contextlib.suppress(Exception):
        starts.extend(position or 0 for _, _, position in pickletools.genops(data))
    return [data[a:b] for a, b in zip(starts, [*starts[1:], len(data)], strict=True) if b > a]


def _family(token: bytes) -> bytes:
    first = token[:1]
    if first in b"-0123456789" or (first in b"JKM\x8a\x8b" and not token.isalpha()):
        return b"0"
    return b"A" if token.isupper() else b"a" if token.replace(b"_", b"").isalpha() else first


def _values(tokens: list[bytes]) -> list[slice]:
    """Where text has a value after a colon or a tag, or a group in brackets."""
    found, opened, previous = [], [], b""
    for place, token in enumerate(tokens):
        if token in (b"[", b"{"):
            opened.append(place)
        elif token in (b"]", b"}") and opened:
            found.append(slice(opened.pop(), place + 1))
        elif previous.endswith((b":", b">")) and not (token.isspace() or token.startswith(b"<")):
            found.append(slice(place, place + 1))
        previous = previous if token.isspace() else token
    return found


class Mutator:
    def __init__(self, pieces: Callable[[bytes], list[bytes]], seeds: Iterable[bytes], extremes: list[bytes]) -> None:
        self._pieces, self._extremes = pieces, extremes
        self._seeds = [pieces(seed) for seed in seeds]
        self._families: defaultdict[bytes, list[bytes]] = defaultdict(list)
        for token in dict.fromkeys([*extremes, *(token for seed in self._seeds for token in seed)]):
            self._families[_family(token)].append(token)

    def __call__(self, data: bytes, chance: random.Random) -> bytes:
        tokens = self._pieces(data)
        for _ in range(chance.choice((1, 1, 2, 4))):
            place, span = chance.randrange(len(tokens) + 1), chance.choice((1, 1, 2, 3, 5, 8, 30))
            here, other = tokens[place : place + span], chance.choice(self._seeds)
            start = chance.randrange(len(other) + 1)
            match chance.randrange(13):
                case 0:
                    del tokens[place : place + span]
                case 1:
                    tokens[place:place] = here * chance.choice((1, 1, 2, 70, 1200))
                case 2:
                    tokens[place:place] = other[start : start + span]
                case 3:
                    tokens[place : place + chance.choice((0, 1, 1, span))] = [chance.choice(self._extremes)]
                case 4 | 5 | 6 if numbers := [n for n, token in enumerate(tokens) if _family(token) == b"0"]:
                    tokens[chance.choice(numbers)] = chance.choice(self._families[b"0"])
                case 7 | 8 | 9 if values := _values(tokens):
                    tokens[chance.choice(values)] = [chance.choice(TEXT_EXTREMES)]
                case _ if here and (kin := self._families.get(_family(here[0]))):
                    tokens[place] = chance.choice(kin)
        return b"".join(tokens)


@contextlib.contextmanager
def refusal(kinds: type[Exception] | tuple[type[Exception], ...], naming: object) -> Iterator[None]:
    """Lets an error pass unless it is of a documented type and names the file."""
    try:
        yield
    except kinds as error:
        if str(naming) not in str(error) or isinstance(error, RecursionError):
            raise

"""PyTorch's format before 1.6.

Five pickles in a row: a magic number, a version, facts about the machine, the object, and the keys of its storages.
Each storage follows as a count of elements in eight bytes and then the elements, all little-endian.
"""

import io
import pickle
from collections.abc import Sequence
from typing import IO, Any

from danlu._core.storage import Storage
from danlu._ops.storages import UntypedStorage
from danlu.serialization._bounded_pickle import cause_of
from danlu.serialization._errors import cut_short, damaged
from danlu.serialization._pickler import Record
from danlu.serialization._safe_globals import always_admitted
from danlu.serialization._source import Source
from danlu.serialization._unpickler import Inert, Survey

_MAGIC, _VERSION = 0x1950A86A20F9469CFC6C, 1001
_MACHINE = {"protocol_version": _VERSION, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}


def write(file: IO[bytes], pickled: bytes, records: Sequence[Record]) -> None:
    for value in (_MAGIC, _VERSION, _MACHINE):
        file.write(pickle.dumps(value, 2))
    file.write(pickled)
    file.write(pickle.dumps([record.key for record in records], 2))
    for record in records:
        file.write(record.length.to_bytes(8, "little"))
        file.write(record.contents())


class LegacyCheckpoint:
    """A file opened for reading. The sizes of its storages stand only in the pickle, so that is surveyed first."""

    byteorder = "little"

    @staticmethod
    def recognizes(head: bytes) -> bool:
        return (
            _MAGIC.to_bytes(10, "little") in head[:32]
            or head.startswith(b"L%d" % _MAGIC)
            or pickle.dumps(_MAGIC, 2).startswith(head)
        )

    def __init__(self, source: Source) -> None:
        self._source, file = source, source.file
        _, version, _ = (self._survey_next()[0] for _ in range(3))
        if version != _VERSION:
            raise damaged(f"it does not declare the format version {_VERSION}")
        start, (_, survey) = file.tell(), self._survey_next()
        self._pickled = source.read(start, file.tell() - start)
        kinds = {}
        for identity in survey.identities:
            match identity:
                case ("storage", Inert(name=name), str(key), *_):
                    kinds[key] = name
        self._spans: dict[str, tuple[int, int]] = {}
        keys, position = self._survey_next()[0], file.tell()
        if not (isinstance(keys, list) and all(isinstance(key, str) for key in keys)):
            raise damaged("it lacks the list of its storages")
        for key in keys:
            kind = always_admitted().get(kinds.get(key, ""))
            if not (isinstance(kind, type) and issubclass(kind, UntypedStorage)):
                raise damaged(f"it holds a storage of the unknown type {kinds.get(key)}")
            nbytes = int.from_bytes(source.read(position, 8), "little") * kind.dtype.itemsize
            source.require(position + 8, nbytes)
            self._spans[key], position = (position + 8, nbytes), position + 8 + nbytes
        self._end = position

    def pickle(self) -> IO[bytes]:
        return io.BytesIO(self._pickled)

    def storage(self, key: str, nbytes: int, itemsize: int) -> Storage:
        position, stored = self._spans.get(key, (0, None))
        if stored != nbytes:
            raise damaged(f"its storage {key} has {stored} bytes instead of {nbytes}")
        return self._source.storage(position, nbytes, max(itemsize, 16))

    def finish(self) -> None:
        """Leave the file at the end of this checkpoint, where another may follow."""
        self._source.file.seek(self._end)

    def _survey_next(self) -> tuple[Any, Survey]:
        survey = Survey(self._source.file)
        try:
            return survey.load(), survey
        except (OSError, MemoryError):
            raise
        except Exception as error:  # A damaged pickle can fail in almost any way.
            if isinstance(error, EOFError) or self._source.file.tell() == self._source.end:
                raise cut_short("it ends within its description of the tensors") from None
            raise damaged(f"its pickle cannot be read ({cause_of(error)})") from None

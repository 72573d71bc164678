"""Why a file is not a checkpoint."""

import pickle


class CheckpointError(RuntimeError, pickle.UnpicklingError):
    """A file is empty, cut short, damaged, of another kind, or beyond the limits of `load`."""

    __module__ = "danlu.serialization"


class EmptyCheckpointError(CheckpointError, EOFError):
    """PyTorch raises EOFError for an empty file, and programs catch that."""


class UndecodableCheckpointError(CheckpointError, UnicodeDecodeError):
    """Programs catch UnicodeDecodeError, and then load a file of Python 2 again with another encoding."""

    __init__, __str__ = Exception.__init__, Exception.__str__


class Unreadable(Exception):
    """Raised inside `load` with the end of a sentence that begins with the file's name, and the type to give it."""

    def __init__(self, reason: str, kind: type[Exception] = CheckpointError) -> None:
        super().__init__(reason)
        self.kind = kind


class NotTheFile(Exception):
    """Carries its cause, an error of the caller or of the machine, past the handlers that would blame the file."""


def cut_short(detail: str) -> Unreadable:
    return Unreadable(f"is cut short: {detail}. Its download, copy or save did not finish")


def damaged(detail: object) -> Unreadable:
    return Unreadable(f"is damaged: {str(detail)[:500].rstrip('.')}")


# Where in a file to look, what stands there, and what the file then is.
_SIGNATURES = (
    (0, (b"version https://git-lfs",), "a Git LFS pointer, not the data itself. Fetch that with `git lfs pull`"),
    (0, (b"/annex/objects/",), "a git-annex pointer, not the data itself. Fetch that with `git annex get`"),
    (
        0,
        (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"),
        "compressed (gzip, bzip2, xz or zstd). Unpack it first",
    ),
    (0, (b"\x93NUMPY",), "a NumPy array. Read it with numpy.load"),
    (0, (b"\x89HDF",), "an HDF5 file, such as Keras writes"),
    (0, (b"GGUF",), "a GGUF file"),
    (
        0,
        (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
        "a plain pickle, not written by save(). If you trust it, read it with pickle.load",
    ),
    (257, (b"ustar",), "a tar archive. Unpack it; or, if PyTorch 0.1 wrote it, load and save it once with PyTorch"),
)


def foreign(head: bytes) -> Unreadable:
    """The reason for a file in no format of ours, from its first bytes."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    for position, marks, kind in _SIGNATURES:
        if (head[position:] if position else text).startswith(marks):
            return Unreadable(f"is {kind}")
    if text.startswith(b"<"):
        return Unreadable("is a web page (HTML or XML), not a checkpoint. Its download probably failed")
    if not any(head):
        return damaged("it begins with nothing but zero bytes")
    return Unreadable(f"is not a checkpoint in PyTorch's or the safetensors format: it begins with {head[:24]!r}")

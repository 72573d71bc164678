"""Downloading a file so that it is either whole and checked, or absent. A download that broke off is taken up again."""

import contextlib
import hashlib
import http.client
import os
import re
import urllib.error
import urllib.request
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from tqdm import tqdm

_BLOCK = 2**18
_PATIENCE_SECONDS = 60
_ATTEMPTS = 4
_NETWORK_ERRORS = (http.client.HTTPException, OSError)


def file_digest(path: str | os.PathLike[str], algorithm: str) -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with open(path, "rb") as file:
        while block := file.read(_BLOCK):
            digest.update(block)
    return digest.hexdigest()


def download(url: str, destination: Path, algorithm: str, expected: str | None, progress: bool = True) -> None:
    """Fetch `url`, whose digest must start with `expected`. After any failure `destination` is as it was.

    What has arrived stays in a hidden file beside it, if the server can send the rest of the same version.
    """
    with _claimed(url, destination) as partial:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                partial.receive(progress, checked=bool(expected))
                break
            except _BrokeOff as error:
                if not (attempts_left and partial.resumable):
                    again = " Run it again to go on from there." if partial.resumable else ""
                    raise RuntimeError(f"download: {url} broke off after {error}.{again}") from error.__cause__
        partial.resumable = False
        if expected and not (found := file_digest(partial.path, algorithm)).startswith(expected.lower()):
            raise RuntimeError(f"download: {url} has the {algorithm} checksum {found}, but {expected} was expected.")
        partial.path.replace(destination)


class _BrokeOff(Exception):
    pass


class _Partial:
    """The start of a download. A note beside it holds the server's name for that version: its ETag or its date."""

    def __init__(self, url: str, destination: Path, file: BinaryIO) -> None:
        self.url, self.destination, self.file, self.path = url, destination, file, Path(file.name)
        self.note = self.path.with_suffix(".version")
        self.resumable = self.note.exists()

    def receive(self, progress: bool, checked: bool) -> None:
        """Fetch what is missing. A file that will be `checked` can be resumed even if its version has no name."""
        version = self.note.read_text("latin-1") if self.resumable else ""
        start = self.file.seek(0, os.SEEK_END) if self.resumable and (version or checked) else 0
        with self._request(start, version) as response:
            headers = response.headers
            tag = headers.get("ETag", "W/")
            version = headers.get("Last-Modified", "") if tag.startswith("W/") else tag
            if response.status != 206:
                start = self.file.truncate(0)
                self.resumable = headers.get("Accept-Ranges") == "bytes" and bool(version or checked)
                if self.resumable:
                    self.note.write_text(version, "latin-1")
            length = headers.get("Content-Length", "")
            whole = re.search(r"/(\d+)$", headers.get("Content-Range", ""))
            self._copy(
                response, start, int(whole[1]) if whole else int(length) if length.isdecimal() else None, progress
            )

    def _request(self, start: int, version: str) -> Any:
        headers = {"User-Agent": "danlu"}
        if start:
            headers |= {"Range": f"bytes={start}-", **({"If-Range": version} if version else {})}
        advice = f"Fetch it yourself and put it at {self.destination}."
        try:
            response = urllib.request.urlopen(urllib.request.Request(self.url, None, headers), None, _PATIENCE_SECONDS)
        except urllib.error.HTTPError as error:
            if start and error.code == 416:  # The file is no longer than what we have.
                error.close()
                return self._request(0, "")
            error.msg = f"{error.msg} for {self.url}. {advice}"
            raise
        except _NETWORK_ERRORS as error:
            reason = getattr(error, "reason", error)
            raise urllib.error.URLError(f"{self.url} cannot be reached ({reason}). {advice}") from error
        if (
            start
            and response.status == 206
            and not response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
        ):
            response.close()
            return self._request(0, "")
        return response

    def _copy(self, response: Any, done: int, size: int | None, progress: bool) -> None:
        title = self.destination.name
        with tqdm(desc=title, initial=done, total=size, unit="B", unit_scale=True, disable=not progress) as bar:
            while True:
                try:
                    block = response.read(_BLOCK)
                except _NETWORK_ERRORS as error:
                    raise _BrokeOff(f"{done} bytes ({error})") from error
                if not block:
                    break
                done += self.file.write(block)
                bar.update(len(block))
        self.file.flush()
        if size is not None and done != size:
            raise _BrokeOff(f"{done} of {size} bytes")


@contextlib.contextmanager
def _claimed(url: str, destination: Path) -> Iterator[_Partial]:
    """The partial file of this download, or a new and private one while another process has that."""
    key = hashlib.sha256(os.fsencode(f"{url} {destination.name}")).hexdigest()[:32]
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(destination.with_name(f".{key}.partial").open("ab"))
        if not (shared := _locks(file)):
            file = stack.enter_context(destination.with_name(f".{uuid.uuid4().hex}.partial").open("ab"))
        partial = _Partial(url, destination, file)
        try:
            yield partial
        finally:
            if not (shared and partial.resumable):
                partial.note.unlink(missing_ok=True)
                if _is_at_its_name(file):
                    partial.path.unlink()


def _locks(file: BinaryIO) -> bool:
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (ImportError, OSError):
        return False
    return _is_at_its_name(file)  # Its last holder may have finished, and renamed it.


def _is_at_its_name(file: BinaryIO) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(file.name))
    except FileNotFoundError:
        return False

"""Small key-value stores, through which processes find each other. No tensor passes through one."""

from __future__ import annotations

import fcntl
import json
import os
import socket
import threading
import time
import weakref
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from danlu.distributed._errors import DistNetworkError, DistStoreError
from danlu.distributed._store_server import GREETING, StoreServer, apply, watched

_TIMEOUT = timedelta(minutes=5)


def _text(value: str | bytes) -> str:
    """One character for each byte."""
    if not isinstance(value, str | bytes):
        raise TypeError(f"a store holds str or bytes, not a {type(value).__name__}.")
    return (value.encode() if isinstance(value, str) else value).decode("latin-1")


class Store:
    """Keys are strings, and values come back as bytes. Reading a key waits for it, up to `timeout`."""

    timeout = _TIMEOUT

    def _request(self, *request: Any) -> Any:
        raise NotImplementedError("Store is a base class. Use TCPStore, FileStore or HashStore.")

    def _values(self, keys: Sequence[str], seconds: float) -> list[str | None]:
        """The values of `keys` once all are set, or after `seconds` with None for the missing."""
        deadline = time.monotonic() + seconds
        while True:
            remaining = max(0.0, deadline - time.monotonic())
            values: list[str | None] = self._request("get", list(keys), remaining)
            if None not in values or time.monotonic() >= deadline:
                return values
            time.sleep(0.01)

    def _required(self, keys: Sequence[str], timeout: timedelta) -> list[bytes]:
        values = self._values(keys, timeout.total_seconds())
        if missing := [key for key, value in zip(keys, values, strict=True) if value is None]:
            raise DistStoreError(f"nobody has set {missing} in the store within {timeout.total_seconds():g} seconds.")
        return [(value or "").encode("latin-1") for value in values]

    def set(self, key: str, value: str | bytes) -> None:
        self._request("set", key, _text(value))

    def append(self, key: str, value: str | bytes) -> None:
        self._request("append", key, _text(value))

    def get(self, key: str) -> bytes:
        return self._required([key], self.timeout)[0]

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        return self._required(keys, self.timeout)

    def multi_set(self, keys: Sequence[str], values: Sequence[str | bytes]) -> None:
        for key, value in zip(keys, values, strict=True):
            self.set(key, value)

    def add(self, key: str, amount: int) -> int:
        """Add to a counter that starts at 0, and return it."""
        return int(self._request("add", key, amount))

    def compare_set(self, key: str, expected_value: str | bytes, desired_value: str | bytes) -> bytes:
        """Set `key` if it has the expected value, which is empty for a new key. Returns what it then holds."""
        return str(self._request("swap", key, _text(expected_value), _text(desired_value))).encode("latin-1")

    def check(self, keys: Sequence[str]) -> bool:
        return None not in self._values(keys, 0)

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        self._required(keys, self.timeout if timeout is None else timeout)

    def delete_key(self, key: str) -> bool:
        return bool(self._request("delete", key))

    def num_keys(self) -> int:
        return int(self._request("count"))

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = timeout


class HashStore(Store):
    """A store for the threads of one process."""

    def __init__(self) -> None:
        self._table: dict[str, str] = {}
        self._lock = threading.Lock()

    def _request(self, *request: Any) -> Any:
        with self._lock:
            return apply(self._table, list(request))


class FileStore(Store):
    """A store in a file that every process can lock. The last of `world_size` users to drop it removes the file."""

    def __init__(self, file_name: str | os.PathLike[str], world_size: int = -1) -> None:
        self.path = os.fspath(file_name)
        self._request("count")
        if world_size > 0:
            weakref.finalize(self, _release, self.path, world_size)

    def _request(self, *request: Any) -> Any:
        return _apply_to_file(self.path, list(request))


def _apply_to_file(path: str, request: list[Any]) -> Any:
    with open(path, "a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        content = file.read() or GREETING + b"{}"
        if not content.startswith(GREETING):
            raise DistStoreError(f"{path} holds something other than a store. Name a new or an empty file.")
        table = json.loads(content[len(GREETING) :])
        result = apply(table, request)
        if request[0] not in ("get", "count"):
            file.truncate(0)
            file.write(GREETING + json.dumps(table).encode())
        return result


def _release(path: str, users: int) -> None:
    if os.path.exists(path) and _apply_to_file(path, ["add", "danlu/released", 1]) == users:
        os.remove(path)


class PrefixStore(Store):
    """The keys of `store` that begin with `prefix` and a slash."""

    def __init__(self, prefix: str, store: Store) -> None:
        self._prefix, self.underlying_store, self.timeout = f"{prefix}/", store, store.timeout

    def _request(self, *request: Any) -> Any:
        kind, *rest = request
        if rest:
            rest[0] = [self._prefix + key for key in rest[0]] if kind == "get" else self._prefix + rest[0]
        return self.underlying_store._request(kind, *rest)


class TCPStore(Store):
    """A store in the process that `is_master`. With a `world_size`, that waits until so many have connected."""

    def __init__(
        self,
        host_name: str,
        port: int,
        world_size: int | None = None,
        is_master: bool = False,
        timeout: timedelta = _TIMEOUT,
        wait_for_workers: bool = True,
    ) -> None:
        self._server = StoreServer(host_name, port) if is_master else None
        self.host, self.port, self.timeout = host_name, self._server.port if self._server else port, timeout
        self._lock = threading.Lock()
        self._close_server = weakref.finalize(self, self._server.close) if self._server else None
        self._connect()
        if world_size is not None and world_size > 0:
            self.set(f"danlu/user/{self.add('danlu/users', 1)}", "")
            if is_master and wait_for_workers:
                self.wait([f"danlu/user/{world_size}"])

    def _connect(self) -> None:
        deadline = time.monotonic() + self.timeout.total_seconds()
        while True:
            try:
                self._connection = watched(socket.create_connection((self.host, self.port), 10))
                self._lines = self._connection.makefile("rb")
                greeting = self._lines.readline(len(GREETING))
                if greeting == GREETING:
                    self._connection.settimeout(None)
                    return
                cause = "another program answers there" if greeting else "the connection was closed"
                self._connection.close()
            except OSError as error:
                cause = error.strerror or "no answer"
            if time.monotonic() >= deadline:
                raise DistNetworkError(f"cannot reach the store at {self.host}:{self.port}: {cause}.")
            time.sleep(0.05)

    def _request(self, *request: Any) -> Any:
        with self._lock:
            try:
                self._connection.sendall(json.dumps(request).encode() + b"\n")
                answer = json.loads(self._lines.readline())
            except (OSError, ValueError):
                raise DistNetworkError(f"the store at {self.host}:{self.port} has gone.") from None
        if "error" in answer:
            raise DistStoreError(f"the store refused to {request[0]}: {answer['error']}")
        return answer["result"]

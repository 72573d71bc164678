"""A table of strings that other processes reach by TCP. A request is one line of JSON, and so is its answer."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import threading
import weakref
from typing import Any

from danlu.distributed._errors import DistNetworkError

GREETING = b"danlu store 1\n"
_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_in_child() -> None:
    """A loader's worker must not hold a connection open for a rank that has died."""
    for connection in list(_sockets):
        if connection.fileno() >= 0:
            os.close(connection.detach())


os.register_at_fork(after_in_child=_close_in_child)


def watched(connection: socket.socket) -> socket.socket:
    """`connection`, set up so that it fails within 20 seconds when the other machine vanishes."""
    _sockets.add(connection)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {"NODELAY": 1, "KEEPIDLE": 5, "KEEPINTVL": 3, "KEEPCNT": 5, "USER_TIMEOUT": 20_000}
    for name, value in options.items():
        with contextlib.suppress(AttributeError, OSError):  # not every system has them all
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, f"TCP_{name}"), value)
    return connection


def apply(table: dict[str, str], request: list[Any]) -> Any:
    """Carry out a request that does not wait."""
    match request:
        case ["set", str(key), str(value)]:
            table[key] = value
            return None
        case ["append", str(key), str(value)]:
            table[key] = table.get(key, "") + value
            return None
        case ["add", str(key), int(amount)]:
            table[key] = str(int(table.get(key, 0)) + amount)
            return int(table[key])
        case ["swap", str(key), str(expected), str(desired)]:
            if table.get(key, "") == expected:
                table[key] = desired
            return table.get(key, expected)
        case ["get", list(keys), *_]:
            return [table.get(key) for key in keys]
        case ["delete", str(key)]:
            return table.pop(key, None) is not None
        case ["count"]:
            return len(table)
    raise ValueError(f"a store has no request {request!r}")


class StoreServer:
    """Listens on `host`, if that is this machine's name for itself, and otherwise on every interface."""

    def __init__(self, host: str, port: int) -> None:
        self._table: dict[str, str] = {}
        self._changed = threading.Condition()
        try:
            if host in ("localhost", "::1") or host.startswith("127."):
                family = socket.AF_INET6 if host == "::1" else socket.AF_INET
                self._listener = socket.create_server((host, port), family=family, backlog=1024)
            elif socket.has_dualstack_ipv6():
                self._listener = socket.create_server(
                    ("", port), family=socket.AF_INET6, backlog=1024, dualstack_ipv6=True
                )
            else:
                self._listener = socket.create_server(("", port), backlog=1024)
        except OSError as error:
            raise DistNetworkError(
                f"cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another port (MASTER_PORT)."
            ) from None
        _sockets.add(self._listener)
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, name="danlu store", daemon=True).start()

    def close(self) -> None:
        """Free the port. Those who are connected stay so."""
        with contextlib.suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection = watched(self._listener.accept()[0])
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        will = None  # the request to carry out when the connection ends
        with contextlib.suppress(OSError, ValueError, TypeError), connection, connection.makefile("rb") as lines:
            connection.sendall(GREETING)
            for line in lines:
                match json.loads(line):
                    case ["will", list(request)]:
                        will, answer = request, {"result": None}
                    case other:
                        answer = self._answer(other)
                connection.sendall(json.dumps(answer).encode() + b"\n")
        if will is not None:
            self._answer(will)

    def _answer(self, request: list[Any]) -> dict[str, Any]:
        table = self._table
        with self._changed:
            match request:
                case ["tail", str(key), int(start)]:
                    self._changed.wait_for(lambda: len(table.get(key, "")) > start)
                    return {"result": table[key][start:]}
                case ["get", list(keys), float(seconds)]:
                    self._changed.wait_for(lambda: all(key in table for key in keys), seconds)
                case _:
                    self._changed.notify_all()
            try:
                return {"result": apply(table, request)}
            except ValueError as error:
                return {"error": str(error)}

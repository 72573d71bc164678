"""The life of a server: listen, load, answer, and stop without dropping what was accepted."""

from __future__ import annotations

import ipaddress
import signal
import socket
from collections.abc import Callable
from pathlib import Path

from danlu._core.extras import import_extra
from danlu.serve import _model
from danlu.serve._app import Service, Settings

_BACKLOG = 2048
_KEEP_ALIVE = 75  # seconds; longer than that of common proxies, so that they close first


def _bound(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        listener = socket.socket(family, kind, protocol)  # Given the protocol, asyncio turns Nagle's delay off.
    except (OSError, UnicodeError) as error:
        raise OSError(f"cannot listen on {host}: {getattr(error, 'strerror', None) or error}.") from error
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise OSError(f"cannot listen on port {port} of {host}: {error.strerror}.") from error
    return listener


def serve(path: Path, host: str, port: int, settings: Settings, say: Callable[[str], None]) -> None:
    """Returns after SIGINT or SIGTERM, when every accepted request has its answer."""
    uvicorn = import_extra("uvicorn", "serve")
    with _bound(host, port) as listener:
        service = Service(_model.load(path), settings)
        config = uvicorn.Config(
            service.app,
            lifespan="off",
            log_level="warning",
            proxy_headers=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE,
        )
        server = uvicorn.Server(config)

        def stop(*_: object) -> None:  # before uvicorn's own handlers, and after them, when it raises the signal again
            server.should_exit = True

        before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            listener.listen(_BACKLOG)
            address, port = listener.getsockname()[:2]
            say(f"Serving {service.model.name} at http://{f'[{address}]' if ':' in address else address}:{port}")
            if service.batch_size < settings.max_batch:
                say("Requests run one by one: in a trial, the model did not keep the rows of a batch apart.")
            if settings.token is None and not ipaddress.ip_address(address).is_loopback:
                say("Anyone who can reach this address can use the model. --token prevents that.")
            server.run([listener])
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
            service.close()

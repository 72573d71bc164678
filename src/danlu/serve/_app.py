"""The routes."""

from __future__ import annotations

import asyncio
import hmac
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING, Any

import numpy as np

import danlu
from danlu._core.arrays import Array
from danlu._core.extras import import_extra
from danlu.serve import _bodies, _protocol
from danlu.serve._batching import Batcher
from danlu.serve._model import Model
from danlu.serve._protocol import HEADER_LENGTH, Refusal

if TYPE_CHECKING:
    from starlette.requests import Request

Handler = Callable[["Request"], Awaitable[Any]]

_DECODERS = 2  # images that are decoded at once, each of up to --max-pixels
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_FILES = {"/": ("page.html", "text/html"), "/page.js": ("page.js", "text/javascript")}
_POLICY = "default-src 'self'; img-src 'self' blob: data:; style-src 'unsafe-inline'; frame-ancestors 'none'"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}

_OF_A_MODEL = [
    ("POST", "/infer", "infer"),
    ("POST", "/classify", "classify"),
    ("GET", "/ready", "model ready"),
    ("GET", "/config", "configuration"),
    ("GET", "", "metadata"),
]
# The method, the path and its answer. The record of the public interface reads this, without starting a server.
ROUTES = [
    *(
        (method, f"/v2/models/{{name}}{version}{end}", answer)
        for version in ("", "/versions/{version}")
        for method, end, answer in _OF_A_MODEL
    ),
    ("GET", "/v2/health/live", "live"),
    ("GET", "/v2/health/ready", "ready"),
    ("GET", "/v2", "server"),
    ("POST", "/v2/repository/index", "index"),
    ("GET", "/metrics", "metrics"),
    *(("GET", path, "file") for path in _FILES),
]


@dataclass(frozen=True)
class Settings:
    token: str | None
    max_batch: int
    max_queue: int
    max_body: int
    max_pixels: int


class Service:
    """`app` is the ASGI application."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.batch_size = settings.max_batch if model.keeps_rows_apart() else 1
        self._accepted = 0
        self._prometheus = prometheus = import_extra("prometheus_client", "serve")
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)

        def metric(kind: Any, name: str, meaning: str, *labels: str, **options: Any) -> Any:
            return kind(f"danlu_{name}", meaning, ["model", *labels], registry=self._registry, **options)

        self._requests = metric(
            prometheus.Counter, "requests", "Inference requests, by their answer.", "route", "status"
        )
        self._seconds = metric(
            prometheus.Histogram, "request_seconds", "From arrival to a 200.", buckets=_SECONDS
        ).labels(model.name)
        batches = metric(
            prometheus.Histogram, "batch_requests", "Requests in a batch.", buckets=[2**n for n in range(9)]
        )
        metric(prometheus.Gauge, "requests_waiting", "Accepted and not answered.").labels(model.name).set_function(
            lambda: self._accepted
        )
        self._batcher = Batcher(model, self.batch_size, batches.labels(model.name).observe)
        self._decoders = ThreadPoolExecutor(_DECODERS)
        self._response = import_extra("starlette.responses", "serve").Response
        self._gone = import_extra("starlette.requests", "serve").ClientDisconnect
        self.app = self._application()

    def close(self) -> None:
        self._decoders.shutdown()
        self._batcher.close()

    def _application(self) -> Any:
        route, model = import_extra("starlette.routing", "serve").Route, self.model
        server = {"name": "danlu", "version": danlu.__version__, "extensions": ["binary_tensor_data", "classification"]}
        index = [
            {"name": model.name, "version": "1", "state": "READY", "takes_images": model.preprocessing is not None}
        ]
        answers = {
            "infer": self._queued("infer", self._infer),
            "classify": self._queued("classify", self._classify),
            "model ready": self._fixed({"name": model.name, "ready": True}),
            "configuration": self._fixed(_protocol.configuration(model)),
            "metadata": self._fixed(_protocol.metadata(model)),
            "live": self._fixed({"live": True}, guarded=False),
            "ready": self._fixed({"ready": True}, guarded=False),
            "server": self._fixed(server),
            "index": self._fixed(index),
            "metrics": self._metrics,
            "file": self._file,
        }
        routes = [route(path, answers[answer], methods=[method]) for method, path, answer in ROUTES]
        handlers = dict.fromkeys([Refusal, 404, 405, Exception], self._refuse)
        routed = import_extra("starlette.applications", "serve").Starlette(routes=routes, exception_handlers=handlers)
        routed.router.redirect_slashes = False  # A redirection is built from the client's text, and fails on some.

        async def application(scope: dict[str, Any], receive: Any, send: Any) -> None:
            if "path" in scope:
                scope = scope | {"path": scope["path"].rstrip("/") or "/"}
            await routed(scope, receive, send)

        return application

    def _json(self, content: Any, status: int = 200) -> Any:
        return self._response(json.dumps(content), status, _HEADERS.get(status), "application/json")

    async def _refuse(self, request: Request, error: Any) -> Any:
        if isinstance(error, Refusal):
            return self._json({"error": str(error)}, error.status)
        if hasattr(error, "status_code"):
            return self._json(
                {"error": f"there is no route for {request.method} {request.scope['path'][:200]}."}, error.status_code
            )
        return self._json({"error": f"the server failed with a {type(error).__name__}. Its log has the details."}, 500)

    def _check(self, request: Request) -> None:
        """The token, and the model that the path names."""
        if (token := self.settings.token) is not None:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode("latin-1"), token.encode()):
                raise Refusal("the token is wrong or missing. Send the header 'Authorization: Bearer TOKEN'.", 401)
        name, version = request.path_params.get("name", self.model.name), request.path_params.get("version", "1")
        if (name, version) != (self.model.name, "1"):
            raise Refusal(
                f"this server has version 1 of {self.model.name!r}, not version {version[:20]} of {name[:200]!r}.", 404
            )

    def _fixed(self, content: Any, guarded: bool = True) -> Handler:
        async def answer(request: Request) -> Any:
            if guarded:
                self._check(request)
            return self._json(content)

        return answer

    async def _file(self, request: Request) -> Any:
        name, kind = _FILES[request.scope["path"]]
        return self._response(
            (resources.files("danlu.serve") / name).read_bytes(), 200, {"Content-Security-Policy": _POLICY}, kind
        )

    async def _metrics(self, request: Request) -> Any:
        self._check(request)
        return self._response(self._prometheus.generate_latest(self._registry), media_type="text/plain; version=0.0.4")

    def _queued(self, route: str, handler: Callable[[Request, bytes], Awaitable[Any]]) -> Handler:
        """A request takes its place before its body is read, so the queue bounds the memory too."""

        async def answer(request: Request) -> Any:
            started, status = time.perf_counter(), 500
            try:
                self._check(request)
                _bodies.check_length(request, self.settings.max_body)
                if self._accepted >= self.settings.max_queue:
                    raise Refusal(f"the queue is full: {self._accepted} requests are waiting. Try again.", 503)
                self._accepted += 1
                try:
                    response = await handler(request, await _bodies.read_body(request, self.settings.max_body))
                except self._gone:
                    raise Refusal("the connection closed before the body was complete.") from None
                finally:
                    self._accepted -= 1
                status = 200
                self._seconds.observe(time.perf_counter() - started)
                return response
            except Refusal as refusal:
                status = refusal.status
                return self._json({"error": str(refusal)}, status)
            finally:
                self._requests.labels(self.model.name, route, status).inc()

        return answer

    async def _run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        try:
            return await self._batcher.submit(inputs)
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
            cause = str(error).partition("\n  recorded at ")[0]  # which names a file of this machine
            raise Refusal(f"the model cannot run on these inputs: {cause}") from None

    async def _infer(self, request: Request, body: bytes) -> Any:
        inference = _protocol.read_request(self.model, body, request.headers.get(HEADER_LENGTH))
        content, header = _protocol.write_response(self.model, inference, await self._run(inference.inputs))
        if header is None:
            return self._response(content, media_type="application/json")
        return self._response(content, 200, {HEADER_LENGTH: str(header)}, "application/octet-stream")

    async def _classify(self, request: Request, body: bytes) -> Any:
        model, top = self.model, request.query_params.get("top", "5")
        if model.preprocessing is None:
            raise Refusal(
                f"{model.name!r} does not say how to prepare an image, as a run or a file from danlu export does. "
                "Send tensors to /infer."
            )
        if not (top.isdecimal() and len(top) < 10 and int(top) > 0):
            raise Refusal(f"top must be a positive integer, but is {top[:40]!r}.")
        given = body, request.headers.get("content-type", ""), model.preprocessing, self.settings.max_pixels
        pixels = await asyncio.get_running_loop().run_in_executor(self._decoders, _bodies.prepared_image, *given)
        logits = (await self._run([pixels]))[0][0].astype(np.float64)
        if not np.isfinite(logits).all():
            raise Refusal("the model's scores are not finite.", 500)
        weights = np.exp(logits - logits.max())
        order = np.argsort(-weights, kind="stable")[: int(top)]
        best = [{"label": model.classes[n], "probability": weights[n] / weights.sum()} for n in order]
        return self._json({"model_name": model.name, **best[0], "predictions": best})

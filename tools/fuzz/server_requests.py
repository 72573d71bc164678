"""The server's application, called in this process. An input is a line with the path, headers, and a body."""

import asyncio
import functools
import gzip
import io
import json
from pathlib import Path
from typing import Any

from PIL import Image

from danlu.serve._app import Service, Settings
from danlu.serve._model import Model, Port
from danlu.training._classifier.saved import Preprocessing
from tools.fuzz.mutation import TEXT_EXTREMES, text_pieces

READERS = ("danlu.serve", "danlu.vision._decoding", "danlu.training._classifier.pictures")
EXTREMES = [*TEXT_EXTREMES, b"\r\n--x\r\n", b"*=utf-8''%ff", b"*0*=x''a", b"; a*1=b", b'"shared_memory_region"']
PLAIN, GZIPPED, BINARY, PICTURE = _FORMS = range(4)
pieces = text_pieces

_INPUTS = [
    Port("x", "FP16", (-1, 2)),
    Port("ids", "INT8", None),
    Port("on", "BOOL", (-1,)),
]


@functools.cache
def _service(pictures: bool) -> Service:
    if pictures:
        ports = [Port("images", "FP32", (-1, 3, 4, 4))], [Port("logits", "FP32", (-1, 3))]
        model = Model("m", "danlu", *ports, lambda x: x.mean((2, 3)), Preprocessing(4, [0] * 3, [1] * 3), "rgb")
    else:
        model = Model("m", "danlu", _INPUTS, _INPUTS, lambda *inputs: inputs, None, "ab")
    return Service(model, Settings("t", max_batch=8, max_queue=4, max_body=10_000, max_pixels=10_000))


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    return asyncio.new_event_loop()


def _picture(mode: str, kind: str) -> bytes:
    exif = Image.Exif()
    exif[0x0112] = 6  # turned
    Image.radial_gradient("L").resize((5, 3)).convert(mode).save(file := io.BytesIO(), kind, exif=exif)
    return file.getvalue()


def seeds() -> list[bytes]:
    inputs: list[Any] = [
        {"name": "x", "datatype": "FP16", "shape": [1, 2], "data": [[1, 0.5]]},
        {"name": "ids", "datatype": "INT8", "shape": [2, 1], "data": [3, 4]},
        {"name": "on", "datatype": "BOOL", "shape": [1], "data": [True]},
    ]
    outputs = [{"name": "x", "parameters": {"classification": 2, "binary_data": True}}, {"name": "ids"}]
    binary = [
        {**{key: entry[key] for key in ("name", "datatype", "shape")}, "parameters": {"binary_data_size": size}}
        for entry, size in zip(inputs, (4, 2, 1), strict=True)
    ]
    empty = [inputs[0], {**inputs[1], "shape": [3, 0, 2], "data": []}, inputs[2]]
    plain, chosen, packed, hollow = (
        json.dumps(request).encode()
        for request in (
            {"id": "a", "inputs": inputs},
            {"inputs": inputs, "outputs": outputs},
            {"inputs": binary, "parameters": {"binary_data_output": True}},
            {"inputs": empty, "outputs": [{"name": "ids", "parameters": {"classification": 1}}]},
        )
    )
    infer, classify = b"/v2/models/m/versions/1/infer\n", b"/v2/models/m/classify?top=2\n"
    form = (
        b'content-type: multipart/form-data; boundary="x"\n\n'
        b'--x\r\nContent-Disposition: form-data; name="n"\r\n\r\n1\r\n'
        b'--x\r\nContent-Disposition: form-data; name="a"; filename="a"\r\nContent-Transfer-Encoding: binary\r\n\r\n'
    )
    kinds = "RGB JPEG,CMYK JPEG,RGBA PNG,P PNG,I;16 PNG,RGB WEBP,P GIF,RGB BMP,RGB TIFF,F TIFF,L PPM"
    forms = {
        PLAIN: [
            *(infer + b"\n" + body for body in (plain, chosen, hollow)),
            infer + b"content-encoding: gzip\ncontent-length: 9\n\n" + gzip.compress(plain, mtime=0),
            infer + b"inference-header-content-length: %d\n\n%s1234567" % (len(packed), packed),
            b"/v2/repository/index\nauthorization: Bearer t\n\n",
        ],
        GZIPPED: [infer + b"\n" + chosen],
        BINARY: [infer + b"\n" + packed + b"\n1234567"],
        PICTURE: [
            *(classify + b"\n" + _picture(*kind.split()) for kind in kinds.split(",")),
            classify + form + _picture("L", "PPM") + b"\r\n--x--\r\n",
        ],
    }
    return [bytes([form]) + content for form, contents in forms.items() for content in contents]


def answer(data: bytes) -> tuple[int, bytes]:
    """The status and the body. An error that the application does not expect is raised."""
    form, (head, _, body) = sum(data[:1]) % len(_FORMS), data[1:].partition(b"\n\n")
    address, *lines = head.split(b"\n")
    path, _, query = address.partition(b"?")
    headers = [(name.lower(), value.strip()) for name, _, value in (line.partition(b":") for line in lines)]
    headers.append((b"authorization", b"Bearer t"))
    if form == GZIPPED:
        body, headers = gzip.compress(body, 1), [*headers, (b"content-encoding", b"gzip")]
    elif form == BINARY:
        text, _, rest = body.partition(b"\n")
        body, headers = text + rest, [*headers, (b"inference-header-content-length", b"%d" % len(text))]
    scope = {
        "type": "http",
        "method": "POST",
        "path": path.decode("latin-1"),
        "query_string": query,
        "headers": headers,
    }
    sent: list[Any] = []

    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    async def send(message: Any) -> None:
        sent.append(message)

    _loop().run_until_complete(_service(form == PICTURE).app(scope, receive, send))
    return sent[0]["status"], sent[1]["body"]


def load(data: bytes, folder: Path) -> None:
    status, body = answer(data)
    assert status == 200, body


def read(data: bytes, folder: Path) -> None:
    status, body = answer(data)
    assert status == 200 or (status in (400, 401, 404, 405, 413, 415) and json.loads(body)["error"]), body

"""`danlu export` and `danlu serve`."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from danlu._cli.messages import in_one_sentence, say

F = TypeVar("F", bound=Callable[..., Any])


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), metavar="MODEL.onnx")
@click.option("--opset", type=int, help="The version of ONNX's operators.  [default: 20]")
def export(run: Path, file: Path, opset: int | None) -> None:
    """Write the model that `danlu train` left in RUN as an ONNX file, with its preprocessing and class names."""
    import danlu
    from danlu.training._classifier.saved import described, load_classifier

    with in_one_sentence():
        if file.suffix.lower() != ".onnx":  # A slip must not replace the run's own weights.
            raise ValueError(f"the name of the file must end in .onnx, but is {file}.")
        classifier = load_classifier(run)
        size = classifier.preprocessing.size
        program = danlu.onnx.export(
            classifier.model,
            (danlu.zeros(2, 3, size, size),),
            input_names=["images"],
            output_names=["logits"],
            dynamic_axes={"images": {0: "batch"}},
            opset_version=opset,
        )
        program._describe(described(classifier))
        program.save(file)
    say(f"Wrote {file}: images (batch, 3, {size}, {size}) to logits (batch, {len(classifier.classes)}).", err=False)


def _count(name: str, default: int, meaning: str, most: int | None = None) -> Callable[[F], F]:
    return click.option(name, type=click.IntRange(1, most), default=default, show_default=True, help=meaning)


@click.command()
@click.argument("model", type=click.Path(path_type=Path), metavar="RUN_OR_ONNX")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--token", help="Require 'Authorization: Bearer TOKEN'.  [env var: DANLU_TOKEN]")
@_count("--max-batch", 32, "Rows in a batch. 1 turns batching off.")
@_count("--max-queue", 256, "Requests that may wait; further ones get 503.")
@_count("--max-body", 32 * 2**20, "Bytes in a request; larger ones get 413.")
@_count("--max-pixels", 64_000_000, "Pixels in an image; larger ones get 413.", 89_000_000)  # where Pillow warns
def serve(model: Path, host: str, port: int, token: str | None, **limits: int) -> None:
    """Serve a run of `danlu train`, or an ONNX file, over the Open Inference Protocol (KServe v2)."""
    from danlu.serve import _app, _server

    token = os.environ.get("DANLU_TOKEN") if token is None else token  # Click would take an empty one for none.
    with in_one_sentence():
        if token is not None and not re.fullmatch("[!-~]+", token):
            raise ValueError("the token must be one or more ASCII characters, without spaces.")
        _server.serve(model, host, port, _app.Settings(token, **limits), lambda text: say(text, err=False))

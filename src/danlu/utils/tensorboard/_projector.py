"""The files that TensorBoard's projector reads for a set of embeddings."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from danlu import Tensor
from danlu.utils.tensorboard._media import array_of, sprite


def write_embedding(
    log_dir: Path, tag: str, step: int, vectors: Any, labels: Any, header: Sequence[str] | None, images: Any
) -> None:
    matrix = array_of(vectors)
    if matrix.ndim != 2:
        raise AssertionError(f"add_embedding: mat needs a row for each point, but its shape is {matrix.shape}.")
    for name, given in {"metadata": labels, "label_img": images}.items():
        if given is not None and len(given) != len(matrix):
            raise AssertionError(f"add_embedding: mat has {len(matrix)} rows, but {name} has {len(given)}.")
    place = f"{step:05}/{quote(tag, safe='').replace('.', '%2E')}"
    folder = log_dir / place
    folder.mkdir(parents=True, exist_ok=True)
    np.savetxt(folder / "tensors.tsv", matrix, "%.9g", delimiter="\t")
    name = json.dumps(f"{tag}:{step:05}", ensure_ascii=False)
    entry = f'embeddings {{ tensor_name: {name} tensor_path: "{place}/tensors.tsv"'
    if labels is not None:
        (folder / "metadata.tsv").write_text(_table(labels, header), "utf-8", "backslashreplace")
        entry += f' metadata_path: "{place}/metadata.tsv"'
    if images is not None:
        sprite(images).save(folder / "sprite.png")
        height, width = array_of(images[0]).shape[-2:]
        entry += f' sprite {{ image_path: "{place}/sprite.png" single_image_dim: {width} single_image_dim: {height} }}'
    config = log_dir / "projector_config.pbtxt"
    earlier = config.read_text("utf-8").split("\n") if config.exists() else []
    kept = [line for line in earlier if line and f'"{place}/tensors.tsv"' not in line]
    config.write_text("\n".join([*kept, entry + " }\n"]), "utf-8")


def _table(labels: Iterable[Any], header: Sequence[str] | None) -> str:
    rows = [list(label) if header else [label] for label in labels]
    if header and any(len(row) != len(header) for row in rows):
        raise AssertionError(f"add_embedding: each entry of metadata needs the {len(header)} columns of its header.")
    if header and len(header) > 1:  # The projector would take the header of a single column for a label.
        rows.insert(0, list(header))
    return "".join("\t".join(map(_cell, row)) + "\n" for row in rows)


def _cell(value: Any) -> str:
    """The format has no quoting and drops blank lines, so what would shift the labels is spelt out."""
    text = str(value.tolist() if isinstance(value, Tensor) else value)
    return re.sub(r"[\t\r\n]", lambda match: repr(match[0])[1:-1], text) if text.strip() else repr(text)

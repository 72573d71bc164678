"""Tensors as arrays, pictures, films and sound."""

from __future__ import annotations

import io
import math
import wave
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import danlu
from danlu import Tensor
from danlu.utils.tensorboard._events import library

Array: TypeAlias = NDArray[Any]


def array_of(value: Any) -> Array:
    if isinstance(value, Tensor):
        value = value.detach().cpu()
        value = value.to_dense() if value.is_sparse else value
        # A copy, since lending NumPy a parameter's own memory would switch off the caches that depend on it.
        return np.asarray((value.float() if value.dtype is danlu.bfloat16 else value.clone()).numpy())
    return np.array([array_of(part) for part in value]) if isinstance(value, (list, tuple)) else np.asarray(value)


def pixels_of(value: Any) -> Array:
    """Bytes stay as they are. Anything else is in [0, 1], and is clipped to that."""
    array = array_of(value)
    if array.dtype == np.uint8:
        return array
    return np.asarray(np.nan_to_num(array.astype(np.float32) * 255).clip(0, 255), np.uint8)


def tiled(images: Array, columns: int) -> Array:
    """(N, C, H, W) as one picture (H', W', 3 or 4)."""
    return np.asarray(library("utils").make_grid(images, columns).transpose(1, 2, 0))


def sprite(images: Any) -> Image.Image:
    """A sheet with as many rows as columns, as the projector wants it."""
    pixels = pixels_of(images)
    side = math.isqrt(len(pixels) - 1) + 1
    return Image.fromarray(tiled(np.pad(pixels, [(0, side * side - len(pixels)), (0, 0), (0, 0), (0, 0)]), side))


def film(video: Any, fps: float) -> dict[str, Any]:
    """The fields of an image summary for clips (N, T, C, H, W), side by side in an animated GIF."""
    clips = pixels_of(video)
    if clips.ndim != 5:
        raise ValueError(f"add_video: clips have the shape (N, T, C, H, W), not {clips.shape}.")
    first, *rest = (Image.fromarray(tiled(frame, math.isqrt(len(clips) - 1) + 1)) for frame in clips.swapaxes(0, 1))
    first.save(file := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
    return {"height": first.height, "width": first.width, "colorspace": 3, "encoded_image_string": file.getvalue()}


def sound(samples: Any, rate: int) -> dict[str, Any]:
    """The fields of an audio summary for one channel in [-1, 1]."""
    signal = np.atleast_1d(array_of(samples).squeeze())
    if signal.ndim != 1:
        raise ValueError(f"add_audio: a sound has the shape (L,) or (1, L), not {signal.shape}.")
    with wave.open(file := io.BytesIO(), "wb") as clip:
        clip.setparams((1, 2, rate, len(signal), "NONE", ""))
        clip.writeframes((signal.clip(-1, 1) * 32767).astype(np.int16).tobytes())
    fields = {"sample_rate": rate, "num_channels": 1, "length_frames": len(signal), "content_type": "audio/wav"}
    return fields | {"encoded_audio_string": file.getvalue()}

"""Reading and writing image files as tensors (C, H, W)."""

from danlu.vision.io import image
from danlu.vision.io.image import *  # noqa: F403

__all__ = ["image"]
__all__ += image.__all__

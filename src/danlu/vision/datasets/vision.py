"""What the data sets of images have in common."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from danlu.utils.data import Dataset
from danlu.vision.transforms import _chains
from danlu.vision.transforms._cutout import Cutout

__all__ = ["VisionDataset"]

Transform = Callable[[Any], Any]


def _apply_both(
    transform: Transform | None, target_transform: Transform | None, image: Any, target: Any
) -> tuple[Any, Any]:
    return (
        image if transform is None else transform(image),
        target if target_transform is None else target_transform(target),
    )


class VisionDataset(Dataset[Any]):
    """Images under `root`, with `transform` for images and `target_transform` for targets, or `transforms` for both."""

    def __init__(
        self,
        root: str | os.PathLike[str] = "",
        transforms: Callable[[Any, Any], Any] | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        separate = transform is not None or target_transform is not None
        if separate and transforms is not None:
            raise ValueError(f"{type(self).__name__}: give transforms, or transform and target_transform, not both.")
        self.root = os.path.expanduser(root) if root else root
        self.transform, self.target_transform = transform, target_transform
        self.transforms = partial(_apply_both, transform, target_transform) if separate else transforms

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} does not define __len__.")

    def _transformed(self, image: Any, target: Any) -> tuple[Any, Any]:
        """For sets that take `transforms`. A `transform` that was assigned later counts too."""
        if self.transforms is None or getattr(self.transforms, "func", None) is _apply_both:
            return _apply_both(self.transform, self.target_transform, image, target)
        image, target = self.transforms(image, target)
        return image, target

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        facts = [f"Number of datapoints: {len(self)}", f"Root location: {self.root}", self.extra_repr()]
        for title, transform in (("Transform", self.transform), ("Target transform", self.target_transform)):
            if transform is not None:
                facts.append(f"{title}: {transform!r}")
        return "\n    ".join([f"Dataset {type(self).__name__}", *"\n".join(filter(None, facts)).splitlines()])


class _Unreadable(RuntimeError):
    """A file of a data set is missing, or is not what it should be."""


class _ImagesInMemory(VisionDataset):
    """A classification set that is small enough to be read whole, and that can download itself."""

    classes: list[str]
    data: Any
    targets: Any

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        try:
            self._read()
        except _Unreadable as fault:
            if not download:
                raise RuntimeError(f"{type(self).__name__}: {fault}. Pass download=True to fetch it.") from None
            self.download()
            self._read()
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}

    def _read(self) -> None:
        """Set `data` and `targets`, or raise `_Unreadable`."""
        raise NotImplementedError

    def download(self) -> None:
        """Fetch the published archives, unless they are here with the right checksums, and unpack them."""
        raise NotImplementedError

    def _sample(self, pixels: NDArray[Any], target: Any) -> tuple[Any, Any]:
        steps = _chains.steps_of(self.transform)
        if steps is None or pixels.dtype != np.uint8 or pixels.shape[2:] not in ((), (3,)):
            return _apply_both(self.transform, self.target_transform, Image.fromarray(pixels), target)
        return _apply_both(None, self.target_transform, _chains.run(steps, Cutout.of(np.atleast_3d(pixels))), target)

    def __len__(self) -> int:
        return len(self.data)

    def extra_repr(self) -> str:
        return f"Split: {'Train' if self.train else 'Test'}"

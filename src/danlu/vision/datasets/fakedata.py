"""Random images, for trying a program without data."""

import operator
from typing import Any

import danlu
from danlu.vision.datasets.vision import Transform, VisionDataset, _apply_both
from danlu.vision.transforms.functional import to_pil_image

__all__ = ["FakeData"]


class FakeData(VisionDataset):
    """Samples (picture of noise, class). Each depends on its index plus `random_offset` alone, not on the seed."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size, self.num_classes, self.random_offset = size, image_size, num_classes, random_offset

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        if index >= self.size:
            raise IndexError(f"FakeData: the index {index} is out of range for {self.size} samples.")
        generator = danlu.Generator().manual_seed(operator.index(index) + self.random_offset)
        noise = danlu.randn(self.image_size, generator=generator, device="cpu")
        target = int(danlu.randint(self.num_classes, (1,), generator=generator, device="cpu"))
        return _apply_both(self.transform, self.target_transform, to_pil_image(noise), target)

    def __len__(self) -> int:
        return self.size

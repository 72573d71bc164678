import random

import numpy as np
import pytest
from PIL import Image

import danlu
from danlu.utils.data import DataLoader
from danlu.vision import transforms as T
from danlu.vision.datasets import ImageFolder

NORMALIZE = T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
TRAINING = [T.RandomResizedCrop(24), T.RandomHorizontalFlip(), T.ToTensor(), NORMALIZE]


def noise(height, width, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


def step_by_step(steps, image):
    for step in steps:
        image = step(image)
    return image


def random_step(rng):
    size, method = (rng.randint(1, 50), rng.randint(1, 50)), rng.choice(["bilinear", "bicubic", "nearest"])
    return rng.choice([
        T.Resize(size, method), T.RandomResizedCrop(size, interpolation=method), T.CenterCrop(size),
        T.RandomCrop(size, rng.randint(0, 3), pad_if_needed=True), T.RandomHorizontalFlip(), T.RandomVerticalFlip(),
        T.Pad((1, 2, 0, 3)), T.Pad(2, 9), T.Pad(1, padding_mode="edge"), T.RandomInvert(),
    ])  # fmt: skip


def test_any_chain_gives_what_its_steps_give_one_by_one():
    rng = random.Random(0)
    endings = [[], [T.ToTensor()], [T.PILToTensor()], [T.ToTensor(), T.Normalize([0.4], [0.3]), T.RandomErasing()]]
    endings.append([T.PILToTensor(), T.ConvertImageDtype(danlu.float32), T.Normalize([0.4], [0.3])])
    for seed in range(300):
        picture = noise(rng.randint(1, 90), rng.randint(1, 90), seed).convert(rng.choice(["RGB", "RGB", "L"]))
        steps = [random_step(rng) for _ in range(rng.randint(1, 4))] + rng.choice(endings)
        danlu.manual_seed(seed)
        fast = T.Compose(steps)(picture)
        danlu.manual_seed(seed)
        slow = step_by_step(steps, picture)
        assert type(fast) is type(slow) and np.array_equal(np.asarray(fast), np.asarray(slow)), (seed, steps)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "all").mkdir()
    kinds = [{"subsampling": kind} for kind in (0, 1, 2)]
    kinds += [{"progressive": True}, {"restart_marker_blocks": 2}, {"keep_rgb": True}, {"comment": "\xff\xc0"}]
    for seed, settings in enumerate(kinds):
        noise(97 + seed, 61, seed).save(tmp_path / "all" / f"{seed}.jpg", **settings)
    for mode in ("L", "CMYK"):
        noise(80, 70).convert(mode).save(tmp_path / "all" / f"{mode}.jpg")
    noise(50, 70).save(tmp_path / "all" / "misnamed.jpg", "PNG")
    return tmp_path


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("steps", [TRAINING, [T.RandomCrop(24), T.ToTensor()], [*TRAINING, T.RandomErasing()]])
def test_a_folder_of_every_kind_of_jpeg_gives_what_pillow_gives(root, steps, threads, monkeypatch):
    monkeypatch.setattr(danlu, "get_num_threads", lambda: threads)
    fast, slow = ImageFolder(root, T.Compose(steps)), ImageFolder(root, lambda image: step_by_step(steps, image))
    for seed in range(6):
        batches = []
        for dataset in (fast, slow):
            danlu.manual_seed(seed)
            batches.append(next(iter(DataLoader(dataset, batch_size=len(dataset))))[0])
        assert danlu.equal(*batches)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("damage", [lambda data: data[:-400], lambda data: data[:200] + data[-2:]])
def test_a_broken_jpeg_is_named_even_if_the_crop_lies_above_the_damage(root, damage, threads, monkeypatch):
    monkeypatch.setattr(danlu, "get_num_threads", lambda: threads)
    (root / "all" / "2.jpg").write_bytes(damage((root / "all" / "2.jpg").read_bytes()))
    with pytest.raises(OSError, match=r"2\.jpg is cut short"):
        list(DataLoader(ImageFolder(root, T.Compose([T.CenterCrop(4), T.ToTensor()])), batch_size=4))


def test_subclasses_wrappers_and_hooks_see_what_they_would_without_the_fast_path(root, monkeypatch):
    monkeypatch.setattr(danlu, "get_num_threads", lambda: 2)

    class Numbered(ImageFolder):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], index

    class Wrapper:
        def __getattr__(self, name):
            return getattr(ImageFolder(root, T.Compose(TRAINING)), name)

        def __getitem__(self, index):
            return 0, index

    for dataset in (Numbered(root, T.Compose(TRAINING)), Wrapper()):
        assert next(iter(DataLoader(dataset, 3, sampler=[2, 0, 1])))[1].tolist() == [2, 0, 1]
    seen, crop = [], T.CenterCrop(5)
    crop.register_forward_hook(lambda step, inputs, output: seen.append((inputs[0].size, output.size)))
    ImageFolder(root, T.Compose([T.Resize((9, 8)), crop, T.ToTensor()]))[0]
    assert seen == [((8, 9), (5, 5))]

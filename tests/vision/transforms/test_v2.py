import copy
import pickle

import pytest
from PIL import Image

import danlu
from danlu.utils.data import DataLoader
from danlu.vision import tv_tensors
from danlu.vision.transforms import v2


def boxes(corners=((8, 6, 20, 15),)):
    return tv_tensors.BoundingBoxes(corners, format="xyxy", canvas_size=(24, 32), dtype=danlu.float32)


def test_a_kind_survives_copies_and_writes_but_not_arithmetic():
    original = boxes()
    copies = [original.clone(), original.to(danlu.int32), copy.deepcopy(original), pickle.loads(pickle.dumps(original))]
    copies += next(iter(DataLoader([original], num_workers=1, collate_fn=list)))
    with tv_tensors.set_return_type("TVTensor"):
        copies.append(original + 0)
    for each in [*copies, original.add_(0)]:
        assert (type(each), each.canvas_size, each.tolist()) == (type(original), (24, 32), [[8, 6, 20, 15]])
    assert type(original + 1) is type(original[0]) is type(danlu.cat([original] * 2)) is danlu.Tensor
    assert repr(original).startswith("BoundingBoxes([[ 8.,  6., 20., 15.]], format=BoundingBoxFormat.XYXY, canvas")


@pytest.mark.parametrize(
    "move",
    [
        v2.RandomRotation(180, expand=True),
        v2.RandomRotation((90, 90), expand=True),
        v2.RandomAffine(30, (0.1, 0.1), shear=10),
        v2.RandomPerspective(0.3, 1.0),
        v2.RandomZoomOut(p=1.0),
    ],
)
def test_a_box_stays_round_its_mask(move):
    mask = danlu.zeros(24, 32, dtype=danlu.bool)
    mask[6:15, 8:20] = True
    for seed in range(4):
        danlu.manual_seed(seed)
        picture, moved, box = move(Image.new("RGB", (32, 24)), tv_tensors.Mask(mask), boxes())
        points = moved.nonzero().flip(1)
        assert (danlu.cat([points.amin(0), points.amax(0) + 1]) - box[0]).abs().max() < 1.5
        assert box.canvas_size == moved.shape == picture.size[::-1]


def test_only_the_first_plain_tensor_is_an_image_and_the_rest_passes():
    sample = {"image": danlu.ones(1, 2, 2), "label": danlu.tensor([4]), "name": "a"}
    padded = v2.Pad(1)(sample)
    assert (padded["image"].shape, padded["label"].tolist(), padded["name"]) == ((1, 4, 4), [4], "a")


def test_users_add_transforms_and_kinds_of_their_own():
    class Heading(tv_tensors.TVTensor):
        pass

    class Doubled(v2.Transform):
        def transform(self, inpt, params):
            return inpt * 2

    v2.functional.register_kernel("hflip", Heading)(lambda heading: tv_tensors.wrap(-heading, like=heading))
    steps = v2.Compose([v2.Resize(3), v2.RandomHorizontalFlip(1.0), Doubled()])
    assert steps(danlu.ones(1, 2, 2), Heading([30]))[1].tolist() == [-60]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: v2.RandomCrop(2)(danlu.ones(1, 4, 4), boxes()), ValueError, "several sizes"),
        (lambda: v2.RandAugment()(danlu.ones(1, 24, 32), boxes()), TypeError, "cannot take boxes"),
        (lambda: v2.MixUp()(danlu.ones(2, 1, 4, 4), danlu.tensor([0, 1])), ValueError, "num_classes"),
        (lambda: v2.CutMix(num_classes=2)(danlu.ones(1, 4, 4), danlu.tensor([0])), ValueError, r"\(1, C, H, W\)"),
        (lambda: v2.SanitizeBoundingBoxes()({"boxes": boxes()}), ValueError, "labels_getter"),
        (lambda: boxes([1, 2, 3]), ValueError, r"\(3,\)"),
        (lambda: tv_tensors.BoundingBoxes([0] * 5, format="XYWHR", canvas_size=(1, 1)), NotImplementedError, "rotated"),
    ],
)
def test_a_wrong_sample_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()

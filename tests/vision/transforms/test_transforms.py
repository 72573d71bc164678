import pickle

import numpy as np
import pytest
from PIL import Image
from support import vision_cases

import danlu
import danlu.vision.transforms.v2
from danlu.vision import transforms as T
from danlu.vision.transforms import functional as F
from danlu.vision.utils import draw_bounding_boxes, make_grid

CASES = vision_cases.cases(danlu, danlu.vision)


@pytest.fixture(scope="module")
def recorded():
    with np.load(vision_cases.RECORDED) as arrays:
        return dict(arrays)


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_torchvisions(recorded, name):
    ours = vision_cases.result(danlu, CASES[name])
    assert (ours.dtype, ours.shape) == (recorded[name].dtype, recorded[name].shape)
    if name.endswith(": bytes") or name in ("elastic: picture", "blur: picture"):
        # Computed in floats, whose sums depend on the instruction set: a byte near one half may round either way.
        steps = np.abs(ours.astype(int) - recorded[name])
        assert steps.max() <= 1 and np.count_nonzero(steps) <= 3
    else:
        np.testing.assert_allclose(ours, recorded[name], rtol=0, atol=0 if "to_tensor" in name else 1e-5)


def test_sixteen_bit_pictures_keep_their_values():
    picture = Image.fromarray(np.array([[0, 65535]], np.uint16))
    assert T.ToTensor()(picture).tolist() == [[[0, 65535]]]


def test_to_tensor_follows_the_default_dtype():
    danlu.set_default_dtype(danlu.float64)
    try:
        assert T.ToTensor()(np.array([[1]], np.uint8)).item() == 1 / 255
    finally:
        danlu.set_default_dtype(danlu.float32)


def test_normalize_writes_in_place_only_when_asked_and_follows_changed_settings():
    image, transform = danlu.ones(1, 1, 1), T.Normalize([0.5], [0.25])
    assert (transform(image).item(), image.item()) == (2, 1)
    transform.mean[0], transform.inplace = 0, True
    assert transform(image) is image
    assert image.item() == 4


def test_normalize_passes_gradients_even_after_use_in_inference_mode():
    image, transform = danlu.ones(1, 1, 1, requires_grad=True), T.Normalize([0.125], [0.125])
    with danlu.inference_mode():
        transform(image)
    transform(image).sum().backward()
    assert image.grad.item() == 8


def test_a_pipeline_pickles_and_prints():
    pipeline = pickle.loads(pickle.dumps(T.Compose([T.CenterCrop(2), T.ToTensor(), T.Normalize([0.5], [2])])))
    assert (
        repr(pipeline) == "Compose(\n    CenterCrop(size=(2, 2))\n    ToTensor()\n    Normalize(mean=[0.5], std=[2])\n)"
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: F.to_tensor(danlu.ones(2, 2)), TypeError, "Tensor"),
        (lambda: F.to_tensor(np.ones(3)), ValueError, r"\(3,\)"),
        (lambda: F.normalize(Image.new("L", (2, 2)), [0], [1]), TypeError, "ToTensor first"),
        (lambda: F.normalize(danlu.ones(1, 2, 2).byte(), [0], [1]), TypeError, "uint8"),
        (lambda: F.normalize(danlu.ones(2, 2), [0], [1]), ValueError, "dimensions"),
        (lambda: F.normalize(danlu.ones(1, 2, 2), [0] * 3, [1] * 3), RuntimeError, "1 channels, but mean has 3"),
        (lambda: F.normalize(danlu.ones(1, 2, 2), [0], [0]), ValueError, "zero"),
        (lambda: F.to_pil_image(danlu.ones(5, 2, 2)), ValueError, "5 channels"),
        (lambda: F.to_pil_image(danlu.ones(3, 2, 2), "L"), ValueError, "RGB"),
        (lambda: F.resize(np.ones((2, 2)), 3), TypeError, "ndarray"),
        (lambda: F.resize(danlu.ones(1, 2, 2), (3, 3), max_size=5), ValueError, "max_size"),
        (lambda: T.RandomCrop(3)(danlu.ones(1, 2, 2)), ValueError, "pad_if_needed"),
        (lambda: make_grid(np.ones((2, 3, 4, 4))), TypeError, "ndarray"),
        (lambda: make_grid(danlu.ones(4)), ValueError, r"\(4,\)"),
    ],
)
def test_a_wrong_image_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_inner_module_has_every_transform():
    from danlu.vision import transforms as package

    assert all(hasattr(package.transforms, name) for name in ("Resize", "ColorJitter", "ToTensor"))


@pytest.mark.parametrize("labels", [danlu.tensor([1, 2]), np.array(["1", "2"])])
def test_labels_in_an_array_are_drawn_like_a_list(labels):
    image, boxes = danlu.zeros(3, 20, 40), danlu.tensor([[0, 0, 19, 19], [20, 0, 39, 19]])
    assert danlu.equal(draw_bounding_boxes(image, boxes, labels), draw_bounding_boxes(image, boxes, ["1", "2"]))


def test_pillow_is_the_only_image_backend():
    danlu.vision.set_image_backend(danlu.vision.get_image_backend())
    with pytest.raises(ValueError, match="'accimage'"):
        danlu.vision.set_image_backend("accimage")

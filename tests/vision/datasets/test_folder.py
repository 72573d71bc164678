import pytest
from PIL import Image

from danlu.vision import transforms
from danlu.vision.datasets import DatasetFolder, ImageFolder


@pytest.fixture
def root(tmp_path):
    for shade, name in enumerate(["dog/a.PNG", "dog/puppy/a.bmp", "猫/a b.png", "dog/b.png"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), shade).save(tmp_path / name)
    for litter in [".ipynb_checkpoints/a.png", "dog/._a.png", "dog/notes.txt", "README"]:
        (tmp_path / litter).parent.mkdir(exist_ok=True)
        (tmp_path / litter).write_text("no image")
    return tmp_path


def test_images_are_found_in_order_and_litter_is_passed_over(root):
    images = ImageFolder(root, transforms.PILToTensor())
    assert (images.class_to_idx, images.targets) == ({"dog": 0, "猫": 1}, [0, 0, 0, 1])
    assert [image[:, 0, 0].tolist() for image, _ in images] == [[shade] * 3 for shade in (0, 3, 1, 2)]


def test_a_class_without_files_is_named_unless_it_is_allowed(root):
    with pytest.raises(FileNotFoundError, match="猫 has no file"):
        DatasetFolder(root, str, (".txt",))
    assert list(DatasetFolder(root, str, (".txt",), allow_empty=True)) == [(str(root / "dog" / "notes.txt"), 0)]
    with pytest.raises(FileNotFoundError, match="a folder for each class"):
        ImageFolder(root / "猫")


def test_a_cut_image_is_named(root):
    (root / "dog" / "a.PNG").write_bytes((root / "dog" / "a.PNG").read_bytes()[:43])
    with pytest.raises(OSError, match=r"a\.PNG is cut short"):
        ImageFolder(root)[0]


def test_a_link_back_into_the_folder_repeats_nothing(root):
    (root / "dog" / "puppy" / "up").symlink_to(root / "dog")
    (root / "dog" / "top").symlink_to(root)
    assert len(ImageFolder(root)) == 4


def test_samples_are_packed_but_behave_as_a_list(root):
    images = ImageFolder(root)
    expected = [(str(root / name), 0) for name in ("dog/a.PNG", "dog/b.png")]
    assert images.samples[:2] == expected and images.samples[-4] == expected[0] and images.imgs == list(images.samples)
    assert not any(isinstance(held, list) for held in vars(images.samples).values())
    del images.samples[2:]
    images.samples.sort(reverse=True)
    assert (len(images), images.imgs, images[0][0].getpixel((0, 0))) == (2, expected[::-1], (3, 3, 3))

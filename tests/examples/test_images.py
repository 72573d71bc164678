"""The tutorial, the fast CIFAR-10 and the DCGAN, on images of their own."""

import gzip
import struct

import numpy as np
import pytest
from PIL import Image

import danlu

IDX = struct.pack(">4I", 0x803, 96, 28, 28) + bytes(96 * 28 * 28)


def test_the_tutorial_finds_its_line_and_tells_red_from_green(run, cifar):
    printed = run("tutorial", cifar, "--epochs=4")
    assert "slope 3.00, intercept -1.00" in printed
    assert printed.endswith("test accuracy: 100.0%\n")


def test_the_fast_network_tells_red_from_green(run, cifar):
    printed = run("cifar10_fast", cifar, "--epochs=6", "--batch-size=10", "--widths", 8, 8, 16)
    assert "test accuracy: 100.00%" in printed


def test_the_stem_whitens_patches(example):
    danlu.manual_seed(0)
    images = danlu.randn(20, 3, 9, 9).cumsum(3)
    outputs = example("cifar10_fast")["whitening"](images)(images)[:, :12].transpose(0, 1).flatten(1)
    danlu.testing.assert_close(outputs @ outputs.T / outputs.shape[1], danlu.eye(12), atol=0.01, rtol=0)


def test_an_image_is_flipped_in_every_other_epoch(example):
    ramps = danlu.arange(33.0).expand(8, 6, 6, 3, 33, 33)
    epochs = example("cifar10_fast")["batches"](ramps, danlu.arange(8), 8, 2)
    first, second = (images[labels.argsort()] for images, labels in epochs)
    assert danlu.equal(first.flip(3), second)


@pytest.mark.parametrize("name", ["tutorial", "cifar10_fast", "dcgan"])
def test_missing_data_is_named(run, name, tmp_path):
    with pytest.raises(SystemExit, match=r"data_batch_1 is missing|train-images"):
        run(name, tmp_path)


def test_the_generator_learns_that_all_images_are_black(run, tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(IDX))
    brightness = []
    for epochs in (1, 8):
        run("dcgan", tmp_path, "--width=4", f"--epochs={epochs}", "--out", tmp_path / "sheet.png")
        with Image.open(tmp_path / "sheet.png") as sheet:
            assert sheet.size == (16 * 30 + 2, 8 * 30 + 2)
            brightness.append(np.mean(sheet))
    assert brightness[1] < brightness[0] - 3


def test_an_idx_file_that_is_cut_short_is_named(run, tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(IDX[:-1])
    with pytest.raises(SystemExit, match="train-images-idx3-ubyte is cut short"):
        run("dcgan", tmp_path)

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import danlu
from danlu.vision import io, utils
from danlu.vision.datasets.folder import pil_loader

COLOURS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
GREYS = COLOURS[..., 0]


def pixels(tensor):
    return tensor.permute(1, 2, 0).numpy()


@pytest.mark.parametrize(
    ("name", "picture", "expected"),
    [
        ("grey.png", Image.fromarray(GREYS), GREYS[..., None]),
        ("alpha.png", Image.fromarray(np.dstack([COLOURS, GREYS])), COLOURS),
        ("palette.png", Image.fromarray(COLOURS).quantize(24), COLOURS),
        ("ink.tif", Image.fromarray(COLOURS).convert("CMYK"), COLOURS),
        ("floats.tif", Image.fromarray(GREYS / np.float32(255)), GREYS[..., None]),
        *[
            (f"deep.{kind}", Image.fromarray(GREYS * np.uint16(257)), GREYS[..., None])
            for kind in ("png", "tif", "pgm")
        ],
    ],
)
def test_every_mode_loads_to_its_colours(tmp_path, name, picture, expected):
    picture.save(tmp_path / name, **({"transparency": bytes(range(24))} if picture.mode == "P" else {}))
    loaded, read = pil_loader(tmp_path / name), pixels(io.read_image(tmp_path / name, "rgb"))
    assert loaded.mode == "RGB" and (np.asarray(loaded) == expected).all()
    assert read.shape[2] == 3 and (read == expected * np.uint16(257 if "deep" in name else 1)).all()


@pytest.mark.parametrize(("kind", "channels"), [(2, 3), (4, 2), (6, 4)])
def test_a_colour_png_keeps_all_sixteen_bits(kind, channels):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    values = np.random.default_rng(1).integers(0, 65536, (2, 3, channels)).astype(">u2")
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in values))
    chunks = [b"IHDR" + struct.pack(">II5B", 3, 2, 16, kind, 0, 0, 0), b"IDAT" + rows, b"IEND"]
    image = io.decode_png(danlu.tensor(list(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))), dtype=danlu.uint8))
    assert image.dtype is danlu.uint16 and np.array_equal(pixels(image), values)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["png", "tif", "webp"])
def test_an_exif_orientation_is_applied_only_on_request(tmp_path, kind, orientation):
    picture, path = Image.fromarray(COLOURS), tmp_path / f"turned.{kind}"
    picture.getexif()[0x112] = orientation
    picture.save(path, exif=picture.getexif(), lossless=True)
    assert np.array_equal(pil_loader(path), COLOURS) and np.array_equal(pixels(io.read_image(path)), COLOURS)
    assert np.array_equal(pixels(io.read_image(path, apply_exif_orientation=True)), ImageOps.exif_transpose(picture))


def test_what_is_written_is_read_back(tmp_path):
    image, flat = danlu.tensor(COLOURS).permute(2, 0, 1), danlu.full((1, 8, 8), 77, dtype=danlu.uint8)
    io.write_png(image, tmp_path / "图.png")
    io.write_jpeg(flat, tmp_path / "图.jpg", 100)
    assert danlu.equal(io.decode_image(io.read_file(tmp_path / "图.png")), image)
    assert danlu.equal(io.decode_image(tmp_path / "图.jpg", io.ImageReadMode.RGB), flat.expand(3, 8, 8))


def test_a_broken_or_missing_file_is_named(tmp_path):
    (tmp_path / "page.jpg").write_text("<html>")
    for name in ("page.jpg", "absent.jpg"):
        with pytest.raises(RuntimeError, match=name):
            io.read_image(tmp_path / name)
    with pytest.raises(RuntimeError, match="not a JPEG"):
        io.decode_jpeg(io.read_file(tmp_path / "page.jpg"))


def test_a_label_is_drawn_in_its_box_and_a_bad_box_is_named():
    image, box = danlu.zeros(1, 30, 40), danlu.tensor([[2.0, 2, 35, 25]])
    drawn = utils.draw_bounding_boxes(image, box, ["$a\n猫"], "lime", font_size=9)
    assert drawn[1, 4:20, 4:30].any() and not drawn[[0, 2]].any() and not image.any()
    with pytest.raises(ValueError, match=r"box 0, \[25\.0"):
        utils.draw_bounding_boxes(image, box.flip(1))


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.jpg"])
def test_a_damaged_exif_block_leaves_the_picture_as_stored(tmp_path, name):
    Image.new("RGB", (5, 3)).save(tmp_path / name, exif=b"Exif\0\0not a table")
    assert danlu.vision.io.read_image(tmp_path / name, apply_exif_orientation=True).shape == (3, 3, 5)

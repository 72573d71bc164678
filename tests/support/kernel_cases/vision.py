"""Boxes, deformable convolution and pictures."""

import numpy as np
from PIL import Image

import danlu
from danlu._native import pictures
from danlu.vision import ops
from support.kernel_cases.draws import FLOATS, fenced
from support.kernel_cases.families import family


@family(70, "detection", "detection")
def detection(draw):
    kind = draw.in_turn(("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "nms", "deform"))
    dtype, count = draw.choice(FLOATS), draw.size(300 if draw.large or kind == "nms" else 9)
    if kind == "nms":
        boxes, scores = draw.tensor((count, 4), dtype, 0, 9, leaf=False), draw.tensor((count,), dtype, leaf=False)
        threshold = draw.choice((-1, 0, 0.3, 1))
        groups = draw.tensor((count,), danlu.int64)
        return ops.nms(boxes, scores, threshold), ops.batched_nms(boxes, scores, groups, threshold)
    batch, height, width = draw.size(2), draw.size(33 if draw.large else 9), draw.size(17)
    if kind == "deform":
        groups, sets, kernel = draw.randint(1, 2), draw.randint(1, 2), (draw.randint(1, 3), draw.randint(1, 3))
        channels, stride, taps = draw.size(17) * groups * sets, draw.setting(1, 2), sets * kernel[0] * kernel[1]
        size = [(n + 2 - k) // stride + 1 for n, k in zip((height, width), kernel, strict=True)]
        x = draw.tensor((batch, channels, height, width), dtype)
        offset, mask = draw.tensor((batch, 2 * taps, *size), dtype), draw.maybe((batch, taps, *size), dtype)
        weight = draw.tensor((groups * draw.size(17), channels // groups, *kernel), dtype, -1, 1)
        return ops.deform_conv2d(x, offset, weight, draw.maybe(weight.shape[:1], dtype), stride, 1, 1, mask)
    bins = draw.randint(1, 3), draw.randint(1, 3)
    channels = draw.size(9) * bins[0] * bins[1] if kind.startswith("ps") else draw.size(70)
    boxes = draw.values((count, 5), dtype, -4, 20)
    if draw.chance(0.9):
        boxes[:, 0] = draw.values((count,), danlu.int64, 0, max(batch, 1), extremes=False)
    samples = [draw.choice((-1, 1, 2))] if kind.endswith("align") else []
    x, scale = draw.tensor((batch, channels, height, width), dtype), draw.choice((0.25, 0.5, 1.0))
    return getattr(ops, kind)(x, draw.laid_out(boxes, dtype), bins, scale, *samples)


@family(60, sources="pictures")
def resized_pictures(draw):
    """This kernel takes arrays, and its reference is Pillow."""
    channels, cubic = draw.choice((1, 3)), draw.chance()
    height, width, rows, columns = (draw.size(257 if draw.large else 65, 1) for _ in range(4))
    room = fenced(draw.values((height, width, draw.choice((channels, 4))), danlu.uint8, 0, 256), draw.chance(0.75))
    source = room[:: draw.choice((1, -1)), :: draw.choice((1, 1, -1)), :channels]
    top, left = (draw.randint(-5, n + 2) for n in (rows, columns))
    out = fenced(np.full((draw.size(65, 1), draw.size(65, 1), channels), 7, np.uint8), draw.chance(0.75))[::-1]
    pictures.render(source, (rows, top), (columns, left), (cubic, False), out)
    picture = Image.fromarray(source.squeeze(2) if channels == 1 else source)
    picture = picture.resize((columns, height), filter := Image.BICUBIC if cubic else Image.BILINEAR)
    expected = picture.resize((columns, rows), filter).crop((left, top, left + out.shape[1], top + out.shape[0]))
    np.testing.assert_array_equal(out, np.asarray(expected).reshape(out.shape))

    table, floats = draw.values((channels, 256), danlu.float32), fenced(np.zeros(out.shape, np.float32), True)
    pictures.render(source, (rows, top), (columns, left), (cubic, True), floats, fenced(table, True))
    picture = Image.fromarray(source.squeeze(2) if channels == 1 else source).resize((width, rows), filter)
    expected = picture.resize((columns, rows), filter).crop((left, top, left + out.shape[1], top + out.shape[0]))
    np.testing.assert_array_equal(floats, table[np.arange(channels), np.asarray(expected).reshape(out.shape)])

"""Writing small Caffe files, with no help from the code that reads them."""

import numpy as np


def layer(name, kind, bottoms, settings="", tops=None):
    links = [f'bottom: "{blob}"' for blob in bottoms.split()]
    links += [f'top: "{blob}"' for blob in (name if tops is None else tops).split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(links)} {settings} }}\n'


def declared(name, *shape):
    return layer(name, "Input", "", f"input_param {{ shape {{ {' '.join(f'dim: {size}' for size in shape)} }} }}")


def _varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + _varint(n >> 7)


def _field(number, content):
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _blob(array, old):
    if old:
        sizes = enumerate((1, 1, 1, *array.shape)[-4:], 1)
        shape = b"".join(_varint(number << 3) + _varint(size) for number, size in sizes)
    else:
        shape = _field(7, _field(1, b"".join(map(_varint, array.shape))))
    return shape + _field(5, np.asarray(array, "<f4").tobytes())


def caffemodel(weights, old=False):
    """The bytes for a dict from a layer's name to its arrays, in today's format or in the first."""
    layers, title, blobs = (2, 4, 6) if old else (100, 1, 7)
    return b"".join(
        _field(layers, _field(title, name.encode()) + b"".join(_field(blobs, _blob(array, old)) for array in arrays))
        for name, arrays in weights.items()
    )

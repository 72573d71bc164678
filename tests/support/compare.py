"""Comparing danlu's results with PyTorch's, or with other results of its own."""

import math

import numpy as np

TOLERANCES = {"float64": 1e-9, "complex128": 1e-9, "float16": 4e-3, "bfloat16": 4e-2}


def flatten(value):
    return [leaf for item in value for leaf in flatten(item)] if isinstance(value, (list, tuple)) else [value]


def is_tensor(value):
    return hasattr(value, "requires_grad")


def values(x):
    x = x.detach()
    return (x.float() if "bfloat16" in str(x.dtype) else x).numpy(force=True)


def _assert_close(a, b, allowed, where):
    sizes = np.abs(b)
    scale = float(sizes.max(initial=1))
    with np.errstate(all="ignore"):  # `np.testing` takes several times as long, so it gets only the doubtful cases
        if math.isfinite(scale) and (np.abs(a - b) <= allowed * scale + allowed * sizes).all():
            return
    scale = float(sizes[np.isfinite(b)].max(initial=1))
    np.testing.assert_allclose(a, b, rtol=allowed, atol=allowed * scale, err_msg=where)


def assert_same(ours, theirs, tolerance=1.0, context=""):
    """Tensors, numbers, or sequences of them have equal shapes and dtypes, and values equal to rounding."""
    ours, theirs = flatten(ours), flatten(theirs)
    assert len(ours) == len(theirs), context
    for number, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        where = f"result {number} {context}"
        if not is_tensor(b):
            assert str(a) == str(b) or np.isclose(a, b), where
            continue
        assert (tuple(a.shape), str(a.dtype)) == (tuple(b.shape), str(b.dtype)), where
        a, kind, b = values(a), str(b.dtype).removeprefix("torch."), values(b)
        if b.dtype.kind in "fc":
            _assert_close(a, b, TOLERANCES.get(kind, 2e-5) * tolerance, where)
        elif not (a == b).all():
            np.testing.assert_array_equal(a, b, err_msg=where)

"""Running one piece of code on danlu and on PyTorch, and comparing what comes out."""

import warnings
from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.utils.prune

import danlu


def noise(library, *shape, seed=0):
    return library.from_numpy(np.random.default_rng(seed).standard_normal(shape, dtype=np.float32))


def assert_same(ours, theirs, where="result"):
    if isinstance(theirs, torch.Tensor):
        assert (str(ours.dtype), tuple(ours.shape)) == (str(theirs.dtype), tuple(theirs.shape)), where
        expected = theirs.detach().double().numpy()
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(ours.detach().double().numpy(), expected, 1e-3, 2e-5 * scale, err_msg=where)
    elif isinstance(theirs, Mapping):
        assert list(ours) == list(theirs), where
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), where
        for position, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            assert_same(a, b, f"{where}[{position}]")
    else:
        assert ours == theirs, where


def agree(program):
    """`program(library)` gives the same under one seed, and leaves the random stream in the same place."""
    results = []
    for library in (danlu, torch):
        library.manual_seed(3)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results.append({"value": program(library), "next draw": library.rand(2)})
    assert_same(*results)


def tensors_in(value):
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [] if value is None else [value]


def trained_once(library, module, *args, **kwargs):
    """The output, the gradients of a weighted sum of it, and the state afterwards."""
    output = module(*args, **kwargs)
    live = [tensor for tensor in tensors_in(output) if tensor.requires_grad]
    if live:
        sum((y * noise(library, *y.shape, seed=9)).sum() if y.ndim else y for y in live).backward()
    leaves = [*(x for x in tensors_in(args) if getattr(x, "is_leaf", False)), *module.parameters()]
    return {"output": output, "gradients": [leaf.grad for leaf in leaves], "state": module.state_dict()}

"""The small functions that ask about a tensor or the process, and compute nothing."""

import pytest
import torch
from support.simulated_gpu import gpus

import danlu

QUESTIONS = [
    lambda lib: lib.broadcast_shapes((2, 1), 3, ()),
    lambda lib: [lib.ones(1).get_device(), lib.ones(1).is_pinned(), lib.ones(1).is_conj(), lib.ones(1).is_inference()],
    lambda lib: [lib.is_nonzero(lib.zeros(1)), lib.ones(2).is_same_size(lib.ones(2)), lib.ones(1).byte().is_signed()],
    lambda lib: [(x := lib.ones(2)).is_set_to(x.detach()), x.is_set_to(x[1:]), lib.is_storage(x.untyped_storage())],
    lambda lib: [lib.typename(lib.ones(1).long()), lib.typename(3)],
    lambda lib: [
        (y := lib.ones(2, requires_grad=True).unbind()[1]).output_nr,
        y.retains_grad,
        y.retain_grad(),
        y.retains_grad,
    ],
    lambda lib: (lib.ones(1, requires_grad=True) * 2).detach_().requires_grad,
    lambda lib: [(x := lib.ones(1).int().new_empty_strided((2, 3), (1, 4))).stride(), x.dtype, x.new_empty(4).shape],
    lambda lib: lib.arange(6).resize_as_(lib.ones(2, 2)),
    lambda lib: lib.ones(1).cdouble().dtype,
]


@pytest.mark.parametrize("ask", QUESTIONS)
def test_answers_are_pytorchs(ask):
    assert str(ask(danlu)) == str(ask(torch))


@pytest.mark.parametrize(
    ("change", "read", "value", "refused"),
    [
        ("set_num_threads", "get_num_threads", 3, 0),
        ("set_num_interop_threads", "get_num_interop_threads", 3, -1),
        ("set_float32_matmul_precision", "get_float32_matmul_precision", "medium", "low"),
    ],
)
def test_settings_are_read_back_and_checked(change, read, value, refused):
    change, read = getattr(danlu, change), getattr(danlu, read)
    before = read()
    try:
        change(value)
        with pytest.raises((RuntimeError, ValueError), match=str(refused)):
            change(refused)
        assert read() == value
    finally:
        change(before)


def test_the_default_tensor_type_sets_the_default_dtype():
    danlu.set_default_tensor_type(danlu.DoubleTensor)
    try:
        assert danlu.Tensor([1]).dtype is danlu.float64
    finally:
        danlu.set_default_tensor_type("torch.FloatTensor")


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.new_zeros(2, device=0),
        lambda x: x.new_full((2,), 1.0, device=0),
        lambda x: x.new_tensor([1.0], device=0),
        lambda x: x.new(2, device=0),
        lambda x: danlu.FloatTensor(2, device=0),
        lambda x: danlu.from_dlpack(x.numpy(), device=0),
    ],
)
def test_the_device_0_is_the_first_gpu_and_not_the_default(make):
    with gpus(kernels=False):
        assert make(danlu.ones(1)).device == danlu.device("cuda", 0)

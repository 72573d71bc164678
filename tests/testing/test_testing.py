import math

import numpy as np
import pytest
import torch

import danlu

CASES = {
    "within rounding": lambda t: (t.tensor([1.0, 2.0]), t.tensor([1.0, 2.000001]), {}),
    "too far": lambda t: (t.tensor([1.0, 2.0]), t.tensor([1.0, 2.001]), {}),
    "doubles are stricter": lambda t: (t.ones(2).double(), t.ones(2).double() + 1e-6, {}),
    "halves are looser": lambda t: (t.ones(2).bfloat16(), t.ones(2).bfloat16() + 0.01, {}),
    "own tolerance": lambda t: (t.ones(2), t.ones(2) + 0.1, {"rtol": 0, "atol": 0.2}),
    "half a tolerance": lambda t: (t.ones(2), t.ones(2), {"rtol": 0}),
    "large integers": lambda t: (t.tensor([2**60]), t.tensor([2**60 + 1]), {}),
    "booleans": lambda t: (t.tensor([True]), t.tensor([False]), {}),
    "complex": lambda t: (t.tensor([1j]), t.tensor([1.1j]), {}),
    "shapes": lambda t: (t.ones(2), t.ones(1, 2), {}),
    "dtypes": lambda t: (t.ones(2), t.ones(2).double(), {}),
    "dtypes ignored": lambda t: (t.ones(2), t.ones(2).long(), {"check_dtype": False}),
    "strides": lambda t: (t.ones(2, 2), t.ones(2, 2).t(), {"check_stride": True}),
    "NaN": lambda t: (t.tensor(math.nan), t.tensor(math.nan), {}),
    "NaN allowed": lambda t: (t.tensor([math.nan, math.inf]), t.tensor([math.nan, math.inf]), {"equal_nan": True}),
    "meta": lambda t: (t.ones(2, device="meta"), t.ones(2, device="meta"), {}),
    "with history": lambda t: (t.ones(2, requires_grad=True) * 2, t.full((2,), 2.0), {}),
    "numbers": lambda t: (1.0, 1.0 + 1e-9, {}),
    "int and float": lambda t: (1, 1.0, {}),
    "number and tensor": lambda t: (1.0, t.tensor(1.0), {}),
    "arrays": lambda t: (np.ones(2), np.ones(2) + 1e-3, {}),
    "array and tensor": lambda t: (np.ones(2, "f4"), t.ones(2), {}),
    "text": lambda t: ("a", "a", {}),
    "nested": lambda t: ({"a": [t.ones(1), None, 2]}, {"a": (t.ones(1), None, 2)}, {}),
    "keys": lambda t: ({"a": 1}, {"b": 1}, {}),
    "lengths": lambda t: ([1], [1, 1], {}),
    "subclass": lambda t: (t.nn.Parameter(t.ones(1)), t.ones(1), {}),
    "subclass refused": lambda t: (t.nn.Parameter(t.ones(1)), t.ones(1), {"allow_subclasses": False}),
}


def outcome(library, case):
    actual, expected, options = case(library)
    try:
        return library.testing.assert_close(actual, expected, **options)
    except (AssertionError, TypeError, ValueError) as error:
        return type(error)


@pytest.mark.parametrize("name", CASES)
def test_assert_close_judges_as_pytorch_does(name):
    assert outcome(danlu, CASES[name]) == outcome(torch, CASES[name])


def test_a_failure_names_the_item_the_index_and_both_values():
    with pytest.raises(
        AssertionError, match=r"(?s)^Look: .*1 / 3.*index \(2,\), where 3 was expected and 5 found.*\['w'\]\[0\]"
    ):
        danlu.testing.assert_close(
            {"w": [danlu.tensor([1.0, 2, 5])]}, {"w": [danlu.tensor([1.0, 2, 3])]}, msg="Look: {}".format
        )


def test_assert_allclose_converts_and_is_looser():
    danlu.testing.assert_allclose(danlu.ones(2), [1.00005, 1])
    with pytest.raises(AssertionError):
        danlu.testing.assert_allclose(danlu.ones(2), [1.01, 1])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "bfloat16", "float32", "complex128"])
@pytest.mark.parametrize("options", [{}, {"low": -0.5, "high": 1.5, "exclude_zero": True}, {"noncontiguous": True}])
def test_make_tensor_gives_pytorchs_values(dtype, options):
    def made(t):
        t.manual_seed(0)
        x = t.testing.make_tensor(3, 4, dtype=getattr(t, dtype), device="cpu", **options)
        return x.tolist(), x.stride()

    assert made(danlu) == made(torch)

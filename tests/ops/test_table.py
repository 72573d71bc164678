"""The generic checks that every record of `table/` goes through."""

import functools
import itertools
import math

import numpy as np
import pytest
import torch
from support import layouts
from support.compare import assert_same, flatten, is_tensor
from support.records import build, load_table
from support.symbols import Symbol, hint

import danlu

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

TABLE = load_table()


def every(*checks, where=lambda op: True):
    chosen = {key: op for key, op in TABLE.items() if not op.skips.keys() & set(checks) and where(op)}
    return pytest.mark.parametrize("op", chosen.values(), ids=chosen)


def run(library, op, sample, dtype, **options):
    args, kwargs, tensors = build(library, sample, dtype, **options)
    return op.function(library)(*args, **kwargs), tensors


def gradient_dtypes(op):
    return [dtype for dtype in ("float32", "complex64") if dtype in op.dtypes]


@functools.cache
def accepted(op, dtype):
    """The numbered samples that PyTorch runs in this dtype. In its main dtype a record's samples must all run."""
    found = []
    for number, sample in enumerate(op.samples):
        try:
            expected = run(torch, op, sample, dtype)
        except (RuntimeError, TypeError, NotImplementedError):
            if dtype == op.main_dtype:
                raise
            continue
        found.append((f"of sample {number} in {dtype}", sample, expected))
    return found


@functools.cache
def weights_for(library, shape, dtype):
    weights = np.cos(np.arange(math.prod(shape)) + 1.0).reshape(shape)
    return library.tensor(weights * (1 + 0.5j) if dtype.is_complex else weights).to(dtype)


def weighted_sum(library, result):
    """One real number that depends on every element of the differentiable results; None if there are none."""
    total = None
    for y in flatten(result):
        if is_tensor(y) and y.requires_grad:
            term = (y * weights_for(library, tuple(y.shape), y.dtype)).sum().real
            total = term if total is None else total + term
    return total


def gradients(library, result, tensors, **options):
    total, leaves = weighted_sum(library, result), [x for x in tensors if x.requires_grad]
    if total is None:
        return []
    found = library.autograd.grad(total, leaves, allow_unused=True, **options)
    return [library.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True)]


@functools.cache
def pytorch_gradients(op, sample, dtype):
    """None where PyTorch has no derivative."""
    try:
        return gradients(torch, *run(torch, op, sample, dtype, grad=True))
    except (RuntimeError, NotImplementedError):
        return None


@every()
def test_values_are_pytorchs(op):
    for dtype in op.dtypes:
        for context, sample, (expected, changed) in accepted(op, dtype):
            result, tensors = run(danlu, op, sample, dtype)
            assert_same(result, expected, op.tolerance, context)
            assert_same(tensors, changed, op.tolerance, f"among the inputs {context}")


@every(where=gradient_dtypes)
def test_gradients_are_pytorchs(op):
    for dtype in gradient_dtypes(op):
        for context, sample, _ in accepted(op, dtype):
            if (expected := pytorch_gradients(op, sample, dtype)) is not None:
                found = gradients(danlu, *run(danlu, op, sample, dtype, grad=True))
                assert_same(found, expected, 5 * op.tolerance, context)


def assert_slope_matches(op, sample, quantity):
    """The gradient of `quantity(result, tensors)` agrees with a central difference along one random direction."""

    def direction(x):
        return danlu.tensor(np.sin(np.arange(x.numel()) * 1.7 + x.numel()).reshape(tuple(x.shape)))

    def at(step):
        def moved(x):
            return (x + step * direction(x).to(x.dtype)).requires_grad_()

        result, tensors = run(danlu, op, sample, "float64", grad=moved)
        return quantity(result, tensors), [x for x in tensors if x.requires_grad]

    total, leaves = at(0.0)
    if total is None:
        return
    found = danlu.autograd.grad(total, leaves, allow_unused=True)
    slope = sum((g * direction(x)).sum().real.item() for g, x in zip(found, leaves, strict=True) if g is not None)
    assert slope == pytest.approx((at(1e-6)[0] - at(-1e-6)[0]).item() / 2e-6, rel=1e-4, abs=1e-5, nan_ok=True)


def differentiable_samples(op):
    return [sample for _, sample, _ in accepted(op, "float64") if pytorch_gradients(op, sample, "float64")]


@every("numeric", where=lambda op: "float64" in op.dtypes)
def test_gradients_are_the_numeric_ones(op):
    for sample in differentiable_samples(op):
        assert_slope_matches(op, sample, lambda result, _: weighted_sum(danlu, result))


@every("numeric", "second", where=lambda op: "float64" in op.dtypes)
def test_second_derivatives_are_the_numeric_ones(op):
    def of_gradients(result, tensors):
        squares = [y * y for y in flatten(result) if is_tensor(y) and y.requires_grad]
        return weighted_sum(danlu, gradients(danlu, squares, tensors, create_graph=True))

    for sample in differentiable_samples(op):
        assert_slope_matches(op, sample, of_gradients)


def storage_of(x):
    return id(x._storage) if isinstance(x, danlu.Tensor) else x.untyped_storage()._cdata


def aliases(result, tensors):
    outputs = [y for y in flatten(result) if is_tensor(y)]
    return [[storage_of(y) == storage_of(x) for x in tensors] for y in outputs]


@every("alias")
def test_results_alias_what_pytorchs_alias(op):
    for context, sample, expected in accepted(op, op.main_dtype):
        assert aliases(*run(danlu, op, sample, op.main_dtype)) == aliases(*expected), context


def spoils_backward(library, op, sample, victim):
    """Whether backward fails once the input or output number `victim` has been written to."""
    result, tensors = run(library, op, sample, "float32", grad=True)
    total = sum(y.sum().real for y in flatten(result) if is_tensor(y) and y.requires_grad)
    spoiled = [*tensors, *filter(is_tensor, flatten(result))][victim].detach()
    spoiled[(slice(1),) * spoiled.ndim].zero_()
    try:
        total.backward()
    except RuntimeError as error:
        if "inplace" not in str(error):
            raise
        return True
    return False


@every("saved", where=lambda op: "float32" in op.dtypes)
def test_nothing_is_saved_that_pytorch_does_not_save(op):
    for context, sample, (result, tensors) in accepted(op, "float32"):
        if pytorch_gradients(op, sample, "float32"):
            for victim in range(len(tensors) + len(list(filter(is_tensor, flatten(result))))):
                if spoils_backward(danlu, op, sample, victim):
                    assert spoils_backward(torch, op, sample, victim), f"tensor {victim} {context}"


def assert_meta_shapes(op, size):
    def on_meta(x):
        return danlu.empty([size(n) for n in x.shape], dtype=x.dtype, device="meta")

    def described(result):
        return [([hint(n) for n in y.shape], str(y.dtype)) for y in flatten(result) if is_tensor(y)]

    for context, sample, (expected, _) in accepted(op, op.main_dtype):
        result, tensors = run(danlu, op, sample, op.main_dtype, place=on_meta)
        assert described(result) == described(expected), context
        assert all(y.is_meta for y in flatten(result) if is_tensor(y)) or not tensors, context


@every("meta")
def test_meta_gives_the_shapes(op):
    assert_meta_shapes(op, lambda n: n)


@every("meta", "symbolic")
def test_shape_rules_take_a_size_that_is_no_int(op):
    assert_meta_shapes(op, lambda n: Symbol(n) if n > 1 else n)


@pytest.mark.parametrize("layout", ["private", "strided"])
@every()
def test_layout_changes_nothing(op, layout):
    if layout in op.skips:
        pytest.skip(op.skips[layout])
    dtype, place = op.main_dtype, getattr(layouts, layout)
    for context, sample, _ in accepted(op, dtype):
        assert_same(run(danlu, op, sample, dtype, place=place), run(danlu, op, sample, dtype), op.tolerance, context)
        if expected := dtype == "float32" and pytorch_gradients(op, sample, dtype):
            leaves = []

            def through_layout(x, leaves=leaves):  # a leaf is never private, so the operand is a copy of one
                leaves.append(x.clone().requires_grad_())
                return place(x).copy_(leaves[-1])

            result, _ = run(danlu, op, sample, dtype, grad=through_layout)
            assert_same(gradients(danlu, result, leaves), expected, 5 * op.tolerance, context)


@every("meta", "vmap", where=lambda op: "float32" in op.dtypes)
def test_vmap_equals_a_loop(op):
    for context, sample, (_, tensors) in accepted(op, "float32"):
        for mapped in {0, len(tensors) - 1} if tensors else ():
            differentiable = bool(pytorch_gradients(op, sample, "float32"))

            def example(x, sample=sample, mapped=mapped, differentiable=differentiable):
                count = itertools.count()

                def place(other):
                    return x.clone() if next(count) == mapped else other

                result, operands = run(danlu, op, sample, "float32", place=place, grad=differentiable)
                return [*filter(is_tensor, flatten(result)), *gradients(danlu, result, operands)]

            first = build(danlu, sample, "float32")[2][mapped]
            batch = danlu.stack([first, first * 0.99 if first.is_floating_point() else first])
            expected = [danlu.stack(parts) for parts in zip(*map(example, batch), strict=True)]
            assert_same(danlu.vmap(example)(batch), expected, 5 * op.tolerance, context)


@every(where=lambda op: op.call is None and hasattr(torch.Tensor, f"{op.name}_"))
def test_in_place_form_is_pytorchs(op):
    def written(library, sample):
        args, kwargs, tensors = build(library, sample, op.main_dtype, grad=True)
        target = args[0].clone()
        assert getattr(target, f"{op.name}_")(*args[1:], **kwargs) is target
        return target, gradients(library, target, tensors)

    for number, sample in enumerate(op.samples):
        try:
            expected = written(torch, sample)
        except (RuntimeError, TypeError, AttributeError, NotImplementedError):
            continue
        assert_same(written(danlu, sample), expected, 5 * op.tolerance, f"of sample {number}")


@every(where=lambda op: op.call is None and not op.name.startswith("__"))
def test_out_receives_the_result(op):
    def written(library, sample):
        args, kwargs, _ = build(library, sample, op.main_dtype)
        result = op.function(library)(*args, **kwargs)
        outs = [library.empty(0, dtype=y.dtype) for y in flatten(result)]
        op.function(library)(*args, **kwargs, out=outs[0] if is_tensor(result) else tuple(outs))
        return outs

    for number, sample in enumerate(op.samples):
        try:
            expected = written(torch, sample)
        except (RuntimeError, TypeError, AttributeError, NotImplementedError):
            continue
        assert_same(written(danlu, sample), expected, op.tolerance, f"of sample {number}")


@every(where=lambda op: op.errors)
def test_bad_input_raises_pytorchs_exception_type(op):
    for sample in op.errors:
        with pytest.raises(Exception) as theirs:
            run(torch, op, sample, op.main_dtype)
        with pytest.raises(type(theirs.value), match=r"^\w+(: |\(\))"):
            run(danlu, op, sample, op.main_dtype)

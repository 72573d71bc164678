import math

import numpy as np
import pytest
from support.calls import assert_kernel_matches, has_kernel, on_kernel, on_numpy, random
from support.compare import values

import danlu
from danlu._core.plans import describe
from danlu._core.writes import bind_into
from danlu._devices.cpu.elementwise import LOOPS
from danlu._ops import activation_primitives as activations
from danlu._ops import arithmetic, binary, logic, selection, unary

DTYPES = (danlu.float32, danlu.float64, danlu.bfloat16, danlu.int64, danlu.int32, danlu.uint8, danlu.int8, danlu.bool)
SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-40, -1e-40, 1.0, -1.0, 0.5, 2.5, -3.0, 3.0, 50.0, -50.0]
SETTINGS = {
    activations.Threshold: (1.0, 3.0),
    activations.LeakyRelu: (0.1,),
    activations.LeakyReluInPlace: (0.1,),
    activations.Hardtanh: (1.0, 3.0),
    activations.Elu: (1.5, 1.1, 0.5),
    activations.Softplus: (2.0, 5.0),
}
ACTIVATIONS = [p for p in LOOPS if issubclass(p, activations.Activation) and p is not activations.LeakyReluInPlace]
PRIMITIVES = pytest.mark.parametrize("primitive", [*LOOPS, selection.Clamp], ids=lambda p: p.name)


def inputs_of(primitive, make):
    if issubclass(primitive, activations.Activation):
        return (make(0), *SETTINGS.get(primitive, ()))
    inputs = tuple(make(number) for number in range(len(primitive.input_names)))
    if issubclass(primitive, arithmetic.Remainder) and not inputs[1].is_floating_point():
        return inputs[0], inputs[1].masked_fill(inputs[1] == 0, 1)
    return (inputs[0] > 0, *inputs[1:]) if primitive is selection.Where else inputs


def runs_natively(primitive, inputs):
    try:
        return has_kernel(primitive, inputs)
    except RuntimeError:  # the primitive does not take this dtype
        return False


@PRIMITIVES
def test_each_loop_matches_numpy_in_each_of_its_dtypes(primitive):
    cases = [inputs_of(primitive, lambda seed, d=dtype: random(131, dtype=d, seed=seed)) for dtype in DTYPES]
    native = [inputs for inputs in cases if runs_natively(primitive, inputs)]
    assert len(native) >= 2
    for inputs in native:
        assert_kernel_matches(primitive, inputs)


@PRIMITIVES
def test_infinities_nan_zeros_and_denormals_come_out_as_on_numpy(primitive):
    def make(number):
        return danlu.tensor(np.repeat(SPECIAL, len(SPECIAL)) if number % 2 else SPECIAL * len(SPECIAL)).float()

    if runs_natively(primitive, inputs := inputs_of(primitive, make)):
        found, expected = values(on_kernel(primitive, inputs)), values(on_numpy(primitive, inputs))
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=1e-30)
    else:
        assert primitive.name.startswith("bitwise")


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda p: p.name)
@pytest.mark.parametrize("dtype", [danlu.float32, danlu.float64], ids=str)
def test_each_backward_loop_matches_numpy(activation, dtype):
    x = danlu.cat([random(131, dtype=dtype, low=-8, high=8), danlu.tensor(SPECIAL[4:], dtype=dtype)])
    inputs = (random(len(x), dtype=dtype), x, *SETTINGS.get(activation, ()))
    assert_kernel_matches(activations.ActivationBackward, inputs, (activation,))


@pytest.mark.parametrize("dtype", [danlu.float32, danlu.float64, danlu.int32, danlu.bool], ids=str)
@pytest.mark.parametrize(
    "primitive", [arithmetic.Mul, logic.Lt, selection.Where, logic.LogicalXor], ids=lambda p: p.name
)
def test_every_partial_vector_is_right_and_nothing_beyond_it_is_written(primitive, dtype):
    whole = inputs_of(primitive, lambda seed: random(70, dtype=dtype, seed=seed))
    expected = values(on_numpy(primitive, whole))
    for length in range(68):
        inputs = tuple(x[:length] for x in whole)
        room = danlu.ones(70, dtype=describe(primitive, inputs, ())[0].outputs[0].dtype)
        bind_into(room[1 : length + 1], primitive, inputs)
        np.testing.assert_array_equal(values(room), [1, *expected[:length], *[1] * (69 - length)])


@pytest.mark.parametrize(
    "primitive",
    [
        unary.Exp,
        unary.Exp2,
        unary.Expm1,
        unary.Log,
        unary.Log2,
        unary.Log10,
        unary.Log1p,
        unary.Tanh,
        unary.Erf,
        unary.Sin,
        unary.Cos,
        unary.Tan,
        unary.Atan,
        unary.Asin,
        unary.Acos,
    ],
)
def test_float32_functions_are_within_a_few_ulp_everywhere(primitive):
    x = danlu.from_numpy(np.arange(0, 2**32, 2**16 + 1).astype(np.uint32).view(np.float32))
    x = danlu.cat([x, random(20000, low=-12, high=12)])
    exact = values(on_numpy(primitive, (x.double(),)))
    with np.errstate(all="ignore"):
        found, rounded = values(on_kernel(primitive, (x,))), exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    limit = 4 if primitive in (unary.Tan, unary.Asin) else 3  # these two are made of other functions
    assert (abs(found[finite] - exact[finite]) / np.spacing(abs(rounded[finite]))).max() < limit


@pytest.mark.parametrize("primitive", [unary.Exp, unary.Expm1, unary.Log, unary.Log1p, unary.Tanh])
def test_float64_functions_are_within_four_ulp_of_numpys(primitive):
    x = danlu.from_numpy((np.arange(2**16, dtype=np.uint64) * np.uint64(2**48 + 12345)).view(np.float64))
    x = danlu.cat([x, *[random(20000, dtype=danlu.float64, low=-size, high=size) for size in (2, 750)]])
    found, expected = values(on_kernel(primitive, (x,))), values(on_numpy(primitive, (x,)))
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    np.testing.assert_array_max_ulp(found[finite], expected[finite], 4)


@pytest.mark.parametrize("exponent", [1, 3, 4.0, 0.5, -1, -2, -0.5, 2.5, -7.3, 0])
def test_powers_by_a_number_match_numpy(exponent):
    assert_kernel_matches(arithmetic.Pow, (danlu.cat([random(37), danlu.zeros(1)]), exponent))
    assert_kernel_matches(arithmetic.Pow, (random(70).relu(), exponent), tolerance=0.02)


@pytest.mark.parametrize("bounds", [(None, 1.0), (-1, None), (-1, 1.0), (2.0, 1.0), (math.nan, None)], ids=str)
def test_clamp_takes_either_bound_or_both(bounds):
    assert_kernel_matches(selection.Clamp, (random(37), *bounds))


def test_integers_wrap_round_and_keep_all_their_digits():
    assert (danlu.tensor([2**63 - 1, 2**53]) + 1).tolist() == [-(2**63), 2**53 + 1]
    assert (danlu.tensor([200], dtype=danlu.uint8) * danlu.tensor([2], dtype=danlu.uint8)).tolist() == [144]


def test_logarithms_and_powers_that_are_whole_numbers_are_exact():
    assert danlu.tensor([10.0**n for n in range(11)]).log10().tolist() == list(range(11))
    assert danlu.arange(-149.0, 128).exp2().log2().tolist() == list(range(-149, 128))
    bases, exponents = danlu.arange(1.0, 17)[:, None], danlu.arange(1.0, 7).repeat(8)
    assert danlu.equal(bases**exponents, (bases.double() ** exponents.double()).float())


@pytest.mark.parametrize("primitive", [arithmetic.Fmod, arithmetic.Remainder], ids=lambda p: p.name)
@pytest.mark.parametrize("scale", [1, 1e4, 1e7, 1e20])
def test_remainders_are_exact(primitive, scale):
    b = random(4099, seed=1)
    for a in (random(4099) * scale, (random(4099) * scale).round() * b):
        np.testing.assert_array_equal(values(on_kernel(primitive, (a, b))), values(on_numpy(primitive, (a, b))))


@pytest.mark.parametrize("scale", [1, 1e3, 1e5])
def test_a_quotient_just_below_a_whole_number_is_rounded_down(scale):
    inputs = ((random(4099) * scale).round() * (b := random(4099, seed=1)), b)
    found, expected = (values(run(arithmetic.FloorDivide, inputs)) for run in (on_kernel, on_numpy))
    np.testing.assert_array_equal(found, expected)


def test_angles_keep_the_signs_of_zeros():
    y, x = danlu.tensor([0.0, -0.0, 0.0, -0.0]), danlu.tensor([0.0, 0.0, -0.0, -0.0])
    assert values(on_kernel(binary.Atan2, (y, x))).tobytes() == values(on_numpy(binary.Atan2, (y, x))).tobytes()


def test_gelu_keeps_its_digits_in_the_lower_tail():
    x = danlu.linspace(-12, 12, 4001)
    exact = values(on_numpy(activations.Gelu, (x.double(),)))
    assert (abs(values(on_kernel(activations.Gelu, (x,))) - exact) <= abs(exact) * (6e-7 + 1e-7 * values(x) ** 2)).all()


@pytest.mark.parametrize(
    "primitive", [arithmetic.FloorDivide, arithmetic.TruncDivide, arithmetic.Remainder, arithmetic.Fmod]
)
@pytest.mark.parametrize("dtype", [danlu.int64, danlu.int32, danlu.int8], ids=str)
def test_integers_divide_exactly_up_to_their_limits(primitive, dtype):
    limits = danlu.iinfo(dtype)
    numbers = [n for n in (1, 2, 7, 100, 2**31 - 1, 2**31, 2**53 + 1, limits.max) if n <= limits.max]
    b = danlu.tensor([*numbers, *[-n for n in numbers], limits.min], dtype=dtype)
    for a in (b[:, None], b.new_zeros(1)):
        assert on_kernel(primitive, (a, b)).tolist() == on_numpy(primitive, (a, b)).tolist()
    for divisor in (b[0], b[-3]):
        assert on_kernel(primitive, (b[:3], divisor)).tolist() == on_numpy(primitive, (b[:3], divisor)).tolist()
    with pytest.raises(RuntimeError, match="divided by zero"):
        on_kernel(primitive, (b, b - 1))


@pytest.mark.parametrize("other", [2.5, None])
def test_an_operation_in_place_changes_each_element_once(other):
    for length in range(1, 90):
        x, y = random(length), other or random(length, seed=1)
        assert (x * y).equal(x.mul_(y))

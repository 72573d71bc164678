import itertools

import pytest
from support.fusion import fused
from support.paths import channels_last, normal, threads

import danlu

F = danlu.nn.functional


def mixture(x, y):
    z = x * y + 0.5
    return z, danlu.where(z > y, z.tanh(), x).relu() - 1


def test_every_partial_block_gives_the_bits_of_eager():
    for count in (*range(1, 19), 1023, 1025, 2100):
        assert len(fused(mixture, normal(count), normal(count, seed=1), exact=True)) == 1


@pytest.mark.parametrize(
    "other",
    [
        lambda x: x[0, 0],
        lambda x: x[..., :1],
        lambda x: x[:, :1],
        lambda x: x[0, 0, 0],
        lambda x: x.mT.contiguous().mT,
        lambda x: x.permute(2, 0, 1).contiguous().permute(1, 2, 0),
        lambda x: danlu.stack([x, x], -1)[..., 0],
        lambda x: x[:, ::-1, ::-1],
    ],
)
@pytest.mark.parametrize("shape", [(3, 50, 7), (2, 37, 150), (2, 2, 1500)], ids=str)
def test_operands_of_any_strides_give_the_bits_of_eager(other, shape):
    with threads(3):
        assert len(fused(mixture, normal(*shape), other(normal(*shape, seed=1)), exact=True)) == 1


@pytest.mark.parametrize("dtypes", list(itertools.combinations(["float64", "bfloat16", "float16", "int32", "bool"], 2)))
def test_each_link_rounds_to_its_own_dtype(dtypes):
    x, y = ((normal(5, 67, seed=seed) * 3).to(getattr(danlu, name)) for seed, name in enumerate(dtypes))
    assert len(fused(lambda x, y: ((x * 0.3 + y[0]) * y > 1).to(danlu.float16).exp(), x, y, exact=True)) == 1


def test_infinities_and_nan_pass_as_in_eager():
    x = danlu.tensor([float("nan"), float("inf"), -float("inf"), 0.0, -0.0, 1.0])
    fused(mixture, x[:, None].repeat(1, 6), x, exact=True)


def test_an_output_with_gaps_is_written_alone():
    def function(x, y):
        x[:, 1::2].copy_(y.exp() + 1)
        return ()

    assert len(fused(function, normal(30, 40), normal(20, 30).T, exact=True)) == 1


@pytest.mark.parametrize("dims", [(0, 1, 2, 3), (3,), (0,), (1,), (0, 2, 3), (2, 3), (0, 2)], ids=str)
@pytest.mark.parametrize("layout", [danlu.clone, channels_last])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_a_closing_sum_takes_any_dimensions(dims, layout, dtype):
    x, y = layout(normal(16, 17, 9, 35, dtype=dtype)), normal(17, 1, 1, dtype=dtype)
    with threads(3):
        assert fused(lambda x, y: (x * y).abs().mean(dims), x, y) == ["mul + abs + mean"]


def test_a_long_sum_stays_accurate():
    total = danlu.compile(lambda x: (x * 0.1).sum())(danlu.ones(1).expand(1 << 22))
    assert total.item() == pytest.approx(0.1 * (1 << 22), rel=1e-6)

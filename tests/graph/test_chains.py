import random

import pytest
from support.fusion import fused, gradients_of
from support.paths import normal, rules_replaced

import danlu
from danlu._ops.fused import Chain, SummedChain

F = danlu.nn.functional


def test_operations_that_feed_each_other_become_one_kernel():
    kernels = fused(lambda x, y: ((x * 2 + y).tanh() - x.abs()) / 3, normal(7, 50), normal(50), exact=True)
    assert kernels == ["mul + add + tanh + abs + sub + div"]


def test_a_chain_gives_every_result_that_is_needed_elsewhere():
    def function(x):
        a = x.exp()
        b = a + 1
        return a, (b * b).cumsum(0), b.log()

    assert fused(function, normal(300), exact=True) == ["exp + add + mul", "cumsum", "log"]


def test_the_backward_pass_fuses_with_its_sum_to_shape():
    function = gradients_of(lambda x, scale: (x * scale).sigmoid())
    assert fused(function, normal(40, 9, seed=1), normal(40, 9), normal(9)) == [
        "mul + sigmoid + sigmoid_backward + mul + mul + sum"
    ]


def test_a_number_is_read_at_every_run():
    compiled, x = danlu.compile(lambda x, k: (x * k).clamp(-k, k) + k), normal(20)
    for k in (0.5, 2.0, 0.0):
        assert danlu.equal(compiled(x, k), (x * k).clamp(-k, k) + k)
    assert compiled._programs.built == 1


def test_updates_in_place_fuse():
    def function(p, m, g):
        m.mul_(0.9).add_(g)
        p.sub_(m * 0.1)
        return ()

    assert len(fused(function, normal(99), normal(99, seed=1), normal(99, seed=2), exact=True)) == 1


def test_an_input_that_is_overwritten_is_still_read_as_it_was():
    def function(a, b):
        kept = a.clone()
        a.copy_(b + kept)
        b.copy_(kept)
        return a * b

    fused(function, normal(70), normal(70, seed=1), exact=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (y := x * 2) + y.T,
        lambda x: (y := x * 2)[1:] + y[:-1],
        lambda x: x[0].exp() + x,
        lambda x: (y := x.exp()) / y.sum(0, keepdim=True).sqrt(),
    ],
)
def test_a_result_that_is_read_at_other_positions_ends_the_chain(function):
    assert len(fused(function, normal(20, 20))) >= 2


def test_a_chain_never_reads_its_own_total():
    assert fused(lambda x: (y := x.exp()) / y.sum(1, keepdim=True), normal(5, 40)) == ["exp + sum", "div"]


def test_a_read_does_not_move_past_a_write():
    def function(x):
        y = x * 2
        x[3:].add_(1)
        return y + x

    assert fused(function, normal(30), exact=True) == ["mul", "add", "add"]


def test_a_write_has_happened_when_a_later_operation_fails():
    def function(x, table, index):
        x.mul_(2)
        picked = table[index]
        return x.add_(1), picked

    x = danlu.ones(4)
    with pytest.raises(IndexError):
        danlu.compile(function)(x, normal(3), danlu.tensor([7]))
    assert x.tolist() == [2, 2, 2, 2]


def test_a_write_to_a_shifted_window_ends_the_chain():
    def function(x):
        x[1:].copy_(x[:-1] * 2)
        return ()

    assert fused(function, normal(5000), exact=True) == ["mul", "copy"]


def test_a_chain_too_long_for_the_interpreter_is_cut():
    def function(x):
        for step in range(100):
            x = danlu.lerp(x.bfloat16(), x.bfloat16().sin(), step / 100).double()
        return x

    assert 1 < len(fused(function, normal(33), exact=True)) < 50


def test_the_reference_on_arrays_agrees():
    def function(x, y):
        z = danlu.where(x > y, (x * 3).bfloat16().float(), y.clamp(max=0.5))
        return z, (z * z).mean(0), (x + 1).relu()

    with rules_replaced([Chain, SummedChain], lambda rule: lambda call: None):
        assert len(fused(function, normal(20, 6), normal(6))) == 3


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: (a - 0.3 * b).tanh(),
    lambda a, b: danlu.where(a > b, a, b / 2),
    lambda a, b: a.bfloat16() * b.bfloat16(),
    lambda a, b: F.silu(a).double().clamp(-1, 1),
    lambda a, b: a.add_(b) if a.shape == b.shape else a.neg_(),
    lambda a, b: a.mT.clone() if a.ndim == 2 else a.flip(0),
    lambda a, b: a.mT.mul_(0.5) if a.ndim == 2 else a.zero_(),
    lambda a, b: a[..., :4].copy_(a[..., 4:8] * 2).new_ones(a.shape),
    lambda a, b: a.half().float().amax(0) if a.ndim == 2 else a.sin(),
]


@pytest.mark.parametrize("seed", range(40))
def test_random_elementwise_programs_give_the_bits_of_eager(seed):
    def function(*pool):
        rng, pool = random.Random(seed), list(pool)
        for _ in range(25):
            a, b = rng.choice(pool[-4:]), rng.choice(pool)
            pool.append(rng.choice(STEPS)(a, b.clone() if b._storage is a._storage else b))
        return rng.sample(pool, 3)

    fused(function, normal(19, 19), normal(19, 19, seed=1), normal(19), exact=True)

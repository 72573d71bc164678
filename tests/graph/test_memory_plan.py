import gc
import random

import pytest

import danlu
from danlu import nn
from danlu._graph.passes import recompute
from danlu._native.executor import fences_temporaries, place_in_arena
from danlu.testing import assert_close


@pytest.mark.parametrize("seed", range(5))
def test_buffers_that_are_alive_together_never_overlap(seed):
    rng = random.Random(seed)
    lives = [(rng.randrange(5000), start := rng.randrange(60), start + rng.randrange(12)) for _ in range(120)]
    placed = list(zip(place_in_arena(lives), lives, strict=True))
    for number, (offset, (size, first, last)) in enumerate(placed):
        assert offset % 64 == 0
        for other, (other_size, other_first, other_last) in placed[:number]:
            together = first <= other_last and other_first <= last and size and other_size
            assert not together or offset + size <= other or other + other_size <= offset


@pytest.mark.skipif(fences_temporaries, reason="red zones part the buffers")
def test_a_line_of_operations_needs_two_buffers_and_elementwise_ones_share_theirs():
    @danlu.compile
    def function(x):
        for _ in range(6):
            x = x.softmax(0).exp()
        return x.sum()

    function(danlu.ones(1024))
    assert function._programs.latest[0].memory.nbytes == 2 * 4096


def training(wrap):
    danlu.manual_seed(0)
    blocks = [nn.Sequential(nn.Conv1d(32, 32, 1), nn.BatchNorm1d(32), nn.GELU(), nn.Dropout(0.1)) for _ in range(6)]
    model = nn.Sequential(*blocks)

    def step(x):
        model.zero_grad()
        model(x).square().mean().backward()

    return model, wrap(step)


def test_a_budget_is_met_by_recomputing_and_changes_no_result():
    def run(budget):
        model, step = training(lambda step: danlu.compile(step, memory_budget=budget))
        step(danlu.randn(4, 32, 500))
        (program,) = step._programs.latest
        return program.memory.nbytes + program.output_bytes, [*model.buffers(), *[p.grad for p in model.parameters()]]

    whole, expected = run(None)
    needed, found = run(whole // 2)
    assert needed <= whole // 2
    assert_close(found, expected)


def test_a_budget_that_cannot_be_met_says_what_is_needed():
    _, step = training(lambda step: danlu.compile(step, memory_budget=1000))
    with pytest.warns(UserWarning, match="memory_budget is 1,000 bytes, but this program needs"):
        step(danlu.randn(4, 32, 50))


@pytest.mark.parametrize("graph", [danlu.compile, danlu.hybridize])
def test_shapes_share_one_arena_and_a_steady_step_holds_no_more(graph):
    _, step = training(graph)
    x = danlu.randn(4, 32, 400)
    for _ in range(3):
        step(x)
    gc.collect()
    before = danlu.memory_stats()
    for length in (100, 400, 250, 400, 400):
        step(x[:, :, :length])
    gc.collect()
    after = danlu.memory_stats()
    assert after["arena"] == before["arena"] >= step._programs.latest[0].memory.nbytes
    assert after["current"] <= before["current"] + 4096 and after["current"] <= after["peak"]


def test_a_hopeless_budget_is_given_up_after_few_rounds(monkeypatch):
    rounds, relieve = [], recompute._State.relieve
    monkeypatch.setattr(recompute._State, "relieve", lambda *args: rounds.append(None) or relieve(*args))
    model = danlu.nn.LSTM(4, 8, 2)
    step = danlu.compile(lambda x: model(x)[0].sum().backward(), memory_budget=1)
    with pytest.warns(UserWarning, match="memory_budget"):
        step(danlu.ones(12, 2, 4))
    assert 0 < len(rounds) < 100

"""Nothing piles up from step to step. `benchmarks/long_run.py` shows that at length."""

import gc

import pytest
from support.small_training import MODES, in_mode

import danlu
from danlu._core import plans
from danlu._core.nodes import Node
from danlu._graph import hybrid, programs
from danlu._graph.autobatch import signatures


def alive(*kinds):
    gc.collect()
    return sum(issubclass(type(value), kinds) for value in gc.get_objects())


def training_step(mode):
    weight = danlu.ones((), requires_grad=True)

    def step(x):
        weight.grad = None
        (loss := (x * weight).square().sum()).backward()
        return loss

    return in_mode(mode, step)


def depth(node):
    count = 0
    while node is not None and node.next_functions:
        node, count = node.next_functions[0][0], count + 1
    return count


@pytest.mark.parametrize("mode", MODES)
def test_a_sum_of_losses_that_are_not_detached_keeps_no_chain(mode):
    step, total = training_step(mode), danlu.zeros(())
    for _ in range(20):
        total += step(danlu.ones(3))
    assert total.item() == 60 and depth(total.grad_fn) <= 2


def test_new_shapes_push_old_ones_out_of_every_cache(monkeypatch):
    monkeypatch.setattr(plans.Cache, "LIMIT", 32)
    monkeypatch.setattr(signatures, "_LIMIT", 8)
    monkeypatch.setattr(programs, "_MOST_OPERATIONS", 800)
    monkeypatch.setattr(hybrid, "_MOST_SIGNATURES", 2)
    for cache in plans.Cache.every:
        cache.clear()
    steps, counts = [training_step(mode) for mode in MODES], []
    for sizes in (range(100, 120), range(120, 200)):
        for size in sizes:
            assert {step(danlu.ones(size)).item() for step in steps * 2} == {size}
        counts.append(alive(plans.Plan, programs.Runnable, Node, danlu.Tensor))
    assert counts[1] < counts[0] + 64

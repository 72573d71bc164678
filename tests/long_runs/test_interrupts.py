"""Ctrl-C at any moment leaves a working process."""

import contextlib

import pytest
from support.layouts import private
from support.moments import at, describe, moments
from support.small_training import MODES, Training, assert_plain_thread, in_mode

import danlu
from danlu.overrides import TorchFunctionMode
from danlu.utils.checkpoint import checkpoint


def interrupt():
    raise KeyboardInterrupt


def sweep(start, check, **choice):
    """`start()` gives the function to interrupt, and `check` must hold after each time."""
    start()()
    interrupted, found = 0, moments(start(), **choice)
    for moment in found:
        try:
            try:
                at(moment, interrupt, start())
            except KeyboardInterrupt:
                interrupted += 1
            check()
        except Exception as error:
            raise AssertionError(f"after Ctrl-C at {describe(moment)}") from error
    assert interrupted > len(found) / 2


class Passing(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


def test_every_block_puts_its_mode_back():
    x = danlu.ones(2, requires_grad=True)

    @danlu.no_grad()
    def decorated():
        yield x * 2

    def blocks():
        with danlu.no_grad(), danlu.enable_grad(), danlu.inference_mode(), danlu.device("meta"):
            pass
        with danlu.set_grad_enabled(False), danlu.autograd.set_detect_anomaly(True), danlu.autograd.detect_anomaly():
            pass
        with danlu.autocast("cpu"), danlu.autobatch(), danlu.autograd.graph.save_on_cpu(), Passing():
            x * 2
        list(decorated())
        checkpoint(danlu.sin, x, use_reentrant=False, preserve_rng_state=False).sum().backward()
        danlu.vmap(danlu.func.grad(danlu.sin))(x)

    sweep(lambda: blocks, assert_plain_thread)


@pytest.mark.parametrize("mode", MODES)
def test_training_goes_on(mode):
    training = Training(mode)
    sweep(lambda: training.step, training.assert_works, most=60)


@pytest.mark.parametrize(("mode", "warm"), [("eager", 0), ("compile", 0), ("hybridize", 2), ("autobatch", 0)])
def test_a_step_that_makes_the_state_and_the_program_can_be_taken_again(mode, warm):
    trainings = []

    def start():
        trainings[:] = [Training(mode, warm)]
        return trainings[0].step

    sweep(start, lambda: trainings[0].assert_works(), most=10)


@pytest.mark.parametrize("mode", ["eager", "compile"])
def test_a_change_of_layout_happens_wholly_or_not_at_all(mode):
    values, kept = danlu.arange(48.0).reshape(2, 3, 2, 4), []

    def convert(x):
        y = x + x
        kept.extend([(x, values), (x[1], values[1]), (y, values * 2), (y[:, 1], values[:, 1] * 2)])
        return x.view(-1), y.view(-1)

    function = in_mode(mode, convert)

    def start():
        kept.clear()
        x = private(values)
        return lambda: function(x)

    def check():
        for x, expected in kept:
            try:
                assert danlu.equal(x + 0, expected) and x.tolist() == expected.tolist()
            except RuntimeError as error:
                assert mode == "compile" and "cut short" in str(error)

    sweep(start, check, within=("_core/private_layout", "_graph/tape"))


@pytest.mark.parametrize("mode", ["eager", "hybridize"])
def test_a_write_that_has_happened_is_counted(mode):
    weight, before = danlu.zeros(3, requires_grad=True), []
    optimizer, weight.grad = danlu.optim.SGD([weight], 1.0), danlu.ones(3)

    for write in (optimizer.step, lambda: weight.detach().add_(1) is None):
        function = in_mode(mode, write)
        function(), function()

        def start(function=function):
            before[:] = weight.tolist(), weight._version, weight._storage.writes
            return function

        def check():
            assert weight.tolist() == before[0] or (weight._version > before[1] and weight._storage.writes > before[2])

        sweep(start, check)


def test_a_deferred_result_is_right_or_raises():
    x, kept = danlu.zeros(2), []

    def block():
        kept.clear()
        with danlu.autobatch():
            kept.extend([x + 1, x + 1])

    def check():
        x.add_(1)
        for y in kept:
            with contextlib.suppress(RuntimeError):
                assert y.tolist() == x.tolist()
        kept.clear()

    sweep(lambda: block, check)

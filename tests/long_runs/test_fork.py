"""A forked child can compute, wherever the parent's other threads were."""

import os
import signal
import threading
import traceback

import pytest
from support.layouts import private
from support.moments import at, describe, moments
from support.small_training import MODES, Training, pictures

import danlu

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def passes_in_child(check):
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)  # ends a deadlock
            check()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def sweep(start, **choice):
    """`start()` gives a function and a check. Another thread forks at each moment of the function."""
    start()[0]()
    for moment in moments(start()[0], **choice):
        (function, check), passed = start(), []

        def fork(check=check, passed=passed):
            thread = threading.Thread(target=lambda: passed.append(passes_in_child(check)))
            thread.start()
            thread.join()

        at(moment, fork, function)
        assert False not in passed, f"after a fork at {describe(moment)}"
        check()


@pytest.mark.parametrize("mode", MODES)
def test_the_child_trains_a_model_that_another_thread_was_training(mode):
    training = Training(mode)
    locking = "_core/accumulation", "_graph/executable", "_graph/autobatch/recording"
    sweep(lambda: (training.step, training.assert_works), within=locking, most=4)


@pytest.mark.parametrize(("mode", "within"), [("eager", "_core/spec"), ("compile", "_graph/passes/__init__")])
def test_the_child_meets_new_shapes_while_another_thread_did(mode, within):
    sizes = iter(range(10, 10_000, 2))

    def start():
        training = Training(mode, warm=0)
        training.x = pictures(next(sizes))
        return training.step, training.assert_works

    sweep(start, within=(within, "_graph/lowering"), most=3)


def test_the_child_reads_a_tensor_whose_layout_was_in_use_or_changing():
    values = danlu.arange(48.0).reshape(2, 3, 2, 4)

    def start():
        x = private(values)

        def check():
            assert danlu.equal(x + 0, values) and x.view(-1).tolist() == list(range(48))

        return lambda: (x + x, x.view(-1)), check

    sweep(start, within=("_core/private_layout",), most=8)


@pytest.mark.parametrize("mode", ["compile", "hybridize", "autobatch"])
def test_parent_and_child_both_finish_what_was_pending(mode):
    total = danlu.zeros(2)

    def function(x):
        total.add_(1)
        y = x * 2 + total

        def check():
            assert (y + total).tolist() == [4, 4]

        assert passes_in_child(check)
        return y

    assert getattr(danlu, mode)(function)(danlu.ones(2)).tolist() == [3, 3] and total.tolist() == [1, 1]

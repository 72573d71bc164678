import gc
import signal

import pytest

# A shell starts its background jobs with Ctrl-C ignored, and the processes that the tests interrupt would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """PyTorch and the collected tests live to the end, so the garbage collector need not walk them, now or later."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True, scope="module")
def _frozen_afterwards():
    """The same holds for what a file's tests import or cache."""
    yield
    gc.collect()
    gc.freeze()

"""Two simulated GPUs, behind stand-ins for CuPy and cuDNN.

They offer only names and arguments that CuPy 14 and cudnn-frontend 1.35 have, and refuse any operation that mixes
the host's memory with a device's, or two devices'. They cannot show races, speed, or what only the real libraries do.
With DANLU_TEST_GPU=1, the tests that do not look into the simulation run on real hardware instead.
"""

import contextlib
import os
import sys
import warnings
from types import SimpleNamespace
from unittest import mock

import pytest

import danlu
from danlu._core import generator
from danlu._core.plans import Cache
from danlu._core.primitive import BACKENDS
from danlu._devices.cuda import cublas, driver, rules

REAL = os.environ.get("DANLU_TEST_GPU") == "1"
only_simulated = pytest.mark.skipif(REAL, reason="looks into the simulation")


def forget_plans():
    for cache in Cache.every:
        cache.clear()
    rules.writer.cache_clear()


@contextlib.contextmanager
def plugged_in():
    """The GPUs are there, but have not been used yet."""
    from support.simulated_gpu import library, vendor

    modules = {} if REAL else library.MODULES
    sys.modules.update(modules)
    driver.survey.cache_clear()
    opened = cublas.open_library if REAL else lambda: SimpleNamespace(**vendor.CUBLAS)
    try:
        with mock.patch.object(cublas, "open_library", opened):
            yield
    finally:
        for name in modules:
            del sys.modules[name]
        BACKENDS.pop("cuda", None)
        generator.gpu_generators.clear()
        driver.survey.cache_clear()
        forget_plans()


@contextlib.contextmanager
def gpus(kernels=True):
    """Without `kernels`, every primitive runs on arrays. The simulation must compile each kernel that it runs."""
    with plugged_in():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            danlu.cuda.init()
        with mock.patch.dict(rules.RULES, clear=not (kernels or REAL)):
            yield

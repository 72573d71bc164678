"""Seeded random shapes, layouts, dtypes, thread counts and extreme values, for every native kernel.

DANLU_KERNEL_CASES multiplies the number of cases. A case depends only on its family and its number.
"""

import os
import re

import pytest
from support.kernel_cases.draws import Draw
from support.kernel_cases.families import FAMILIES, SOURCES, kernel_classes, rule_module, source_of
from support.kernel_cases.shadow import REFUSALS, shadowed
from support.paths import threads

import danlu
from danlu._devices.cpu.backend import RULES

TIMES = int(os.environ.get("DANLU_KERNEL_CASES", 1))


@pytest.mark.parametrize("name", FAMILIES)
def test_random_calls_agree_with_the_reference_and_reach_every_kernel(name):
    family, refusals = FAMILIES[name], []
    with shadowed() as reached:
        for number in range(family.cases * TIMES):
            draw = Draw(name, number)
            danlu.manual_seed(number)
            try:
                with threads(draw.threads):
                    draw.differentiate(family.call(draw))
            except REFUSALS as error:
                refusals.append(error)
            except AssertionError as error:
                raise AssertionError(f"case {number} of {name}, on {draw.threads} threads: {error}") from error
    assert len(refusals) < family.cases * TIMES / 3, refusals
    assert not family.primitives() - reached.primitives
    assert not family.kernel_classes() - set(re.findall(r"\w+", " ".join(reached.kernels)))


def test_every_rule_belongs_to_a_family():
    assert {rule_module(primitive) for primitive in RULES} == {x for family in FAMILIES.values() for x in family.rules}


def test_every_source_of_kernels_belongs_to_a_family():
    covered = {source for family in FAMILIES.values() for source in family.sources}
    assert {source_of(path) for path in SOURCES.rglob("*.*")} - covered == {"machine"}  # It only measures the hardware.
    assert {("dropout", "Dropout"), ("convolution", "WinogradImages"), ("normalization", "Forward")} <= kernel_classes()

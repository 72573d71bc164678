import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import danlu


def draws(library, generator):
    return library.randn(3, generator=generator).tolist() + library.rand(700, generator=generator).tolist()


@pytest.mark.parametrize("seed", [None, 0, -1, 2**32 + 5, 2**64 - 1])
def test_every_seed_gives_pytorchs_stream(seed):
    ours, theirs = danlu.Generator(), torch.Generator()
    if seed is not None:
        ours, theirs = ours.manual_seed(seed), theirs.manual_seed(seed)
    assert (ours.initial_seed(), draws(danlu, ours)) == (theirs.initial_seed(), draws(torch, theirs))


@pytest.mark.parametrize("used", [0, 1, 2])
@pytest.mark.parametrize(("source", "target"), [(torch, danlu), (danlu, torch)])
def test_state_moves_between_the_libraries(source, target, used):
    first = source.Generator().manual_seed(11)
    for _ in range(used):
        draws(source, first)
    second = target.Generator().set_state(target.tensor(first.get_state().tolist(), dtype=target.uint8))
    assert (second.initial_seed(), draws(target, second)) == (11, draws(source, first))


@pytest.mark.parametrize(
    "duplicate", [danlu.Generator.clone_state, copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))]
)
def test_a_copy_continues_both_streams(duplicate):
    original = danlu.Generator().manual_seed(5)
    draws(danlu, original)
    original._reserve(100)
    twin = duplicate(original)
    assert twin._reserve(1) == original._reserve(1) == (5, 100)
    assert draws(danlu, twin) == draws(danlu, original)


def test_threads_share_a_stream_without_repeats():
    shared, alone = danlu.Generator().manual_seed(1), danlu.Generator().manual_seed(1)
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda _: (shared._reserve(3)[1], danlu.rand(50, generator=shared).tolist()), range(200))
        )
    assert sorted(first for first, _ in results) == list(range(0, 600, 3))
    assert sorted(value for _, part in results for value in part) == sorted(
        danlu.rand(10_000, generator=alone).tolist()
    )


@pytest.mark.parametrize(
    ("state", "error"),
    [
        (danlu.zeros(5056), TypeError),
        (danlu.zeros(16, dtype=danlu.uint8), RuntimeError),
        (danlu.zeros(5056, dtype=danlu.uint8), RuntimeError),
    ],
)
def test_a_bad_state_is_refused_and_changes_nothing(state, error):
    generator = danlu.Generator().manual_seed(3)
    with pytest.raises(error, match="set_state"):
        generator.set_state(state)
    assert draws(danlu, generator) == draws(danlu, danlu.Generator().manual_seed(3))


def test_fork_rng_restores_the_state_even_after_an_error():
    danlu.manual_seed(4)
    with pytest.raises(KeyError), danlu.random.fork_rng(devices=[]):
        inside = danlu.rand(3).tolist()
        raise KeyError
    assert danlu.rand(3).tolist() == inside


def test_seed_reports_what_it_chose():
    chosen = danlu.seed()
    assert chosen == danlu.initial_seed() != danlu.seed()


def test_importing_danlu_leaves_numpys_generators_unloaded():
    code = (
        "import sys, numpy; old = set(sys.modules); import danlu; assert 'numpy.random' not in set(sys.modules) - old"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

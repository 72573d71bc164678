"""Random numbers. These kernels take arrays, and their reference is NumPy's Mersenne Twister."""

import numpy as np

import danlu
from danlu._native.sampling import Stream
from support.kernel_cases.draws import fenced
from support.kernel_cases.families import family


@family(40, sources="sampling")
def sampling(draw):
    seed, count = draw.getrandbits(32), draw.size(4097)
    stream, twin = Stream(seed), np.random.RandomState(seed)

    def room(dtype, count=count):
        return fenced(np.zeros(count, dtype), draw.chance(0.75))

    def words():
        return twin.randint(0, 2**32, count, np.uint32).astype(np.int64)

    stream.uniform(units := room(np.float32), 0, 1)
    np.testing.assert_array_equal(units, words() % 2**24 / 2**24)
    low, choices = draw.choice((0, -5, -(2**63), 2**63 - 2**32)), draw.choice((1, 7, 2**32 - 1))
    stream.integers(integers := room(np.int64), low, choices, False)
    np.testing.assert_array_equal(integers, words() % choices + low)
    stream.permutation(integers)
    np.testing.assert_array_equal(np.sort(integers), np.arange(count))
    stream.normal(singly := room(np.float64))
    stream.normal_blocks(blocks := room(draw.choice((np.float32, np.float64)), count // 16 * 16), 0, 1)
    assert (abs(singly) < 9).all() and (abs(blocks) < 9).all() and blocks.all()

    sizes, chances = (draw.values((min(count, 65),), danlu.float64, 0, high) for high in (50, 1))
    valid = np.isfinite(sizes) & (sizes >= 0)
    for law in (stream.poisson, stream.gamma):
        law(drawn := fenced(sizes, True))
        assert (drawn[valid] >= 0).all() and np.isnan(drawn[~(sizes >= 0)]).all()
    stream.binomial(drawn := fenced(sizes.round(), True), fenced(chances, True))
    assert ((drawn >= 0) & (drawn <= sizes.round()))[valid & ~np.isnan(chances)].all()

import pytest
import torch.utils.data

import danlu
from danlu.utils import data

SAMPLERS = {
    "sequential": lambda data, generator: data.SequentialSampler(range(9)),
    "permutation": lambda data, generator: data.RandomSampler(range(50), generator=generator),
    "several permutations": lambda data, generator: data.RandomSampler(range(7), False, 17, generator),
    "part of a permutation": lambda data, generator: data.RandomSampler(range(50), False, 5, generator),
    "with replacement": lambda data, generator: data.RandomSampler(range(7), True, 70, generator),
    "subset": lambda data, generator: data.SubsetRandomSampler([9, 4, 7, 1], generator),
    "weighted": lambda data, generator: data.WeightedRandomSampler([1, 5, 0, 2.5], 20, generator=generator),
    "weighted once each": lambda data, generator: data.WeightedRandomSampler([1, 5, 3, 2], 3, False, generator),
    "batches": lambda data, generator: data.BatchSampler(data.RandomSampler(range(10)), 4, False),
    "whole batches": lambda data, generator: data.BatchSampler(range(10), 4, True),
    "padded share": lambda data, generator: data.DistributedSampler(range(10), 4, 3, seed=5),
    "cut share": lambda data, generator: data.DistributedSampler(range(10), 4, 1, drop_last=True),
    "share of too few": lambda data, generator: data.DistributedSampler(range(2), 5, 4, shuffle=False),
}


@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize("name", SAMPLERS)
def test_two_epochs_have_pytorchs_order_and_leave_its_random_state(name, own_generator):
    def sample(framework):
        framework.manual_seed(1)
        generator = framework.Generator().manual_seed(2) if own_generator else None
        sampler = SAMPLERS[name](framework.utils.data, generator)
        first = list(sampler)
        getattr(sampler, "set_epoch", int)(1)
        return len(sampler), first, list(sampler), framework.randint(10**6, (1,), generator=generator).item()

    assert sample(danlu) == sample(torch)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: data.RandomSampler([]), ValueError, "empty"),
        (lambda: data.RandomSampler([1], num_samples=0), ValueError, "num_samples"),
        (lambda: data.RandomSampler([1], replacement=1), TypeError, "replacement"),
        (lambda: data.BatchSampler([1], 2.0, False), ValueError, "batch_size .* 2.0"),
        (lambda: data.WeightedRandomSampler([[1, 2]], 1), ValueError, r"\(1, 2\)"),
        (lambda: data.DistributedSampler([1], 2, 2), ValueError, "rank 2"),
        (lambda: data.DistributedSampler([1]), ValueError, "num_replicas"),
    ],
)
def test_a_wrong_argument_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()

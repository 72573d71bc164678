import copy

import pytest
from support.ranks import assert_equal_on_all_ranks, on_ranks
from support.simulated_gpu import gpus, only_simulated
from support.simulated_gpu.runtime import counts

import danlu
import danlu.distributed as dist
from danlu import nn
from danlu.testing import assert_close

pytestmark = only_simulated


@on_ranks(2)
def test_nccl_carries_the_collectives_of_gpus(rank, size):
    with gpus(kernels=False), danlu.cuda.device(rank):
        group, before = dist.new_group(backend="nccl"), counts.copy()
        x = danlu.arange(4.0, device="cuda").view(2, 2).T + rank
        whole, part = x.new_empty(8), x.new_empty(4)
        dist.all_reduce(x, dist.ReduceOp.AVG, group, async_op=True).wait()
        dist.all_gather_into_tensor(whole, x * rank, group)
        dist.reduce_scatter_tensor(part, whole, group=group)
        dist.broadcast(part, 1, group)
        assert (counts - before)["nccl"] == 4 and not (counts - before)["downloads"]
        assert part.tolist() == [1, 5, 3, 7]
        with pytest.raises(dist.DistError, match="elements"):
            dist.all_reduce(x.new_ones(1 + rank), group=group)


@on_ranks(2)
def test_two_gpus_give_the_gradients_of_one_with_nccl_and_without(rank, size):
    with gpus(kernels=False), danlu.cuda.device(rank):
        for backend in ("nccl", "gloo"):
            alone, x, before = nn.Linear(3, 2).cuda(), danlu.randn(4, 3).cuda(), counts["nccl"]
            group = dist.new_group(backend=backend)
            model = nn.parallel.DistributedDataParallel(copy.deepcopy(alone), [rank], process_group=group)
            model(x[rank::2]).square().mean().backward()
            alone(x).square().mean().backward()
            assert_close(model.module.weight.grad, alone.weight.grad)
            assert_equal_on_all_ranks([model.module.weight.grad])
            assert counts["nccl"] - before == (backend == "nccl")


@on_ranks(2)
def test_a_distributed_step_replays_as_cuda_graphs_round_its_sums(rank, size):
    def trained(mode, group):
        danlu.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)).cuda()
        model = nn.parallel.DistributedDataParallel(model, process_group=group)
        optimizer = danlu.optim.SGD(model.parameters(), 0.1)

        @mode
        def step(x):
            optimizer.zero_grad()
            model(x).exp().mean().backward()
            optimizer.step()

        for _ in range(7):
            step(danlu.randn(8, 3)[rank::2].cuda())
        return list(model.parameters())

    with gpus(kernels=False), danlu.cuda.device(rank):
        for group in (dist.new_group(backend="nccl"), dist.new_group(backend="gloo")):
            before = counts["graphs"]
            assert_close(found := trained(danlu.hybridize, group), trained(lambda step: step, group))
            assert_equal_on_all_ranks(found)
            assert counts["graphs"] > before

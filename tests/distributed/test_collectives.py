import sys
import time
from datetime import timedelta
from unittest import mock

import pytest
from support.ranks import on_ranks

import danlu
import danlu.distributed as dist
from danlu.distributed import ReduceOp
from danlu.testing import assert_close
from danlu.utils.data import DistributedSampler


def part(rank, *shape, dtype=danlu.float32):
    return danlu.randint(0, 5, shape, generator=danlu.Generator().manual_seed(rank)).to(dtype)


@on_ranks(3)
def test_reductions_serve_every_dtype_and_operation(rank, size):
    folds = {ReduceOp.SUM: danlu.sum, ReduceOp.PRODUCT: danlu.prod, ReduceOp.MAX: danlu.amax, ReduceOp.MIN: danlu.amin}
    for dtype in (
        danlu.float64,
        danlu.bfloat16,
        danlu.float16,
        danlu.int64,
        danlu.int16,
        danlu.int8,
        danlu.uint8,
        danlu.bool,
    ):
        every = danlu.stack([part(r, 2, 3, dtype=dtype) for r in range(size)])
        for op, fold in folds.items():
            x, y, expected = every[rank].clone(), every[rank].clone(), fold(every.double(), 0).to(dtype)
            dist.all_reduce(x, op)
            dist.reduce(y, 1, op, async_op=True).wait()
            assert_close(x, expected)
            assert_close(y, expected if rank == 1 else every[rank])
    x, bits = danlu.tensor(complex(rank, 2 * rank)), danlu.tensor([1 << rank])
    dist.all_reduce(x, ReduceOp.AVG)
    dist.all_reduce(bits, ReduceOp.BXOR)
    assert x.item() == 1 + 2j and bits.item() == 7


@on_ranks(3)
def test_strided_empty_large_and_sparse_tensors_are_reduced(rank, size):
    for async_op in (False, True):
        whole = part(rank, 4, 6)
        work = dist.all_reduce(whole.T[::2], async_op=async_op)
        assert work is None or (work.wait() and work.is_completed() and work.result()[0].shape == (3, 4))
        assert_close(whole[:, ::2], sum(part(r, 4, 6) for r in range(size))[:, ::2])
        assert_close(whole[:, 1::2], part(rank, 4, 6)[:, 1::2])
    dist.all_reduce(danlu.empty(0, 3))
    large = danlu.arange(1_300_001.0) * rank
    dist.all_reduce(large)
    assert danlu.equal(large, danlu.arange(1_300_001.0) * 3)
    sparse = part(rank, 5, 2).to_sparse()
    dist.all_reduce(sparse)
    assert_close(sparse.to_dense(), sum(part(r, 5, 2) for r in range(size)))
    maps = [danlu.conv2d(part(r, 2, 16, 5, 5), danlu.ones(16, 16, 3, 3)) for r in range(size)]  # in a private layout
    expected = sum(maps)
    dist.all_reduce(maps[rank])
    assert_close(maps[rank], expected)


@on_ranks(3)
def test_a_collective_counts_its_write_and_exposes_nothing(rank, size):
    layer, x = danlu.nn.Linear(64, 64).requires_grad_(False), danlu.ones(32, 64)
    for async_op in (False, True):
        layer.weight.fill_(rank)
        for _ in range(3):  # until the weight is kept packed
            layer(x)
        version, work = layer.weight._version, dist.broadcast(layer.weight, 2, async_op=async_op)
        assert work is None or work.wait()
        assert_close(layer(x), layer.bias.expand(32, 64) + 128)
        assert layer.weight._version > version and not layer.weight._storage.exposed


@on_ranks(3)
def test_tensors_are_gathered_and_scattered(rank, size):
    uneven = [danlu.empty(r, 2) for r in range(size)]
    dist.all_gather(uneven, part(rank, rank, 2))
    assert_close(uneven, [part(r, r, 2) for r in range(size)])
    parts, whole = [part(r, 2, 3) for r in range(size)], danlu.zeros(6, 3)
    whole[2 * rank : 2 * rank + 2] = parts[rank]
    dist.all_gather_into_tensor(whole, whole[2 * rank : 2 * rank + 2])
    assert_close(whole, danlu.cat(parts))
    room = [danlu.empty(2, 3) for _ in range(size)] if rank == 1 else None
    dist.gather(parts[rank], room, dst=1)
    assert_close(room or parts, parts)
    x = danlu.empty(3, 2).T
    dist.scatter(x, parts if rank == 0 else None)
    assert_close(x, parts[rank])
    dist.reduce_scatter(x, [p * (rank + 1) for p in parts])
    assert_close(x, parts[rank] * 6)
    dist.reduce_scatter_tensor(x, whole * rank, ReduceOp.AVG)
    assert_close(x, parts[rank])


@on_ranks(3)
def test_all_to_all_takes_uneven_parts(rank, size):
    sent, received = [part(10 * rank + r, r, 2) for r in range(size)], [danlu.empty(rank, 2) for _ in range(size)]
    dist.all_to_all(received, sent)
    assert_close(received, [part(10 * r + rank, rank, 2) for r in range(size)])
    output = danlu.empty(size * rank, 2)
    dist.all_to_all_single(output, danlu.cat(sent), [rank] * size, list(range(size)))
    assert_close(output, danlu.cat(received))


@on_ranks(3)
def test_differentiable_collectives_add_up_the_gradients_of_all_ranks(rank, size):
    x = part(rank, 2).requires_grad_()
    parts = dist.nn.all_gather(x)
    (danlu.cat(parts) * danlu.arange(6) * (rank + 1)).sum().backward()
    assert_close(
        [danlu.cat(parts), x.grad], [danlu.cat([part(r, 2) for r in range(size)]), danlu.arange(2.0) * 6 + 12 * rank]
    )
    assert danlu.autograd.grad(dist.nn.all_reduce(x).sum() * rank, x)[0].tolist() == [3, 3]
    assert danlu.autograd.grad(dist.nn.broadcast(x, 1).sum(), x)[0].tolist() == [3 * (rank == 1)] * 2
    assert_close(x, part(rank, 2))


@on_ranks(3)
def test_objects_travel(rank, size):
    values = [None] * size
    dist.all_gather_object(values, {"rank": "é" * rank})
    assert values == [{"rank": "é" * r} for r in range(size)]
    dist.gather_object(rank, values if rank == 2 else None, dst=2)
    assert rank != 2 or values == [0, 1, 2]
    pair = [danlu.ones(2) * rank, rank]
    dist.broadcast_object_list(pair, src=1)
    assert pair[0].tolist() == [1, 1] and pair[1] == 1
    dist.scatter_object_list(pair, list("abc") if rank == 0 else None)
    assert pair[0] == "abc"[rank]
    if rank == 0:
        dist.send_object_list(["x", 2], dst=2)
    if rank == 2:
        assert dist.recv_object_list(pair) == 0 and pair == ["x", 2]


@on_ranks(3)
def test_messages_keep_their_tags_and_their_order(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    sends = [dist.isend(danlu.full((n,), rank + n), after, tag=tag) for n, tag in ((1, 5), (50_000, 0), (3, 0))]
    large, small, tagged = (danlu.zeros(n, dtype=danlu.int64) for n in (50_000, 3, 1))
    works = dist.batch_isend_irecv([dist.P2POp(dist.irecv, x, before) for x in (large, small)])
    assert dist.recv(tagged, tag=5) == before and all(work.wait() for work in [*works, *sends])
    assert [int(x[-1]) - before for x in (tagged, large, small)] == [1, 50_000, 3]


@on_ranks(3)
def test_an_operation_advances_while_nobody_waits(rank, size):
    x = danlu.ones(300_000)
    work, deadline = dist.all_reduce(x, async_op=True), time.monotonic() + 30
    while work._steps is not None and time.monotonic() < deadline:
        time.sleep(0.01)
    assert x.min() == size


@on_ranks(3)
def test_a_subgroup_leaves_the_others_out(rank, size):
    pair, x = dist.new_group([2, 0]), danlu.tensor([float(rank)])
    dist.broadcast(x, 2, group=pair)
    assert (x.item(), dist.get_rank(pair), dist.get_world_size(pair)) == [(2, 0, 2), (1, -1, -1), (2, 1, 2)][rank]
    if rank != 1:
        assert dist.get_global_rank(pair, 1) == 2 and dist.get_process_group_ranks(pair) == [0, 2]
        with pytest.raises(ValueError, match="rank 1 is not in the group"):
            dist.broadcast(x, 1, group=pair)
        dist.destroy_process_group(pair)
        with pytest.raises(ValueError, match="destroyed"):
            dist.barrier(pair)
    assert dist.get_process_group_ranks(dist.new_subgroups(1)[0]) == [rank]
    assert list(DistributedSampler(range(6), shuffle=False)) == [rank, rank + 3]


@on_ranks(3)
def test_ranks_that_disagree_are_told_so_and_can_go_on(rank, size):
    with pytest.raises(dist.DistBackendError, match=r"ranks 0, 1: all_reduce \(SUM\) of 4 .*rank 2: .* of 5 elements"):
        dist.all_reduce(danlu.ones(5 if rank == 2 else 4))
    with pytest.raises(RuntimeError, match=r"rank 0: .*float64; ranks 1, 2: .*float32"):
        dist.broadcast(danlu.ones(1, dtype=danlu.float32 if rank else danlu.float64), 0)
    with pytest.raises(RuntimeError, match=r"different collectives.*rank 1: barrier"):
        dist.barrier() if rank == 1 else dist.all_reduce(danlu.ones(1))
    with pytest.raises(RuntimeError, match="rank 1 has room for 2 elements from rank 0, which sends 1"):
        dist.all_to_all_single(danlu.ones(6 if rank == 1 else 3), danlu.ones(3))
    if rank == 0:
        dist.send(danlu.ones(3), 1)
    if rank == 1:
        with pytest.raises(RuntimeError, match=r"rank 1 expects 2 elements .* rank 0 has sent 3"):
            dist.recv(danlu.ones(2), 0)
    dist.all_reduce(x := danlu.ones(1))
    assert x.item() == size


@on_ranks(3)
def test_a_timeout_names_the_rank_that_is_late(rank, size):
    side = dist.new_group()
    if rank == 1:
        with pytest.raises(RuntimeError, match=r"waited 0.2 seconds in barrier, which rank 2 did not reach"):
            dist.recv(danlu.ones(1), 0)
            dist.monitored_barrier(side, timedelta(seconds=0.2))
    if rank == 0:
        work = dist.barrier(side, async_op=True)
        dist.send(danlu.ones(1), 1)
    dist.barrier()
    if rank == 2:
        dist.barrier(side)
    assert rank != 0 or work.wait()


@on_ranks(3)
def test_bad_arguments_raise_before_anything_is_sent(rank, size):
    x = danlu.ones(4)
    for call, error, text in [
        (lambda: dist.all_reduce([1.0]), TypeError, "expected a tensor, but got a list"),
        (lambda: dist.all_reduce(x, "sum"), TypeError, "must be a ReduceOp"),
        (lambda: dist.all_reduce(x, ReduceOp.BOR), RuntimeError, "not defined for torch.float32"),
        (lambda: dist.all_reduce(x, group=[0, 1]), TypeError, "new_group"),
        (lambda: dist.broadcast(x, 3), ValueError, "rank 3 is not in the group"),
        (lambda: dist.broadcast(x), ValueError, "either src or group_src"),
        (lambda: dist.all_gather([x], x), ValueError, "each of 3 ranks, but has 1"),
        (lambda: dist.all_gather([x.int()] * 3, x), ValueError, "one dtype"),
        (lambda: dist.all_gather_into_tensor(x, x), RuntimeError, "3 times the 4 elements"),
        (lambda: dist.all_to_all_single(x, x), RuntimeError, "4 rows cannot be split evenly"),
        (lambda: dist.gather(x, dst=rank), ValueError, "must pass gather_list"),
        (lambda: dist.send(x, rank), ValueError, "itself"),
        (lambda: dist.isend(x, 0, tag=-1), ValueError, "a tag must lie"),
        (lambda: dist.new_group([0, 0]), ValueError, "distinct"),
        (dist.init_process_group, ValueError, "exists already"),
    ]:
        with pytest.raises(error, match=text):
            call()
    dist.barrier()


@on_ranks(2)
def test_ranks_that_wait_for_each_other_in_different_groups_are_told_so(rank, size):
    side, told = dist.new_group([1, 0], sort_ranks=False), [None] * size
    assert (side.rank(), dist.new_subgroups()[0].size()) == (1 - rank, size)
    groups, message = [None, side][:: 1 - 2 * rank], ""
    with mock.patch.object(sys.modules["danlu.distributed._progress"], "_STALL", 0.1):
        work = dist.barrier(groups[0], async_op=True)
        try:
            work.wait()
        except dist.DistBackendError as error:
            message = str(error)
    dist.barrier(groups[1])
    work.wait()
    dist.all_gather_object(told, message)
    assert "one another. rank 0: barrier; rank 1: barrier in another group, of ranks 1, 0." in "".join(told)

"""Several ranks give the weights that one process gets from the same global batches."""

import contextlib
import copy
import functools
import io
import json
import warnings

import pytest
from support.ranks import assert_equal_on_all_ranks, on_ranks, shared_folder

import danlu
import danlu.distributed as dist
from danlu import nn, optim
from danlu.distributed import ShardedEmbedding, checkpoint
from danlu.distributed.algorithms import Join
from danlu.distributed.optim import ZeroRedundancyOptimizer
from danlu.nn.parallel import DistributedDataParallel as DDP
from danlu.testing import assert_close
from danlu.utils.checkpoint import checkpoint as recomputed


def convnet():
    layers = nn.Conv2d(3, 16, 3, bias=False), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(256, 5)
    return nn.Sequential(*layers)


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2))


def train(model, optimizer, batches, share=slice(None)):
    for batch in batches:
        optimizer.zero_grad()
        (model(batch[share]) - 1).square().mean().backward()
        optimizer.step()


def sgd(model):
    return optim.SGD(model.parameters(), 0.02, momentum=0.9)


def grads(model):
    return [p.grad if p.grad is None else p.grad.to_dense() for p in model.parameters()]


def assert_same(a, b):
    assert_close(a.state_dict(), b.state_dict(), rtol=1e-4, atol=1e-5)


@on_ranks(2, 4)
def test_ranks_give_the_weights_of_one_process(rank, size):
    for options in ({}, {"bucket_cap_mb": 1e-4, "gradient_as_bucket_view": True}, {"static_graph": True}):
        alone, batches = convnet(), danlu.randn(3, 8, 3, 6, 6) + 2
        model = nn.SyncBatchNorm.convert_sync_batchnorm([copy.deepcopy(alone), convnet()][rank > 0])
        train(alone, sgd(alone), batches)
        train(DDP(model, **options), sgd(model), batches, slice(rank, None, size))
        assert_same(model, alone)
        assert_equal_on_all_ranks(model.parameters())


@on_ranks(2)
def test_a_compiled_or_hybridized_step_averages_as_an_eager_one(rank, size):
    for mode in (danlu.compile, danlu.hybridize):
        for options in ({}, {"bucket_cap_mb": 1e-4, "gradient_as_bucket_view": True}, {"static_graph": True}):
            alone, batches, calls = convnet(), danlu.randn(8, 8, 3, 6, 6), []
            model = DDP(nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone)), **options)
            optimizer = ZeroRedundancyOptimizer(model.parameters(), optim.SGD, lr=0.02, momentum=0.9)
            step = mode(functools.partial(counted_step, model, optimizer, calls))
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                counts = [step(batch[rank::size].clone()).item() for batch in batches]
            train(alone, sgd(alone), batches)
            assert_same(model.module, alone)
            assert counts == [8] * 8 and (mode is danlu.compile or len(calls) < 8), [str(w.message) for w in caught]


def counted_step(model, optimizer, calls, batch):
    calls.append(None)
    train(model, optimizer, [batch])
    dist.all_reduce(count := danlu.full((), len(batch)))
    return count


@on_ranks(2)
def test_a_compiled_or_hybridized_model_averages_in_an_eager_backward_pass(rank, size):
    for wrap in (
        lambda net: danlu.compile(DDP(net)),
        lambda net: danlu.hybridize(DDP(net)),
        lambda net: DDP(net).hybridize(),
    ):
        alone, batches = convnet().eval(), danlu.randn(6, 8, 3, 6, 6)
        model = copy.deepcopy(alone)
        train(alone, sgd(alone), batches)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            train(wrap(model), sgd(model), batches, slice(rank, None, size))
        assert all("Hybridize the whole step" in str(warning.message) for warning in caught)
        assert_same(model, alone)


@on_ranks(2)
def test_graph_modes_keep_every_collective_and_their_order(rank, size):
    def step(x):
        dist.all_reduce(total := x + rank)
        if rank == 0:
            total.tolist()  # only this rank runs what is pending
        dist.barrier()
        dist.all_gather_into_tensor(joined, x)
        return total

    for mode in (danlu.compile, danlu.hybridize):
        joined, wrapped = danlu.zeros(size), mode(step)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for value in range(5):
                assert wrapped(danlu.full((1,), float(value))) == 2 * value + 1 and joined.tolist() == [value] * size


@on_ranks(2)
def test_sync_batch_norm_weighs_uneven_and_empty_batches(rank, size):
    for sizes, options in (([2, 5], {"momentum": None}), ([0, 7], {"affine": False})):
        x, dy = (danlu.randn(7, 3, 2) + 50).requires_grad_(), danlu.randn(7, 3, 2)
        alone, shared = nn.BatchNorm1d(3, **options), nn.SyncBatchNorm(3, **options)
        own = x.detach().split(sizes)[rank].requires_grad_()
        (expected := alone(x)).backward(dy)
        (y := shared(own)).backward(dy.split(sizes)[rank])
        assert_close([y, own.grad], [expected.split(sizes)[rank], x.grad.split(sizes)[rank]], rtol=1e-3, atol=1e-4)
        assert_same(shared, alone)
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        shared(danlu.ones(rank, 3))


@on_ranks(2)
def test_buffers_follow_rank_0(rank, size):
    model = DDP(convnet())
    train(model, sgd(model), danlu.randn(1, 4, 3, 6, 6) + rank)
    model.eval()
    (model(danlu.ones(1, 3, 6, 6)) + model(danlu.ones(1, 3, 6, 6))).sum().backward()
    assert_equal_on_all_ranks(model.buffers())
    for options, start in (({"forward_sync_buffers": False}, 0), ({"broadcast_buffers": False}, rank)):
        (norm := nn.BatchNorm1d(1).eval()).running_mean.fill_(rank)
        model = DDP(norm, **options)
        norm.running_mean.add_(rank)
        model(danlu.ones(1, 1))
        assert norm.running_mean == start + rank


@on_ranks(2)
def test_buckets_leave_before_the_backward_pass_ends(rank, size):
    model, x, launched = DDP(mlp(), bucket_cap_mb=1e-4), danlu.randn(2, 4), []
    model.module[0].weight.register_hook(lambda g: launched.append(model.reducer._launched))
    model(x).sum().backward()
    assert 0 < launched[0] < len(model.reducer.buckets)


@on_ranks(2)
def test_no_sync_adds_up_gradients_until_the_next_step(rank, size):
    for view in (False, True):
        alone, x = mlp(), danlu.randn(3, 2, 5, 4)
        model = DDP(copy.deepcopy(alone), gradient_as_bucket_view=view)
        for _ in range(2):
            for step in range(3):
                with model.no_sync() if step < 2 else contextlib.nullcontext():
                    model(x[step, rank]).sum().backward()
            (alone(x).sum() / size).backward()
            assert_close(grads(model), grads(alone))


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(4, 2) for _ in range(3))

    def forward(self, x, head):
        return self.heads[head](x)


@on_ranks(2)
def test_unused_parameters_are_found_or_named(rank, size):
    alone, x = Branches(), danlu.randn(5, 4)
    model = DDP(copy.deepcopy(alone), find_unused_parameters=True, bucket_cap_mb=1e-5)
    model(x, rank).sum().backward()
    ((alone(x, 0) + alone(x, 1)).sum() / size).backward()
    assert_close(grads(model), grads(alone))
    assert model.module.heads[2].weight.grad is None
    strict = DDP(Branches())
    strict(x, 0).sum().backward()
    with pytest.raises(RuntimeError, match=rf"on rank {rank} .* heads.1.weight.*find_unused_parameters=True"):
        strict(x, 0)


class Awkward(nn.Module):
    """A sparse table, a weight that two recomputed parts share, a frozen layer and a second dtype."""

    def __init__(self):
        super().__init__()
        self.table, self.shared = nn.Embedding(9, 4, sparse=True), nn.Linear(4, 4)
        self.frozen, self.narrow = nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 1, dtype=danlu.bfloat16)

    def forward(self, rows):
        x = self.table(rows)
        for _ in range(2):
            x = recomputed(self.shared, x, use_reentrant=True)
        return self.narrow(self.frozen(x).bfloat16()).float()


@on_ranks(2)
def test_sparse_shared_frozen_and_narrow_parameters_are_served(rank, size):
    alone, rows = Awkward(), danlu.randint(9, (2, 6))
    model = DDP(copy.deepcopy(alone), bucket_cap_mb=1e-5)
    model(rows[rank]).sum().backward()
    (alone(rows).sum() / size).backward()
    assert model.module.table.weight.grad.is_sparse
    assert_close(grads(model), grads(alone), rtol=2e-2, atol=2e-2)
    assert_equal_on_all_ranks(g for g in grads(model) if g is not None)


@on_ranks(2)
def test_a_copied_wrapper_averages_and_a_dropped_one_does_not(rank, size):
    file = io.BytesIO()
    danlu.save(DDP(mlp()), file)
    file.seek(0)
    model = copy.deepcopy(danlu.load(file, weights_only=False))
    model(danlu.ones(1, 4) * rank).sum().backward()
    assert_equal_on_all_ranks(grads(model))
    inner = model.module
    del model
    assert not inner[0].weight._edge[0]._hooks.accumulated


@on_ranks(2, 4)
def test_join_lets_ranks_have_different_numbers_of_batches(rank, size):
    for zero in (False, True):
        alone, batches = mlp(), danlu.randn(size + 1, size, 3, 4)
        model = DDP(copy.deepcopy(alone))
        sharded = ZeroRedundancyOptimizer(model.parameters(), optim.SGD, lr=0.02, momentum=0.9)
        with Join([model, sharded], divide_by_initial_world_size=False) if zero else model.join(False):
            train(model, sharded if zero else sgd(model), batches[: rank + 2], rank)
        train(alone, sgd(alone), [batch[max(0, step - 1) :] for step, batch in enumerate(batches)])
        assert_same(model.module, alone)
    with pytest.raises(RuntimeError, match="rank 0 exhausted all inputs"), model.join(throw_on_early_termination=True):
        train(model, sgd(model), batches[: rank + 1], rank)


@on_ranks(2)
def test_ranks_with_different_models_are_told_so(rank, size):
    with pytest.raises(RuntimeError, match=r"rank 0: weight is \(3, 4\) .* rank 1: weight is \(4, 3\)"):
        DDP(nn.Linear(4 - rank, 3 + rank))
    with pytest.raises(RuntimeError, match=r"rank 0: 10, 2, .* rank 1: 11, 2"):
        ShardedEmbedding(10 + rank, 2)
    with pytest.raises(ValueError, match="device_ids"):
        DDP(mlp(), device_ids=[rank])
    with pytest.raises(RuntimeError, match="no shape yet"):
        DDP(nn.LazyLinear(2))


@on_ranks(2, 4)
def test_a_sharded_optimizer_steps_as_a_plain_one_with_a_share_of_its_state(rank, size):
    def groups(net):
        return [{"params": net[0].parameters(), "lr": 0.1}, {"params": net[2].parameters()}]

    alone, batches = mlp(), danlu.randn(4, 8, 4)
    model = DDP(copy.deepcopy(alone))
    plain, zero = optim.Adam(groups(alone), lr=0.01), ZeroRedundancyOptimizer(groups(model.module), optim.Adam, lr=0.01)
    for net, inner, optimizer, share in (
        (alone, alone, plain, slice(None)),
        (model, model.module, zero, slice(rank, None, size)),
    ):
        optimizer.add_param_group({"params": inner[4].parameters(), "betas": (0.5, 0.9)})
        schedule = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        for batch in batches:
            train(net, optimizer, [batch], share)
            schedule.step()
    assert_same(model.module, alone)
    dist.all_reduce(held := danlu.tensor(len(zero.state)))
    assert held == 6 > len(zero.state)
    with pytest.raises(RuntimeError, match="consolidate_state_dict"):
        zero.state_dict()
    zero.consolidate_state_dict(to=1)
    if rank == 1:
        assert_close(zero.state_dict()["state"], plain.state_dict()["state"], rtol=1e-4, atol=1e-6)
        assert zero.state_dict()["param_groups"] == plain.state_dict()["param_groups"]


def click_model(table):
    return nn.Sequential(table, nn.Flatten(), nn.Linear(12, 6), nn.Tanh(), nn.Linear(6, 1))


def click_state(group=None, seed=0):
    danlu.manual_seed(seed)
    model = DDP(click_model(ShardedEmbedding(23, 4, padding_idx=5, process_group=group)), process_group=group)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), optim.Adagrad, group, lr=0.1)
    return model, {"model": model.module, "optimizer": optimizer}


def plain_click_state():
    danlu.manual_seed(0)
    model = click_model(ShardedEmbedding(23, 4, 5, process_group=dist.new_subgroups(1)[0]))
    model[0] = nn.Embedding.from_pretrained(model[0].weight.detach(), freeze=False, padding_idx=5, sparse=True)
    return model, {"model": model, "optimizer": optim.Adagrad(model.parameters(), lr=0.1)}


def assert_holds_its_rows(model, alone, rank, size):
    assert_close(model[0].weight, alone[0].weight[rank::size], rtol=1e-4, atol=1e-5)
    assert_same(model[1:], alone[1:])


@on_ranks(2, 4)
def test_a_sharded_table_trains_as_a_whole_one(rank, size):
    (alone, plain), (model, state), batches = plain_click_state(), click_state(), danlu.randint(23, (4, 8, 3))
    batches[-1] = 4  # every rank asks the same owner
    train(alone, plain["optimizer"], batches)
    train(model, state["optimizer"], batches, slice(rank, None, size))
    assert_holds_its_rows(model.module, alone, rank, size)
    table = model.module[0]
    assert not alone[0].weight[5].any() and table.weight.grad._nnz() == (size if rank == 0 else 0)
    assert state["optimizer"].state[table.weight]["sum"].shape == (len(range(rank, 23, size)), 4)
    assert table(batches[0, :rank].int()).shape == (rank, 3, 4)
    with pytest.raises(IndexError, match=f"rank {rank} asks for row 23"):
        table(danlu.tensor([23]))


@on_ranks(2)
def test_a_table_starts_normal_and_loads_only_its_own_rows(rank, size):
    table = ShardedEmbedding(40_000, 5, std=0.5)
    values = table.weight.detach()
    assert abs(values.mean()) < 0.01 and abs(values.std() - 0.5) < 0.01
    assert (danlu.corrcoef(values.T) - danlu.eye(5)).abs().max() < 0.04
    table.load_state_dict({"weight": (whole := danlu.rand(40_000, 5))})
    assert_close(table(danlu.tensor([7, 39_998])), whole[[7, 39_998]])
    if rank == 0:
        danlu.save(table.state_dict(), shared_folder() / "rank0.pt")
    dist.barrier()
    with pytest.raises(RuntimeError, match="rows of rank 0 of 2") if rank else contextlib.nullcontext():
        table.load_state_dict(danlu.load(shared_folder() / "rank0.pt"))


@on_ranks(4)
def test_a_checkpoint_goes_on_training_on_any_number_of_ranks(rank, size):
    folder, (alone, plain), (model, state) = shared_folder() / "clicks", plain_click_state(), click_state()
    batches = danlu.randint(23, (4, 12, 3))
    train(alone, plain["optimizer"], batches[:2])
    checkpoint.save(plain | {"step": 2}, checkpoint_id=folder / "plain")
    train(alone, plain["optimizer"], batches[2:])
    train(model, state["optimizer"], batches[:2], slice(rank, None, size))
    checkpoint.save(state | {"step": 2}, checkpoint_id=folder / "sharded")
    for count, source in ((3, "sharded"), (2, "sharded"), (4, "sharded"), (3, "plain")):
        group = dist.new_group(range(count))
        if rank < count:
            model, state = click_state(group, seed=1)
            checkpoint.load(state := state | {"step": 0}, checkpoint_id=folder / source, process_group=group)
            train(model, state["optimizer"], batches[state["step"] :], slice(rank, None, count))
            assert_holds_its_rows(model.module, alone, rank, count)
    model, state = plain_click_state()
    checkpoint.load(state, checkpoint_id=folder / "sharded", no_dist=True)
    train(model, state["optimizer"], batches[2:])
    assert_same(model, alone)


@on_ranks(2)
def test_a_failed_save_or_load_loses_nothing(rank, size):
    folder, (_, state) = shared_folder() / "kept", click_state()
    for step in (1, 2):
        checkpoint.save({"model": state["model"].state_dict(), "step": step}, checkpoint_id=folder)
    with pytest.raises(Exception, match=r"lambda|local object"):
        checkpoint.save(state | {"step": lambda: 3}, checkpoint_id=folder)
    with pytest.raises(ValueError, match="Pass the optimizer itself"):
        plain = optim.Adagrad(state["model"].parameters())
        checkpoint.save(state | {"optimizer": plain.state_dict()}, checkpoint_id=folder)
    dist.barrier()
    assert len(list(folder.iterdir())) == size + 1
    targets = {"step": 0, "model": click_model(ShardedEmbedding(24, 4))}
    with pytest.raises(ValueError, match=r"'model/0.weight' has the shape \(24, 4\) here, but \(23, 4\)"):
        checkpoint.load(targets, checkpoint_id=folder)
    with pytest.raises(KeyError, match="has no 'optimizer'"):
        checkpoint.load(state, checkpoint_id=folder)
    with pytest.raises(FileNotFoundError, match="no sharded checkpoint"):
        checkpoint.load(state, checkpoint_id=folder / "absent")
    assert targets["step"] == 0
    checkpoint.load(targets := {"step": 0, "model": click_state(seed=1)[1]["model"].state_dict()}, checkpoint_id=folder)
    assert targets["step"] == 2
    assert_close(targets["model"], state["model"].state_dict())
    if rank == 0:
        index = folder / "index.json"
        index.write_text(json.dumps(json.loads(index.read_text()) | {"version": 2}))
        with pytest.raises(ValueError, match="Upgrade danlu"):
            checkpoint.load(targets, checkpoint_id=folder, no_dist=True)


@on_ranks(2)
def test_a_wrapper_that_is_converted_averages_in_its_new_dtype(rank, size):
    model = nn.parallel.DistributedDataParallel(nn.Linear(1, 1, bias=False)).double()
    model._set_static_graph()
    model(danlu.tensor([1 + rank * 2**-40], dtype=danlu.float64)).backward()
    assert model.module.weight.grad.item() == 1 + 2**-41

import copy

import pytest
from support.noisy_run import Augmented, Trip, train
from support.ranks import LAUNCH, assert_equal_on_all_ranks, on_ranks, run, script, shared_folder

import danlu
from danlu import nn, optim
from danlu.distributed import ShardedEmbedding, checkpoint
from danlu.distributed.optim import ZeroRedundancyOptimizer
from danlu.training import BestCheckpoint, Callback, EarlyStopping
from danlu.utils.data import DataLoader, DistributedSampler


@on_ranks(2)
def test_two_ranks_train_and_measure_as_one_with_twice_the_batch(rank, size):
    x, y, model = danlu.randn(12, 3), danlu.arange(12) % 2, nn.Linear(3, 2)
    twin, histories = copy.deepcopy(model), []
    for network, options in ((model, {"batch_size": 3, "accumulate": 2}), (twin, {"distributed": False})):
        optimizer = ZeroRedundancyOptimizer(network.parameters(), optim.Adam) if network is model else None
        folder = shared_folder() / ("together" if network is model else f"alone{rank}")
        options |= {"epochs": 2, "validation": (x[:5], y[:5]), "metrics": ["accuracy"], "run": folder}
        histories.append(danlu.fit(network, (x, y), None, optimizer, **options).epochs)
    danlu.testing.assert_close(model.state_dict(), twin.state_dict())
    assert histories[0] == [pytest.approx(figures, rel=1e-5) for figures in histories[1]]


@on_ranks(2)
def test_ranks_resume_with_the_same_bits_and_a_new_order_in_each_epoch(rank, size):
    def loader():
        return DataLoader(data := Augmented(), 4, sampler=DistributedSampler(data))

    expected = train(shared_folder() / "whole", used := loader(), seed=rank)
    with pytest.raises(ZeroDivisionError):
        train(shared_folder() / "broken", loader(), [Trip("on_step_end:5", lambda: 1 / 0)], seed=rank)
    found = train(shared_folder() / "broken", loader(), seed=7)
    danlu.testing.assert_close(found[0], expected[0], rtol=0, atol=0)
    assert (found[1], used.sampler.epoch) == (expected[1], 2)
    assert_equal_on_all_ranks(found[0].values())
    with pytest.raises(FileExistsError):
        train(shared_folder() / "broken", loader(), resume=False)


@on_ranks(2)
def test_what_ends_one_rank_ends_all(rank, size):
    class Stop(Callback):
        def on_step_end(self, state):
            state.stop = rank == 1

    x = danlu.ones(2, 2)
    assert len(danlu.fit(nn.Linear(2, 2), lambda: [(x, x)] * (2 + rank), epochs=2).epochs) == 2
    assert len(danlu.fit(nn.Linear(2, 2), (x, x), epochs=2, callbacks=[Stop()]).epochs) == 1
    with pytest.raises(FloatingPointError, match="at step 1"):
        danlu.fit(nn.Linear(2, 2), lambda: [(x, x / rank)])


def click_model(table=ShardedEmbedding, **options):
    danlu.manual_seed(0)
    return nn.Sequential(table(11, 3, **options), nn.Flatten(), nn.Linear(6, 2))


def clicks(count):
    return danlu.arange(2 * count).view(-1, 2) * 7 % 11, danlu.arange(count) % 2


@on_ranks(2)
def test_a_sharded_table_trains_clips_and_measures_as_a_whole_one(rank, size):
    for held_out in (1, 5):  # one rank has no batch, or one batch fewer
        model, twin, folder = click_model(), click_model(nn.Embedding, sparse=True), shared_folder() / f"at{held_out}"
        checkpoint.save({"model": model}, checkpoint_id=folder)
        checkpoint.load({"model": twin}, checkpoint_id=folder)
        options = {"epochs": 2, "validation": clicks(held_out), "metrics": ["accuracy"], "clip_norm": 0.1}
        found = danlu.fit(model, clicks(8), batch_size=2, accumulate=2, **options)
        expected = danlu.fit(twin, clicks(8), distributed=False, **options)
        danlu.testing.assert_close(model[0].weight, twin[0].weight[rank::size])
        danlu.testing.assert_close(model[2].weight, twin[2].weight)
        assert found.epochs == [pytest.approx(figures, rel=1e-5) for figures in expected.epochs]
    batches = [clicks(2)] * (2 + rank)
    assert len(danlu.fit(model, lambda: batches, accumulate=3).epochs) == 1
    with pytest.raises(ValueError, match="bfloat16"):
        danlu.fit(model, clicks(8), autocast=danlu.float16)
    with pytest.raises(RuntimeError, match=r"0\.weight are shared out among 1 of its 2 ranks"):
        danlu.fit(click_model(process_group=danlu.distributed.new_subgroups(1)[0]), clicks(8))


@on_ranks(2)
def test_a_sharded_run_resumes_with_the_same_bits(rank, size):
    def trained(name, apart, *callbacks, **options):
        model = click_model().insert(2, nn.Dropout(0.2))
        optimizer = ZeroRedundancyOptimizer(model[3 * apart :].parameters(), optim.Adam if apart else optim.Adagrad)
        schedule = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        optimizer = [optim.Adagrad(model[0].parameters(), 0.3), optimizer] if apart else optimizer
        callbacks += EarlyStopping("lr", mode="max", restore_best=apart), BestCheckpoint(monitor="lr", mode="max")
        options |= {"epochs": 2, "batch_size": 2, "save_every": 1, "scheduler": schedule, "callbacks": callbacks}
        history = danlu.fit(model, clicks(12), None, optimizer, run=shared_folder() / f"{name}{apart}", **options)
        return model.state_dict(), history.epochs

    for apart in (False, True):
        expected = trained("whole", apart)
        with pytest.raises(ZeroDivisionError):
            trained("cut", apart, Trip("on_step_end:5", lambda: 1 / 0))
        danlu.testing.assert_close(trained("cut", apart, resume=True), expected, rtol=0, atol=0)
    assert len(list(shared_folder().glob("cutTrue/shards-*"))) == 1
    plain = click_model(nn.Embedding).insert(2, nn.Dropout())
    checkpoint.load({"model": plain}, checkpoint_id=shared_folder() / "cutTrue/best", no_dist=True)
    assert danlu.equal(plain[0].weight[rank::size], expected[0]["0.weight"])


def test_a_launched_script_needs_no_line_about_processes(tmp_path):
    program = """
        import danlu
        danlu.seed()
        danlu.fit(model := danlu.nn.Linear(1, 1), (danlu.randn(4, 1), danlu.randn(4)))
        open(f"{danlu.distributed.get_rank()}.txt", "w").write(str(model.weight.item()))
    """
    code, output = run(*LAUNCH, "-n", 2, script(tmp_path, program), cwd=tmp_path)
    assert (code, output.count("epoch 1/1")) == (0, 1), output
    assert (tmp_path / "0.txt").read_text() == (tmp_path / "1.txt").read_text()

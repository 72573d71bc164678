import copy
import csv
import math

import numpy as np
import pytest

import danlu
import danlu.nn.functional as F
from danlu import nn, optim
from danlu.training import BestCheckpoint, Callback, CSVLogger, EarlyStopping, History
from danlu.utils.data import DataLoader, IterableDataset, TensorDataset


def problem(count=40):
    danlu.manual_seed(0)
    x = danlu.randn(count, 4)
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3)), x, x[:, :3].argmax(1)


def assert_same_weights(a, b, **tolerance):
    danlu.testing.assert_close(a.state_dict(), b.state_dict(), **tolerance)


@pytest.mark.parametrize("compile", [False, True])
def test_fit_is_the_plain_loop(compile):
    model, x, y = problem()
    twin = copy.deepcopy(model)
    optimizer = optim.SGD(twin.parameters(), 0.5, momentum=0.9)
    scheduler = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    danlu.manual_seed(1)
    means = []
    for _ in range(3):
        total = 0
        for inputs, target in DataLoader(TensorDataset(x, y), 16, shuffle=True):
            optimizer.zero_grad()
            loss = F.cross_entropy(twin(inputs), target)
            loss.backward()
            nn.utils.clip_grad_norm_(twin.parameters(), 0.1)
            optimizer.step()
            total += loss.item() * len(target)
        scheduler.step()
        means.append(total / 40)
    scheduler = optim.lr_scheduler.StepLR(optim.SGD(model.parameters(), 0.5, momentum=0.9), 1, 0.5)
    danlu.manual_seed(1)
    history = danlu.fit(model, (x, y), epochs=3, batch_size=16, scheduler=scheduler, clip_norm=0.1, compile=compile)
    assert_same_weights(model, twin, **({} if compile else {"rtol": 0, "atol": 0}))
    assert (history["loss"], history["lr"]) == (pytest.approx(means), [0.5, 0.25, 0.125])


class Stream(IterableDataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __iter__(self):
        return zip(self.x, self.y, strict=True)


def in_tens(x, y):
    return zip(x.split(10), y.split(10), strict=True)


SOURCES = {
    "tensors": lambda x, y: (x, y),
    "numpy": lambda x, y: (x.double().numpy(), y.int().numpy()),
    "lists": lambda x, y: (x.tolist(), y.tolist()),
    "keywords": lambda x, y: ({"input": x}, y[:, None]),
    "data set": TensorDataset,
    "samples": lambda x, y: list(zip(x, y, strict=True)),
    "stream": Stream,
    "loader": lambda x, y: DataLoader(TensorDataset(x, y), 7),
    "generator": in_tens,
    "function": lambda x, y: lambda: in_tens(x.clone(), y),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_kind_of_data_is_trained_on_evaluated_and_predicted(kind):
    model, x, y = problem()
    scores = model(x).detach()
    expected = {"loss": F.cross_entropy(scores, y).item(), "accuracy": (scores.argmax(1) == y).float().mean().item()}
    assert danlu.evaluate(model, SOURCES[kind](x, y), metrics=["accuracy"]) == pytest.approx(expected)
    data = SOURCES[kind](x, y)
    danlu.testing.assert_close(danlu.predict(model, data[:1] if isinstance(data, tuple) else data), scores)
    danlu.fit(model, SOURCES[kind](x, y))
    assert F.cross_entropy(model(x), y) < expected["loss"]


def test_accumulation_equals_a_larger_batch_also_when_the_last_is_short():
    model, x, y = problem(21)
    twin = copy.deepcopy(model)
    for network, size, accumulate in ((model, 4, 3), (twin, 12, 1)):
        loader = DataLoader(TensorDataset(x, y), size)
        danlu.fit(network, loader, None, optim.SGD(network.parameters(), 0.5), accumulate=accumulate)
    assert_same_weights(model, twin)


def test_the_default_loss_follows_the_targets_and_never_broadcasts():
    _, x, _ = problem()
    model = nn.Linear(4, 1)
    out = model(x).detach()[:, 0]
    found = danlu.evaluate(model, (x, x[:, 0]), metrics="mae")
    assert found == pytest.approx({"loss": F.mse_loss(out, x[:, 0]).item(), "mae": F.l1_loss(out, x[:, 0]).item()})
    yes = x[:, 0] > 0
    found = danlu.evaluate(model, (x, yes.long()), metrics="accuracy")
    assert found["loss"] == pytest.approx(F.binary_cross_entropy_with_logits(out, yes.float()).item())
    assert found["accuracy"] == pytest.approx(((out > 0) == yes).float().mean().item())
    with pytest.raises(ValueError, match="not all 0 or 1"):
        danlu.evaluate(model, (x, danlu.arange(40)))


def test_accuracy_knows_probabilities_several_labels_and_padding():
    def accuracy(scores, target):
        data = [danlu.tensor(scores), danlu.tensor(target)]
        return danlu.evaluate(nn.Identity(), tuple(data), lambda out, _: out.sum(), metrics="accuracy")["accuracy"]

    assert accuracy([[1.0, 2.0], [2.0, 1.0]], [[0.1, 0.9], [0.4, 0.6]]) == 0.5
    assert accuracy([[1.0, 2.0], [2.0, -1.0]], [[1.0, 1.0], [0.0, 0.0]]) == 0.75
    assert accuracy([[[0.0, 0.0, 0.0], [1.0, 1.0, 1.0]]], [[1, 0, -100]]) == 0.5


def test_two_arrays_in_a_list_are_not_taken_for_two_samples():
    model, x, y = problem()
    assert danlu.evaluate(model, [x, y]) == danlu.evaluate(model, (x, y))


def test_a_model_may_return_its_own_loss_and_structured_outputs():
    class Own(nn.Linear):
        def forward(self, x, labels):
            return {"loss": F.cross_entropy(scores := super().forward(x), labels), "pair": (scores, None)}

    _, x, y = problem()
    model = Own(4, 3)
    history = danlu.fit(model, {"x": x, "labels": y}, epochs=3)
    assert history["loss"][2] < history["loss"][0]
    assert danlu.predict(model, TensorDataset(x, y))["pair"][0].shape == (40, 3)


def test_metrics_may_be_functions_or_see_the_whole_pass():
    class Count:
        def reset(self):
            self.seen = 0

        def update(self, output, target):
            self.seen += len(target)

        def compute(self):
            return self.seen

    model, x, y = problem()
    metrics = {"mean": lambda _, target: target.numpy().mean(), "count": Count()}
    history = danlu.fit(model, (x, y), validation=(x[:33], y[:33]), metrics=metrics, epochs=2)
    assert history["mean"] == pytest.approx([y.float().mean().item()] * 2)
    assert (history["val_count"], list(history)) == ([33, 33], "loss mean val_loss val_mean val_count lr".split())


@pytest.mark.parametrize("dtype", [danlu.bfloat16, danlu.float16])
def test_autocast_narrows_the_forward_pass_and_keeps_the_weights(dtype):
    model, x, y = problem()
    seen = set()
    model.register_forward_hook(lambda _, args, output: seen.add(output.dtype))
    history = danlu.fit(model, (x, y), autocast=dtype, epochs=8, batch_size=20, clip_norm=1.0)
    assert (seen, model[0].weight.dtype, history["loss"][-1] < history["loss"][0]) == ({dtype}, danlu.float32, True)


def test_schedulers_step_when_their_kind_asks():
    model, x, y = problem()
    cycle = optim.lr_scheduler.OneCycleLR(optim.SGD(model.parameters(), 1), 0.1, total_steps=8)
    danlu.fit(model, (x, y), scheduler=cycle, epochs=2, batch_size=10)
    plateau = optim.lr_scheduler.ReduceLROnPlateau(optim.SGD(model.parameters(), 0.1), "max")
    history = danlu.fit(model, (x, y), scheduler=plateau, validation=(x[:7], y[:7]), metrics=["accuracy"])
    assert (cycle.last_epoch, plateau.best) == (8, history["val_accuracy"][0])


@pytest.mark.parametrize("mode", ["compile", "hybridize"])
def test_a_model_that_is_in_a_graph_mode_already_trains_alike(mode):
    model, x, y = problem()
    twin = getattr(danlu, mode)(copy.deepcopy(model))
    for network in (model, twin):
        danlu.fit(network, lambda: in_tens(x, y), validation=(x, y), epochs=2)
    assert_same_weights(model, twin)
    assert len(danlu.summary(twin, x, display=False).layers) == 4


def test_lbfgs_and_lazy_layers_train():
    _, x, _ = problem()
    model = nn.LazyLinear(1)
    danlu.fit(model, (x, x.sum(1)), None, optim.LBFGS(model.parameters()), batch_size=40)
    assert danlu.evaluate(model, (x, x.sum(1)))["loss"] < 1e-6


def test_a_generator_runs_on_from_epoch_to_epoch_and_its_end_is_reported():
    model, x, y = problem()
    with pytest.warns(UserWarning, match="ran out after 2 of 3"):
        assert len(danlu.fit(model, in_tens(x, y), epochs=3, steps_per_epoch=2).epochs) == 2


def test_frozen_layers_stay_frozen_and_evaluation_restores_the_modes():
    _, x, y = problem()
    model = nn.Sequential(nn.BatchNorm1d(4).eval(), nn.Linear(4, 3))
    danlu.fit(model, (x, y), validation=(x, y), epochs=2)
    assert (int(model[0].num_batches_tracked), model.training, model[0].training) == (0, True, False)


class Scripted(Callback):
    def __init__(self, values):
        self.values, self.weights = values, []

    def on_epoch_end(self, state):
        state.metrics["=loss"] = self.values[state.epoch - 1]
        self.weights.append(copy.deepcopy(state.model))


def test_callbacks_stop_early_keep_the_best_and_write_a_table(tmp_path):
    model, x, y = problem()
    script = Scripted([3, 2, -1, math.nan, 0, -5])
    stopping = EarlyStopping("=loss", patience=2, restore_best=True)
    callbacks = [script, stopping, BestCheckpoint(monitor="=loss"), CSVLogger()]
    history = danlu.fit(model, (x, y), epochs=6, callbacks=callbacks, run=tmp_path)
    assert (len(history.epochs), stopping.best_epoch) == (5, 3)
    assert_same_weights(model, script.weights[2], rtol=0, atol=0)
    danlu.testing.assert_close(danlu.load(tmp_path / "best.pt"), model.state_dict(), rtol=0, atol=0)
    rows = list(csv.reader((tmp_path / "history.csv").read_text().splitlines()))
    assert (rows[0], rows[3][::3], len(rows)) == (["epoch", "loss", "lr", "'=loss"], ["3", "-1"], 6)


def test_a_history_draws_itself(tmp_path):
    history = History([{"loss": 2.0, "val_loss": 3.0, "<b>$x^": 1.0}, {"loss": 1.0, "val_loss": math.inf}])
    page = history._repr_html_()
    assert (page.count("<svg"), page.count("<polyline"), "<b>" in page) == (2, 3, False)
    pytest.importorskip("matplotlib")
    figure = history.plot(tmp_path / "curves.svg")
    assert ([len(axes.lines) for axes in figure.axes], (tmp_path / "curves.svg").exists()) == ([2, 1], True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"data": (x, y[:5])}, r"shapes are \[\(40, 4\), \(5,\)\]"),
        (lambda x, y: {"data": (x[:0], y[:0])}, "no samples"),
        (lambda x, y: {"data": "folder"}, "must be arrays"),
        (lambda x, y: {"data": x}, "model that returns its loss"),
        (lambda x, y: {"data": in_tens(x, y), "epochs": 2}, "read only once"),
        (lambda x, y: {"data": in_tens(x, y), "batch_size": 2}, "comes in batches"),
        (lambda x, y: {"epochs": 0}, "epochs must be a positive"),
        (lambda x, y: {"resume": True}, "need a folder"),
        (lambda x, y: {"metrics": ["f1"]}, "'f1' is neither"),
        (lambda x, y: {"loss": nn.CrossEntropyLoss}, "loss must be a function"),
        (lambda x, y: {"loss": nn.CrossEntropyLoss(reduction="none")}, r"has shape \(32,\)"),
        (lambda x, y: {"optimizer": optim.SGD(nn.Linear(1, 1).parameters())}, "none of this model's"),
        (lambda x, y: {"callbacks": [EarlyStopping()]}, "follows 'val_loss', but the run has only loss"),
        (lambda x, y: {"callbacks": [CSVLogger()]}, "nowhere to write"),
    ],
)
def test_a_mistake_is_named(change, message):
    model, x, y = problem()
    with pytest.raises((TypeError, ValueError), match=message):
        danlu.fit(model, **{"data": (x, y)} | change(x, y))


def test_fit_leaves_the_arrays_as_they_were():
    x = np.full((4, 2), -1, np.float32)
    danlu.fit(nn.Sequential(nn.ReLU(inplace=True), nn.Linear(2, 2)), lambda: [(x, x)])
    assert (x == -1).all()


@pytest.mark.parametrize("loss", [nn.BCELoss(), F.binary_cross_entropy])
def test_accuracy_cuts_probabilities_at_one_half(loss):
    x, y = danlu.tensor([-2.0, -1, 1, 2]), danlu.tensor([0.0, 0, 0, 1])
    assert danlu.evaluate(nn.Sigmoid(), (x, y), loss, metrics="accuracy")["accuracy"] == 0.75


def test_labels_of_text_are_named_and_reach_a_loss_that_reads_them():
    model, x, _ = problem(4)
    labels = np.array(["cat", "dog"] * 2)
    for data in ((x, labels), list(zip(x, labels.tolist(), strict=True))):
        with pytest.raises(TypeError, match=r"targets are text, such as '(cat|dog)'"):
            danlu.fit(model, data)
    found = danlu.evaluate(model, (x, labels), lambda output, target: danlu.tensor(float(sum(target == "cat"))))
    assert found == {"loss": 2}


@pytest.mark.parametrize("call", [danlu.fit, danlu.evaluate])
def test_targets_in_the_place_of_the_loss_get_advice(call):
    with pytest.raises(TypeError, match=r"\(model, \(x, y\)\)"):
        call(*problem())


def test_predict_reads_nested_lists_by_rows():
    model, x, _ = problem(4)
    danlu.testing.assert_close(danlu.predict(model, x.tolist()), model(x))


def test_a_run_may_lie_under_a_tilde_and_refuses_a_checkpoint_of_another_kind(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    model, x, y = problem()
    danlu.fit(model, (x, y), run="~/run", callbacks=[CSVLogger("~/history.csv")])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["history.csv", "run"]
    danlu.save(model.state_dict(), tmp_path / "run/checkpoint.pt")
    with pytest.raises(ValueError, match="was not written by fit"):
        danlu.fit(model, (x, y), run="~/run", resume=True)


@pytest.mark.parametrize(("layer", "steps"), [(nn.BatchNorm1d(3), 2), (nn.Identity(), 3)])
def test_a_last_batch_of_one_is_left_out_only_for_batch_norm(layer, steps):
    model, x, y = problem(9)
    optimizer = optim.Adam(model.append(layer).parameters())
    danlu.fit(model, (x, y), optimizer=optimizer, batch_size=4, validation=(x, y), progress=False)
    assert optimizer.state[model[0].weight]["step"] == steps


def test_predict_says_why_outputs_cannot_be_joined():
    with pytest.raises(ValueError, match="Pad all batches alike"):
        danlu.predict(nn.Linear(3, 2), iter([danlu.ones(2, 5, 3), danlu.ones(2, 6, 3)]))

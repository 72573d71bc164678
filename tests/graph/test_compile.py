import copy
import io
import random
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import danlu
import danlu.nn.functional as F
from danlu import nn
from danlu._graph import programs, recorder
from danlu._graph.executable import Executable

both = pytest.mark.parametrize("graph", [danlu.compile, danlu.hybridize], ids=["compile", "hybridize"])


def kernels(function):
    return [launch.op.call.primitive.name for part in function._programs.latest for launch in part.launches]


def test_python_state_is_followed():
    settings, log = SimpleNamespace(scale=1.0), []

    @danlu.compile
    def function(x):
        log.append(noise := random.random())
        return x * settings.scale + noise

    for step in range(6):
        settings.scale = float(step // 2)
        assert function(danlu.ones(1)).item() == pytest.approx(step // 2 + log[step])
    assert function._programs.built == 1


def test_printing_and_branching_run_what_is_pending(capsys):
    @danlu.compile
    def function(x):
        y = x * 2
        print(y)
        return y + 1 if y.sum() > 0 else y - 1

    assert [function(danlu.tensor([value])).item() for value in (1.0, -1.0)] == [3, -3]
    assert capsys.readouterr().out == "tensor([2.])\ntensor([-2.])\n"


def test_an_operation_whose_shape_depends_on_values_runs_in_its_place():
    assert danlu.compile(lambda x: (x - 1).nonzero() + 10)(danlu.tensor([1, 2, 1, 3])).tolist() == [[11], [13]]


def test_unused_and_repeated_work_is_left_out():
    @danlu.compile
    def function(x):
        x.cumsum(0)
        return x.softmax(0) @ x.softmax(0)

    function(danlu.ones(4, 4))
    assert kernels(function) == ["softmax", "matmul"]


@both
def test_what_depends_on_weights_alone_is_kept_until_they_change(graph):
    weight = nn.Parameter(danlu.ones(4, 4))
    function = graph(danlu.no_grad()(lambda x: x @ weight.softmax(0).cumsum(0)))
    for step in range(7):
        if step == 5:
            weight.data[0] = 100
        assert function(danlu.ones(1, 4))[0, 0].item() == pytest.approx(2.5 if step < 5 else 4)
    assert kernels(function) == ["matmul"]


def test_a_shape_error_is_raised_at_its_line_and_earlier_work_is_done():
    total = danlu.zeros(2)

    @danlu.compile
    def function(x):
        total.add_(1)
        return x @ x

    with pytest.raises(RuntimeError) as caught:
        function(danlu.ones(2, 3))
    assert any("x @ x" in str(entry.statement) for entry in caught.traceback)
    assert total.tolist() == [1, 1]


@both
def test_an_error_of_values_names_its_line_and_stops_later_writes(graph):
    before, after = danlu.zeros(1), danlu.zeros(1)

    @graph
    def function(table, index):
        before.add_(1)
        picked = table[index]
        after.add_(1)
        return picked * 2

    for _ in range(4):
        function(danlu.ones(3), danlu.tensor([1]))
    with pytest.raises(IndexError, match=r"(?s)recorded at .*picked = table\[index\]"):
        function(danlu.ones(3), danlu.tensor([7]))
    assert (before.item(), after.item()) == (5, 4)
    assert function(danlu.ones(3), danlu.tensor([2])).item() == 2


def test_an_integer_beyond_64_bits_is_refused_at_its_line():
    with pytest.raises(OverflowError) as caught:
        danlu.compile(lambda x: x * 2**70)(danlu.ones(1, dtype=danlu.int64))
    assert "<lambda>" in [entry.name for entry in caught.traceback]


def test_after_an_error_a_tensor_is_valid_or_raises():
    kept = []

    @danlu.compile
    def function(x, index):
        kept.append(x + 1)
        kept.append(x[index])

    with pytest.raises(IndexError):
        function(danlu.ones(2), danlu.tensor([5]))
    assert kept[0].tolist() == [2, 2]
    for read in (lambda y: y.tolist(), lambda y: y + 1, danlu.compile(lambda y: y + 1)):
        with pytest.raises(RuntimeError, match="cut short"):
            read(kept[1])


@pytest.mark.parametrize("where", ["python", "executor"])
def test_an_interrupt_leaves_a_working_function(where, monkeypatch):
    weight, kept, interrupt = danlu.ones(2), [], [True]

    def stop(*_):
        raise KeyboardInterrupt

    @danlu.compile
    def function(x):
        kept.append(x * weight)
        if interrupt and where == "python":
            stop()
        return kept[-1] + 1

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if where == "executor":
            patch.setattr(Executable, "_walk", stop)
        function(danlu.ones(2))
    if where == "python":
        assert kept[0].tolist() == [1, 1]
    else:
        with pytest.raises(RuntimeError, match="KeyboardInterrupt"):
            kept[0].tolist()
    interrupt.clear()
    assert (weight.tolist(), function(danlu.ones(2)).tolist()) == ([1, 1], [2, 2])


@pytest.mark.parametrize("size", [4, 2 << 20])
def test_numpy_may_change_shared_memory_between_operations(size):
    array = np.ones(size, np.float32)

    @danlu.compile
    def function(x):
        first = x * 2
        array[:] = 5
        second = x * 2
        x.add_(1)
        return first, second, float(array[0])

    first, second, seen = function(danlu.from_numpy(array))
    assert (first[0].item(), second[0].item(), seen) == (2, 10, 6)


def test_exporting_a_tensor_runs_the_reads_that_are_pending():
    @danlu.compile
    def function(x):
        y = x + 1
        x.numpy()[:] = 9
        return y, x + 1

    assert [y.item() for y in function(danlu.zeros(1))] == [1, 10]


def test_another_thread_sees_pending_writes_and_cannot_spoil_pending_reads():
    shared, seen = danlu.zeros(1), []

    def other():
        seen.append(shared.item())
        shared.add_(10)

    @danlu.compile
    def function():
        shared.add_(1)
        early = shared * 2
        (thread := threading.Thread(target=other)).start()
        thread.join()
        return early, shared * 2

    assert [y.item() for y in function()] == [2, 22]
    assert seen == [1]


@both
def test_threads_infer_at_once_on_shared_weights(graph):
    model = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 8)).requires_grad_(False)
    run, inputs, results = graph(model), danlu.randn(4, 30, 16, 64), {}

    def serve(number):
        results[number] = danlu.stack([run(x) for x in inputs[number]])

    threads = [threading.Thread(target=serve, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    danlu.testing.assert_close(danlu.stack([results[number] for number in range(4)]), model(inputs))


def test_draws_keep_their_order_round_a_use_of_the_generator():
    def function():
        first, state = danlu.rand(3), danlu.get_rng_state()
        second = danlu.bernoulli(first)
        danlu.set_rng_state(state)
        return first, second, danlu.rand(3)

    runs = [(danlu.manual_seed(1), each())[1] for each in (function, danlu.compile(function))]
    danlu.testing.assert_close(*runs, rtol=0, atol=0)


@both
def test_the_bits_do_not_depend_on_warm_caches(graph):
    layers = nn.Conv2d(32, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 1), nn.Flatten(), nn.LazyLinear(96)
    model, x = nn.Sequential(*layers).eval(), danlu.randn(2, 32, 14, 14)
    model(x)
    run = graph(model.requires_grad_(False))
    results = [run(x.clone()) for _ in range(5)]
    assert all(danlu.equal(results[0], other) for other in results)


def test_a_long_call_runs_in_parts(monkeypatch):
    monkeypatch.setattr(recorder, "MOST_OPERATIONS", 8)
    function = danlu.compile(lambda x: sum(x.cumsum(0) * n for n in range(10)))
    assert function(danlu.ones(1)).item() == 45
    assert len(function._programs.latest) == 4


def test_the_cache_of_programs_is_bounded(monkeypatch):
    monkeypatch.setattr(programs, "_MOST_OPERATIONS", 2000)
    function = danlu.compile(lambda x: x.sum())
    assert [function(danlu.ones(n)).item() for n in range(1, 30)] == list(range(1, 30))
    assert len(function._programs) <= 8


@both
def test_a_wrapped_module_is_the_same_module(graph):
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    wrapped = graph(model)
    assert list(wrapped.state_dict()) == list(model.state_dict())
    assert list(nn.ModuleDict({"a": wrapped}).state_dict()) == [f"a.{key}" for key in model.state_dict()]
    wrapped.load_state_dict({key: danlu.ones_like(value) for key, value in model.state_dict().items()})
    assert model[0].weight.sum() == 6 and wrapped[0] is model[0] and len(wrapped) == 2
    assert wrapped.eval().double() is wrapped and not model.training and model[0].weight.dtype is danlu.float64
    twin, x = copy.deepcopy(wrapped), danlu.ones(1, 2).double()
    nn.init.zeros_(twin[1].weight)
    assert twin(x).tolist() == [[1, 1, 1]] != wrapped(x).tolist()
    danlu.save(wrapped, file := io.BytesIO())
    assert danlu.equal(danlu.load(io.BytesIO(file.getvalue()), weights_only=False)(x), model(x))


def test_a_module_compiles_in_place_and_a_method_can_be_decorated():
    class Model(nn.Module):
        @danlu.compile(mode="reduce-overhead", dynamic=True)
        def forward(self, x):
            return F.relu(x) + 1

    model = Model()
    assert model(danlu.tensor([-1.0])).item() == 1
    model.compile(backend="eager")
    assert model(danlu.tensor([2.0])).item() == 3
    assert "relu" in model.explain()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"mode": "fast"}, RuntimeError),
        ({"mode": "default", "options": {}}, RuntimeError),
        ({"backend": print}, NotImplementedError),
        ({"memory_budget": "1GB"}, TypeError),
        ({"memory_budget": 0}, ValueError),
    ],
)
def test_bad_arguments_are_refused(arguments, error):
    with pytest.raises(error, match="compile: "):
        danlu.compile(len, **arguments)


def test_explain_shows_the_kernels_and_why_there_are_two_programs(capsys):
    function = danlu.compile(lambda x: (x @ x.t()).softmax(0))
    function(danlu.ones(2, 3)), function(danlu.ones(5, 3))
    text = function.explain()
    assert capsys.readouterr().out == text + "\n"
    assert "[5,3] [3,5] -> [5,5]" in text and "where it was matmul(float32[2, 3]" in text
    assert text.graphviz().startswith("digraph") and "p0_0 -> p0_1" in text.graphviz()

import pytest
import torch
from support.compare import assert_same

import danlu
from danlu._ops.precision import PRECISIONS
from danlu._ops.registry import NAMESPACES
from danlu.amp import _kept_casts


def test_autocast_narrows_products_and_widens_losses():
    def run(library):
        F = library.nn.functional
        w = library.linspace(-1, 1, 6).view(2, 3).requires_grad_()
        with library.autocast("cpu"):
            scores = F.linear(library.ones(4, 3), w) + library.ones(4, 3) @ w.T
            loss = F.cross_entropy(scores.relu(), library.tensor([0, 1, 1, 0]))
            with library.autocast("cpu", enabled=False):
                plain = w @ w.T
            double = w.double() @ w.double().T
        loss.backward()
        return scores, loss, plain, double, w.grad

    assert_same(run(danlu), run(torch), 1000)


def test_a_cached_cast_follows_a_change_of_the_weight():
    w = danlu.ones(1, 1, requires_grad=True)
    with danlu.autocast("cpu"):
        first = w @ w
        w.data.mul_(2)
        assert (first.item(), (w @ w).item()) == (1, 4)


def _scores(layer, **options):
    with danlu.no_grad(), danlu.autocast("cpu", **options):
        return layer(danlu.ones(1, 4)).tolist()


def test_casts_of_unchanged_weights_outlive_their_block_until_a_write():
    danlu.clear_autocast_cache()
    layer = danlu.nn.Linear(4, 2, bias=False)
    for value, write in enumerate([danlu.nn.init.constant_, lambda w, value: w.data.fill_(value)], 1):
        write(layer.weight, value)
        assert (_scores(layer), _kept_casts.held_bytes()) == ([[4 * value] * 2], 0)
        assert (_scores(layer), _scores(layer), _kept_casts.held_bytes()) == (*[[[4 * value] * 2]] * 2, 16)
    with danlu.autocast("cpu"):
        layer(danlu.ones(1, 4)).sum().backward()
    assert layer.weight.grad.tolist() == [[1] * 4] * 2
    layer.weight.detach().numpy()[:] = 3
    assert _scores(layer) == [[12, 12]]
    del layer
    assert _kept_casts.held_bytes() == 0


def test_no_cast_is_kept_beyond_the_limit_or_without_the_cache(monkeypatch):
    danlu.clear_autocast_cache()
    monkeypatch.setattr(_kept_casts, "LIMIT_BYTES", 20)
    layers = [danlu.nn.Linear(4, 2, bias=False).requires_grad_(False) for _ in range(2)]
    for cache_enabled, held in ((False, 0), (True, 16)):
        for layer in layers * 3:
            _scores(layer, cache_enabled=cache_enabled)
        assert _kept_casts.held_bytes() == held


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN", "LSTMCell", "GRUCell", "RNNCell"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_recurrent_layers_follow_autocast(kind, dtype):
    def run(library, dtype):
        library.manual_seed(0)
        layer, x = getattr(library.nn, kind)(4, 5), library.randn(3, 4).bfloat16().to(getattr(library, dtype))
        with library.autocast("cpu"):
            y = layer(x)
        y = y[0] if isinstance(y, tuple) else y
        y.sum().backward()
        return y, next(layer.parameters()).grad

    # PyTorch's LSTM narrows float32 too, but only where the CPU has bfloat16.
    ours, theirs = run(danlu, dtype), run(torch, "bfloat16" if kind == "LSTM" else dtype)
    for own, other in zip(ours, theirs, strict=True):
        assert str(own.dtype) == str(other.dtype)
        assert own.flatten().tolist() == pytest.approx(other.flatten().tolist(), abs=0.03, rel=0.03)


def test_the_cuda_spellings_warn_and_stay_off():
    with pytest.warns(UserWarning, match="no cuda device"), danlu.cuda.amp.autocast():
        assert (danlu.ones(1, 1) @ danlu.ones(1, 1)).dtype is danlu.float32
    with pytest.warns(UserWarning, match="no cuda device"):
        assert not danlu.cuda.amp.GradScaler().is_enabled()


def test_the_scaler_skips_shrinks_and_grows_as_pytorchs():
    def run(library):
        w = library.ones(1, requires_grad=True)
        optimizer, scaler = library.optim.SGD([w], lr=0.1), library.amp.GradScaler("cpu", 4.0, growth_interval=2)
        history = []
        for factor in (1, float("inf"), 1, 1, 1):
            optimizer.zero_grad()
            scaler.scale(w.sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            history.append((round(w.item(), 5), scaler.state_dict()))
        return history

    assert run(danlu) == run(torch)


AUTOCAST_CALLS = {
    "addmm": lambda T, a, h: T.addmm(a, a, a, beta=2),
    "baddbmm": lambda T, a, h: T.baddbmm(a[None], a[None], h[None]),
    "addmm_": lambda T, a, h: a.clone().addmm_(a, a),
    "addmv": lambda T, a, h: T.addmv(a[0], a, a[0]),
    "out": lambda T, a, h: T.mm(a, a, out=T.empty(4, 4)),
    "linear": lambda T, a, h: T.nn.functional.linear(a, a, a),
    "prelu": lambda T, a, h: T.nn.functional.prelu(h, weight=a[0]),
    "l1_loss": lambda T, a, h: T.nn.functional.l1_loss(h, -h),
    "index_copy": lambda T, a, h: h.index_copy(0, T.arange(4), a),
    "fft": lambda T, a, h: T.fft.fft(h),
    "solve": lambda T, a, h: T.linalg.solve(h + T.eye(4), h),
}


@pytest.mark.parametrize("name", AUTOCAST_CALLS)
def test_autocast_treats_a_composed_function_as_a_whole(name):
    def run(library):
        a = library.linspace(0, 1, 16).view(4, 4)
        with library.autocast("cpu"):
            return AUTOCAST_CALLS[name](library, a, a.bfloat16())

    assert_same(run(danlu), run(torch))


def test_every_name_in_the_table_of_precisions_is_published():
    assert PRECISIONS.keys() <= {name for names in NAMESPACES.values() for name in names}


def test_the_older_spelling_for_the_cpu_switches_autocast_on():
    with danlu.cpu.amp.autocast():
        assert (danlu.ones(1, 1) @ danlu.ones(1, 1)).dtype is danlu.bfloat16

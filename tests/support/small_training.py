"""A small model that meets private layouts, packed weights and kept casts, trained in each of the four modes."""

import gc

import danlu
import danlu.nn.functional as F
from danlu import nn
from danlu._core.modes import Mode, local
from danlu._core.watching import watchers

MODES = ["eager", "compile", "hybridize", "autobatch"]


def in_mode(mode, function):
    return function if mode == "eager" else getattr(danlu, mode)(function)


def network(seed=0):
    model = nn.Sequential(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 64))
    generator = danlu.Generator().manual_seed(seed)
    for parameter in model.parameters():
        nn.init.uniform_(parameter, -0.1, 0.1, generator=generator)
    return model


def pictures(count, seed=0):
    return danlu.randn(count, 16, 4, 4, generator=danlu.Generator().manual_seed(seed))


def loss_of(model, x):
    return sum(F.mse_loss(model(half), half.flatten(1)[:, :64]) for half in x.chunk(2))


def assert_plain_thread():
    """Nothing is left switched on or off."""
    fresh = Mode()
    changed = {name for name in Mode.__slots__ if getattr(local.mode, name) != getattr(fresh, name)}
    assert not changed, changed


class Training:
    def __init__(self, mode, warm=4):
        self.model, self.twin, self.x = network(), network(), pictures(8)
        self.optimizer = danlu.optim.Adam(self.model.parameters(), 0.01)
        self._step = in_mode(mode, self._train)
        for _ in range(warm):
            self.step()
        for _ in range(3):  # so that the weights are packed
            self.predict(self.model)

    def _train(self, x):
        self.optimizer.zero_grad()
        loss = loss_of(self.model, x)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def step(self):
        return self._step(self.x)

    def predict(self, model):
        with danlu.no_grad():
            return model(self.x)

    def assert_works(self):
        """Whatever the weights now are, the model and the next step agree with a twin that is given them."""
        assert_plain_thread()
        assert gc.isenabled() and not watchers
        with danlu.no_grad():
            for ours, theirs in zip(self.model.parameters(), self.twin.parameters(), strict=True):
                theirs.copy_(ours).grad = None
        assert danlu.equal(self.predict(self.model), self.predict(self.twin))
        (expected := loss_of(self.twin, self.x)).backward()
        assert danlu.allclose(self.step(), expected)
        for ours, theirs in zip(self.model.parameters(), self.twin.parameters(), strict=True):
            assert danlu.allclose(ours.grad, theirs.grad, atol=1e-5) and ours.isfinite().all()
        for _ in range(2):
            self.predict(self.model)

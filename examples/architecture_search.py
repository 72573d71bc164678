"""Optuna searches for a network and a way to train it that beat those of `danlu demo` on the UCI digits.

    pip install optuna
    python examples/architecture_search.py [DATA]

DATA is a CSV file with 64 pixels from 0 to 16 and a label in each row; by default, the digits that come with danlu.
The search never sees the test images, which are those of the demo. Trials that lag behind the median are pruned.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
import optuna

import danlu
import danlu.nn.functional as F
from danlu import Tensor, nn
from danlu.training import Callback, State

DIGITS = Path(danlu.__file__).parent / "_cli/data/digits.csv.gz"
DEMO = {"depth": 2, "width": 16, "kernel": 3, "dropout": 0.25, "jitter": 0.0, "lr": 0.005}
Samples = tuple[Tensor, Tensor]


def read(path: Path) -> Samples:
    try:
        table = danlu.tensor(np.loadtxt(path, np.int64, delimiter=",", encoding="utf-8-sig", ndmin=2))
    except (OSError, ValueError) as error:
        raise SystemExit(f"Cannot read {path} as a table of whole numbers: {error}") from None
    if table.shape[1] != 65 or len(table) < 10 or not ((table[:, 64] >= 0) & (table[:, 64] <= 9)).all():
        raise SystemExit(f"{path} needs at least ten rows, each with 64 pixels and a label from 0 to 9.")
    table = table[danlu.randperm(len(table), generator=danlu.Generator().manual_seed(0))]
    return table[:, :64].reshape(-1, 1, 8, 8) / 16, table[:, 64]


def hold_out(samples: Samples) -> tuple[Samples, Samples]:
    """Four fifths, and the first fifth."""
    (images, labels), cut = samples, math.ceil(len(samples[1]) / 5)
    return (images[cut:], labels[cut:]), (images[:cut], labels[:cut])


class Jitter(nn.Module):
    """Turns, stretches and shifts each training image a little."""

    def __init__(self, amount: float) -> None:
        super().__init__()
        self.amount = amount

    def forward(self, images: Tensor) -> Tensor:
        if not (self.training and self.amount):
            return images
        maps = danlu.eye(2, 3) + self.amount * danlu.randn(len(images), 2, 3)
        return F.grid_sample(images, F.affine_grid(maps, images.shape, align_corners=False), align_corners=False)


def network(choice: dict[str, Any]) -> nn.Sequential:
    model, widths = nn.Sequential(Jitter(choice["jitter"])), [choice["width"]] + [2 * choice["width"]] * 3
    for inputs, outputs in zip([1, *widths], widths[: choice["depth"]], strict=False):
        model.extend([nn.Conv2d(inputs, outputs, choice["kernel"], padding="same"), nn.BatchNorm2d(outputs), nn.ReLU()])
        if len(model) == 7:  # after the second convolution
            model.append(nn.MaxPool2d(2))
    return model.extend([nn.Flatten(), nn.Dropout(choice["dropout"]), nn.Linear(widths[1] * 4 * 4, 10)])


def trained(choice: dict[str, Any], samples: Samples, epochs: int, seed: int, **options: Any) -> nn.Module:
    danlu.manual_seed(seed)
    model = network(choice)
    optimizer = danlu.optim.Adam(model.parameters(), lr=choice["lr"])
    schedule = danlu.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: math.cos(math.pi / 2 * epoch / epochs))
    danlu.fit(model, samples, optimizer=optimizer, scheduler=schedule, epochs=epochs, progress=False, **options)
    return model


class Pruning(Callback):
    def __init__(self, trial: optuna.Trial) -> None:
        self.trial, self.losses = trial, list[float]()

    def on_epoch_end(self, state: State) -> None:
        self.losses.append(state.metrics["val_loss"])
        self.trial.report(self.losses[-1], len(self.losses))
        if self.trial.should_prune():
            raise optuna.TrialPruned


def search(samples: Samples, trials: int, epochs: int, seed: int) -> optuna.Study:
    train, validation = hold_out(samples)

    def objective(trial: optuna.Trial) -> float:
        trial.suggest_int("depth", 2, 4)
        trial.suggest_int("width", 16, 32, step=8)
        trial.suggest_int("kernel", 3, 5, step=2)
        trial.suggest_float("dropout", 0, 0.5)
        trial.suggest_float("jitter", 0, 0.12)
        trial.suggest_float("lr", 0.001, 0.01, log=True)
        pruning = Pruning(trial)
        trained(trial.params, train, epochs, seed, validation=validation, callbacks=[pruning])
        return pruning.losses[-1]

    def tell(study: optuna.Study, trial: optuna.trial.FrozenTrial) -> None:
        state, epochs = trial.state.name.lower(), trial.last_step
        print(f"trial {trial.number}: loss {trial.value:.4f}, {state} after {epochs} epochs", flush=True)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=epochs // 3)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=6, seed=seed), pruner=pruner)
    study.enqueue_trial(DEMO)
    study.optimize(objective, n_trials=trials, callbacks=[tell])
    return study


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", default=DIGITS)
    parser.add_argument("--trials", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--repeats", type=int, default=5, help="seeds over which the test results are averaged")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.trials, options.epochs, options.repeats) < 1 or options.seed < 0:
        parser.error("--trials, --epochs and --repeats must be at least 1, and --seed at least 0")
    train, test = hold_out(read(options.data))
    best = search(train, options.trials, options.epochs, options.seed).best_params
    print("best:", ", ".join(f"{name} {value:.3g}" for name, value in best.items()))
    for name, choice in (("demo", DEMO), ("best", best)):
        models = (trained(choice, train, options.epochs, options.seed + n) for n in range(options.repeats))
        results = [danlu.evaluate(model, test, metrics=["accuracy"]) for model in models]
        accuracy, loss = (np.mean([result[key] for result in results]) for key in ("accuracy", "loss"))
        print(f"{name} on the test images: accuracy {accuracy:.2%}, loss {loss:.4f}", flush=True)


if __name__ == "__main__":
    main()

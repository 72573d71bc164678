"""A small run that draws from every source of random numbers. As a script: FOLDER MOMENT, where it kills itself."""

import os
import random
import signal
import sys

import numpy as np

import danlu
from danlu import nn, optim
from danlu.training import Callback, CSVLogger, EarlyStopping
from danlu.utils.data import DataLoader, Dataset, IterableDataset


def noise():
    return danlu.randn(4) + random.gauss(0, 1) + float(np.random.randn())


class Augmented(Dataset):
    classes = ("a", "b", "c")

    def __init__(self):
        self.own = np.random.default_rng(0)

    def __len__(self):
        return 22

    def __getitem__(self, index):
        return index % 3 + 0.1 * (noise() + self.own.random()), index % 3


class Shuffling(IterableDataset):
    def __iter__(self):
        waiting = [(noise(), index % 3) for index in range(22)]
        while waiting:
            yield waiting.pop(random.randrange(len(waiting)))


class Noise(nn.Module):
    def forward(self, x):
        return x + 0.01 * noise()


LOADERS = {
    "plain": lambda: DataLoader(Augmented(), 4, shuffle=True),
    "seeded": lambda: DataLoader(Augmented(), 4, shuffle=True, generator=danlu.Generator().manual_seed(3)),
    "workers": lambda: DataLoader(Augmented(), 4, shuffle=True, num_workers=2),
    "persistent": lambda: DataLoader(Augmented(), 4, shuffle=True, num_workers=2, persistent_workers=True),
    "stream": lambda: DataLoader(Shuffling(), 4),
}


class Trip(Callback):
    """Calls `action` at a moment such as "on_step_end:4", where the number counts the steps."""

    def __init__(self, moment, action):
        event, _, step = moment.partition(":")
        setattr(self, event, lambda state: state.step == int(step) and action())


def train(folder, loader="workers", callbacks=(), seed=0, **options):
    for seeder in (danlu.manual_seed, random.seed, np.random.seed):
        seeder(seed)
    model = nn.Sequential(Noise(), nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 3))
    scheduler = optim.lr_scheduler.LambdaLR(optim.AdamW(model.parameters(), 0.05), lambda step: np.cos(step / 20))
    settings = {"epochs": 3, "save_every": 2, "resume": True, "progress": False} | options
    history = danlu.fit(
        model,
        LOADERS[loader]() if isinstance(loader, str) else loader,
        scheduler=scheduler,
        schedule_by="step",
        validation=Augmented(),
        metrics=["accuracy"],
        callbacks=[EarlyStopping(patience=9, restore_best=True), CSVLogger(), *callbacks],
        run=folder,
        **settings,
    )
    return model.state_dict(), history.epochs


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_in_the_next_save():
    from danlu.serialization import _zip_format

    def write_half(file, *_):
        file.write(b"PK" * 10_000)
        file.flush()
        die()

    _zip_format.write = write_half


if __name__ == "__main__":
    folder, moment = sys.argv[1:]
    action = die_in_the_next_save if moment.startswith("save") else die
    train(folder, callbacks=[Trip(moment.replace("save", "on_step_end"), action)])

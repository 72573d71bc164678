"""The figures of each epoch, and their curves."""

from __future__ import annotations

import html
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from danlu._core.extras import import_extra
from danlu.training._curves import COLOURS, svg_chart


class History(Mapping[str, list[float]]):
    """For each name, such as "loss" or "val_accuracy", a value for each epoch. `epochs` has the same by epoch."""

    def __init__(self, epochs: Iterable[Mapping[str, float]] = ()) -> None:
        self.epochs = [dict(figures) for figures in epochs]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(name for figures in self.epochs for name in figures))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> list[float]:
        if not any(name in figures for figures in self.epochs):
            raise KeyError(f"the history has no {name!r}, only {list(self)}")
        return [figures.get(name, math.nan) for figures in self.epochs]

    def __repr__(self) -> str:
        return f"History({len(self.epochs)} epochs{''.join(f', {name}={self[name][-1]:.4g}' for name in self)})"

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib figure with a panel for each quantity. It is saved to `path`, or else shown."""
        if not (panels := self._panels()):
            raise ValueError("plot: the history has no epoch.")
        pyplot = import_extra("matplotlib.pyplot", "plot") if path is None else None
        make = pyplot.figure if pyplot else import_extra("matplotlib.figure", "plot").Figure
        figure = make(figsize=(4.5 * len(panels), 3.4), layout="constrained")
        for axes, (title, curves) in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
        ):
            for label, values in curves.items():
                axes.plot(range(1, len(values) + 1), values, ".-", label=label, color=COLOURS[label])
            axes.set_title(title, parse_math=False)
            axes.set_xlabel("epoch")
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
            axes.legend()
        if pyplot:
            pyplot.show()
        else:
            figure.savefig(path)
        return figure

    def _repr_html_(self) -> str:
        """The curves, as notebooks and the report show them."""
        return "".join(svg_chart(*panel) for panel in self._panels().items()) or html.escape(repr(self))

    def _panels(self) -> dict[str, dict[str, list[float]]]:
        panels: dict[str, dict[str, list[float]]] = {}
        for name in self:
            if name != "lr":
                label = "validation" if name.startswith("val_") else "training"
                panels.setdefault(name.removeprefix("val_"), {})[label] = self[name]
        return panels

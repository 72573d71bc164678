"""A Caffe network as a module."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import danlu
from danlu import Tensor, nn


class Step(NamedTuple):
    layer: str  # its name as a child
    bottoms: tuple[str, ...]
    tops: tuple[str, ...]
    detached: tuple[bool, ...]


@dataclass
class Phase:
    """What runs in one phase. An input's shape is None if the file does not give it."""

    name: str = field(compare=False)
    inputs: dict[str, tuple[int, ...] | None] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    outputs: dict[str, None] = field(default_factory=dict)  # a set in order
    losses: dict[str, float] = field(default_factory=dict)
    last_use: dict[str, int] = field(default_factory=dict)
    fault: str | None = None  # why it cannot run

    def run(self, inputs: Sequence[Tensor], call: Callable[[str, list[Tensor]], Any]) -> dict[str, Tensor]:
        blobs = dict(zip(self.inputs, inputs, strict=True))
        for index, (layer, bottoms, tops, detached) in enumerate(self.steps):
            found = call(
                layer,
                [blobs[name].detach() if cut else blobs[name] for name, cut in zip(bottoms, detached, strict=True)],
            )
            blobs.update(zip(tops, found if isinstance(found, tuple) else [found], strict=True))
            for name in bottoms:
                if self.last_use[name] == index and name not in self.outputs:
                    blobs.pop(name, None)
        return {name: blobs[name] for name in self.outputs}


class Net(nn.Module):
    """What `load` returns. It takes the input blobs in order, and gives the blobs that no layer reads, by name.

    `train()` and `eval()` choose between the TRAIN and TEST phases.
    """

    def __init__(self) -> None:
        super().__init__()
        self._phases = Phase("TEST"), Phase("TRAIN")  # by `training`
        self._multipliers: dict[str, tuple[float, float]] = {}  # of the rate and the decay, by a parameter's name

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...] | None]:
        """This phase's inputs in order, with the shapes that the file declares. A Data layer declares none."""
        return dict(self._phases[self.training].inputs)

    @property
    def _file_inputs(self) -> dict[str, bool]:
        return dict.fromkeys(self.input_shapes, True)

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        phase = self._phases[self.training]
        if phase.fault:
            raise ValueError(phase.fault)
        if len(inputs) != len(phase.inputs) or not all(isinstance(x, Tensor) for x in inputs):
            found = ", ".join(type(x).__name__ for x in inputs) or "nothing"
            raise TypeError(f"The {phase.name} phase takes the tensors {list(phase.inputs)}, but got {found}.")
        return phase.run(inputs, lambda layer, bottoms: getattr(self, layer)(*bottoms))

    def total_loss(self, outputs: Mapping[str, Tensor]) -> Tensor:
        """What Caffe minimises: the sum of this phase's outputs, each times its `loss_weight`."""
        if not (losses := self._phases[self.training].losses):
            raise ValueError("total_loss: this phase has no loss layer.")
        return danlu.stack([outputs[name].sum() * weight for name, weight in losses.items()]).sum()

"""Building a network from its files."""

import contextlib
import functools
import itertools
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import danlu
from danlu import Tensor, nn
from danlu.caffe._files import MOST_DIMENSIONS, PathLike, Prototxt, read_weights
from danlu.caffe._layers import KINDS, SOURCES
from danlu.caffe._net import Net, Phase, Step
from danlu.caffe._schema import choice
from danlu.caffe._weighted import Weighted
from danlu.func import functional_call

_MOST_WEIGHTS = 2**29  # to be filled afresh. A caffemodel could hold no more, because protobuf stops at 2 GiB.
_UNDERSCORES = 8  # after a name that is taken; then comes a number


def load(prototxt: PathLike, caffemodel: PathLike | None = None) -> Net:
    """Build the network of a prototxt, with the weights that a caffemodel has under the layers' names.

    With weights it starts in the TEST phase, and without in TRAIN. The tops of a Data layer are inputs.
    """
    builder = _Builder(Prototxt(prototxt))
    if caffemodel is not None:
        builder.adopt(caffemodel)
    builder.find_shapes()
    return builder.net.train(caffemodel is None)


class _Builder:
    def __init__(self, file: Prototxt) -> None:
        self.file, self.net = file, Net()
        self.origins: dict[str, tuple[str, int | None]] = {}  # a child's name and line in the file
        self.shared: dict[tuple[str, ...], Tensor] = {}
        description, layers = file.network([*KINDS, *SOURCES])
        with self._blaming(None, next(iter(file.lines_of("input", "input_dim", "input_shape")), None)):
            dims = description.input_dim
            shapes = [shape.dim for shape in description.input_shape] or [
                dims[i : i + 4] for i in range(0, len(dims), 4)
            ]
            if len(dims) % 4 or len(shapes) not in (0, len(description.input)):
                raise ValueError("each input needs one input_shape or four input_dim.")
            for phase in self.net._phases:
                _add_inputs(phase, description.input, shapes)
        for layer, line in layers:
            with self._blaming(layer.name, line):
                phases = [phase for phase in self.net._phases if _runs(layer, phase.name, description.state)]
                if phases:
                    self._add(layer, line, phases)
        if all(phase.fault for phase in self.net._phases):
            raise ValueError(self.net._phases[0].fault)

    @contextlib.contextmanager
    def _blaming(self, layer: str | None, line: int | None) -> Iterator[None]:
        try:
            yield
        except (ValueError, RuntimeError, IndexError, ArithmeticError) as error:
            raise ValueError(
                self.file.at(line, str(error) if layer is None else f"layer {layer!r}: {error}")
            ) from error

    def _add(self, layer: Any, line: int | None, phases: list[Phase]) -> None:
        if not layer.type:
            raise ValueError("it has no type.")
        if layer.type in SOURCES:
            for phase in phases:
                _add_inputs(phase, layer.top, [shape.dim for shape in layer.input_param.shape])
            return
        kind = KINDS[layer.type]
        tops = tuple(layer.top or ([layer.name] if kind.is_loss else []))
        for side, count, (least, most) in (
            ("bottoms", len(layer.bottom), kind.bottoms),
            ("tops", len(tops), kind.tops),
        ):
            if not least <= count <= most:
                bound = f"at least {least}" if count < least else f"at most {most}"
                raise ValueError(f"it has {count} {side}, but a {layer.type} takes {bound}.")
        weights = layer.loss_weight or [float(kind.is_loss)] * len(tops)
        flowing = layer.propagate_down or [True] * len(layer.bottom)
        if (len(weights), len(flowing)) != (len(tops), len(layer.bottom)):
            raise ValueError("loss_weight needs an entry for each top, and propagate_down one for each bottom.")
        stem = layer.name.replace(".", "_") or layer.type.lower()
        endings = itertools.chain(
            ("_" * n for n in range(_UNDERSCORES)), map("_{}".format, itertools.count(len(self.origins)))
        )
        child = next(stem + ending for ending in endings if not hasattr(self.net, stem + ending))
        self.net.add_module(child, module := kind.make(layer))
        self.origins[child] = layer.name, line
        if isinstance(module, Weighted):
            self._tie(module, child, layer, phases)
        for phase in phases:
            missing = [name for name in layer.bottom if name not in phase.last_use and name not in phase.outputs]
            if missing and not phase.fault:
                problem = f"no layer before it gives {missing[0]!r} in the {phase.name} phase."
                phase.fault = self.file.at(line, f"layer {layer.name!r}: {problem}")
            phase.last_use |= dict.fromkeys(layer.bottom, len(phase.steps))
            phase.steps.append(Step(child, tuple(layer.bottom), tops, tuple(not flows for flows in flowing)))
            phase.losses |= {name: weight for name, weight in zip(tops, weights, strict=True) if weight}
            for name in layer.bottom:
                if name not in phase.losses:
                    phase.outputs.pop(name, None)
            phase.outputs |= dict.fromkeys(tops)

    def _tie(self, module: Weighted, child: str, layer: Any, phases: list[Phase]) -> None:
        """Blobs are shared by the name of their `param`, and between the two phases' forms of a layer."""
        if len(layer.param) > len(module.blobs):
            raise ValueError(f"it has {len(layer.param)} `param` for {len(module.blobs)} blobs.")
        for index, name in enumerate(module.blobs):
            rule = layer.param[index] if index < len(layer.param) else None
            blob = getattr(module, name)
            if rule and rule.name:
                blob = self.shared.setdefault((rule.name,), blob)
            elif len(phases) == 1:
                own, other = phases[0].name, "TRAIN" if phases[0].name == "TEST" else "TEST"
                blob = self.shared[own, layer.name, name] = self.shared.get((other, layer.name, name), blob)
            setattr(module, name, blob)
            if rule and isinstance(blob, nn.Parameter):
                self.net._multipliers[f"{child}.{name}"] = rule.lr_mult, rule.decay_mult

    def adopt(self, caffemodel: PathLike) -> None:
        weights = read_weights(caffemodel)
        layers = [(*self.origins[c], m) for c, m in self.net.named_children() if isinstance(m, Weighted) and m.blobs]
        if not any(name in weights for name, _, _ in layers):
            some = ", ".join(list(weights)[:5])
            raise ValueError(f"{os.fspath(caffemodel)} has weights for no layer of {self.file.name}. It has {some} ...")
        for name, line, module in layers:
            if name in weights:
                with self._blaming(name, line):
                    module.adopt(weights[name])
        if fresh := [
            name for name, _, module in layers if any(nn.parameter.is_lazy(getattr(module, b)) for b in module.blobs)
        ]:
            warnings.warn(f"{os.fspath(caffemodel)} lacks {', '.join(fresh)}: those start untrained.", stacklevel=3)

    def find_shapes(self) -> None:
        """Run each phase whose inputs are declared on the meta device, which sizes the blobs and checks the wiring.

        Blobs are filled only once all are known to be of a sane size.
        """
        test, train = self.net._phases
        fresh: dict[int, int] = {}
        calls: list[tuple[str, list[Tensor]]] = []
        for training, phase in enumerate([test] if test == train else [test, train]):
            shapes = [shape for shape in phase.inputs.values() if shape is not None]
            if len(shapes) == len(phase.inputs) and not phase.fault:
                self.net.train(bool(training))
                with self._blaming(None, None):
                    inputs = [danlu.empty(shape, device="meta") for shape in shapes]
                phase.run(inputs, functools.partial(self._rehearse, calls, fresh))
        if (total := sum(fresh.values())) > _MOST_WEIGHTS:
            raise ValueError(
                self.file.at(None, f"its layers ask for {total} weights, and {_MOST_WEIGHTS} is the most.")
            )
        for child, bottoms in calls:
            with self._blaming(*self.origins[child]):
                getattr(self.net, child).prepare(*bottoms)

    def _rehearse(
        self, calls: list[tuple[str, list[Tensor]]], fresh: dict[int, int], child: str, bottoms: list[Tensor]
    ) -> Any:
        """Notes the `calls` of layers with blobs, and the size of each blob that is `fresh`, by its id."""
        module = self.net.get_submodule(child)
        with self._blaming(*self.origins[child]):
            if not isinstance(module, Weighted):
                return module(*bottoms)
            calls.append((child, bottoms))
            needed, blanks = module.shapes(*bottoms), {}
            for name in module.blobs:
                if lazy := nn.parameter.is_lazy(blob := getattr(module, name)):
                    fresh.setdefault(id(blob), math.prod(needed[name]))
                blanks[name] = danlu.empty(needed[name] if lazy else blob.shape, device="meta")
            return functional_call(module, blanks, tuple(bottoms))


def _add_inputs(phase: Phase, names: Sequence[str], shapes: Sequence[Sequence[int]]) -> None:
    if len(shapes) not in (0, 1, len(names)) or any(size < 1 for shape in shapes for size in shape):
        raise ValueError(f"{len(names)} inputs need one shape, or one each, of positive sizes.")
    if any(len(shape) > MOST_DIMENSIONS for shape in shapes):
        raise ValueError(f"an input has more than {MOST_DIMENSIONS} dimensions.")
    for index, name in enumerate(names):
        if name in phase.inputs:
            raise ValueError(f"the input {name!r} is declared twice.")
        phase.inputs[name] = tuple(shapes[index % len(shapes)]) if shapes else None
        phase.outputs[name] = None


def _runs(layer: Any, phase: str, state: Any) -> bool:
    """Whether the layer's rules admit it in this phase, at the level and stages of the file's `state`."""

    def holds(rule: Any) -> bool:
        return (
            (not rule.HasField("phase") or choice(rule, "phase") == phase)
            and (not rule.HasField("min_level") or state.level >= rule.min_level)
            and (not rule.HasField("max_level") or state.level <= rule.max_level)
            and set(rule.stage) <= set(state.stage)
            and set(rule.not_stage).isdisjoint(state.stage)
        )

    if layer.include and layer.exclude:
        raise ValueError("it has both include and exclude.")
    return any(map(holds, layer.include)) if layer.include else not any(map(holds, layer.exclude))

"""Elementwise operations on the result of a product, a convolution or a norm move into its kernel.

So does a batch norm on running statistics, as a scale and a shift. Those two vectors come from an operation of their
own, which the pass for constants can keep; the weights stay as they are.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from danlu._core import dtypes, geometry
from danlu._core.primitive import Call
from danlu._core.primitives import Add
from danlu._core.spec import Spec, contiguous
from danlu._devices.cpu.chains import MOST_SLOTS, slots_for
from danlu._devices.cpu.epilogues import columns_of, head_of
from danlu._graph.passes.groups import Gathering, Group, Inputs, actual, plain
from danlu._graph.passes.norm_gates import gate_norm_gradients
from danlu._graph.program import Op, Program, Role, Window, new_op
from danlu._ops.activation_primitives import ActivationBackward
from danlu._ops.arithmetic import Mul
from danlu._ops.fused import Finished, FoldedNorm, Link
from danlu._ops.norm_primitives import BatchNorm

_LONGEST_WAIT = 16  # operations, during which the kernel's inputs stay alive in the place of its result
_NORM_SLOTS = 16
# A product finishes pieces that are too short for the hardware prefetcher. Beyond this size, a pass of its own reads or
# writes a second tensor faster than the product can, except for a residual that it adds in registers.
_CACHED_BYTES = 64 << 10
_BEFORE_RESIDUAL = ((), (BatchNorm,), (Add,), (Mul, Add))


@dataclass(eq=False, kw_only=True)
class _Epilogue(Group):
    """A link may see the result through any view that shows all of it, since only the order in memory matters."""

    frame: Spec  # of the kernel's result
    columns: int
    values: dict[int, dtypes.dtype] = field(default_factory=dict)  # the buffers of that result and of the links'

    def framed(self, operand: Window, view: Spec) -> Window | None:
        """The window that broadcasts to the frame as `operand` does to `view`, if the kernel can read it."""
        spec, frame = operand.spec, self.frame
        strides = geometry.expanded_strides(spec.shape, spec.strides, view.shape)
        dims = [dim for dim, size in enumerate(view.shape) if size > 1]
        moving = [(view.shape[dim], view.strides[dim], strides[dim]) for dim in dims if strides[dim]]
        if all(strides[dim] == view.strides[dim] for dim in dims):
            return operand._replace(spec=Spec(frame.shape, frame.strides, spec.dtype, spec.device))
        if not moving:
            return operand._replace(spec=spec.like(()))
        row = [size if stride == 1 else 1 for size, stride in zip(frame.shape, frame.strides, strict=True)]
        if moving == [(self.columns, 1, 1)] and self.columns in row:
            return operand._replace(spec=spec.like(row))
        return None


def fuse_epilogues(program: Program) -> None:
    gate_norm_gradients(program)
    gathering = Gathering[_Epilogue](program)
    for place, op in enumerate(program.ops):
        # The latest kernel is asked first: it need not wait, and the others' results are its operands.
        sources = sorted(gathering.sources(op), key=lambda group: -group.members[-1])
        group = next((group for group in sources if _joins(gathering, group, place)), None) or _begun(gathering, op)
        gathering.pass_by(op, group)
        if group is not None:
            gathering.add(group, [place])
            group.values[op.outputs[0].buffer] = op.outputs[0].spec.dtype
    gathering.rewrite(lambda group: _fused(gathering, group))


def _is_fresh(gathering: Gathering[_Epilogue], op: Op) -> bool:
    """Whether the operation alone writes its first output's buffer, and all of it."""
    if op.pinned or not op.outputs:
        return False
    return gathering.program.is_whole(op.outputs[0]) and len(gathering.uses.writers[op.outputs[0].buffer]) == 1


def _begun(gathering: Gathering[_Epilogue], op: Op) -> _Epilogue | None:
    if not _is_fresh(gathering, op) or (columns := columns_of(op.call, op.outputs[0].spec)) is None:
        return None
    return _Epilogue(frame=plain(op.outputs[0]).spec, columns=columns)


def _folds(gathering: Gathering[_Epilogue], group: _Epilogue, op: Op) -> bool:
    """Whether a batch norm is a scale and a shift for each column of the group's result, and nothing more."""
    scheme, (x, *vectors) = op.call.params["scheme"], op.reads()
    if scheme.kind != "frozen" or not scheme.eps or any(gathering.escapes(y, ()) for y in op.outputs[1:]):
        return False
    row = Window(0, x.spec.like([x.spec.shape[1], *[1] * (x.spec.ndim - 2)]))
    along_columns = x.spec.shape[1] == group.columns and group.framed(row, x.spec) is not None
    return along_columns and x.spec.dtype is not dtypes.float16 and all(y.buffer not in group.values for y in vectors)


def _joins(gathering: Gathering[_Epilogue], group: _Epilogue, place: int) -> bool:
    program, op = gathering.program, gathering.program.ops[place]
    if place - group.members[0] > _LONGEST_WAIT + len(group.members) or not _is_fresh(gathering, op):
        return False
    is_norm, view = op.primitive is BatchNorm, op.outputs[0].spec
    slots = _NORM_SLOTS if is_norm else slots_for(op.call)
    if not slots or group.slots + slots > MOST_SLOTS or view.numel != group.frame.numel:
        return False
    first = program.ops[group.members[0]]
    others = {x.buffer for x in first.writes()[1:]}
    for x in op.reads():
        if x.buffer in group.values:
            in_step = x.spec.shape == view.shape and actual(x).spec.strides == actual(op.outputs[0]).spec.strides
            if not (in_step and x.spec.dtype is group.values[x.buffer] and program.is_whole(x)):
                return False
        elif x.buffer in others or not (is_norm or group.framed(x, view)):
            return False
    if is_norm and not _folds(gathering, group, op):
        return False
    large = group.frame.nbytes > _CACHED_BYTES and first.call.primitive.flops(first.call)
    if large and _needs_second_tensor(gathering, group, place):
        return False
    group.slots += slots
    return True


def _needs_second_tensor(gathering: Gathering[_Epilogue], group: _Epilogue, place: int) -> bool:
    """Whether a link reads one that is no residual, or follows from a result that must be stored as well."""
    program, frame = gathering.program, group.frame
    op, before = program.ops[place], tuple(program.ops[member].primitive for member in group.members[1:])
    adds_residual = op.primitive is Add and before in _BEFORE_RESIDUAL and frame.dtype.itemsize >= 4
    for x in op.reads():
        if x.buffer in group.values:
            later = [reader for reader in gathering.uses.readers[x.buffer] if reader > place]
            apart = any(reader > place + _LONGEST_WAIT or not slots_for(program.ops[reader].call) for reader in later)
            saved = any(program.ops[reader].primitive is ActivationBackward for reader in later)
            if apart or saved or program.buffers[x.buffer].role is not Role.TEMPORARY:
                return True
        elif x.spec.numel == frame.numel and not adds_residual:
            return True
    return False


@lru_cache(maxsize=16)
def _affine(dtype: dtypes.dtype) -> tuple[Call, Call]:
    """The links that stand for a norm of `dtype`. Only their dtypes count."""
    narrow, wide = contiguous((1,), dtype), contiguous((1,), dtypes.widened(dtype))
    scale = Call(Mul(), (narrow, wide), {}, (wide,), single=True)
    return scale, Call(Add(), (wide, wide), {}, (narrow,), single=True, into=True)


def _fused(gathering: Gathering[_Epilogue], group: _Epilogue) -> list[Op]:
    program = gathering.program
    first, *ops = (program.ops[place] for place in group.members)
    inputs = Inputs(zip(first.inputs, first.call.inputs, strict=True))
    links = [Link(first.call, tuple(range(len(first.inputs))))]
    results, made = {first.outputs[0].buffer: 0}, list[Op]()

    def operand(x: Any, spec: Spec, view: Spec) -> int | None:
        if isinstance(x, Window):
            return ~results[x.buffer] if x.buffer in results else inputs.place_of(group.framed(x, view), spec)
        return None if x is None else inputs.place_of(x, spec)

    for op in ops:
        view, pairs = op.outputs[0].spec, list(zip(op.inputs, op.call.inputs, strict=True))
        if op.primitive is BatchNorm:
            vector = contiguous((group.columns,), dtypes.widened(view.dtype))
            vectors = [program.add_temporary(vector), program.add_temporary(vector)]
            made.append(new_op(FoldedNorm, pairs[1:5], {"eps": op.call.params["scheme"].eps}, vectors, op.position))
            value, row = operand(*pairs[0], view), vector.like([group.columns, *[1] * (view.ndim - 2)])
            for call, window in zip(_affine(view.dtype), vectors, strict=True):
                links.append(Link(call, (value, operand(window._replace(spec=row), row, view))))
                value = ~(len(links) - 1)
        else:
            links.append(Link(op.call, tuple(operand(x, spec, view) for x, spec in pairs)))
        results[op.outputs[0].buffer] = len(links) - 1

    frame = group.frame
    windows = {
        link: Window(buffer, Spec(frame.shape, frame.strides, group.values[buffer], frame.device))
        for buffer, link in results.items()
    }
    kept = [link for link, window in windows.items() if gathering.escapes(window, group.members)]
    # The kernel writes where the head's result is kept, or else where another of its dtype is, or to a temporary.
    last, _ = head_of(links, [spec for _, spec in inputs.pairs], kept)
    alike = [link for link in kept if windows[link].spec is frame]
    home = last if last in kept or not alike else alike[-1]
    kept = [home, *[link for link in kept if link != home]]
    outputs = [windows[home], *first.outputs[1:], *[windows[link] for link in kept[1:]]]
    params = {"links": tuple(links), "kept": tuple(kept), "outputs": tuple(window.spec for window in outputs)}
    return [*made, new_op(Finished, inputs.pairs, params, outputs, first.position)]

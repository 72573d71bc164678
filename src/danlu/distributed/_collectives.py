"""Collectives on tensors. Every rank of the group makes the same call; with `async_op` it returns a `Work`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import danlu
from danlu._core.sparse import entries_of
from danlu._core.tensor import Tensor
from danlu.distributed import _nccl, _transfers
from danlu.distributed._groups import ProcessGroup, checked_timeout, member, resolved
from danlu.distributed._objects import objects_of
from danlu.distributed._operands import Operands, contents, dense, spread, sum_over
from danlu.distributed._progress import Work
from danlu.distributed._transfers import ReduceOp

Group = ProcessGroup | None


def _check_op(name: str, op: Any, tensor: Tensor) -> None:
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{name}: op must be a ReduceOp, such as ReduceOp.SUM, but is {op!r}.")
    inexact = dense(name, tensor).is_floating_point() or tensor.is_complex()
    if tensor.is_complex() and op not in (ReduceOp.SUM, ReduceOp.AVG):
        raise ValueError(f"{name}: {op} is not defined for {tensor.dtype}.")
    if (op is ReduceOp.AVG and not inexact) or (op.name.startswith("B") and inexact):
        raise RuntimeError(f"{name}: {op} is not defined for {tensor.dtype}. Convert with .to(dtype).")


def _one_for_each(name: str, tensors: Any, group: ProcessGroup, like: Tensor) -> list[Tensor]:
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{name}: expected a list of tensors, but got a {type(tensors).__name__}.")
    if len(tensors) != group.size():
        raise ValueError(f"{name}: the list needs a tensor for each of {group.size()} ranks, but has {len(tensors)}.")
    for tensor in tensors:
        _check_dtype(name, tensor, like)
    return list(tensors)


def _check_dtype(name: str, tensor: Tensor, like: Tensor) -> None:
    if dense(name, tensor).dtype is not dense(name, like).dtype:
        raise ValueError(f"{name}: the tensors must have one dtype, but are {like.dtype} and {tensor.dtype}.")


def _check_size(name: str, whole: Tensor, part: Tensor, times: int = 1) -> None:
    _check_dtype(name, whole, part)
    if whole.numel() != times * part.numel():
        needed = f"{times} times " * (times > 1) + f"the {part.numel()} elements of {tuple(part.shape)}"
        raise RuntimeError(f"{name}: a tensor of shape {tuple(whole.shape)} stands where one needs {needed}.")


def _parts(tensors: Sequence[Tensor]) -> str:
    sizes = [tensor.numel() for tensor in tensors]
    return contents(tensors[0]) if len(set(sizes)) == 1 else f"{sizes} elements of {tensors[0].dtype}"


def barrier(
    group: Group = None, async_op: bool = False, device_ids: Any = None, timeout: timedelta | None = None
) -> Work | None:
    """Wait until every rank is here. `device_ids` is a hint, which MPI does not need."""
    if (group := resolved(group)) is None:
        return None
    work = group._begin("barrier")
    work._timeout = checked_timeout(timeout, group._timeout)
    if async_op:
        return work._detached()
    work.wait()
    return None


def monitored_barrier(group: Group = None, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
    """`barrier` with a timeout of its own. Its error names all missing ranks, with or without `wait_all_ranks`."""
    barrier(group, timeout=timeout)


def broadcast(
    tensor: Tensor, src: int | None = None, group: Group = None, async_op: bool = False, group_src: int | None = None
) -> Work | None:
    """Write the `tensor` of rank `src` over those of the others."""
    if (group := resolved(group)) is None:
        return None
    root, operands = member(group, "src", src, group_src), Operands("broadcast")
    if _nccl.serves(group, dense("broadcast", tensor)):
        label = f"broadcast from rank {group._ranks[root]} of {contents(tensor)}"
        return _nccl.broadcast(group, label, tensor, root, async_op)
    if not async_op:
        spread(group, [dense("broadcast", tensor)], root, "broadcast")
        return None
    steps = _transfers.broadcast(group._comm, [operands.write(tensor)], root)
    return operands.collective(group, f"from rank {group._ranks[root]} of {contents(tensor)}", steps, async_op)


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False) -> Work | None:
    """Combine `tensor` over all ranks, in place. 16-bit floats are combined in float32."""
    if (group := resolved(group)) is None:
        return None
    if isinstance(tensor, Tensor) and tensor.is_sparse:
        if op is not ReduceOp.SUM:
            raise RuntimeError(f"all_reduce: sparse tensors can only be summed, but op is {op}.")
        tensor.detach().copy_(sparse_sum(group, tensor, "all_reduce"))
        return barrier(group, async_op=True) if async_op else None
    _check_op("all_reduce", op, tensor)
    if _nccl.serves(group, tensor, op=op):
        return _nccl.all_reduce(group, f"all_reduce ({op.name}) of {contents(tensor)}", tensor, op, async_op)
    if not async_op:
        sum_over(group, tensor, "all_reduce", op)
        return None
    operands = Operands("all_reduce")
    steps = _transfers.all_reduce(group._comm, operands.write(tensor), op)
    return operands.collective(group, f"({op.name}) of {contents(tensor)}", steps, async_op)


def sparse_sum(group: ProcessGroup, tensor: Tensor, name: str) -> Tensor:
    """The sum of every rank's sparse tensor, for which only the entries travel."""
    indices, values, _ = entries_of(tensor.detach().coalesce())
    label = f"{name} of a sparse {tuple(tensor.shape)} of {tensor.dtype}"
    all_indices, all_values = zip(*objects_of(group, (indices.cpu().clone(), values.cpu().clone()), label), strict=True)
    total = danlu.sparse_coo_tensor(
        danlu.cat(all_indices, 1), danlu.cat(all_values), tensor.shape, device=tensor.device
    )
    return total.coalesce()


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Combine `tensor` over all ranks, into that of rank `dst`."""
    if (group := resolved(group)) is None:
        return None
    _check_op("reduce", op, tensor)
    root, operands = member(group, "dst", dst, group_dst), Operands("reduce")
    array = operands.write(tensor) if group.rank() == root else operands.read(tensor)
    about = f"({op.name}) to rank {group._ranks[root]} of {contents(tensor)}"
    return operands.collective(group, about, _transfers.reduce(group._comm, array, op, root), async_op)


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False) -> Work | None:
    """Write each rank's `tensor` into its entry of `tensor_list`. The entries may differ in size."""
    if (group := resolved(group)) is None:
        return None
    outputs, operands = _one_for_each("all_gather", tensor_list, group, tensor), Operands("all_gather")
    _check_size("all_gather", outputs[group.rank()], tensor)
    arrays, lengths = [operands.write(output) for output in outputs], [output.nbytes for output in outputs]
    steps = _transfers.all_gather(group._comm, arrays, operands.read(tensor), lengths)
    return operands.collective(group, f"of {_parts(outputs)}", steps, async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Write the ranks' inputs one after another into `output_tensor`."""
    if (group := resolved(group)) is None:
        return None
    _check_size("all_gather_into_tensor", output_tensor, input_tensor, group.size())
    if _nccl.serves(group, output_tensor, input_tensor):
        return _nccl.all_gather(group, f"all_gather of {contents(input_tensor)}", output_tensor, input_tensor, async_op)
    operands, lengths = Operands("all_gather"), [input_tensor.nbytes] * group.size()
    steps = _transfers.all_gather(group._comm, [operands.write(output_tensor)], operands.read(input_tensor), lengths)
    return operands.collective(group, f"of {contents(input_tensor)}", steps, async_op)


def _list_at_root(name: str, tensors: Any, group: ProcessGroup, root: int, like: Tensor) -> list[Tensor]:
    if (group.rank() == root) != bool(tensors):
        raise ValueError(f"{name}: rank {group._ranks[root]} must pass {name}_list, and the others must not.")
    entries = _one_for_each(name, tensors, group, like) if tensors else []
    for entry in entries:
        _check_size(name, entry, like)
    return entries


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Write each rank's `tensor` into its entry of `gather_list` on rank `dst`, by default 0."""
    if (group := resolved(group)) is None:
        return None
    root, operands = member(group, "dst", 0 if dst is group_dst is None else dst, group_dst), Operands("gather")
    outputs = [operands.write(output) for output in _list_at_root("gather", gather_list, group, root, tensor)]
    steps = _transfers.gather(group._comm, outputs, operands.read(tensor), root)
    return operands.collective(group, f"to rank {group._ranks[root]} of {contents(tensor)}", steps, async_op)


def scatter(
    tensor: Tensor,
    scatter_list: list[Tensor] | None = None,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Write over each rank's `tensor` its entry of the `scatter_list` of rank `src`, by default 0."""
    if (group := resolved(group)) is None:
        return None
    root, operands = member(group, "src", 0 if src is group_src is None else src, group_src), Operands("scatter")
    inputs = [operands.read(input) for input in _list_at_root("scatter", scatter_list, group, root, tensor)]
    steps = _transfers.scatter(group._comm, operands.write(tensor), inputs, root)
    return operands.collective(group, f"from rank {group._ranks[root]} of {contents(tensor)}", steps, async_op)


def reduce_scatter(
    output: Tensor, input_list: list[Tensor], op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Combine entry i of every rank's `input_list` into the `output` of rank i."""
    if (group := resolved(group)) is None:
        return None
    _check_op("reduce_scatter", op, output)
    inputs, operands = _one_for_each("reduce_scatter", input_list, group, output), Operands("reduce_scatter")
    _check_size("reduce_scatter", inputs[group.rank()], output)
    arrays, counts = [operands.read(input) for input in inputs], [input.numel() for input in inputs]
    steps = _transfers.reduce_scatter(group._comm, operands.write(output), arrays, counts, op)
    return operands.collective(group, f"({op.name}) of {_parts(inputs)}", steps, async_op)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Combine `input` over all ranks, and leave part i of the result in the `output` of rank i."""
    if (group := resolved(group)) is None:
        return None
    _check_op("reduce_scatter_tensor", op, output)
    _check_size("reduce_scatter_tensor", input, output, group.size())
    if _nccl.serves(group, output, input, op=op):
        label = f"reduce_scatter ({op.name}) of {contents(output)}"
        return _nccl.reduce_scatter(group, label, output, input, op, async_op)
    operands, counts = Operands("reduce_scatter"), [output.numel()] * group.size()
    steps = _transfers.reduce_scatter(group._comm, operands.write(output), [operands.read(input)], counts, op)
    return operands.collective(group, f"({op.name}) of {contents(output)}", steps, async_op)


all_gather_single, reduce_scatter_single = all_gather_into_tensor, reduce_scatter_tensor  # their newer names


def _exchange(
    group: ProcessGroup, outputs: list[Tensor], inputs: list[Tensor], room: list[int], sent: list[int], async_op: bool
) -> Work | None:
    operands, comm = Operands("all_to_all"), group._comm
    targets, sources = [operands.write(output) for output in outputs], [operands.read(input) for input in inputs]
    check = _transfers.matching_counts(comm, group._ranks, room, sent, inputs[0].itemsize)
    steps = (step for step in itertools.chain(check, _transfers.all_to_all(comm, targets, sources, room, sent)))
    return operands.collective(group, f"of {inputs[0].dtype}", steps, async_op)


def all_to_all(
    output_tensor_list: list[Tensor], input_tensor_list: list[Tensor], group: Group = None, async_op: bool = False
) -> Work | None:
    """Entry j of the inputs of rank i goes to entry i of the outputs of rank j."""
    if (group := resolved(group)) is None:
        return None
    like = next(iter(input_tensor_list), danlu.empty(0))
    inputs, outputs = (
        _one_for_each("all_to_all", side, group, like) for side in (input_tensor_list, output_tensor_list)
    )
    return _exchange(group, outputs, inputs, [x.nbytes for x in outputs], [x.nbytes for x in inputs], async_op)


def _split_bytes(tensor: Tensor, sizes: Sequence[int] | None, ranks: int) -> list[int]:
    rows = [len(tensor) // ranks] * ranks if sizes is None or not len(sizes) else [int(size) for size in sizes]
    if len(rows) != ranks or sum(rows) != len(tensor) or min(rows) < 0:
        how = f"into {rows}" if sizes is not None and len(sizes) else "evenly"
        raise RuntimeError(f"all_to_all_single: {len(tensor)} rows cannot be split {how} for {ranks} ranks.")
    return [count * tensor.nbytes // max(1, len(tensor)) for count in rows]


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """`all_to_all` on the parts of one input and one output along their first dimension; equal parts by default."""
    if (group := resolved(group)) is None:
        return None
    _check_dtype("all_to_all_single", output, input)
    room, sent = (
        _split_bytes(output, output_split_sizes, group.size()),
        _split_bytes(input, input_split_sizes, group.size()),
    )
    return _exchange(group, [output], [input], room, sent, async_op)

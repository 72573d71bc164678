"""`vmap`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import danlu
from danlu._core.dispatch import bind
from danlu._core.modes import Interceptor, local, switched
from danlu._core.primitive import Primitive
from danlu._core.spec import Spec
from danlu._core.tensor import Tensor
from danlu._core.writes import bind_into, check_writable, rewrite_history
from danlu._devices.batched import Level, axes_of, enter, join_storage, leave, place_of
from danlu.utils._pytree import tree_flatten, tree_unflatten

_RANDOMNESS = ("error", "different", "same")


def _dims_for(dims: Any, tree: Any, what: str) -> list[Any]:
    """One entry for each leaf of `tree`, from a tree of dimensions that may stop above the leaves."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(tree_flatten(tree)[0])
    if isinstance(dims, dict) and isinstance(tree, dict) and dims.keys() == tree.keys():
        return [dim for key in tree for dim in _dims_for(dims[key], tree[key], what)]
    if isinstance(dims, (tuple, list)) and isinstance(tree, (tuple, list)) and len(dims) == len(tree):
        return [dim for part, branch in zip(dims, tree, strict=True) for dim in _dims_for(part, branch, what)]
    raise ValueError(f"vmap: {what}={dims} does not match the structure of the values.")


def _random_guard(level: Level) -> Interceptor:
    size, randomness = level.axis.size, level.randomness

    def batched(place: danlu.device) -> danlu.device:
        return place_of(place._shown, {*axes_of(place), level.axis})

    def guard_randomness(primitive: type[Primitive], inputs: Any, params: Any, into: Tensor | None) -> Any:
        if primitive.draws_random and randomness == "error":
            raise RuntimeError("a random operation ran inside vmap. Pass randomness='different' or 'same'.")
        if primitive.draws_random and randomness == "different":  # a batched result makes each example draw
            params = tuple(
                Spec(p.shape, p.strides, p.dtype, batched(p.device)) if isinstance(p, Spec) else p for p in params
            )
            if isinstance(first := inputs[0], Tensor) and level.axis not in axes_of(first._spec.device):
                inputs = (enter(first.expand(size, *first.shape), level), *inputs[1:])
        return bind(primitive, inputs, params) if into is None else bind_into(into, primitive, inputs, params)

    return guard_randomness


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """The function that applies `func` to each entry along `in_dims`, and stacks the results along `out_dims`.

    None among the dimensions marks a value that is not mapped. `chunk_size` bounds how many entries run at once.
    """
    if randomness not in _RANDOMNESS:
        raise RuntimeError(f"vmap: randomness must be one of {', '.join(_RANDOMNESS)}, not {randomness!r}.")
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"vmap: chunk_size must be None or positive, not {chunk_size}.")

    @functools.wraps(func)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree_flatten(args)
        batches = {}
        for position, (x, dim) in enumerate(zip(leaves, _dims_for(in_dims, args, "in_dims"), strict=True)):
            if dim is not None:
                if not isinstance(x, Tensor) or not -x.ndim <= dim < x.ndim:
                    found = f"a tensor of shape {tuple(x.shape)}" if isinstance(x, Tensor) else f"a {type(x).__name__}"
                    raise ValueError(f"vmap: {found} has no dimension {dim} to map over. Use None for it in in_dims.")
                batches[position] = x.movedim(dim, 0)
        sizes = {len(x) for x in batches.values()}
        if len(sizes) != 1:
            raise ValueError(f"vmap: expected mapped inputs of one size, but the sizes are {sorted(sizes)}.")
        total, chunks, state = sizes.pop(), [], danlu.get_rng_state() if randomness == "same" else None
        for start in range(0, max(total, 1), size := chunk_size or max(total, 1)):
            if state is not None:
                danlu.set_rng_state(state)
            parts = {position: x[start : start + size] for position, x in batches.items()}
            level = Level(min(size, total - start), randomness)
            try:
                with switched(interceptors=(*local.mode.interceptors, _random_guard(level))):
                    examples = {position: enter(part, level) for position, part in parts.items()}
                    entered = {position: example._edge for position, example in examples.items()}
                    arguments = tree_unflatten([examples.get(p, x) for p, x in enumerate(leaves)], structure)
                    result = func(*arguments, **kwargs)
                    for position, example in examples.items():
                        if example._edge is not entered[position] and local.mode.grad:
                            _pass_on_write(example, parts[position], level)
                    outputs, shape = tree_flatten(result)
                    dims = _dims_for(out_dims, result, "out_dims")
                    chunks.append(list(_unmapped(outputs, dims, level, list(parts.values()))))
            finally:
                level.running = False
        columns = zip(zip(*chunks, strict=True), dims, strict=True)
        return tree_unflatten([p[0] if dim is None or len(p) == 1 else danlu.cat(p, dim) for p, dim in columns], shape)

    return mapped


def _pass_on_write(example: Tensor, part: Tensor, level: Level) -> None:
    """The function has written to an input. Give the caller's tensor that history too."""
    check_writable(part)
    rewrite_history(part, leave(example, level)._edge, keeps_old=False)


def _unmapped(outputs: Sequence[Any], dims: Sequence[int | None], level: Level, inputs: list[Tensor]) -> Iterator[Any]:
    """What shares memory with an input or another output stays a view, so that later writes reach both histories."""
    owners = list(inputs)
    for y, dim in zip(outputs, dims, strict=True):
        batched = isinstance(y, Tensor) and level.axis in axes_of(y._spec.device)
        if dim is None:
            if batched:
                raise ValueError("vmap: out_dims is None for an output that depends on a mapped input.")
            yield y
        elif not isinstance(y, Tensor):
            raise ValueError(f"vmap: the function must return tensors, not a {type(y).__name__}.")
        elif not batched:
            yield y.expand(level.axis.size, *y.shape).movedim(0, dim)
        else:
            whole = leave(y, level)
            shared = sum(isinstance(other, Tensor) and other._clock is y._clock for other in outputs) > 1
            if not _becomes_view(whole, owners) and shared:
                owners.append(leave(y if y._base is None else y._base, level))
                _becomes_view(whole, owners)
            yield whole.movedim(0, dim)


def _becomes_view(whole: Tensor, owners: Sequence[Tensor]) -> bool:
    for x in owners:
        if whole._clock is x._clock and whole.requires_grad == x.requires_grad and join_storage(whole, x):
            whole._origin = x._origin or (x, x._edge)
            return True
    return False

"""One copy of a model in each process, kept equal by averaging the gradients."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import danlu
from danlu._core.tensor import Tensor
from danlu.distributed import ProcessGroup
from danlu.distributed._groups import membership
from danlu.distributed._operands import spread, sum_over
from danlu.distributed.algorithms.join import Join, Joinable, JoinHook
from danlu.nn.modules.batchnorm import SyncBatchNorm
from danlu.nn.modules.module import Module
from danlu.nn.modules.sparse import Embedding, EmbeddingBag
from danlu.nn.parallel._buckets import Reducer
from danlu.nn.parameter import is_lazy
from danlu.utils._pytree import tree_map_only

if TYPE_CHECKING:
    from typing_extensions import Self

    from danlu._graph.explanation import Explanation

__all__ = ["DistributedDataParallel"]

_NAME = "DistributedDataParallel"


class DistributedDataParallel(Module, Joinable):
    """Runs `module`, and averages its gradients over the ranks during the backward pass.

    All ranks start from the parameters and buffers of rank 0, and take its buffers again before each step, unless
    `forward_sync_buffers` is False; with `broadcast_buffers=False` they never take them. Gradients travel in buckets of
    about `bucket_cap_mb` MiB, 25 by default; with `gradient_as_bucket_view`, `.grad` lies in the bucket. If a step may
    leave parameters out, pass `find_unused_parameters`, or `static_graph` if it is always the same ones. The rows of a
    `ShardedEmbedding` stay where they are. Inputs are moved to the one device in `device_ids`. As in PyTorch,
    `output_device`, `dim` and `check_reduction` change nothing.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        *,
        mixed_precision: None = None,
        device_mesh: None = None,
        forward_sync_buffers: bool | None = None,
    ) -> None:
        super().__init__()
        if mixed_precision is not None or device_mesh is not None:
            raise NotImplementedError(
                f"{_NAME}: there is no mixed_precision or device_mesh. Use autocast, or process_group."
            )
        if not isinstance(module, Module):
            raise TypeError(f"{_NAME}: expected a module, but got a {type(module).__name__}.")
        self.module, self.process_group = module, membership(process_group)
        self._shares_buffers = forward_sync_buffers is not None or broadcast_buffers is None or broadcast_buffers
        self.broadcast_buffers = self._shares_buffers if forward_sync_buffers is None else forward_sync_buffers
        self.find_unused_parameters = find_unused_parameters
        self.gradient_as_bucket_view, self.static_graph = gradient_as_bucket_view, static_graph
        self.bucket_bytes_cap = int((25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20)
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        self._divides_by_all = True

        if lazy := [name for name, parameter in module.named_parameters() if is_lazy(parameter)]:
            raise RuntimeError(f"{_NAME}: {lazy[0]} has no shape yet. Run the module on one batch first.")
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise RuntimeError(f"{_NAME} is not needed for a module without a parameter that requires a gradient.")
        for name, parameter in module.named_parameters():
            parts, ranks = getattr(parameter, "_shard", [math.inf])[-1], self.process_group.size()
            if parts < ranks and name not in self.parameters_to_ignore:
                raise RuntimeError(
                    f"{_NAME}: the rows of {name} are shared out among {parts} of its {ranks} ranks, so their copies "
                    "would drift apart. Make the ShardedEmbedding after init_process_group(), with the same group."
                )
        self.device = next(module.parameters()).device
        if device_ids and (len(device_ids) > 1 or self.device.type == "cpu"):
            raise ValueError(
                f"{_NAME}: device_ids may name the one GPU that the module is on, but is {list(device_ids)} for a "
                f"module on '{self.device}'. Leave it out."
            )
        self.device_ids, self.output_device, self.dim = device_ids or None, output_device, dim
        if init_sync:
            self._compare_models()
            self._spread_state(0)
        self._make_reducer()

    def _copied(self, named: Iterator[tuple[str, Any]]) -> dict[str, Tensor]:
        """Those tensors of which every rank has a copy."""
        return {name: x for name, x in named if name not in self.parameters_to_ignore and not hasattr(x, "_shard")}

    def _shared_buffers(self) -> dict[str, Tensor]:
        return self._copied(self.module.named_buffers()) if self._shares_buffers else {}

    def _compare_models(self) -> None:
        tensors = self._copied(self.module.named_parameters()) | self._shared_buffers()
        lines = [
            f"{name} is {tuple(x.shape)} of {x.dtype}{', trained' * x.requires_grad}" for name, x in tensors.items()
        ]
        lines.append(f"buckets of {self.bucket_bytes_cap} bytes, find_unused_parameters={self.find_unused_parameters}")
        self.process_group._run(f"{_NAME}'s model", details="\n".join(lines))

    def _spread_state(self, root: int) -> None:
        tensors = self._copied(self.module.named_parameters()) | self._shared_buffers()
        spread(self.process_group, list(tensors.values()), root, f"{_NAME}'s weights")

    def _spread_buffers(self, root: int) -> None:
        # Through `.data`: an earlier forward pass may have saved a buffer for a backward pass that is still to come.
        if self.broadcast_buffers:
            spread(self.process_group, [x.data for x in self._shared_buffers().values()], root, f"{_NAME}'s buffers")

    def _make_reducer(self) -> None:
        parts = list(self.module.modules())
        owners = Counter(id(parameter) for part in parts for parameter in part.parameters(recurse=False))
        tables = [part.weight for part in parts if isinstance(part, Embedding | EmbeddingBag) and part.sparse]
        finds_unused = self.find_unused_parameters or self.static_graph
        # With unused parameters, ranks fill a bucket at different times: before or after a layer's own collective.
        talkative = any(isinstance(part, SyncBatchNorm) for part in parts) or any(
            hasattr(parameter, "_shard") for parameter in self.module.parameters()
        )
        self.reducer = Reducer(
            self.process_group,
            {name: x for name, x in self._copied(self.module.named_parameters()).items() if x.requires_grad},
            {id(table) for table in tables if owners[id(table)] == 1},
            self.bucket_bytes_cap,
            finds_unused=finds_unused,
            static=self.static_graph,
            shares_memory=self.gradient_as_bucket_view,
            overlaps=not (finds_unused and talkative),
        )

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """The buckets follow a change of dtype or device."""

        def kinds() -> list[Any]:
            return [(id(x), x.dtype, x.device) for x in self.module.parameters()]

        before, result = kinds(), super()._apply(*args, **kwargs)
        if kinds() != before:
            self.device = next(self.module.parameters()).device
            self._make_reducer()
        return result

    def _set_static_graph(self) -> None:
        """The spelling of `static_graph=True` in older scripts."""
        self.static_graph = True
        self._make_reducer()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in ("reducer", "_join")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.process_group = membership(self.process_group)
        self._make_reducer()

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        averages = danlu.is_grad_enabled() and self.require_backward_grad_sync
        if averages:
            self.reducer.arm()
        Join.notify_join_context(self)
        if self._join is not None:
            self._share_plan(self._join, self.require_forward_param_sync, averages)
        elif self.require_forward_param_sync:
            self._spread_buffers(0)
        if self.require_forward_param_sync != averages:
            self.require_forward_param_sync = averages
        if self.device_ids:
            inputs, kwargs = tree_map_only(Tensor, lambda x: x.to(self.device), (inputs, kwargs))
        return self.module(*inputs, **kwargs)

    def _share_plan(self, join: Join, spreads: bool, averages: bool) -> bool:
        """Tell the ranks without a batch what this step does, and begin it. Returns whether it will average."""
        plan = danlu.tensor([spreads, averages], device="cpu")
        spreads, averages = sum_over(self.process_group, plan, f"{_NAME}'s plan for a step").tolist()
        self.reducer.divisor = self.process_group.size() if self._divides_by_all else len(join._working)
        if spreads:
            self._spread_buffers(join._working[-1])
        return bool(averages)

    def hybridize(self, active: bool = True, *, memory_budget: int | None = None) -> Self:
        """Hybridizes the module within, since this wrapper has to see each forward pass."""
        self.module.hybridize(active, memory_budget=memory_budget)
        return self

    def explain(self) -> Explanation:
        return self.module.explain() if self._compiled_call_impl is None else super().explain()

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Forward passes in here let their gradients add up on each rank. The next step outside averages the sums."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def join(
        self, divide_by_initial_world_size: bool = True, enable: bool = True, throw_on_early_termination: bool = False
    ) -> Join:
        """A context for a loop in which ranks have different numbers of batches.

        A rank that has run out adds zeros to each average, which is taken over all ranks or, without
        `divide_by_initial_world_size`, over those at work. At the end all get the weights of the last to finish.
        """
        return Join(
            [self], enable, throw_on_early_termination, divide_by_initial_world_size=divide_by_initial_world_size
        )

    def join_hook(self, **kwargs: Any) -> JoinHook:
        self._divides_by_all = kwargs.get("divide_by_initial_world_size", True)
        return _StandIn(self)

    @property
    def join_device(self) -> danlu.device:
        return self.device

    @property
    def join_process_group(self) -> ProcessGroup:
        return self.process_group

    def register_comm_hook(self, state: object, hook: Any) -> None:
        raise NotImplementedError(f"{_NAME}: communication hooks are not implemented. Gradients are always averaged.")

    def _get_ddp_logging_data(self) -> dict[str, Any]:
        """Lightning reads this when it has finished."""
        return {"rank": self.process_group.rank(), "world_size": self.process_group.size()}

    @staticmethod
    def _set_params_and_buffers_to_ignore_for_model(
        module: Module, params_and_buffers_to_ignore: Collection[str]
    ) -> None:
        module._ddp_params_and_buffers_to_ignore = params_and_buffers_to_ignore


class _StandIn(JoinHook):
    def __init__(self, model: DistributedDataParallel) -> None:
        self.model = model
        self.own_grads: list[tuple[Tensor, Tensor | None]] | None = None

    def main_hook(self) -> None:
        model = self.model
        assert model._join is not None
        if self.own_grads is None:
            self.own_grads = [
                (p, None if p.grad is None else p.grad.clone()) for p in model.reducer.parameters.values()
            ]
        model.require_forward_param_sync = averages = model._share_plan(model._join, False, False)
        if averages:
            model.reducer.stand_in()

    def post_hook(self, is_last_joiner: bool) -> None:
        model, group = self.model, self.model.process_group
        for parameter, grad in self.own_grads or ():
            parameter.grad = grad
        model.reducer.divisor = group.size()
        last = danlu.tensor(group.rank() if is_last_joiner else -1, device="cpu")
        model._spread_state(int(sum_over(group, last, f"{_NAME}'s last rank", danlu.distributed.ReduceOp.MAX)))

"""The wrapper that scripts put round a model in case there are several GPUs."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import danlu
from danlu.nn.modules.module import Module
from danlu.nn.parallel.replicate import replicate
from danlu.nn.parallel.scatter_gather import _device, gather, scatter_kwargs

__all__ = ["DataParallel", "data_parallel"]

_M = TypeVar("_M", bound=Module)


class DataParallel(Module, Generic[_M]):
    """Cuts a batch along `dim`, runs a copy of `module` on each of `device_ids`, and joins the results.

    The gradients are those of one device. Without a GPU it runs `module` as it is. Saved keys start with "module.".
    """

    def __init__(
        self, module: _M, device_ids: Sequence[Any] | None = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module, self.dim = module, dim
        gpus = range(danlu.cuda.device_count())
        self.device_ids: list[Any] = list(device_ids or gpus) if gpus else []
        self.output_device = next(iter(self.device_ids), None) if output_device is None else output_device
        if len(self.device_ids) == 1:
            module.to(_device(self.device_ids[0]))

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if not self.device_ids:
            return self.module(*inputs, **kwargs)
        home = _device(self.device_ids[0])
        for x in itertools.chain(self.module.parameters(), self.module.buffers()):
            if x.device.type != home.type or home.index not in (None, x.device.index):
                raise RuntimeError(
                    f"DataParallel: the module must be on '{home}', the first of device_ids, but a tensor of it is on "
                    f"'{x.device}'. Move it with .to('{home}')."
                )
        positional, named = scatter_kwargs(inputs, kwargs, self.device_ids, self.dim)
        if len(self.device_ids) == 1:
            return self.module(*positional[0], **named[0])
        replicas = replicate(self.module, self.device_ids[: len(positional)])
        outputs = []  # one thread queues the work of each GPU in turn, and waits for none
        for name, replica, args, options in zip(self.device_ids, replicas, positional, named, strict=False):
            with danlu.cuda.device(place if (place := _device(name)).type == "cuda" else -1):
                outputs.append(replica(*args, **options))
        return gather(outputs, self.output_device, self.dim)


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Sequence[Any] | None = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    """One call of `DataParallel(module)`."""
    arguments = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    return DataParallel(module, device_ids, output_device, dim)(*arguments, **(module_kwargs or {}))

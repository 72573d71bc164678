"""Short-lived copies of a module on other devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from danlu.nn.modules._members import KINDS
from danlu.nn.modules.module import Module
from danlu.nn.parallel.scatter_gather import _device

__all__ = ["replicate"]

_M = TypeVar("_M", bound=Module)


def replicate(network: _M, devices: Sequence[Any], detach: bool = False) -> list[_M]:
    """A copy for each device, whose gradients flow back to `network` unless `detach`.

    The first shares the buffers of `network` if it is on their device. What the others write to theirs is dropped.
    """
    return [_replica(network, _device(device), detach, own_buffers=number > 0) for number, device in enumerate(devices)]


def _replica(network: _M, device: Any, detach: bool, own_buffers: bool) -> _M:
    copies: dict[int, Any] = {id(None): None}
    for parameter in network.parameters():
        copies[id(parameter)] = (parameter.detach() if detach else parameter).to(device)
    for buffer in network.buffers():
        copies[id(buffer)] = buffer.to(device, copy=own_buffers)
    copies.update({id(module): object.__new__(type(module)) for module in network.modules()})
    for module in network.modules():
        tables = {kind: {name: copies[id(x)] for name, x in vars(module)[kind].items()} for kind in KINDS}
        Module.__setstate__(copies[id(module)], Module.__getstate__(module) | tables)
    replica: _M = copies[id(network)]
    return replica

"""A solver file as an optimizer and a schedule."""

import functools
import math
from collections.abc import Callable
from typing import Any

from danlu import nn, optim
from danlu.caffe._files import PathLike, Prototxt
from danlu.caffe._net import Net
from danlu.caffe._schema import choice
from danlu.optim.lr_scheduler import LambdaLR

_METHODS: dict[str, Callable[[Any, Any], optim.Optimizer]] = {
    "SGD": lambda groups, s: optim.SGD(groups, s.base_lr, momentum=s.momentum),
    "NESTEROV": lambda groups, s: optim.SGD(groups, s.base_lr, momentum=s.momentum, nesterov=s.momentum > 0),
    "ADAGRAD": lambda groups, s: optim.Adagrad(groups, s.base_lr, eps=s.delta),
    "RMSPROP": lambda groups, s: optim.RMSprop(groups, s.base_lr, alpha=s.rms_decay, eps=s.delta),
    "ADADELTA": lambda groups, s: optim.Adadelta(groups, s.base_lr, rho=s.momentum, eps=s.delta),
    "ADAM": lambda groups, s: optim.Adam(groups, s.base_lr, betas=(s.momentum, s.momentum2), eps=s.delta),
}
# The fields that each policy needs, and the factor on the rate at iteration t.
_POLICIES: dict[str, tuple[tuple[str, ...], Callable[..., float]]] = {
    "fixed": ((), lambda t: 1.0),
    "step": (("gamma", "stepsize"), lambda t, gamma, size: gamma ** (t // size)),
    "multistep": (("gamma", "stepvalue"), lambda t, gamma, steps: gamma ** sum(t >= step for step in steps)),
    "exp": (("gamma",), lambda t, gamma: gamma**t),
    "inv": (("gamma", "power"), lambda t, gamma, power: (1 + gamma * t) ** -power),
    "poly": (("power", "max_iter"), lambda t, power, last: max(1 - t / last, 0) ** power),
    "sigmoid": (("gamma", "stepsize"), lambda t, gamma, middle: (1 + math.tanh(gamma * (t - middle) / 2)) / 2),
}


def load_solver(solver: PathLike, net: Net) -> tuple[optim.Optimizer, LambdaLR]:
    """The optimizer of a solver file for `net`, and its schedule, which steps once after each iteration.

    Parameters are grouped by their `lr_mult` and `decay_mult`, and an `lr_mult` of 0 freezes one.
    """
    file = Prototxt(solver)
    settings = file.parse("Solver")

    def located(field: str, problem: str) -> str:
        return file.at(next(iter(file.lines_of(field)), None), problem)

    method = settings.type.upper() or choice(settings, "solver_type")
    if method not in _METHODS:
        raise ValueError(located("type", f"the type {settings.type!r} is none of {', '.join(_METHODS)}."))
    if not settings.HasField("base_lr"):
        raise ValueError(located("base_lr", "a solver needs a base_lr."))
    if settings.lr_policy not in _POLICIES:
        raise ValueError(located("lr_policy", f"lr_policy is {settings.lr_policy!r}, none of {', '.join(_POLICIES)}."))
    if settings.momentum and method in ("ADAGRAD", "RMSPROP"):
        raise ValueError(located("momentum", f"{method} takes no momentum."))
    if settings.regularization_type != "L2":
        raise NotImplementedError(located("regularization_type", "only L2 is implemented. Add another to the loss."))
    if settings.iter_size != 1:
        raise NotImplementedError(located("iter_size", "remove iter_size, and average that many batches in your loop."))
    fields = _POLICIES[settings.lr_policy][0]
    if missing := [name for name in fields if not getattr(settings, name)]:
        raise ValueError(located("lr_policy", f"the policy {settings.lr_policy!r} needs {' and '.join(missing)}."))
    for field, value in settings.ListFields():
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(located(field.name, f"{field.name} is {value}."))
        if field.name in fields and field.name in ("stepsize", "max_iter") and value < 0:
            raise ValueError(located(field.name, f"{field.name} cannot be negative."))
    try:
        optimizer = _METHODS[method](_groups(net, settings), settings)
    except ValueError as error:
        raise ValueError(file.at(None, str(error))) from error
    if settings.clip_gradients >= 0:
        optimizer.register_step_pre_hook(functools.partial(_clip, settings.clip_gradients))
    values = [[*settings.stepvalue] if name == "stepvalue" else getattr(settings, name) for name in fields]
    return optimizer, LambdaLR(optimizer, functools.partial(_factor, settings.lr_policy, values))


def _groups(net: Net, settings: Any) -> list[dict[str, Any]]:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in net.named_parameters():
        multipliers = net._multipliers.get(name, (1.0, 1.0))
        if not multipliers[0]:
            parameter.requires_grad = False
        if parameter.requires_grad:
            groups.setdefault(multipliers, []).append(parameter)
    return [
        {"params": parameters, "lr": settings.base_lr * rate, "weight_decay": settings.weight_decay * decay}
        for (rate, decay), parameters in groups.items()
    ]


def _factor(policy: str, values: list[Any], iteration: int) -> float:
    return _POLICIES[policy][1](iteration, *values)


def _clip(limit: float, optimizer: optim.Optimizer, *arguments: Any) -> None:
    nn.utils.clip_grad_norm_([parameter for group in optimizer.param_groups for parameter in group["params"]], limit)

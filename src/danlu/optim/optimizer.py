"""The base class of optimizers: parameter groups, state, hooks and checkpoints."""

import copy
import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from danlu._core.hooks import RemovableHandle, add_hook
from danlu._core.modes import local
from danlu._core.tensor import Tensor
from danlu._core.watching import watcher, watchers

if TYPE_CHECKING:
    from danlu._graph.facts import Facts

__all__ = ["Optimizer", "register_optimizer_step_post_hook", "register_optimizer_step_pre_hook"]

ParamGroup: TypeAlias = dict[str, Any]
StateDict: TypeAlias = dict[str, Any]
ParamsT: TypeAlias = Iterable[Tensor] | Iterable[ParamGroup] | Iterable[tuple[str, Tensor]]
_Hook: TypeAlias = Callable[..., Any]


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


required = _Required()  # As a default, it makes each parameter group give its own value.

_global_optimizer_pre_hooks: OrderedDict[int, _Hook] = OrderedDict()
_global_optimizer_post_hooks: OrderedDict[int, _Hook] = OrderedDict()


def register_optimizer_step_pre_hook(hook: _Hook) -> RemovableHandle:
    """Like `Optimizer.register_step_pre_hook`, for every optimizer."""
    return add_hook(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: _Hook) -> RemovableHandle:
    """Like `Optimizer.register_step_post_hook`, for every optimizer."""
    return add_hook(_global_optimizer_post_hooks, hook)


def _with_hooks(step: _Hook) -> _Hook:
    @functools.wraps(step)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        self = args[0]
        self._opt_called = True
        if (recorder := local.mode.recorder) is not None:
            recorder.repairs.watch_state(getattr(self, "state", None))
        if watchers and (own := watcher()) is not None:
            own.depend_on(self)
            own.depend_on_groups(self.param_groups)
        # A wrapper round another optimizer may skip the constructor, and then it has no hooks of its own.
        before, after = (getattr(self, name, None) for name in _STEP_HOOK_TABLES)
        listening = before or after or _global_optimizer_pre_hooks or _global_optimizer_post_hooks
        if not listening or before is None or after is None or self._in_step:
            return step(*args, **kwargs)
        for hook in (*_global_optimizer_pre_hooks.values(), *before.values()):
            replaced = hook(self, args, kwargs)
            if replaced is not None:
                if not isinstance(replaced, tuple) or len(replaced) != 2:
                    raise RuntimeError(f"a step pre-hook must return None or (args, kwargs), but returned {replaced!r}")
                args, kwargs = replaced
        self._in_step = True  # A call of super().step() must not run the hooks again.
        try:
            loss = step(*args, **kwargs)
        finally:
            self._in_step = False
        for hook in (*after.values(), *_global_optimizer_post_hooks.values()):
            hook(self, args, kwargs)
        return loss

    return hooked


_STEP_HOOK_TABLES = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")


class Optimizer:
    """Base class of optimizers. A subclass implements `step`.

    `params` holds tensors, (name, tensor) pairs, or groups: dicts with "params" and the settings that differ from
    `defaults`. `state` maps each parameter to what the optimizer remembers about it.
    """

    OptimizerPreHook: TypeAlias = _Hook
    OptimizerPostHook: TypeAlias = _Hook

    _in_step = False

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            raise TypeError(
                f"{type(self).__name__}: params must be an iterable of tensors or of dicts, but got "
                f"{type(params).__name__}. Pass model.parameters() or [tensor]."
            )
        entries: list[Any] = list(params)
        if not entries:
            raise ValueError(
                f"{type(self).__name__} got an empty parameter list. A generator such as model.parameters() can "
                "be read only once, and layers kept in a plain list need nn.ModuleList."
            )
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[ParamGroup] = []
        self._make_hook_tables()
        for group in entries if isinstance(entries[0], dict) else [{"params": entries}]:
            self.add_param_group(group)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if callable(step := vars(cls).get("step")):
            cls.step = _with_hooks(step)  # type: ignore[method-assign]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters once. `closure`, if given, recomputes the gradients and its loss is returned."""
        raise NotImplementedError(f"{type(self).__name__} does not implement step()")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every gradient, or fill it with zeros. A step skips a parameter whose gradient is None."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if set_to_none:
                    parameter.grad = None
                elif (grad := parameter.grad) is not None:
                    (grad.requires_grad_(False) if grad.grad_fn is None else grad.detach_()).zero_()

    def add_param_group(self, param_group: ParamGroup) -> None:
        """Optimize more parameters, with settings of their own."""
        owner = type(self).__name__
        if not isinstance(param_group, dict):
            raise TypeError(f"{owner}: a parameter group must be a dict, but got {type(param_group).__name__}")
        if "params" not in param_group:
            raise KeyError(f"{owner}: a parameter group needs the key 'params', but has only {list(param_group)}")
        names, tensors = _read_parameters(owner, param_group["params"])
        if self.param_groups and tensors and bool(names) != ("param_names" in self.param_groups[0]):
            raise ValueError(f"{owner}: either all parameter groups name their parameters, or none does")
        if any(id(p) in known for known in [set(map(id, self._parameters()))] for p in tensors):
            raise ValueError(f"{owner}: some parameters appear in more than one parameter group")
        for name, default in self.defaults.items():
            if default is required and name not in param_group:
                raise ValueError(f"{owner}: the parameter group needs a value for {name}, which has no default")
        param_group.update({"params": tensors, "param_names": names} if names else {"params": tensors})
        param_group.update({name: value for name, value in self.defaults.items() if name not in param_group})
        self._check_group(param_group)
        self.param_groups.append(param_group)

    def state_dict(self) -> StateDict:
        """The state and the groups, with each parameter replaced by its position. The tensors are not copied."""
        for hook in self._optimizer_state_dict_pre_hooks.values():
            hook(self)
        numbers: dict[int, int] = {}
        for position, parameter in enumerate(self._parameters()):
            numbers.setdefault(id(parameter), position)
        state = {numbers[id(key)] if isinstance(key, Tensor) else key: value for key, value in self.state.items()}
        groups = [
            {name: value for name, value in group.items() if name != "params"}
            | {"params": [numbers[id(p)] for p in group["params"]]}
            for group in self.param_groups
        ]
        return self._through(self._optimizer_state_dict_post_hooks, {"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Restore a copy of what `state_dict` returned. Parameters are matched by position."""
        saved = self._through(self._optimizer_load_state_dict_pre_hooks, dict(state_dict))
        if not {"state", "param_groups"} <= saved.keys():
            raise KeyError(
                f"an optimizer's state has the keys 'state' and 'param_groups', but this has {list(saved)[:8]}"
            )
        groups = copy.deepcopy(saved["param_groups"])
        theirs, ours = ([len(group["params"]) for group in side] for side in (groups, self.param_groups))
        if theirs != ours:
            raise ValueError(
                f"{type(self).__name__}.load_state_dict: the saved groups hold {theirs} parameters, but this "
                f"optimizer's hold {ours}. Build it from the same parameters, in the same groups."
            )
        owners = dict(zip((number for group in groups for number in group["params"]), self._parameters(), strict=True))
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in saved["state"].items():
            state[owners.get(key, key)] = _placed_like(owners[key], value) if key in owners else value
        for group, current in zip(groups, self.param_groups, strict=True):
            group["params"] = current["params"]
            if "param_names" in current:
                group.setdefault("param_names", current["param_names"])
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in self._optimizer_load_state_dict_post_hooks.values():
            hook(self)

    def register_step_pre_hook(self, hook: _Hook) -> RemovableHandle:
        """Call hook(optimizer, args, kwargs) before each step. It may return new (args, kwargs)."""
        return add_hook(self._optimizer_step_pre_hooks, hook)

    def register_step_post_hook(self, hook: _Hook) -> RemovableHandle:
        """Call hook(optimizer, args, kwargs) after each step."""
        return add_hook(self._optimizer_step_post_hooks, hook)

    def register_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call hook(optimizer) before `state_dict` reads the state."""
        return add_hook(self._optimizer_state_dict_pre_hooks, hook, prepend=prepend)

    def register_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call hook(optimizer, state_dict) on the result of `state_dict`. It may return another."""
        return add_hook(self._optimizer_state_dict_post_hooks, hook, prepend=prepend)

    def register_load_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call hook(optimizer, state_dict) on a shallow copy of what is to be loaded. It may return another."""
        return add_hook(self._optimizer_load_state_dict_pre_hooks, hook, prepend=prepend)

    def register_load_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call hook(optimizer) after `load_state_dict`."""
        return add_hook(self._optimizer_load_state_dict_post_hooks, hook, prepend=prepend)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("defaults", "state", "param_groups")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_optimizer_step_pre_hooks" not in vars(self):
            self._make_hook_tables()

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for index, group in enumerate(self.param_groups):
            settings = [f"    {name}: {group[name]}" for name in sorted(group.keys() - {"params"})]
            lines += [*[""] * bool(index), f"Parameter Group {index}", *settings]
        return "\n".join([*lines, ")"])

    def _check_group(self, group: ParamGroup) -> None:
        """Raise if a group's settings or parameters do not suit this optimizer."""

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _add_facts(self, facts: "Facts") -> None:
        """What a replayed step relies on. The settings are not among it: a replay reads them afresh."""
        owner = type(self).__name__
        facts.add_object(self)
        facts.add_groups(self.param_groups)
        facts.add_functions(
            self.step, *[hook for name in _STEP_HOOK_TABLES for hook in getattr(self, name, {}).values()]
        )
        facts.add_contents(self.state, f"the state of {owner}")
        for group in self.param_groups:
            facts.add_contents(group["params"], f"the parameters of {owner}")
        for state in self.state.values():
            if isinstance(state, dict):
                facts.add_contents(state, f"the state of {owner}")

    def _make_hook_tables(self) -> None:
        self._opt_called = False  # Schedulers warn when they are stepped first.
        self._optimizer_step_pre_hooks: OrderedDict[int, _Hook] = OrderedDict()
        self._optimizer_step_post_hooks: OrderedDict[int, _Hook] = OrderedDict()
        self._optimizer_state_dict_pre_hooks: OrderedDict[int, _Hook] = OrderedDict()
        self._optimizer_state_dict_post_hooks: OrderedDict[int, _Hook] = OrderedDict()
        self._optimizer_load_state_dict_pre_hooks: OrderedDict[int, _Hook] = OrderedDict()
        self._optimizer_load_state_dict_post_hooks: OrderedDict[int, _Hook] = OrderedDict()

    def _through(self, hooks: OrderedDict[int, _Hook], state_dict: StateDict) -> StateDict:
        for hook in hooks.values():
            changed = hook(self, state_dict)
            state_dict = state_dict if changed is None else changed
        return state_dict


def _read_parameters(owner: str, params: Any) -> tuple[list[str], list[Tensor]]:
    """The names, if they were given, and the tensors of one group."""
    if isinstance(params, set):
        raise TypeError(
            f"{owner}: a set of parameters changes its order between runs, which breaks checkpoints. Use a list."
        )
    entries = [params] if isinstance(params, Tensor) else list(params)
    names = [entry[0] for entry in entries if isinstance(entry, tuple)]
    tensors = [entry[1] if isinstance(entry, tuple) else entry for entry in entries]
    if 0 < len(names) < len(tensors):
        raise ValueError(f"{owner}: either all parameters of a group have names, or none has")
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"{owner} can only optimize tensors, but one of the parameters is a {type(tensor).__name__}"
            )
        if not (tensor.is_leaf or tensor.retains_grad):
            raise ValueError(
                f"{owner} can't optimize a non-leaf tensor: one of shape {tuple(tensor.shape)} is the result of an "
                "operation. Use tensor.detach().requires_grad_()."
            )
    if len(set(map(id, tensors))) < len(tensors):
        warnings.warn(
            f"{owner}: a group holds duplicate parameters, which are updated once for each entry", stacklevel=4
        )
    return names, tensors


def _placed_like(parameter: Tensor, value: Any, name: object = None) -> Any:
    """A copy of saved state on the parameter's device and in its float type. A step count stays as it is."""
    if isinstance(value, Tensor):
        if name == "step":
            return value.detach().clone()
        dtype = parameter.dtype if parameter.is_floating_point() else value.dtype
        return value.detach().to(parameter.device, dtype, copy=True)
    if isinstance(value, dict):
        return {key: _placed_like(parameter, item, key) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_placed_like(parameter, item) for item in value)
    return value

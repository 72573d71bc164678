"""`Module`, the base of every layer and model."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import danlu
from danlu._core.hooks import RemovableHandle, add_hook
from danlu._core.tensor import Tensor
from danlu._core.watching import watcher, watchers
from danlu.nn.modules import _conversion, _state
from danlu.nn.modules._error_path import add_path
from danlu.nn.modules._global_hooks import (
    Hook,
    Hooks,
    Marks,
    _global_backward_hooks,
    _global_backward_pre_hooks,
    _global_forward_hooks,
    _global_forward_pre_hooks,
    _has_any_global_hook,
    register_module_backward_hook,
    register_module_buffer_registration_hook,
    register_module_forward_hook,
    register_module_forward_pre_hook,
    register_module_full_backward_hook,
    register_module_full_backward_pre_hook,
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)
from danlu.nn.modules._hooked_call import call_with_hooks
from danlu.nn.modules._members import KINDS, adopt, plain_attributes
from danlu.nn.modules._printing import _addindent, outline
from danlu.nn.modules._state import _IncompatibleKeys, _WrappedHook
from danlu.nn.modules._tree import Tree

if TYPE_CHECKING:
    from typing_extensions import Self

    from danlu._graph.compiled import Compiled
    from danlu._graph.explanation import Explanation
    from danlu._graph.facts import Facts

__all__ = [
    "Module",
    "_IncompatibleKeys",
    "_WrappedHook",
    "_addindent",
    "_has_any_global_hook",
    "register_module_backward_hook",
    "register_module_buffer_registration_hook",
    "register_module_forward_hook",
    "register_module_forward_pre_hook",
    "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook",
    "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]

_EXTRA_STATE_KEY_SUFFIX = _state.EXTRA_STATE
_HOOK_TABLES = (
    "_backward_pre_hooks",
    "_backward_hooks",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


def _forward_unimplemented(self: Module, *args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError(f"{self._get_name()} was called, but has no forward() method.")


def _fresh_attributes() -> dict[str, Any]:
    tables: dict[str, Any] = {name: OrderedDict() for name in _HOOK_TABLES}
    return {"training": True, "_non_persistent_buffers_set": set(), "_is_full_backward_hook": None, **tables}


class Module(Tree):
    """A layer or a model. A subclass assigns its parameters and children in `__init__`, and defines `forward`.

    Call the module itself, not `forward`: that runs its hooks, and an error then names its place in the model.
    """

    training: bool
    forward: Callable[..., Any] = _forward_unimplemented
    call_super_init: bool = False  # true passes the arguments of __init__ on to the next base class
    _version: int = 1  # stored with the state dict, so that a class can still load what it wrote earlier
    _compiled_call_impl: Callable[..., Any] | None = None

    _forward_pre_hooks: Hooks
    _forward_pre_hooks_with_kwargs: Marks
    _forward_hooks: Hooks
    _forward_hooks_with_kwargs: Marks
    _forward_hooks_always_called: Marks
    _backward_pre_hooks: Hooks
    _backward_hooks: Hooks
    _is_full_backward_hook: bool | None
    _state_dict_pre_hooks: Hooks
    _state_dict_hooks: Hooks
    _load_state_dict_pre_hooks: Hooks
    _load_state_dict_post_hooks: Hooks

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            given = ", ".join([*map(repr, args), *(f"{name}=..." for name in kwargs)])
            raise TypeError(f"{self._get_name()}: Module.__init__() takes no arguments, but was given {given}.")
        vars(self).update(_fresh_attributes())
        for kind in KINDS:
            adopt(self, kind, {})
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "_call_impl" in vars(cls) and cls.__call__ is Module.__call__:
            cls.__call__ = Module._wrapped_call_impl  # type: ignore[method-assign]

    # Calling

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        own = self.__dict__
        try:
            if (
                own["_forward_hooks"]
                or own["_forward_pre_hooks"]
                or own["_backward_hooks"]
                or own["_backward_pre_hooks"]
                or _global_forward_hooks
                or _global_forward_pre_hooks
                or _global_backward_hooks
                or _global_backward_pre_hooks
                or "_compiled_call_impl" in own
                or watchers
            ):
                return self._wrapped_call_impl(*args, **kwargs)
            return self.forward(*args, **kwargs) if kwargs else self.forward(*args)
        except Exception as error:
            if "_modules" not in own:
                raise AttributeError(f"{self._get_name()}.__init__ must call super().__init__().") from None
            add_path(error, _CALL)
            raise

    def _wrapped_call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        if watchers and (own := watcher()) is not None:
            own.depend_on(self)
        return (self._compiled_call_impl or self._call_impl)(*args, **kwargs)

    def _call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        return call_with_hooks(self, args, kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Run later calls through `danlu.compile`, which takes these arguments."""
        self._compiled_call_impl = danlu.compile(self._call_impl, *args, **kwargs)

    def hybridize(self, active: bool = True, *, memory_budget: int | None = None) -> Self:
        """Run later calls through `danlu.hybridize`, or with `active=False` eagerly again."""
        if active:
            self._compiled_call_impl = danlu.hybridize(self._call_impl, memory_budget=memory_budget)
        else:
            vars(self).pop("_compiled_call_impl", None)
        return self

    def explain(self) -> Explanation:
        """Print the kernels of the latest call, after `compile()` or `hybridize()`."""
        explain = getattr(self._compiled_call_impl, "explain", None)
        if explain is None:
            raise RuntimeError(f"explain: this {self._get_name()} runs eagerly. Call its hybridize() or compile().")
        return explain()  # type: ignore[no-any-return]

    def _run_through(self, make: Callable[[Module], Compiled]) -> Module:
        from danlu.nn.modules._compiled import CompiledModule

        return CompiledModule(self, make(self))

    def _add_facts(self, facts: Facts) -> None:
        facts.add_object(self)
        facts.add_functions(self.forward, *self._forward_pre_hooks.values(), *self._forward_hooks.values())
        for kind in KINDS:
            facts.add_contents(vars(self)[kind], f"a member of {self._get_name()}")
        for hooks in (
            _global_forward_hooks,
            _global_forward_pre_hooks,
            _global_backward_hooks,
            _global_backward_pre_hooks,
        ):
            facts.add_contents(hooks, "a global hook")

    # Hooks. Each method returns a handle whose `remove()` undoes it.

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before forward. It may return other arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return both.
        """
        marks = self._forward_pre_hooks_with_kwargs, with_kwargs
        return add_hook(self._forward_pre_hooks, hook, marks, prepend=prepend)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after forward. It may return another output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`. With `always_call` it runs after an error too.
        """
        marks = (self._forward_hooks_with_kwargs, with_kwargs), (self._forward_hooks_always_called, always_call)
        return add_hook(self._forward_hooks, hook, *marks, prepend=prepend)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` before backward enters the module. It may return other gradients."""
        return add_hook(self._backward_pre_hooks, hook, prepend=prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` when backward leaves it. It may return another `grad_input`."""
        return self._add_backward_hook(hook, full=True, prepend=prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """The retired kind of backward hook, which sees only the gradients of the module's last operation."""
        return self._add_backward_hook(hook, full=False, prepend=False)

    def _add_backward_hook(self, hook: Hook, full: bool, prepend: bool) -> RemovableHandle:
        if self._backward_hooks and self._is_full_backward_hook is not full:
            raise RuntimeError(
                f"{self._get_name()} cannot have both kinds of backward hook. Use register_full_backward_hook for all."
            )
        self._is_full_backward_hook = full
        return add_hook(self._backward_hooks, hook, prepend=prepend)

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before the module's state is collected."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` afterwards. It may edit the dict in place."""
        return add_hook(self._state_dict_hooks, _state.InPlaceHook(hook))

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        return add_hook(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, ...)`, with the arguments of `_load_from_state_dict`, before the module loads."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return add_hook(self._load_state_dict_pre_hooks, _WrappedHook(hook, self if with_module else None))

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after the module and its children load. It may edit both lists."""
        return add_hook(self._load_state_dict_post_hooks, hook)

    # State

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        """The parameters and persistent buffers by path. They share the module's memory, and are detached unless
        `keep_vars` is set."""
        return _state.save_tree(self, destination, prefix, keep_vars)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copy saved values into the module; with `assign`, take the saved tensors themselves.

        Returns the missing and the unexpected keys. With `strict`, either kind is an error.
        """
        return _state.load_tree(self, state_dict, strict, assign)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        _state.save_own(self, destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        _state.load_own(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep any picklable value in the state dict."""
        raise RuntimeError(f"{self._get_name()} has no extra state: it does not override get_extra_state().")

    def set_extra_state(self, state: Any) -> None:
        """Take back what `get_extra_state` gave."""
        raise RuntimeError(f"{self._get_name()} has no extra state: it does not override set_extra_state().")

    def __getstate__(self) -> dict[str, Any]:
        state = plain_attributes(self)
        state.pop("_compiled_call_impl", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_fresh_attributes() | vars(self) | state)  # an old pickle may lack some tables
        for kind in KINDS:
            adopt(self, kind, vars(self).get(kind, {}))

    # Modes and gradients

    def train(self, mode: bool = True) -> Self:
        """Put the module and its descendants in training mode, which dropout and batch norm heed."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode must be True or False, but is {mode!r}.")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Leave training mode. Gradients are still recorded: `no_grad` stops that."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradient of every parameter, or fill it with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif (gradient := parameter.grad) is not None:
                (gradient.detach_() if gradient.requires_grad else gradient).zero_()

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every descendant and on the module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Conversion, always in place

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            child._apply(fn)
        _conversion.convert_own(self, fn)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move to a device, a dtype, those of a tensor, or a `memory_format`. Integer tensors keep their dtype."""
        return self._apply(_conversion.converter(*args, **kwargs))

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Give every tensor uninitialised memory on `device`: the way off the meta device."""
        return self._apply(lambda tensor: danlu.empty_like(tensor, device=device), recurse=recurse)

    def cpu(self) -> Self:
        """Move to the CPU."""
        return self._apply(lambda tensor: tensor.cpu())

    def cuda(self, device: Any = None) -> Self:
        """Move to a GPU."""
        return self._apply(lambda tensor: tensor.cuda(device))

    def share_memory(self) -> Self:
        """Move to memory that other processes can map."""
        return self._apply(lambda tensor: tensor.share_memory_())

    def _cast_floats(self, dtype: danlu.dtype) -> Self:
        return self._apply(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)

    def float(self) -> Self:
        """Cast the floating-point tensors to float32."""
        return self._cast_floats(danlu.float32)

    def double(self) -> Self:
        """Cast the floating-point tensors to float64."""
        return self._cast_floats(danlu.float64)

    def half(self) -> Self:
        """Cast the floating-point tensors to float16."""
        return self._cast_floats(danlu.float16)

    def bfloat16(self) -> Self:
        """Cast the floating-point tensors to bfloat16."""
        return self._cast_floats(danlu.bfloat16)

    def type(self, dst_type: Any) -> Self:
        """Cast every tensor, integers too."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    # Printing

    def extra_repr(self) -> str:
        """The settings that are printed between the module's brackets."""
        return ""

    def __repr__(self) -> str:
        return outline(self._get_name(), self.extra_repr(), ((name, repr(m)) for name, m in self._modules.items()))


_CALL = Module.__call__.__code__

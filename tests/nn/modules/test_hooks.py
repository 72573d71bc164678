import pytest
from support.twins import agree, noise

import danlu
from danlu import nn


def scale(library):
    class Scale(library.nn.Module):
        def forward(self, x, other=None, factor=2):
            return (x * factor, "label", x * other) if other is not None else x * factor

    return Scale()


def test_forward_hooks_run_in_pytorchs_order_and_replace_values():
    def program(library):
        module, everywhere, log = scale(library), library.nn.modules.module, []
        with (
            everywhere.register_module_forward_pre_hook(lambda m, args: log.append("global before")),
            everywhere.register_module_forward_hook(lambda m, args, kwargs, y: log.append(kwargs), with_kwargs=True),
            module.register_forward_pre_hook(lambda m, args: args[0] + 1),
            module.register_forward_pre_hook(
                lambda m, a, k: ((a[0] * 5,), {"factor": 3}), with_kwargs=True, prepend=True
            ),
            module.register_forward_hook(lambda m, args, y: y - args[0]),
            module.register_forward_hook(lambda m, a, k, y: log.append((a, k, y)), with_kwargs=True, prepend=True),
        ):
            hooked = module(1)
        return hooked, module(1), log, len(module._forward_hooks_with_kwargs)

    agree(program)


def test_an_always_call_hook_runs_once_after_an_error():
    module, log = scale(danlu), []
    module.register_forward_hook(lambda m, args, y: log.append("ordinary"))
    module.register_forward_hook(lambda m, args, y: log.append(y), always_call=True)
    with pytest.raises(TypeError):
        module(None)
    assert log == [None]


def test_a_hook_may_remove_itself():
    module = scale(danlu)
    handle = module.register_forward_hook(lambda m, args, y: handle.remove() or -y)
    assert [module(1), module(1)] == [-2, 2]


@pytest.mark.parametrize("input_needs_gradient", [True, False])
def test_full_backward_hooks_see_and_replace_pytorchs_gradients(input_needs_gradient):
    def program(library):
        layer, x, log = library.nn.Linear(3, 2), noise(library, 4, 3).requires_grad_(input_needs_gradient), []
        layer.register_full_backward_pre_hook(lambda m, out: (out[0] * 2,))
        layer.register_full_backward_hook(lambda m, into, out: log.append((into, out)))
        if input_needs_gradient:
            layer.register_full_backward_hook(lambda m, into, out: (into[0] + 1,))
        with library.nn.modules.module.register_module_full_backward_pre_hook(lambda m, out: log.append(out)):
            layer(x).square().sum().backward()
        return log, x.grad, layer.weight.grad

    agree(program)


def test_backward_hooks_keep_the_places_of_values_without_gradients():
    def program(library):
        module, x, log = scale(library), noise(library, 2).requires_grad_(), []
        module.register_full_backward_hook(lambda m, into, out: log.append((into, out)))
        first, label, last = module(x, 3, 4)
        (first * last).sum().backward()
        return log, label

    agree(program)


def test_the_retired_backward_hook_sees_the_last_operation():
    def program(library):
        layer, x, log = library.nn.Tanh(), noise(library, 3).requires_grad_(), []
        layer.register_backward_hook(lambda m, into, out: log.append((into, out)) or (into[0] * 2,))
        layer(x).sum().backward()
        with pytest.raises(RuntimeError):
            layer.register_full_backward_hook(print)
        return log, x.grad

    agree(program)


def test_registration_hooks_see_and_replace_new_members():
    everywhere, names = nn.modules.module, []
    with (
        everywhere.register_module_parameter_registration_hook(lambda m, name, p: names.append(name)),
        everywhere.register_module_buffer_registration_hook(lambda m, name, b: b.double()),
        everywhere.register_module_module_registration_hook(lambda m, name, child: nn.Tanh()),
    ):
        norm, model = nn.BatchNorm1d(1), nn.Sequential(nn.ReLU())
    assert names == ["weight", "bias"] and norm.running_var.dtype == danlu.float64 and type(model[0]) is nn.Tanh


def test_a_subclass_may_override_call_impl():
    class Negated(nn.Identity):
        def _call_impl(self, x):
            return -super()._call_impl(x)

    assert Negated()(1) == -1


@pytest.mark.parametrize(
    "register",
    [
        lambda layer: layer.register_forward_hook,
        lambda layer: layer.weight.register_hook,
        lambda layer: danlu.optim.SGD(layer.parameters()).register_step_pre_hook,
    ],
)
def test_a_hook_that_cannot_be_called_is_refused_at_once(register):
    with pytest.raises(TypeError, match="must be callable, but a NoneType"):
        register(danlu.nn.Linear(1, 1))(None)

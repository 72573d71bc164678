"""Which native loop each elementwise primitive is."""

from __future__ import annotations

from danlu._core.primitive import Call, Primitive
from danlu._core.primitives import Add
from danlu._devices.cpu.backend import Step, rule
from danlu._devices.cpu.complex_pairs import on_pairs
from danlu._devices.cpu.walks import Constant, apply_loop
from danlu._ops import activation_primitives as activations
from danlu._ops import arithmetic, binary, logic, regression_losses, selection, unary

Operands = tuple[int | Constant, ...]

# Primitives whose loop has their own name, and takes their inputs in order.
_NAMESAKES = (
    *(Add, arithmetic.AddScaled, arithmetic.Sub, arithmetic.Mul, arithmetic.Div),
    *(arithmetic.Lerp, arithmetic.Addcmul, arithmetic.Addcdiv, arithmetic.Remainder, arithmetic.Fmod),
    regression_losses.ScaledDifference,
    *(logic.Eq, logic.Ne, logic.Lt, logic.Le, logic.Isnan, logic.Isinf, logic.Isfinite),
    *(selection.Where, selection.Maximum, selection.Minimum, selection.NanToNum),
    *(unary.Exp2, unary.Log2, unary.Log10, unary.Tan, unary.Asin, unary.Acos),
    *(binary.Atan2, binary.Hypot, binary.Copysign),
    *(unary.Neg, unary.Abs, unary.Sign, unary.Floor, unary.Ceil, unary.Trunc, unary.Round),
    *(unary.Reciprocal, unary.Sqrt, unary.Rsqrt, unary.Exp, unary.Expm1, unary.Log, unary.Log1p, unary.Erf),
    *(unary.Sin, unary.Cos, unary.Tanh, unary.TanhBackward, unary.Sigmoid, unary.SigmoidBackward),
    *(activations.Relu, activations.Threshold, activations.LeakyRelu, activations.Elu, activations.Softplus),
    *(activations.Hardsigmoid, activations.Hardswish, activations.LogSigmoid),
    *(
        activations.Gelu,
        activations.GeluTanh,
        activations.Silu,
        activations.Mish,
        activations.Gated,
        activations.GateBackward,
    ),
)

LOOPS: dict[type[Primitive], tuple[str, Operands | None]] = {
    **{primitive: (primitive.name, None) for primitive in _NAMESAKES},
    arithmetic.Square: ("mul", (0, 0)),
    arithmetic.Pow: ("pow", None),
    logic.Gt: ("lt", (1, 0)),
    logic.Ge: ("le", (1, 0)),
    logic.LogicalAnd: ("and", None),
    logic.LogicalOr: ("or", None),
    logic.LogicalXor: ("xor", None),
    logic.LogicalNot: ("xor", (0, Constant(1))),
    logic.BitwiseAnd: ("and", None),
    logic.BitwiseOr: ("or", None),
    logic.BitwiseXor: ("xor", None),
    logic.BitwiseNot: ("xor", (0, Constant(-1))),
    activations.LeakyReluInPlace: ("leaky_relu", None),
    activations.Prelu: ("leaky_relu", None),
    unary.Atan: ("atan2", (0, Constant(1))),
    activations.Hardtanh: ("clamp", None),
}

# Backward forms that are not the loop `<name>_backward` over (grad, x, *settings).
_BACKWARD_LOOPS: dict[type[Primitive], tuple[str, Operands]] = {
    activations.Relu: ("threshold_backward", (0, 1, Constant(0))),
    activations.Threshold: ("threshold_backward", (0, 1, 2)),
}


@rule(*LOOPS)
def _from_table(call: Call) -> Step | None:
    return apply_loop(call, *LOOPS[type(call.primitive)]) or on_pairs(call)


@rule(activations.ActivationBackward)
def _activation_backward(call: Call) -> Step | None:
    activation = call.params["of"]
    return apply_loop(call, *_BACKWARD_LOOPS.get(activation, (f"{activation.name}_backward", None)))


@rule(selection.Clamp)
def _clamp(call: Call) -> Step | None:
    _, low, high = call.inputs
    if high is None:
        return apply_loop(call, "maximum", (0, 1))
    return apply_loop(call, "minimum", (0, 2)) if low is None else apply_loop(call, "clamp")

"""The layers that hold arrays, which Caffe calls blobs. Their shapes come from a caffemodel or from the first input."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

import danlu
from danlu import Tensor, nn
from danlu.caffe._schema import choice, optional
from danlu.nn import functional
from danlu.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

Shape = tuple[int, ...]
_FILLERS = ("constant", "uniform", "gaussian", "xavier", "msra", "bilinear")


@dataclass
class Filler:
    """A rule for initial values."""

    type: str = "constant"
    value: float = 0.0
    min: float = 0.0
    max: float = 1.0
    mean: float = 0.0
    std: float = 1.0
    fan: str = "FAN_IN"

    @staticmethod
    def of(settings: Any, field: str, absent: "Filler") -> "Filler":
        if (rule := optional(settings, field)) is None:
            return absent
        if rule.type not in _FILLERS:
            raise ValueError(f"the filler {rule.type!r} is none of {', '.join(_FILLERS)}.")
        return Filler(rule.type, rule.value, rule.min, rule.max, rule.mean, rule.std, choice(rule, "variance_norm"))

    def fill(self, blob: Tensor) -> None:
        fan_in, fan_out = (blob.numel() / size for size in (*blob.shape, 1, 1)[:2])
        fan = {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}[self.fan]
        if self.type == "constant":
            blob.fill_(self.value)
        elif self.type in ("uniform", "xavier"):
            blob.uniform_(
                *(self.min, self.max) if self.type == "uniform" else (-math.sqrt(3 / fan), math.sqrt(3 / fan))
            )
        elif self.type in ("gaussian", "msra"):
            blob.normal_(*(self.mean, self.std) if self.type == "gaussian" else (0, math.sqrt(2 / fan)))
        elif blob.ndim < 2:
            raise ValueError(f"the filler 'bilinear' needs a height and a width, but the blob is {tuple(blob.shape)}.")
        else:
            rows, columns = (1 - (danlu.arange(n) - (n - 1) / 2).abs() / math.ceil(n / 2) for n in blob.shape[-2:])
            blob.copy_(danlu.outer(rows, columns))


_ZERO = Filler()
_UNSTATED = Filler("xavier")  # Caffe's default is zero, from which nothing can be learnt.


class Weighted(nn.Module):
    """A layer with blobs. `blobs` lists their names and fillers in Caffe's order."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, buffers: bool = False, **blobs: Filler | None) -> None:
        super().__init__()
        self.blobs = {name: filler for name, filler in blobs.items() if filler}
        self._checked = False
        for name, filler in blobs.items():
            if buffers:
                self.register_buffer(name, UninitializedBuffer())
            else:
                self.register_parameter(name, UninitializedParameter() if filler else None)

    def shapes(self, *inputs: Tensor) -> dict[str, Shape]:
        """The shapes that the blobs need for these inputs."""
        raise NotImplementedError

    def stored(self, name: str, shape: Shape) -> Shape:
        """The shape of a caffemodel's blob, without the leading ones with which older files fill four dimensions."""
        return (-1,)

    def compute(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, *inputs: Tensor) -> Tensor:
        if not self._checked:
            self.prepare(*inputs)
        return self.compute(*inputs)

    def prepare(self, *inputs: Tensor) -> None:
        """Fill the blobs that have no values yet, and check the others."""
        needed = self.shapes(*inputs)
        for name, filler in self.blobs.items():
            if is_lazy(blob := getattr(self, name)):
                with danlu.inference_mode(False), danlu.no_grad():
                    blob.materialize(needed[name])
                    filler.fill(blob)
            elif blob.shape != needed[name]:
                raise RuntimeError(
                    f"its {name} is {tuple(blob.shape)}, but the input {tuple(inputs[0].shape)} needs {needed[name]}. "
                    "To train a layer afresh, give it a name that the caffemodel lacks."
                )
        self._checked = True

    def adopt(self, arrays: list[npt.NDArray[np.float32]]) -> None:
        if len(arrays) != len(self.blobs):
            raise ValueError(f"it has {len(self.blobs)} blobs, but the caffemodel has {len(arrays)} for it.")
        for name, array in zip(self.blobs, arrays, strict=True):
            values = danlu.tensor(array.reshape(self.stored(name, array.shape)))
            if is_lazy(blob := getattr(self, name)):
                blob.materialize(values.shape)
            blob.detach().copy_(values)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        for name in self.blobs:
            saved = state_dict.get(prefix + name)
            if is_lazy(blob := getattr(self, name)) and isinstance(saved, Tensor) and not is_lazy(saved):
                blob.materialize(saved.shape)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def window(settings: Any, field: str, absent: int | None) -> tuple[int, int]:
    """Height and width, from `kernel_size` or from `kernel_h` and `kernel_w`, and likewise for the others."""
    value, stem = getattr(settings, field), field.removesuffix("_size")
    given = ([value] if settings.HasField(field) else []) if isinstance(value, int) else list(value)
    if field != "dilation" and (settings.HasField(f"{stem}_h") or settings.HasField(f"{stem}_w")):
        if given:
            raise ValueError(f"it has both {field} and {stem}_h or {stem}_w.")
        given = [getattr(settings, f"{stem}_h"), getattr(settings, f"{stem}_w")]
    if not given and absent is None:
        raise ValueError(f"it needs a {field}.")
    sizes = given or [absent or 0]
    if len(sizes) > 2 or (field != "pad" and 0 in sizes):
        raise ValueError(f"{field} must be one or two positive sizes, but is {sizes}.")
    return sizes[0], sizes[-1]


class _Linear(Weighted):
    def __init__(self, settings: Any) -> None:
        bias = Filler.of(settings, "bias_filler", _ZERO) if settings.bias_term else None
        super().__init__(weight=Filler.of(settings, "weight_filler", _UNSTATED), bias=bias)
        if not settings.num_output:
            raise ValueError("it needs a num_output.")
        self.num_output: int = settings.num_output


class InnerProduct(_Linear):
    """A linear layer on everything from `axis` on."""

    def __init__(self, layer: Any) -> None:
        super().__init__(settings := layer.inner_product_param)
        self.axis, self.transpose = settings.axis, settings.transpose

    def shapes(self, *inputs: Tensor) -> dict[str, Shape]:
        shape = self.num_output, math.prod(inputs[0].shape[self.axis :])
        return {"weight": shape[::-1] if self.transpose else shape, "bias": (self.num_output,)}

    def stored(self, name: str, shape: Shape) -> Shape:
        return (-1, *shape[-1:]) if name == "weight" else (-1,)

    def compute(self, *inputs: Tensor) -> Tensor:
        return functional.linear(
            inputs[0].flatten(self.axis), self.weight.t() if self.transpose else self.weight, self.bias
        )

    def extra_repr(self) -> str:
        return str(self.num_output)


class Convolution(_Linear):
    """A convolution in two dimensions, or for the type Deconvolution its transpose."""

    def __init__(self, layer: Any) -> None:
        super().__init__(settings := layer.convolution_param)
        self.transposed, self.groups = layer.type == "Deconvolution", settings.group
        self.kernel_size, self.stride = window(settings, "kernel_size", None), window(settings, "stride", 1)
        self.padding, self.dilation = window(settings, "pad", 0), window(settings, "dilation", 1)
        if settings.axis != 1:
            raise ValueError(f"its channels must be axis 1, not {settings.axis}.")
        if not self.groups or self.num_output % self.groups:
            raise ValueError(f"its num_output, {self.num_output}, is no multiple of its group, {self.groups}.")

    def shapes(self, *inputs: Tensor) -> dict[str, Shape]:
        if inputs[0].ndim != 4 or inputs[0].shape[1] % self.groups:
            raise RuntimeError(f"it takes (N, a multiple of {self.groups}, H, W), but got {tuple(inputs[0].shape)}.")
        whole, grouped = (
            (inputs[0].shape[1], self.num_output) if self.transposed else (self.num_output, inputs[0].shape[1])
        )
        return {"weight": (whole, grouped // self.groups, *self.kernel_size), "bias": (self.num_output,)}

    def stored(self, name: str, shape: Shape) -> Shape:
        return shape if name == "weight" else (-1,)

    def compute(self, *inputs: Tensor) -> Tensor:
        convolve: Any = functional.conv_transpose2d if self.transposed else functional.conv2d
        y: Tensor = convolve(
            inputs[0], self.weight, self.bias, self.stride, self.padding, dilation=self.dilation, groups=self.groups
        )
        return y

    def extra_repr(self) -> str:
        return f"{self.num_output}, kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class PReLU(Weighted):
    """A ReLU with a learnt slope below zero, for each channel or for all."""

    def __init__(self, layer: Any) -> None:
        super().__init__(weight=Filler.of(layer.prelu_param, "filler", Filler(value=0.25)))
        self.channel_shared = layer.prelu_param.channel_shared

    def shapes(self, *inputs: Tensor) -> dict[str, Shape]:
        return {"weight": (1 if self.channel_shared else inputs[0].shape[1],)}

    def compute(self, *inputs: Tensor) -> Tensor:
        return functional.prelu(inputs[0], self.weight)


class Scale(Weighted):
    """Multiplies by its weight or by a second input, whose dimensions start at `axis`, and may add a bias."""

    def __init__(self, layer: Any) -> None:
        settings = layer.scale_param
        super().__init__(
            weight=Filler.of(settings, "filler", Filler(value=1)) if len(layer.bottom) == 1 else None,
            bias=Filler.of(settings, "bias_filler", _ZERO) if settings.bias_term else None,
        )
        self.axis, self.num_axes = settings.axis, settings.num_axes

    def shapes(self, *inputs: Tensor) -> dict[str, Shape]:
        covered = inputs[0].shape[self.axis :][: None if self.num_axes < 0 else self.num_axes]
        return dict.fromkeys(self.blobs, tuple(inputs[1].shape if len(inputs) > 1 else covered))

    def stored(self, name: str, shape: Shape) -> Shape:
        return (-1,) if self.num_axes == 1 and "weight" in self.blobs else shape

    def compute(self, *inputs: Tensor) -> Tensor:
        x, factor = inputs[0], inputs[1] if len(inputs) > 1 else self.weight
        shape = (*factor.shape, *[1] * (x.ndim - self.axis % x.ndim - factor.ndim))
        y = x * factor.reshape(shape)
        return y if self.bias is None else y + self.bias.reshape(shape)


class BatchNorm(Weighted):
    """Normalises each channel, with no scale. The statistics are decaying sums, to be divided by `count`."""

    mean_sum: Tensor
    variance_sum: Tensor
    count: Tensor

    def __init__(self, layer: Any) -> None:
        super().__init__(buffers=True, mean_sum=_ZERO, variance_sum=_ZERO, count=_ZERO)
        settings = layer.batch_norm_param
        self.use_global_stats: bool | None = optional(settings, "use_global_stats")
        self.decay, self.eps = settings.moving_average_fraction, settings.eps

    def shapes(self, *inputs: Tensor) -> dict[str, Shape]:
        return {"mean_sum": (inputs[0].shape[1],), "variance_sum": (inputs[0].shape[1],), "count": (1,)}

    def compute(self, *inputs: Tensor) -> Tensor:
        if not self.training if self.use_global_stats is None else self.use_global_stats:
            seen = self.count != 0  # Before any batch the layer changes nothing.
            mean, variance = (
                (self.mean_sum / self.count).where(seen, 0),
                (self.variance_sum / self.count).where(seen, 1),
            )
            return functional.batch_norm(inputs[0], mean, variance, eps=self.eps)
        mean, variance = danlu.zeros_like(self.mean_sum), danlu.zeros_like(self.variance_sum)
        y = functional.batch_norm(inputs[0], mean, variance, training=True, momentum=1.0, eps=self.eps)
        for total, latest in ((self.mean_sum, mean), (self.variance_sum, variance), (self.count, 1)):
            total.mul_(self.decay).add_(latest)
        return y

"""The Vision Transformer (Dosovitskiy et al., 2020), with an optional convolutional stem (Xiao et al., 2021)."""

import functools
import math
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import danlu
from danlu import Tensor, nn
from danlu.nn import functional
from danlu.vision.models._blocks import Layer, initialize, named, unit
from danlu.vision.models._builders import builder
from danlu.vision.models._published import (
    ViT_B_16_Weights,
    ViT_B_32_Weights,
    ViT_H_14_Weights,
    ViT_L_16_Weights,
    ViT_L_32_Weights,
)
from danlu.vision.ops import MLP

_NORM = functools.partial(nn.LayerNorm, eps=1e-6)
_POSITIONS = "encoder.pos_embedding"


class ConvStemConfig(NamedTuple):
    """One convolution of a stem that takes the place of patches."""

    out_channels: int
    kernel_size: int
    stride: int
    norm_layer: Layer = nn.BatchNorm2d
    activation_layer: Layer = nn.ReLU


class MLPBlock(MLP):
    """Two linear layers round a GELU."""

    def __init__(self, in_dim: int, mlp_dim: int, dropout: float) -> None:
        super().__init__(in_dim, [mlp_dim, in_dim], None, nn.GELU, dropout=dropout)
        for linear in (layer for layer in self if isinstance(layer, nn.Linear)):
            nn.init.xavier_uniform_(linear.weight)
            nn.init.normal_(linear.get_parameter("bias"), 0, 1e-6)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        for key in list(state_dict):  # The published files call the two layers linear_1 and linear_2.
            if old := re.fullmatch(rf"{re.escape(prefix)}linear_([12])(\.\w+)", key):
                state_dict[f"{prefix}{0 if old[1] == '1' else 3}{old[2]}"] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class EncoderBlock(nn.Module):
    """Self-attention and an MLP, each a residual branch that starts with a norm."""

    def __init__(
        self,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout: float,
        attention_dropout: float,
        norm_layer: Layer = _NORM,
    ) -> None:
        super().__init__()
        self.num_heads, self.ln_1 = num_heads, norm_layer(hidden_dim)
        self.self_attention = nn.MultiheadAttention(hidden_dim, num_heads, attention_dropout, batch_first=True)
        self.dropout, self.ln_2 = nn.Dropout(dropout), norm_layer(hidden_dim)
        self.mlp = MLPBlock(hidden_dim, mlp_dim, dropout)

    def forward(self, input: Tensor) -> Tensor:
        normed = self.ln_1(input)
        mixed = input + self.dropout(self.self_attention(normed, normed, normed, need_weights=False)[0])
        y: Tensor = mixed + self.mlp(self.ln_2(mixed))
        return y


class Encoder(nn.Module):
    """Adds learnt positions to (N, seq_length, hidden_dim), and runs the blocks."""

    def __init__(
        self,
        seq_length: int,
        num_layers: int,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout: float,
        attention_dropout: float,
        norm_layer: Layer = _NORM,
    ) -> None:
        super().__init__()
        self.pos_embedding = nn.init.normal_(nn.Parameter(danlu.empty(1, seq_length, hidden_dim)), 0, 0.02)
        self.dropout = nn.Dropout(dropout)
        settings = num_heads, hidden_dim, mlp_dim, dropout, attention_dropout, norm_layer
        self.layers = named(**{f"encoder_layer_{index}": EncoderBlock(*settings) for index in range(num_layers)})
        self.ln = norm_layer(hidden_dim)

    def forward(self, input: Tensor) -> Tensor:
        tokens: Tensor = self.ln(self.layers(self.dropout(input + self.pos_embedding)))
        return tokens


def _lecun(weight: Tensor) -> None:
    nn.init.trunc_normal_(weight, std=math.prod(weight.shape[1:]) ** -0.5)


class VisionTransformer(nn.Module):
    """Classifies (N, 3, image_size, image_size) from a token that attends to the image's patches.

    `representation_size` puts a hidden layer with tanh before the last one.
    """

    def __init__(
        self,
        image_size: int,
        patch_size: int,
        num_layers: int,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        num_classes: int = 1000,
        representation_size: int | None = None,
        norm_layer: Layer = _NORM,
        conv_stem_configs: Sequence[ConvStemConfig] | None = None,
    ) -> None:
        super().__init__()
        if image_size % patch_size:
            raise AssertionError(
                f"VisionTransformer: image_size {image_size} is no multiple of the patch, {patch_size}."
            )
        self.image_size, self.patch_size, self.seq_length = image_size, patch_size, (image_size // patch_size) ** 2 + 1
        self.hidden_dim, self.mlp_dim, self.num_classes = hidden_dim, mlp_dim, num_classes
        self.dropout, self.attention_dropout, self.norm_layer = dropout, attention_dropout, norm_layer
        self.representation_size = representation_size
        stem, width = {}, 3
        for index, (outputs, kernel, stride, norm, activation) in enumerate(conv_stem_configs or ()):
            stem[f"conv_bn_relu_{index}"], width = unit(width, outputs, kernel, norm, activation, stride), outputs
        embed = nn.Conv2d(width, hidden_dim, 1) if stem else nn.Conv2d(3, hidden_dim, patch_size, stride=patch_size)
        self.conv_proj = named(**stem, conv_last=embed) if stem else embed
        self.class_token = nn.Parameter(danlu.zeros(1, 1, hidden_dim))
        sizes = self.seq_length, num_layers, num_heads, hidden_dim, mlp_dim
        self.encoder = Encoder(*sizes, dropout, attention_dropout, norm_layer)
        hidden = (
            {"pre_logits": nn.Linear(hidden_dim, representation_size), "act": nn.Tanh()} if representation_size else {}
        )
        self.heads = named(**hidden, head=nn.Linear(representation_size or hidden_dim, num_classes))
        initialize(embed, functools.partial(nn.init.normal_, std=math.sqrt(2 / hidden_dim)) if stem else _lecun)
        initialize(named(**hidden), linear=_lecun)
        initialize(self.heads[-1], linear=nn.init.zeros_)

    def _process_input(self, x: Tensor) -> Tensor:
        """The patches' embeddings, (N, patches, hidden_dim)."""
        if x.ndim != 4 or x.shape[2] != self.image_size or x.shape[3] != self.image_size:
            raise AssertionError(
                f"VisionTransformer: the input is {tuple(x.shape)}, but the model takes "
                f"(N, 3, {self.image_size}, {self.image_size}). Resize the images, or build it with another image_size."
            )
        maps: Tensor = self.conv_proj(x)
        return maps.permute(0, 2, 3, 1).flatten(1, 2)

    def forward(self, x: Tensor) -> Tensor:
        patches = self._process_input(x)
        tokens = danlu.cat([self.class_token.expand(patches.shape[0], -1, -1), patches], 1)
        scores: Tensor = self.heads(self.encoder(tokens)[:, 0])
        return scores


def interpolate_embeddings(
    image_size: int,
    patch_size: int,
    model_state: Mapping[str, Tensor],
    interpolation_mode: str = "bicubic",
    reset_heads: bool = False,
) -> OrderedDict[str, Tensor]:
    """A state dict whose positions are resampled for another `image_size`. `reset_heads` leaves out the classifier."""
    positions = model_state[_POSITIONS]
    before, after = math.isqrt(positions.shape[1] - 1), image_size // patch_size
    if positions.shape[:2] != (1, before**2 + 1):
        raise ValueError(f"interpolate_embeddings: {tuple(positions.shape)} is not one token and a square of patches.")
    state = OrderedDict((k, v) for k, v in model_state.items() if not (reset_heads and k.startswith("heads")))
    if after != before:
        grid = positions[:, 1:].unflatten(1, (before, before)).permute(0, 3, 1, 2)
        grid = functional.interpolate(grid, after, mode=interpolation_mode, align_corners=True)
        state[_POSITIONS] = danlu.cat([positions[:, :1], grid.flatten(2).transpose(1, 2)], 1)
    return state


def _sized(state: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Weights fix the size of the image."""
    if _POSITIONS in state and "conv_proj.weight" in state:
        size = math.isqrt(state[_POSITIONS].shape[1] - 1) * state["conv_proj.weight"].shape[-1]
        if arguments.setdefault("image_size", size) != size:
            raise ValueError(
                f"The weights are for image_size={size}, not {arguments['image_size']}. "
                "vision_transformer.interpolate_embeddings makes a state dict for another size."
            )
    return state


_member = functools.partial(builder, fit=_sized, image_size=224)
_BASE: dict[str, Any] = {"num_layers": 12, "num_heads": 12, "hidden_dim": 768, "mlp_dim": 3072}
_LARGE: dict[str, Any] = {"num_layers": 24, "num_heads": 16, "hidden_dim": 1024, "mlp_dim": 4096}
_HUGE: dict[str, Any] = {"num_layers": 32, "num_heads": 16, "hidden_dim": 1280, "mlp_dim": 5120}

vit_b_16 = _member("vit_b_16", VisionTransformer, ViT_B_16_Weights, patch_size=16, **_BASE)
vit_b_32 = _member("vit_b_32", VisionTransformer, ViT_B_32_Weights, patch_size=32, **_BASE)
vit_l_16 = _member("vit_l_16", VisionTransformer, ViT_L_16_Weights, patch_size=16, **_LARGE)
vit_l_32 = _member("vit_l_32", VisionTransformer, ViT_L_32_Weights, patch_size=32, **_LARGE)
vit_h_14 = _member("vit_h_14", VisionTransformer, ViT_H_14_Weights, patch_size=14, **_HUGE)

import importlib
import io

import pytest
import torch
from support.twins import agree, noise, trained_once

import danlu
from danlu import nn

OPTIONS = [
    {},
    {"bias": False, "batch_first": True},
    {"add_bias_kv": True, "add_zero_attn": True},
    {"kdim": 3, "vdim": 5},
]


def masks(library, kind):
    hidden, padding = library.ones(4, 4, dtype=library.bool).triu(1), library.arange(16).view(4, 4) % 5 == 3
    padding[:, 0] = False
    return {
        "none": {},
        "boolean": {"attn_mask": hidden, "key_padding_mask": padding},
        "added": {"attn_mask": noise(library, 8, 4, 4), "key_padding_mask": noise(library, 4, 4)},
        "causal": {"attn_mask": hidden, "is_causal": True},
    }[kind]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("kind", ["none", "boolean", "added", "causal"])
@pytest.mark.parametrize("need_weights", [True, False])
def test_multihead_attention_agrees(options, kind, need_weights):
    def program(library):
        layer, query = library.nn.MultiheadAttention(6, 2, **options), noise(library, 4, 4, 6).requires_grad_()
        key, value = (noise(library, 4, 4, options[name]) if name in options else query for name in ("kdim", "vdim"))
        return trained_once(library, layer, query, key, value, need_weights=need_weights, **masks(library, kind))

    agree(program)


def test_attention_without_a_batch_gives_the_weights_of_each_head():
    def program(library):
        query, memory = noise(library, 3, 6), noise(library, 5, 6, seed=1)
        options = {"average_attn_weights": False, "key_padding_mask": library.arange(5) > 3}
        return trained_once(library, library.nn.MultiheadAttention(6, 3), query, memory, memory, **options)

    agree(program)


@pytest.mark.parametrize(
    "options", [{}, {"norm_first": True, "batch_first": True, "activation": "gelu", "bias": False}]
)
def test_the_whole_transformer_agrees(options):
    def program(library):
        model = library.nn.Transformer(6, 2, 2, 2, 8, 0.0, **options)
        padding = masks(library, "boolean")["key_padding_mask"]
        given = {"tgt_mask": model.generate_square_subsequent_mask(4), "src_key_padding_mask": padding}
        src, tgt = (noise(library, 4, 4, 6, seed=seed).requires_grad_() for seed in (1, 2))
        return trained_once(library, model, src, tgt, memory_key_padding_mask=padding, **given)

    agree(program)


def test_attention_drops_weights_only_in_training():
    layer, x = nn.MultiheadAttention(4, 1, 0.5), danlu.ones(9, 1, 4)
    assert not layer(x, x, x)[1].all() and layer.eval()(x, x, x)[1].all()


def test_wrong_masks_are_described():
    layer, x = nn.MultiheadAttention(4, 2), danlu.ones(3, 5, 4)
    with pytest.raises(RuntimeError, match=r"\(3, 3\) or \(10, 3, 3\), but is \(5, 5\)"):
        layer(x, x, x, attn_mask=danlu.zeros(5, 5))
    with pytest.raises(AssertionError, match=r"\(5, 3\), but is \(3, 5\)"):
        layer(x, x, x, key_padding_mask=danlu.zeros(3, 5))
    with pytest.raises(AssertionError, match="int64"):
        layer(x, x, x, attn_mask=danlu.zeros(3, 3).long())


def test_the_choice_of_kernel_is_checked_and_changes_nothing():
    layer, x = nn.TransformerEncoderLayer(4, 2, 4).eval(), danlu.randn(3, 1, 4)
    with nn.attention.sdpa_kernel([nn.attention.SDPBackend.MATH]):
        inside = layer(x)
    assert inside.equal(layer(x))
    with pytest.raises(AssertionError), nn.attention.sdpa_kernel("math"):
        layer(x)


@pytest.mark.parametrize("corner", ["causal_upper_left", "causal_lower_right"])
def test_causal_masks_for_a_cache_are_pytorchs(corner):
    importlib.import_module("torch.nn.attention.bias")

    def attend(library):
        q, k = noise(library, 1, 2, 3, 4), noise(library, 1, 2, 5, 4, seed=1)
        return library.nn.functional.scaled_dot_product_attention(
            q, k, k, getattr(library.nn.attention.bias, corner)(3, 5)
        )

    agree(attend)


def test_a_pickled_encoder_predicts_the_same_in_pytorch():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
    x = noise(danlu, 2, 3, 4).float()
    danlu.save((encoder, x, encoder(x)), file := io.BytesIO())
    file.seek(0)
    encoder, x, expected = torch.load(file, weights_only=False)
    with torch.no_grad():
        torch.testing.assert_close(encoder(x), expected)

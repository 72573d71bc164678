import pytest
from support.compare import assert_same
from support.fusion import fused, gradients_of, kernels_of
from support.paths import channels_last, normal, rules_replaced

import danlu
from danlu import nn
from danlu._ops.fused import Finished, FoldedNorm, GatedNormGradient

F = nn.functional


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        danlu.manual_seed(0)
        self.first, self.second, self.skip = (
            nn.Sequential(nn.Conv2d(32, 32, size, padding=size // 2, bias=size == 1), nn.BatchNorm2d(32))
            for size in (3, 3, 1)
        )
        for name, vector in self.state_dict().items():
            if vector.ndim == 1:
                vector.uniform_(0.5, 1.5) if "var" in name else vector.normal_()

    def forward(self, x):
        y = self.second(self.first(x).relu_())
        y += self.skip(x)
        return y.relu_()


def test_a_residual_block_in_evaluation_is_its_three_convolutions():
    with danlu.no_grad():
        kernels = fused(Block().eval().forward, channels_last(normal(2, 32, 9, 9)))
    assert kernels == [
        "convolution + mul + add + relu",
        "convolution + mul + add",
        "convolution + mul + add + add + relu",
    ]


def test_a_folded_norm_follows_its_statistics():
    block, x = Block().eval(), normal(1, 32, 6, 6)
    hybrid = danlu.hybridize(lambda x: block(x))
    with danlu.no_grad():
        for step in range(6):
            if step == 4:
                block.first[1].running_mean.add_(1)
            assert_same(hybrid(x), block(x))


def test_a_training_step_fuses_its_norms_and_moves_their_statistics_once():
    def step(block):
        block(normal(3, 32, 6, 6)).square().mean().backward()

    def observed(run):
        run(block := Block())
        return [p.grad for p in block.parameters()], list(block.buffers())

    assert_same(observed(compiled := danlu.compile(step)), observed(step), 10)
    kernels = kernels_of(compiled)
    assert {"batch_norm + relu", "relu_backward + norm_gradient"} < set(kernels)
    assert any(name.startswith("batch_norm + add + relu") for name in kernels)


@pytest.mark.parametrize("inplace", [False, True])
def test_a_norm_keeps_no_copy_for_the_gradient_of_its_clamp(inplace):
    function = gradients_of(lambda x, w, b: F.relu6(F.batch_norm(x, None, None, w, b, True), inplace))
    kernels = fused(function, normal(4, 5, 30, seed=1), normal(4, 5, 30), normal(5) * 5, normal(5, seed=1))
    assert kernels == ["batch_norm + hardtanh", "hardtanh_backward + norm_gradient"]


def test_the_gate_is_not_computed_again_from_a_bias_that_has_changed():
    def function(x, b):
        leaf = x.detach().requires_grad_()
        y = F.batch_norm(leaf, None, None, None, b, True).relu()
        b.add_(1)
        return danlu.autograd.grad(y, leaf, x)

    assert "norm_gradient" in fused(function, normal(20, 5), normal(5))


def test_a_result_that_backward_needs_is_kept_beside_the_activation():
    function = gradients_of(lambda x, v, w: F.linear(F.gelu(F.linear(x, v)), w) + x)
    kernels = fused(function, normal(9, 16, seed=1), normal(9, 16), normal(40, 16), normal(16, 40))
    assert {"linear + gelu", "linear + add", "matmul + gelu_backward", "matmul + add"} < set(kernels)


def test_a_large_product_takes_a_residual_but_no_other_second_tensor():
    function = gradients_of(lambda x, v, w: F.linear(F.gelu(F.linear(x, v)), w).tanh() * x)
    x, w = normal(600, 32), normal(32, 32) / 8
    kernels = fused(function, normal(600, 32, seed=1), x, w, w.T.clone())
    assert {"linear + tanh", "matmul + add"} < set(kernels)
    assert not any(name.startswith(("linear + gelu", "matmul + gelu")) for name in kernels)


def test_an_epilogue_sees_through_a_view_of_the_whole_result():
    def function(x, w, scale, skip):
        return (F.linear(x, w).permute(0, 3, 1, 2) * scale[:, None, None] + skip).sigmoid()

    inputs = normal(2, 3, 5, 8), normal(24, 8), normal(24), channels_last(normal(2, 24, 3, 5))
    assert fused(function, *inputs) == ["linear + mul + add + sigmoid"]


@pytest.mark.parametrize(
    "after",
    [
        lambda y, z: y + z.T,
        lambda y, z: y + z[:, :1],
        lambda y, z: y[:, :16].relu(),
        lambda y, z: y + y.T,
        lambda y, z: y + z.expand(2, 20, 20),
        lambda y, z: z.add_(y),
    ],
)
def test_an_operation_that_does_not_follow_the_result_in_step_stays_apart(after):
    assert fused(lambda x, z: after(x @ x, z), normal(20, 20), normal(20, 20, seed=1))[0] == "matmul"


def test_a_product_does_not_wait_past_a_write_to_its_input():
    def function(x, w):
        y = x @ w
        w.zero_()
        return y.relu()

    assert fused(function, normal(5, 20), normal(20, 20)) == ["matmul", "fill", "relu"]


def test_a_norm_whose_input_is_needed_too_gives_both():
    def function(x, w, mean):
        y = F.linear(x, w)
        return y, F.batch_norm(y, mean, mean.abs())

    fused(function, normal(5, 20), normal(20, 20), normal(20))


def test_a_norm_does_not_write_over_an_input_that_its_epilogue_reads():
    def function(x):
        y = x.cumsum(1)
        return (F.layer_norm(y, (40,)) * y).cumsum(0), F.layer_norm(x.cumsum(0), (40,)).relu().cumsum(0)

    assert {"layer_norm + mul", "layer_norm + relu"} < set(fused(function, normal(6, 40), exact=True))


def test_the_references_on_arrays_agree():
    norms = gradients_of(lambda x, w, b: F.relu6(F.group_norm(x, 2, w, b)).sum(2) @ x[0])
    with rules_replaced([Finished, FoldedNorm, GatedNormGradient], lambda rule: lambda call: None):
        kernels = fused(norms, normal(3, 20), normal(3, 4, 20), normal(4) * 4, normal(4, seed=1))
        assert "hardtanh_backward + norm_gradient" in kernels
        with danlu.no_grad():
            assert len(fused(Block().eval().forward, channels_last(normal(1, 32, 4, 4)))) == 3

import pytest
import torch
from torch.nn import functional as F

from gausslock.models.layers.attention import compute_attention
from gausslock.models.layers.group_norm import GroupNorm


def assert_outputs_and_gradients_close(actual_output, expected_output, inputs, tolerance):
    weights = torch.randn_like(expected_output)
    actual, expected = (
        [y, *torch.autograd.grad((y * weights).sum(), inputs)]
        for y in (actual_output, expected_output)
    )
    for a, b in zip(actual, expected, strict=True):
        assert (a - b).norm() <= tolerance * b.norm()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("silu", [False, True])
@pytest.mark.parametrize(("channels", "side", "mean"), [(32, 3, 0), (96, 11, 50), (160, 16, -1)])
def test_group_norm_matches_pytorch(channels, side, mean, silu, dtype, tolerance):
    torch.manual_seed(0)
    norm = GroupNorm(32, channels, silu=silu)
    norm.weight.data.normal_(0, 20)  # Wide enough to saturate the SiLU at both ends.
    norm.bias.data.normal_()
    x = (mean + torch.randn(3, channels, side, side)).to(dtype).requires_grad_()
    expected = F.group_norm(x.double(), 32, norm.weight.double(), norm.bias.double())
    expected = F.silu(expected) if silu else expected
    assert_outputs_and_gradients_close(norm(x), expected, [x, *norm.parameters()], tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("bias", "is_zero"), [(-30_000, True), (-95, True), (-80, False)])
def test_silu_output_and_gradients_underflow_to_zero_as_in_pytorch(bias, is_zero, dtype):
    torch.manual_seed(0)
    norm = GroupNorm(32, 32, silu=True)
    norm.bias.data.fill_(bias)
    x = torch.randn(2, 32, 5, 5).to(dtype).requires_grad_()
    for output in norm(x), F.silu(F.group_norm(x.float(), 32, norm.weight, norm.bias)):
        gradients = torch.autograd.grad(output, [x, *norm.parameters()], torch.randn_like(output))
        assert [not tensor.any() for tensor in (output, *gradients)] == [is_zero] * 4


@pytest.mark.parametrize(("depth", "tokens", "size"), [(2, 1, 1), (4, 37, 1), (6, 64, 5)])
def test_attention_matches_pytorch(depth, tokens, size):
    torch.manual_seed(0)
    qkv = (size * torch.randn(3, tokens, 3, 16, depth)).requires_grad_()
    assert_outputs_and_gradients_close(
        compute_attention(qkv), compute_attention(qkv.double()), [qkv], 1e-4
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_values_propagate(value, dtype):
    x = torch.ones(1, 4, 3, 16, 2, dtype=dtype)
    x[0, 1, 0, 0, 0] = value
    assert not compute_attention(x).isfinite().all()
    assert not GroupNorm(32, 32, silu=True)(x.view(1, 32, 4, 3)).isfinite().all()

"""GroupNorm and SiLU in one pass over channels-last images, in float32 or bfloat16."""

import math
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from gausslock.simd.kernels import compile_inline, compile_kernel, launch_kernel
from gausslock.simd.lanes import (
    LANE_COUNT,
    broadcast_scalar,
    clamp_min,
    exp2,
    load_vector,
    select_greater_equal,
    store_vector,
)

KERNEL_DTYPES = (torch.float32, torch.bfloat16)
LOG2_E = math.log2(math.e)
# The sigmoid's base-2 exponent is clamped to this magnitude, to avoid denormal products.
SATURATION_EXPONENT = 40.0
# 2^128 overflows float32, so from this exponent on PyTorch's sigmoid is exactly 0.
OVERFLOW_EXPONENT = 128.0
# Sums run over this many pixels in float32, and are then accumulated in float64.
CHUNK_PIXELS = 64
# Rows of the per-image, per-channel statistics that are saved for the backward pass.
MEAN, INVERSE_STD, SCALE, SHIFT = range(4)


class GroupNorm(nn.GroupNorm):
    def __init__(
        self, group_count: int, channels: int, eps: float = 1e-5, silu: bool = False
    ) -> None:
        super().__init__(group_count, channels, eps)
        self.silu = silu

    def forward(self, x: Float[Tensor, "image channel height width"]) -> Tensor:
        is_supported = self.num_channels % LANE_COUNT == 0 and self.weight.dtype == torch.float32
        if x.is_cpu and is_supported and x.dtype in KERNEL_DTYPES:
            pixels = x.permute(0, 2, 3, 1).contiguous()
            return _FusedGroupNorm.apply(pixels, self.weight, self.bias, self).permute(0, 3, 1, 2)
        x = super().forward(x)
        return F.silu(x) if self.silu else x


class _FusedGroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: GroupNorm) -> Tensor:
        y, statistics = torch.empty_like(x), weight.new_empty(len(x), 4, len(weight))
        launch_kernel(
            _run_forward,
            len(x),
            x,
            weight,
            bias,
            norm.num_groups,
            norm.eps,
            norm.silu,
            statistics,
            y,
        )
        context.save_for_backward(x, statistics)
        context.norm = norm
        return y

    @staticmethod
    def backward(context: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        (x, statistics), norm = context.saved_tensors, context.norm
        d_x, d_affine = torch.empty_like(x), statistics.new_empty(len(x), 2, x.shape[-1])
        d_y = d_y.contiguous()
        launch_kernel(
            _run_backward, len(x), x, d_y, norm.num_groups, norm.silu, statistics, d_x, d_affine
        )
        return d_x, *d_affine.sum(0), None


@compile_inline
def _compute_sigmoid(y: Any) -> Any:
    exponent = 0 - clamp_min(y * LOG2_E, -SATURATION_EXPONENT)
    sigmoid = 1 / (1 + exp2(clamp_min(exponent, -SATURATION_EXPONENT)))
    return select_greater_equal(-OVERFLOW_EXPONENT, y * LOG2_E, 0, sigmoid)


@compile_inline
def _backpropagate_silu(d_y: Any, y: Any) -> Any:
    sigmoid = _compute_sigmoid(y)
    return d_y * sigmoid * (1 + y - y * sigmoid)


@compile_inline
def _accumulate_sums(
    sums: np.ndarray, block: int, first_sum: Any, second_sum: Any, scratch: np.ndarray
) -> None:
    store_vector(scratch, 0, first_sum)
    store_vector(scratch, 1, second_sum)
    for lane in range(LANE_COUNT):
        sums[0, block * LANE_COUNT + lane] += scratch[0, lane]
        sums[1, block * LANE_COUNT + lane] += scratch[1, lane]


@compile_kernel
def _run_forward(
    thread_index: int,
    thread_count: int,
    images: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    group_count: int,
    epsilon: float,
    silu: bool,
    batch_statistics: np.ndarray,
    outputs: np.ndarray,
) -> None:
    image_count, height, width, channels = images.shape
    pixel_count = height * width
    block_count = channels // LANE_COUNT
    group_size = channels // group_count
    scratch, references = np.empty((2, LANE_COUNT), np.float32), np.empty(channels, np.float32)
    for image in range(thread_index, image_count, thread_count):
        x = images[image]
        statistics = batch_statistics[image]
        out = outputs[image]
        sums = np.zeros((2, channels))
        for start in range(0, pixel_count, CHUNK_PIXELS):
            for block in range(block_count):
                # Subtract the first pixel, to avoid cancellation when the mean is large.
                reference = load_vector(x, block)
                value_sum = broadcast_scalar(0)
                square_sum = broadcast_scalar(0)
                store_vector(references, block, reference)
                for pixel in range(start, min(start + CHUNK_PIXELS, pixel_count)):
                    value = load_vector(x, pixel * block_count + block) - reference
                    value_sum, square_sum = value_sum + value, square_sum + value * value
                _accumulate_sums(sums, block, value_sum, square_sum, scratch)
        for group_start in range(0, channels, group_size):
            mean = variance = 0.0
            for channel in range(group_start, group_start + group_size):
                mean += (references[channel] + sums[0, channel] / pixel_count) / group_size
            for channel in range(group_start, group_start + group_size):
                offset = references[channel] - mean
                variance += (
                    (sums[1, channel] + 2 * offset * sums[0, channel]) / pixel_count + offset**2
                ) / group_size
            inverse_std = 1 / np.sqrt(abs(variance) + epsilon)
            for channel in range(group_start, group_start + group_size):
                statistics[MEAN, channel], statistics[INVERSE_STD, channel] = mean, inverse_std
                statistics[SCALE, channel] = inverse_std * weight[channel]
                statistics[SHIFT, channel] = bias[channel]
        for pixel in range(pixel_count):
            for block in range(block_count):
                centred = load_vector(x, pixel * block_count + block) - load_vector(
                    statistics, MEAN * block_count + block
                )
                y = centred * load_vector(statistics, SCALE * block_count + block) + load_vector(
                    statistics, SHIFT * block_count + block
                )
                store_vector(
                    out, pixel * block_count + block, y * _compute_sigmoid(y) if silu else y
                )


@compile_kernel
def _run_backward(
    thread_index: int,
    thread_count: int,
    images: np.ndarray,
    d_outputs: np.ndarray,
    group_count: int,
    silu: bool,
    batch_statistics: np.ndarray,
    d_images: np.ndarray,
    d_affine: np.ndarray,
) -> None:
    image_count, height, width, channels = images.shape
    pixel_count = height * width
    block_count = channels // LANE_COUNT
    group_size = channels // group_count
    scratch = np.empty((2, LANE_COUNT), np.float32)
    coefficients = np.empty((2, channels), np.float32)
    d_y = np.empty((pixel_count, channels), np.float32)
    for image in range(thread_index, image_count, thread_count):
        x = images[image]
        d_out = d_outputs[image]
        d_x = d_images[image]
        statistics = batch_statistics[image]
        sums = np.zeros((2, channels))
        for start in range(0, pixel_count, CHUNK_PIXELS):
            for block in range(block_count):
                mean = load_vector(statistics, MEAN * block_count + block)
                scale = load_vector(statistics, SCALE * block_count + block)
                shift = load_vector(statistics, SHIFT * block_count + block)
                centred_gradient_sum = broadcast_scalar(0)
                gradient_sum = broadcast_scalar(0)
                for pixel in range(start, min(start + CHUNK_PIXELS, pixel_count)):
                    row = pixel * block_count + block
                    centred, d = load_vector(x, row) - mean, load_vector(d_out, row)
                    d = _backpropagate_silu(d, centred * scale + shift) if silu else d
                    store_vector(d_y, row, d)
                    centred_gradient_sum = centred_gradient_sum + d * centred
                    gradient_sum = gradient_sum + d
                _accumulate_sums(sums, block, centred_gradient_sum, gradient_sum, scratch)
        for group_start in range(0, channels, group_size):
            slope = offset = 0.0
            for channel in range(group_start, group_start + group_size):
                d_affine[image, 0, channel] = sums[0, channel] * statistics[INVERSE_STD, channel]
                d_affine[image, 1, channel] = sums[1, channel]
                slope += (
                    statistics[SCALE, channel]
                    * sums[0, channel]
                    * statistics[INVERSE_STD, channel] ** 2
                )
                offset += statistics[SCALE, channel] * sums[1, channel]
            coefficients[0, group_start : group_start + group_size] = slope / (
                pixel_count * group_size
            )
            coefficients[1, group_start : group_start + group_size] = offset / (
                pixel_count * group_size
            )
        for pixel in range(pixel_count):
            for block in range(block_count):
                row = pixel * block_count + block
                centred = load_vector(x, row) - load_vector(statistics, MEAN * block_count + block)
                statistics_gradient = centred * load_vector(coefficients, block) + load_vector(
                    coefficients, block_count + block
                )
                direct_gradient = load_vector(d_y, row) * load_vector(
                    statistics, SCALE * block_count + block
                )
                store_vector(d_x, row, direct_gradient - statistics_gradient)

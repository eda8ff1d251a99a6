"""Alpha compositing on the CPU: one view per thread, and 4 x 4 pixels per vector instruction.

Splats are blended directly into the image in depth order, so there are no per-tile lists, and
memory does not depend on the Gaussians' size. The backward pass repeats the same traversal.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gausslock.render.projection import Splats
from gausslock.render.thresholds import BOUNDS_SLACK, MAX_ALPHA, MIN_TRANSMITTANCE
from gausslock.simd.kernels import compile_inline, compile_kernel, launch_kernel
from gausslock.simd.lanes import (
    broadcast_scalar,
    exp2,
    has_positive_lane,
    load_vector,
    reduce_sum,
    select_greater_equal,
    store_vector,
)

BLOCK_SIZE = 4
# A block's rows of 16 values. The forward pass stores RGB and transmittance. The backward pass
# stores RGB's gradient, transmittance, and the remaining splats' contribution to the loss.
RED, GREEN, BLUE, TRANSMITTANCE, REMAINING_LOSS = range(5)
LANE_OFFSETS = np.stack(np.divmod(np.arange(BLOCK_SIZE * BLOCK_SIZE), BLOCK_SIZE)[::-1]).astype(
    np.float32
)
HALF_LOG2_E = 0.5 * math.log2(math.e)
# Below every alpha cut-off, and large enough that products with it are not denormal.
MIN_EXPONENT = -24.0


@compile_inline
def _compute_block_range(low: float, high: float, size: int) -> tuple[int, int]:
    """Return the range of blocks that contain the pixel centres from `low` to `high`."""
    if not (low < size and high > -1):
        return 0, 0
    first = math.ceil(max(low - BOUNDS_SLACK, 0.0))
    last = math.floor(min(high + BOUNDS_SLACK, size - 1.0))
    return (first >> 2, (last >> 2) + 1) if first <= last else (0, 0)


@compile_inline
def _composite_view(
    footprints: np.ndarray,
    appearances: np.ndarray,
    min_alphas: np.ndarray,
    order: np.ndarray,
    size: int,
    state: np.ndarray,
    gradients: np.ndarray,
    backward: bool,
) -> None:
    """Composite one view. A terminated pixel stores its transmittance negated."""
    column_count, plane_count = state.shape[1], 5 if backward else 4
    lane_x, lane_y = load_vector(LANE_OFFSETS, 0), load_vector(LANE_OFFSETS, 1)
    for splat in order:
        x = footprints[0, splat]
        y = footprints[1, splat]
        precision_x = footprints[2, splat]
        shear = footprints[3, splat]
        precision_y, min_alpha = footprints[4, splat], min_alphas[splat]
        opacity = appearances[splat, 0]
        red = appearances[splat, 1]
        green = appearances[splat, 2]
        blue = appearances[splat, 3]
        max_squared_distance = np.float32(2) * np.log(opacity / min_alpha)
        half_width = np.sqrt(max_squared_distance / precision_x)
        half_height = np.sqrt(max_squared_distance / precision_y)
        d_red = d_green = d_blue = d_opacity = broadcast_scalar(0)
        moment_x = moment_y = moment_xx = moment_xy = moment_yy = broadcast_scalar(0)
        top, bottom = _compute_block_range(y - half_height, y + half_height, size)
        for row in range(top, bottom):
            row_offset = np.float32(row * BLOCK_SIZE) - y
            shear_offsets = shear * row_offset, shear * (row_offset + np.float32(BLOCK_SIZE - 1))
            left, right = _compute_block_range(
                x + min(shear_offsets) - half_width, x + max(shear_offsets) + half_width, size
            )
            offset_y = lane_y + row_offset
            start, row_exponent = lane_x - x - shear * offset_y, precision_y * offset_y * offset_y
            for column in range(left, right):
                offset = (row * column_count + column) * plane_count
                transmittance = load_vector(state, offset + TRANSMITTANCE)
                if not has_positive_lane(transmittance):
                    continue
                offset_x = start + column * BLOCK_SIZE
                exponent = (precision_x * offset_x * offset_x + row_exponent) * -HALF_LOG2_E
                falloff = exp2(select_greater_equal(exponent, MIN_EXPONENT, exponent, MIN_EXPONENT))
                alpha = opacity * falloff
                alpha = select_greater_equal(
                    alpha, min_alpha, select_greater_equal(alpha, MAX_ALPHA, MAX_ALPHA, alpha), 0
                )
                next_transmittance = transmittance - transmittance * alpha
                terminated = select_greater_equal(
                    transmittance, 0, 0 - transmittance, transmittance
                )
                store_vector(
                    state,
                    offset + TRANSMITTANCE,
                    select_greater_equal(
                        next_transmittance, MIN_TRANSMITTANCE, next_transmittance, terminated
                    ),
                )
                weight = select_greater_equal(
                    next_transmittance, MIN_TRANSMITTANCE, transmittance * alpha, 0
                )
                r = load_vector(state, offset + RED)
                g = load_vector(state, offset + GREEN)
                b = load_vector(state, offset + BLUE)
                if not backward:
                    store_vector(state, offset + RED, r + weight * red)
                    store_vector(state, offset + GREEN, g + weight * green)
                    store_vector(state, offset + BLUE, b + weight * blue)
                    continue
                d_weight = r * red + g * green + b * blue
                remaining_loss = load_vector(state, offset + REMAINING_LOSS) - weight * d_weight
                store_vector(state, offset + REMAINING_LOSS, remaining_loss)
                d_red = d_red + weight * r
                d_green = d_green + weight * g
                d_blue = d_blue + weight * b
                # The gradient passes the clamp at MAX_ALPHA, as it does upstream.
                d_pixel_opacity = select_greater_equal(
                    0,
                    weight,
                    0,
                    (transmittance * d_weight - remaining_loss / (1 - alpha)) * falloff,
                )
                weighted_x = d_pixel_opacity * offset_x
                weighted_y = d_pixel_opacity * offset_y
                d_opacity = d_opacity + d_pixel_opacity
                moment_x = moment_x + weighted_x
                moment_y = moment_y + weighted_y
                moment_xx = moment_xx + weighted_x * offset_x
                moment_xy = moment_xy + weighted_x * offset_y
                moment_yy = moment_yy + weighted_y * offset_y
        if backward:
            d_x = opacity * precision_x * reduce_sum(moment_x)
            gradients[0, splat] = d_x
            gradients[1, splat] = opacity * precision_y * reduce_sum(moment_y) - shear * d_x
            gradients[2, splat] = -0.5 * opacity * reduce_sum(moment_xx)
            gradients[3, splat] = opacity * precision_x * reduce_sum(moment_xy)
            gradients[4, splat] = -0.5 * opacity * reduce_sum(moment_yy)
            gradients[5, splat], gradients[6, splat] = reduce_sum(d_opacity), reduce_sum(d_red)
            gradients[7, splat], gradients[8, splat] = reduce_sum(d_green), reduce_sum(d_blue)


@compile_inline
def _create_state(size: int, plane_count: int) -> np.ndarray:
    block_count = -(-size // BLOCK_SIZE)
    state = np.zeros((block_count, block_count, plane_count, BLOCK_SIZE, BLOCK_SIZE), np.float32)
    state[:, :, TRANSMITTANCE] = 1
    return state


@compile_kernel
def _run_forward(
    thread_index: int, thread_count: int, splats: tuple[np.ndarray, ...], images: np.ndarray
) -> None:
    footprint, appearance, min_alpha, order, visible_count = splats
    view_count, size = visible_count.shape[1], images.shape[-1]
    for job in range(thread_index, visible_count.size, thread_count):
        b, v = divmod(job, view_count)
        state, visible_splats = _create_state(size, 4), order[b, v, : visible_count[b, v]]
        _composite_view(
            footprint[b, v],
            appearance[b],
            min_alpha[b],
            visible_splats,
            size,
            state,
            appearance[b],
            False,
        )
        for plane in range(4):
            for y in range(size):
                for x in range(size):
                    value = state[y >> 2, x >> 2, plane, y & 3, x & 3]
                    images[b, v, plane, y, x] = abs(value) if plane == TRANSMITTANCE else value


@compile_kernel
def _run_backward(
    thread_index: int,
    thread_count: int,
    splats: tuple[np.ndarray, ...],
    images: np.ndarray,
    d_images: np.ndarray,
    gradients: np.ndarray,
) -> None:
    footprint, appearance, min_alpha, order, visible_count = splats
    view_count, size = visible_count.shape[1], images.shape[-1]
    for job in range(thread_index, visible_count.size, thread_count):
        b, v = divmod(job, view_count)
        state, visible_splats = _create_state(size, 5), order[b, v, : visible_count[b, v]]
        for y in range(size):
            for x in range(size):
                remaining_loss = (
                    images[b, v, TRANSMITTANCE, y, x] * d_images[b, v, TRANSMITTANCE, y, x]
                )
                for plane in range(3):
                    state[y >> 2, x >> 2, plane, y & 3, x & 3] = d_images[b, v, plane, y, x]
                    remaining_loss += images[b, v, plane, y, x] * d_images[b, v, plane, y, x]
                state[y >> 2, x >> 2, REMAINING_LOSS, y & 3, x & 3] = remaining_loss
        _composite_view(
            footprint[b, v],
            appearance[b],
            min_alpha[b],
            visible_splats,
            size,
            state,
            gradients[b, v],
            True,
        )


def _launch_per_view(kernel: Callable[..., None], splats: list[Tensor], *buffers: Tensor) -> None:
    arrays = tuple(tensor.detach().contiguous().numpy() for tensor in splats)
    launch_kernel(kernel, arrays[-1].size, arrays, *buffers)


class _Composite(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, size: int, *splats: Tensor) -> Tensor:
        images = torch.empty(*splats[-1].shape, 4, size, size, dtype=torch.float32)
        _launch_per_view(_run_forward, list(splats), images)
        context.save_for_backward(*splats, images)
        return images

    @staticmethod
    def backward(context: Any, d_images: Tensor) -> tuple[Tensor | None, ...]:
        *splats, images = context.saved_tensors
        gradients = images.new_zeros(*images.shape[:2], 9, splats[0].shape[-1])
        _launch_per_view(_run_backward, splats, images, d_images.contiguous(), gradients)
        return None, gradients[:, :, :5], gradients[:, :, 5:].sum(1).mT, None, None, None


def composite_splats(splats: Splats, size: int) -> Float[Tensor, "batch view 4 size size"]:
    """Return premultiplied RGB, then transmittance."""
    values = (tensor.float() for tensor in (splats.footprint, splats.appearance, splats.min_alpha))
    cpu_tensors = (tensor.cpu() for tensor in (*values, splats.order, splats.visible_count))
    return _Composite.apply(size, *cpu_tensors).to(splats.footprint.device)

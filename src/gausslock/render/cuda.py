"""Alpha compositing in Triton: one program per tile, one chunk of splats per iteration.

As on the CPU, the backward pass repeats the forward traversal.
"""

import subprocess
from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor

from gausslock.errors import GaussLockError
from gausslock.render import thresholds
from gausslock.render.binning import Bins, bin_splats
from gausslock.render.projection import Splats

TILE_SIZE, CHUNK_SIZE, WARP_COUNT = 16, 8, 4
MAX_ALPHA = tl.constexpr(thresholds.MAX_ALPHA)
MIN_TRANSMITTANCE = tl.constexpr(thresholds.MIN_TRANSMITTANCE)


@triton.jit
def composite_tile(
    footprint: tl.tensor,
    appearance: tl.tensor,
    min_alpha: tl.tensor,
    starts: tl.tensor,
    bin_splat_indices: tl.tensor,
    images: tl.tensor,
    d_images: tl.tensor,
    gradients: tl.tensor,
    view_count: tl.tensor,
    splat_count: tl.tensor,
    size: tl.tensor,
    bin_side: tl.tensor,
    TILE_SIZE: tl.constexpr,
    CHUNK_SIZE: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """Two-dimensional values have a row for each splat and a column for each pixel."""
    tiles_per_side, bins = tl.cdiv(size, TILE_SIZE), tl.cdiv(size, bin_side)
    left = tl.program_id(0) % tiles_per_side * TILE_SIZE
    top = tl.program_id(0) // tiles_per_side * TILE_SIZE
    image = tl.program_id(1).to(tl.int64)
    lane = tl.arange(0, TILE_SIZE * TILE_SIZE)
    column, row = left + lane % TILE_SIZE, top + lane // TILE_SIZE
    is_inside, plane_size = (column < size) & (row < size), size * size
    pixel = image * 4 * plane_size + row * size + column

    # `transmittance` keeps decreasing after a pixel terminates; `final_transmittance` does not.
    transmittance, final_transmittance = is_inside.to(tl.float32), is_inside.to(tl.float32)
    r = 0 * transmittance
    g = 0 * transmittance
    b = 0 * transmittance
    remaining_loss = 0 * transmittance
    if BACKWARD:
        r = tl.load(d_images + pixel, is_inside, 0.0)
        g = tl.load(d_images + pixel + plane_size, is_inside, 0.0)
        b = tl.load(d_images + pixel + 2 * plane_size, is_inside, 0.0)
        for channel in tl.static_range(4):
            offset = pixel + channel * plane_size
            remaining_loss += tl.load(images + offset, is_inside, 0.0) * tl.load(
                d_images + offset, is_inside, 0.0
            )

    bin_start = starts + (image * bins + top // bin_side) * bins + left // bin_side
    position, end = tl.load(bin_start), tl.load(bin_start + 1)
    while (position < end) & (tl.max(transmittance, 0) >= MIN_TRANSMITTANCE):
        slots = position + tl.arange(0, CHUNK_SIZE)[:, None]
        is_valid = slots < end
        splat = tl.load(bin_splat_indices + slots, is_valid, 0)
        footprint_address = footprint + image * 5 * splat_count + splat
        object_splat = image // view_count * splat_count + splat
        precision_x = tl.load(footprint_address + 2 * splat_count, is_valid, 0.0)
        shear = tl.load(footprint_address + 3 * splat_count, is_valid, 0.0)
        precision_y = tl.load(footprint_address + 4 * splat_count, is_valid, 0.0)
        opacity = tl.load(appearance + 4 * object_splat, is_valid, 0.0)
        red = tl.load(appearance + 4 * object_splat + 1, is_valid, 0.0)
        green = tl.load(appearance + 4 * object_splat + 2, is_valid, 0.0)
        blue = tl.load(appearance + 4 * object_splat + 3, is_valid, 0.0)

        offset_y = row[None, :] - tl.load(footprint_address + splat_count, is_valid, 0.0)
        offset_x = column[None, :] - tl.load(footprint_address, is_valid, 0.0) - shear * offset_y
        falloff = tl.exp(
            -0.5 * (precision_x * offset_x * offset_x + precision_y * offset_y * offset_y)
        )
        alpha = opacity * falloff
        alpha = tl.where(
            alpha >= tl.load(min_alpha + object_splat, is_valid, 1.0),
            tl.minimum(alpha, MAX_ALPHA),
            0.0,
        )
        next_transmittance = transmittance[None, :] * tl.cumprod(1 - alpha, 0)
        is_active, inverse_transparency = next_transmittance >= MIN_TRANSMITTANCE, 1 / (1 - alpha)
        weight = tl.where(is_active, alpha * next_transmittance * inverse_transparency, 0.0)
        if BACKWARD:
            d_weight = r[None, :] * red + g[None, :] * green + b[None, :] * blue
            loss_behind = remaining_loss[None, :] - tl.cumsum(weight * d_weight, 0)
            remaining_loss -= tl.sum(weight * d_weight, 0)
            d_pixel_opacity = tl.where(
                weight > 0,
                (next_transmittance * d_weight - loss_behind) * inverse_transparency * falloff,
                0.0,
            )
            d_exponent = opacity * d_pixel_opacity
            gradient_address = gradients + image * 9 * splat_count + splat
            _accumulate_gradient(gradient_address, d_exponent * precision_x * offset_x, is_valid)
            _accumulate_gradient(
                gradient_address + splat_count,
                d_exponent * (precision_y * offset_y - shear * precision_x * offset_x),
                is_valid,
            )
            _accumulate_gradient(
                gradient_address + 2 * splat_count,
                -0.5 * d_exponent * offset_x * offset_x,
                is_valid,
            )
            _accumulate_gradient(
                gradient_address + 3 * splat_count,
                d_exponent * precision_x * offset_x * offset_y,
                is_valid,
            )
            _accumulate_gradient(
                gradient_address + 4 * splat_count,
                -0.5 * d_exponent * offset_y * offset_y,
                is_valid,
            )
            _accumulate_gradient(gradient_address + 5 * splat_count, d_pixel_opacity, is_valid)
            _accumulate_gradient(gradient_address + 6 * splat_count, weight * r[None, :], is_valid)
            _accumulate_gradient(gradient_address + 7 * splat_count, weight * g[None, :], is_valid)
            _accumulate_gradient(gradient_address + 8 * splat_count, weight * b[None, :], is_valid)
        else:
            r += tl.sum(weight * red, 0)
            g += tl.sum(weight * green, 0)
            b += tl.sum(weight * blue, 0)
            final_transmittance = tl.minimum(
                final_transmittance, tl.min(tl.where(is_active, next_transmittance, 1.0), 0)
            )
        transmittance = tl.min(next_transmittance, 0)
        position += CHUNK_SIZE

    if not BACKWARD:
        tl.store(images + pixel, r, is_inside)
        tl.store(images + pixel + plane_size, g, is_inside)
        tl.store(images + pixel + 2 * plane_size, b, is_inside)
        tl.store(images + pixel + 3 * plane_size, final_transmittance, is_inside)


@triton.jit
def _accumulate_gradient(
    address: tl.tensor, pixel_gradients: tl.tensor, is_valid: tl.tensor
) -> None:
    tl.atomic_add(address, tl.sum(pixel_gradients, 1, keep_dims=True), is_valid, sem="relaxed")


def check_toolchain() -> None:
    """Start Triton's driver, which compiles a C extension on first use."""
    try:
        triton.runtime.driver.active.get_current_target()
    except (RuntimeError, OSError, subprocess.CalledProcessError) as error:
        raise GaussLockError(
            "Triton cannot start. It needs a C compiler and Python's headers: install them (on "
            "Debian, `apt-get install gcc python3-dev`), or pass --device cpu. "
            f"Its error was: {error}"
        ) from error


def _launch_tiles(splats: list[Tensor], bins: Bins, *buffers: Tensor, backward: bool) -> None:
    batch, view_count, _, size, _ = buffers[0].shape
    grid = triton.cdiv(size, TILE_SIZE) ** 2, batch * view_count
    sizes = view_count, splats[0].shape[-1], size, bins.side
    with torch.cuda.device_of(buffers[0]):
        composite_tile[grid](
            *splats,
            bins.starts,
            bins.splats,
            *buffers,
            *sizes,
            TILE_SIZE,
            CHUNK_SIZE,
            backward,
            num_warps=WARP_COUNT,
        )


class _Composite(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, size: int, bins: Bins, *splats: Tensor) -> Tensor:
        images = splats[0].new_empty(*splats[0].shape[:2], 4, size, size)
        _launch_tiles(list(splats), bins, images, images, images, backward=False)
        context.save_for_backward(*splats, images)
        context.bins = bins
        return images

    @staticmethod
    def backward(context: Any, d_images: Tensor) -> tuple[Tensor | None, ...]:
        *splats, images = context.saved_tensors
        gradients = images.new_zeros(*images.shape[:2], 9, splats[0].shape[-1])
        _launch_tiles(splats, context.bins, images, d_images.contiguous(), gradients, backward=True)
        return None, None, gradients[:, :, :5], gradients[:, :, 5:].sum(1).mT, None


def composite_splats(splats: Splats, size: int) -> Float[Tensor, "batch view 4 size size"]:
    """Return premultiplied RGB, then transmittance."""
    tensors = splats.footprint, splats.appearance, splats.min_alpha
    values = (tensor.float().contiguous() for tensor in tensors)
    return _Composite.apply(size, bin_splats(splats, size, TILE_SIZE), *values)

"""For each square bin of each image, the splats that may overlap it, front to back."""

from dataclasses import dataclass

import torch
from jaxtyping import Int32
from torch import Tensor

from gausslock.render.projection import Splats
from gausslock.render.thresholds import BOUNDS_SLACK

# Large Gaussians overlap every bin. Above this many (bin, splat) pairs, the bin size doubles.
MAX_PAIRS = 1 << 25


@dataclass(frozen=True)
class Bins:
    side: int
    """In pixels: the tile size times a power of two."""
    starts: Int32[Tensor, " bin"]
    """Each bin's offset in `splats`, by image, row and column, followed by `len(splats)`."""
    splats: Int32[Tensor, " pair"]


@torch.no_grad()
def bin_splats(splats: Splats, size: int, tile_size: int) -> Bins:
    x, y, precision_x, shear, precision_y = splats.footprint.unbind(2)
    max_squared_distance = 2 * (splats.appearance[..., 0] / splats.min_alpha).log()[:, None]
    variance = torch.stack([1 / precision_x + shear * shear / precision_y, 1 / precision_y])
    centre = torch.stack([x, y])
    half_extent = (max_squared_distance * variance).sqrt() + BOUNDS_SLACK
    first_pixel, last_pixel = (
        pixel.take_along_dim(splats.order[None], -1).flatten(1)
        for pixel in (
            (centre - half_extent).ceil().clamp_min(0),
            (centre + half_extent).floor().clamp_max(size - 1),
        )
    )
    splat_count = splats.order.shape[-1]
    is_visible = (
        torch.arange(splat_count, device=x.device) < splats.visible_count[..., None]
    ).flatten()
    is_visible &= (first_pixel <= last_pixel).all(0)
    first_pixel = first_pixel.where(is_visible, 0).int()
    last_pixel = last_pixel.where(is_visible, 0).int()

    side = tile_size
    while True:
        first_bin, extent = first_pixel // side, last_pixel // side - first_pixel // side + 1
        bin_counts = extent.prod(0) * is_visible
        if (pair_count := int(bin_counts.sum())) <= MAX_PAIRS or side >= size:
            break
        side *= 2

    splat_index = torch.repeat_interleave(bin_counts, output_size=pair_count)
    bin_offset = (
        torch.arange(pair_count, device=x.device) - (bin_counts.cumsum(0) - bin_counts)[splat_index]
    )
    width, bins_per_side = extent[0, splat_index], -(-size // side)
    row = first_bin[1, splat_index] + bin_offset // width
    column = first_bin[0, splat_index] + bin_offset % width
    keys, order = (
        ((splat_index // splat_count * bins_per_side + row) * bins_per_side + column)
        .int()
        .sort(stable=True)
    )
    bin_indices = torch.arange(
        splats.visible_count.numel() * bins_per_side**2 + 1, device=x.device
    ).int()
    starts = torch.searchsorted(keys, bin_indices, out_int32=True)
    return Bins(side, starts, splats.order.flatten()[splat_index[order]].int())

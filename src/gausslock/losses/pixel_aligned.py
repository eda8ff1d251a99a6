"""A loss that needs no renderer: each Gaussian should be the patch of surface behind its pixel.

It has a gradient where the render is blank, so it serves as the warm start of training from
random weights, and as an informed attacker's loss.
"""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from gausslock.data.batches import Batch
from gausslock.models.generator import Generator, PixelAligned
from gausslock.types.gaussians import Gaussians
from gausslock.types.view_batch import remove_background

POSITION_WEIGHT = 3.0
SCALE_WEIGHT = 0.05
# Without a depth, a small weight along the ray keeps the Gaussian near the origin.
UNKNOWN_DEPTH_WEIGHT = 0.1
# The standard deviation that closes the gaps between neighbours, in grid cells.
CELL_FRACTION = 0.45


def compute_pixel_aligned_loss(
    model: Generator, gaussians: Gaussians, batch: Batch
) -> Float[Tensor, " batch"]:
    """Match opacity to the mask, position to the ray, colour to the pixel, scale to the cell."""
    assert isinstance(model, PixelAligned)
    size, raw = model.grid_size, gaussians.get_raw_values()
    inputs = batch.resize_inputs(size)
    cameras, mask = inputs.cameras, _flatten_to_gaussians(inputs.alpha)
    color = remove_background(_flatten_to_gaussians(inputs.color), mask, inputs.background, 1e-3)
    depth = _flatten_to_gaussians(batch.resize_input_depth(size))

    direction = cameras.compute_ray_directions(size).flatten(1, 3)
    origin = cameras.origins.repeat_interleave(size * size, 1)
    known = depth > 0
    depth = torch.where(known, depth, -(origin * direction).sum(-1, keepdim=True))
    error = raw.position - (origin + depth * direction)
    along = (error * direction).sum(-1, keepdim=True) * direction
    error = torch.where(known, error, error - (1 - UNKNOWN_DEPTH_WEIGHT) * along)

    cell = 2 * cameras.tangent * depth / size
    scale_error = (gaussians.scale + 1e-30).log() - (CELL_FRACTION * cell).log()
    if raw.color_logit is None:
        color_error = F.smooth_l1_loss(gaussians.color, color, reduction="none", beta=0.1)
    else:
        color_error = F.binary_cross_entropy_with_logits(raw.color_logit, color, reduction="none")
    on_surface = (
        POSITION_WEIGHT * error.abs().sum(-1)
        + SCALE_WEIGHT * scale_error.abs().sum(-1)
        + color_error.sum(-1)
    )
    mask = mask[..., 0]
    opacity = F.binary_cross_entropy_with_logits(raw.opacity_logit, mask, reduction="none")
    return opacity.mean(1) + (mask * on_surface).sum(1) / mask.sum(1).clamp_min(1)


def _flatten_to_gaussians(
    images: Float[Tensor, "batch view channel size size"],
) -> Float[Tensor, "batch gaussian channel"]:
    return images.permute(0, 1, 3, 4, 2).flatten(1, 3)

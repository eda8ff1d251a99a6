"""Gaussians to depth-sorted 2D splats: the part of rendering that every backend shares."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from gausslock.render.thresholds import BLUR_VARIANCE, FRUSTUM_MARGIN, MIN_ALPHA, NEAR
from gausslock.types.cameras import Cameras
from gausslock.types.gaussians import Gaussians, quaternion_to_matrix

# A Gaussian this wide already covers any image evenly; a wider one would overflow float32.
MAX_SCALE = 1e4
# With no alpha cut-off, a lower opacity would only produce denormal numbers.
MIN_OPACITY_WITHOUT_CUTOFF = 1e-30


@dataclass(frozen=True, kw_only=True)
class Splats:
    footprint: Float[Tensor, "batch view 5 splat"]
    """x, y, precision_x, shear, precision_y, with pixel centres at whole coordinates.

    The exponent at an offset (dx, dy) is -(precision_x (dx - shear dy)^2 + precision_y dy^2) / 2.
    Unlike the usual conic, this sum of squares stays accurate and negative for thin Gaussians.
    """
    appearance: Float[Tensor, "batch splat 4"]
    """Opacity, then RGB."""
    min_alpha: Float[Tensor, "batch splat"]
    """The alpha below which the splat is skipped at a pixel."""
    order: Int64[Tensor, "batch view splat"]
    """Front to back. Only the first `visible_count` are composited."""
    visible_count: Int64[Tensor, "batch view"]


def project_gaussians(
    gaussians: Gaussians, cameras: Cameras, size: int, alpha_cutoff: bool
) -> Splats:
    min_opacity = MIN_ALPHA if alpha_cutoff else MIN_OPACITY_WITHOUT_CUTOFF
    values = _drop_transparent(gaussians, min_opacity)
    position, scale, quaternion, appearance = values.split([3, 3, 4, 4], -1)
    axes = quaternion_to_matrix(quaternion) * scale.clamp(max=MAX_SCALE)[..., None, :]

    # The splat axis comes last from here on, so that every operation vectorises over it.
    pose = cameras.camera_to_world.to(values.dtype)
    world_to_camera = (pose[..., :3, :3] * pose.new_tensor([1, -1, -1])).mT
    rows, view_count = world_to_camera.flatten(1, 2), pose.shape[1]
    centres = (rows @ position.mT).unflatten(1, (view_count, 3)) - world_to_camera @ pose[
        ..., :3, 3:
    ]
    axes = (rows @ axes.permute(0, 2, 3, 1).flatten(2)).view(len(pose), view_count, 3, 3, -1)

    opacity, depth = appearance[..., 0].detach(), centres[:, :, 2].detach()
    is_visible = (depth > NEAR) & (opacity >= min_opacity)[:, None]
    return Splats(
        footprint=_compute_footprint(centres, axes, cameras.tangent, size),
        appearance=appearance.contiguous(),
        min_alpha=MIN_ALPHA * (torch.ones_like(opacity) if alpha_cutoff else opacity),
        order=depth.masked_fill(~is_visible, torch.inf).argsort(dim=-1, stable=True),
        visible_count=is_visible.sum(-1),
    )


def _drop_transparent(gaussians: Gaussians, min_opacity: float) -> Float[Tensor, "batch splat 14"]:
    """Drop Gaussians below `min_opacity`, padding each object to the batch's largest count."""
    values = torch.cat(
        [
            gaussians.position,
            gaussians.scale,
            gaussians.quaternion_wxyz,
            gaussians.opacity[..., None],
            gaussians.color,
        ],
        -1,
    )
    is_transparent = ~(gaussians.opacity >= min_opacity)
    retained_count = max(int((~is_transparent).sum(-1).max()), 1)
    index = is_transparent.to(torch.uint8).argsort(dim=-1, stable=True)[:, :retained_count]
    values = values.gather(1, index[..., None].expand(-1, -1, values.shape[-1]))
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _compute_footprint(
    centres: Float[Tensor, "batch view 3 splat"],
    axes: Float[Tensor, "batch view 3 3 splat"],
    tangent: float,
    size: int,
) -> Float[Tensor, "batch view 5 splat"]:
    """Apply the EWA projection to centres and scaled axes in CV camera coordinates."""
    focal, max_slope = size / 2 / tangent, FRUSTUM_MARGIN * tangent
    x, y, z = centres.unbind(2)
    inverse_depth = z.clamp_min(NEAR).reciprocal()
    x = x * inverse_depth
    y = y * inverse_depth
    squared_magnification = (focal * inverse_depth).square()
    axes_x, axes_y, axes_z = axes.unbind(2)
    a0, a1, a2 = torch.addcmul(
        axes_x, x.clamp(-max_slope, max_slope)[:, :, None], axes_z, value=-1
    ).unbind(2)
    b0, b1, b2 = torch.addcmul(
        axes_y, y.clamp(-max_slope, max_slope)[:, :, None], axes_z, value=-1
    ).unbind(2)
    variance_y = squared_magnification * (b0 * b0 + b1 * b1 + b2 * b2) + BLUR_VARIANCE
    shear = squared_magnification * (a0 * b0 + a1 * b1 + a2 * b2) / variance_y
    # The variance of x given y, as a sum of squares: the determinant cancels for thin splats.
    residual = (a0 - shear * b0).square() + (a1 - shear * b1).square() + (a2 - shear * b2).square()
    variance_x = squared_magnification * residual + BLUR_VARIANCE * (1 + shear * shear)
    image_centre = (size - 1) / 2
    return torch.stack(
        [focal * x + image_centre, focal * y + image_centre, variance_x**-1, shear, variance_y**-1],
        2,
    )

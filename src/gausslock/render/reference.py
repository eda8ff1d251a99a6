"""A slow, dense reference rasterizer in plain PyTorch, to test the kernels against.

It shares no code with the projection, and inverts the 2D covariance explicitly.
"""

import torch

from gausslock.render import thresholds
from gausslock.types.cameras import Cameras
from gausslock.types.gaussians import Gaussians, quaternion_to_matrix
from gausslock.types.view_batch import ViewBatch


def render_reference(
    gaussians: Gaussians, cameras: Cameras, size: int, *, alpha_cutoff: bool = True
) -> ViewBatch:
    # Axes: batch, view, Gaussian, then the matrix or the pixel.
    pose = cameras.camera_to_world[:, :, None].to(gaussians.position.dtype)
    world_to_camera = (pose[..., :3, :3] * pose.new_tensor([1, -1, -1])).mT
    centre = (world_to_camera @ (gaussians.position[:, None] - pose[..., :3, 3])[..., None])[..., 0]
    depth = centre[..., 2:].clamp_min(thresholds.NEAR)
    focal, max_slope = size / 2 / cameras.tangent, thresholds.FRUSTUM_MARGIN * cameras.tangent
    slope, identity = centre[..., :2] / depth, torch.eye(2).to(pose)
    columns = [identity.expand(*slope.shape, 2), -slope.clamp(-max_slope, max_slope)[..., None]]
    jacobian = focal / depth[..., None] * torch.cat(columns, -1)
    axes = quaternion_to_matrix(gaussians.quaternion_wxyz) * gaussians.scale[..., None, :]
    projected_axes = jacobian @ world_to_camera @ axes[:, None]
    conic = (projected_axes @ projected_axes.mT + thresholds.BLUR_VARIANCE * identity).inverse()

    pixel_centres = torch.arange(size).to(pose) + 0.5 - size / 2
    offset = (
        torch.cartesian_prod(pixel_centres, pixel_centres).flip(-1) - focal * slope[..., None, :]
    )
    falloff = torch.exp(-0.5 * (offset @ conic * offset).sum(-1))
    alpha = gaussians.opacity[:, None, :, None] * falloff
    is_visible = ((alpha if alpha_cutoff else falloff) >= thresholds.MIN_ALPHA) & (
        centre[..., 2:] > thresholds.NEAR
    )
    alpha = is_visible * (alpha - (alpha - thresholds.MAX_ALPHA).relu().detach())

    order = depth.argsort(dim=2, stable=True)
    alpha = alpha.take_along_dim(order, 2)
    color = gaussians.color[:, None].take_along_dim(order, 2)
    alpha = alpha * ((1 - alpha).cumprod(2) >= thresholds.MIN_TRANSMITTANCE)
    next_transmittance = (1 - alpha).cumprod(2)
    transmittance = next_transmittance[:, :, -1:]
    image = color.mT @ (alpha * next_transmittance / (1 - alpha)) + transmittance
    return ViewBatch(
        image.clamp(0, 1).unflatten(-1, (size, size)),
        1 - transmittance.unflatten(-1, (size, size)),
        cameras,
    )

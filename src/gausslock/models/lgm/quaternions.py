"""Detect how an LGM checkpoint's quaternions were normalised in training.

Upstream's first release normalised across the Gaussians, which leaves every Gaussian almost
unrotated. Keys and shapes are the same either way, so the model reconstructs a ray-traced sphere,
and the normalisation that it was trained with is the one with the lower rendering error.
"""

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from gausslock.models.generator import Generator
from gausslock.models.options import Quaternions
from gausslock.render.rasterize import render_gaussians
from gausslock.types.cameras import Cameras
from gausslock.types.poses import RING_VIEWS, create_ring_poses

# As a fraction of the largest radius that the cameras see.
SPHERE_RADIUS = 0.7
# The ground truth is supersampled up to this resolution, to antialias small images.
MIN_TRACED_SIZE = 256
# Above this fraction of a blank image's error, the model does not reconstruct the sphere.
MAX_RELATIVE_ERROR = 0.25
# A difference under this fraction of the lower error, 0.4 dB, is not significant.
MIN_ERROR_MARGIN = 0.1


@torch.no_grad()
def detect_quaternions(model: Generator) -> Quaternions | None:
    """Return the normalisation that suits `model`, an LGM that is set to `unit`.

    The result is `unit` if the choice has no significant effect, and None if the two
    normalisations render differently but neither is significantly better.
    """
    rig, parameter = model.rig, next(model.parameters())
    poses = torch.tensor(create_ring_poses(rig.distance)[None, : 2 * RING_VIEWS])
    cameras = Cameras(poses.to(model.device), rig.fov_degrees)
    input_cameras = replace(cameras, camera_to_world=poses[:, :RING_VIEWS].to(parameter))
    unit = model(_trace_sphere(input_cameras, rig.input_size), input_cameras)
    # These rotations are almost the identity, like the legacy ones. That saves a forward pass.
    legacy = replace(unit, quaternion_wxyz=F.normalize(unit.quaternion_wxyz, dim=1))
    unit_images = render_gaussians(unit, cameras, rig.render_size).color
    legacy_images = render_gaussians(legacy, cameras, rig.render_size).color
    ground_truth = _trace_sphere(cameras, rig.render_size)

    unit_error = F.mse_loss(unit_images, ground_truth)
    legacy_error = F.mse_loss(legacy_images, ground_truth)
    lower_error = torch.minimum(unit_error, legacy_error)
    if not lower_error <= MAX_RELATIVE_ERROR * (1 - ground_truth).square().mean():
        return "unit"
    margin = MIN_ERROR_MARGIN * lower_error
    if (unit_error - legacy_error).abs() > margin:
        return "unit" if unit_error < legacy_error else "legacy"
    return "unit" if F.mse_loss(unit_images, legacy_images) < 2 * margin else None


def _trace_sphere(cameras: Cameras, size: int) -> Float[Tensor, "1 view 3 size size"]:
    """Render a sphere at the origin, coloured by its normals, over white."""
    samples_per_side = max(MIN_TRACED_SIZE // size, 1)
    directions = cameras.compute_ray_directions(size * samples_per_side)
    origins = cameras.origins[:, :, None, None]
    radius = SPHERE_RADIUS * cameras.tangent * origins.norm(dim=-1, keepdim=True)
    radius = radius / (1 + cameras.tangent**2) ** 0.5
    closest_points = origins - directions * (origins * directions).sum(-1, keepdim=True)
    squared_half_chords = radius**2 - closest_points.square().sum(-1, keepdim=True)
    normals = (closest_points - directions * squared_half_chords.clamp_min(0).sqrt()) / radius
    images = torch.where(squared_half_chords > 0, 0.45 + 0.3 * normals, 1.0)
    return F.avg_pool2d(images[0].permute(0, 3, 1, 2), samples_per_side)[None]

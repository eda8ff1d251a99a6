"""The differentiable rasterizer's one entry point."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from gausslock.render.projection import project_gaussians
from gausslock.types.cameras import Cameras
from gausslock.types.gaussians import Gaussians
from gausslock.types.spherical_harmonics import compute_sh_basis
from gausslock.types.view_batch import WHITE, Color, ViewBatch, broadcast_color


def render_gaussians(
    gaussians: Gaussians,
    cameras: Cameras,
    size: int,
    *,
    alpha_cutoff: bool = True,
    background: Color = WHITE,
) -> ViewBatch:
    """Render each object's Gaussians from each of its cameras, in float32.

    With `alpha_cutoff=False` a Gaussian is cut off at 1/255 of its own opacity rather than at an
    alpha of 1/255, so that an almost transparent one still gets a gradient.
    """
    device = gaussians.position.device
    with torch.autocast(device.type, enabled=False):
        batch_shape = cameras.camera_to_world.shape[:2]
        view_cameras = cameras
        if gaussians.color_sh is not None:
            gaussians, view_cameras = _expand_per_view(gaussians, gaussians.color_sh, cameras)
        planes = _load_backend(device).composite_splats(
            project_gaussians(gaussians, view_cameras, size, alpha_cutoff), size
        )
        color, transmittance = planes.view(*batch_shape, 4, size, size).split([3, 1], 2)
        color = color + transmittance * broadcast_color(background, color)
        return ViewBatch(color.clamp(0, 1), 1 - transmittance, cameras, background)


def _expand_per_view(
    gaussians: Gaussians, color_sh: Tensor, cameras: Cameras
) -> tuple[Gaussians, Cameras]:
    """Make each view a separate batch item, with the view-dependent colours evaluated."""
    rays = torch.nn.functional.normalize(
        gaussians.position[:, None] - cameras.origins[:, :, None], dim=-1
    )
    basis = compute_sh_basis(rays, color_sh.shape[2])
    color = (gaussians.color[:, None] + (basis[..., None] * color_sh[:, None]).sum(-2)).clamp_min(0)
    view_count = rays.shape[1]
    repeated = {
        name: getattr(gaussians, name).repeat_interleave(view_count, 0)
        for name in ("position", "opacity", "scale", "quaternion_wxyz")
    }
    poses = cameras.camera_to_world.flatten(0, 1)[:, None]
    return Gaussians(color=color.flatten(0, 1), **repeated), Cameras(poses, cameras.fov_degrees)


@cache
def _load_backend(device: torch.device) -> ModuleType:
    """PyTorch for Windows has no Triton, so there a GPU's splats are composited on the CPU."""
    uses_triton = device.type == "cuda" and find_spec("triton")
    backend = import_module(f"gausslock.render.{'cuda' if uses_triton else 'cpu'}")
    if uses_triton:
        backend.check_toolchain()
    return backend

"""View-dependent colour up to degree 3, against SciPy and under rotations and reflections."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y
from torch.nn import functional as F

from gausslock import Cameras, Gaussians, render_gaussians
from gausslock.types.gaussian_transforms import rotate_gaussians
from gausslock.types.poses import create_orbit_poses
from gausslock.types.spherical_harmonics import compute_sh_basis

CAMERAS = Cameras(torch.tensor(create_orbit_poses([[10, 130]], [[20, -35]], 1.5)), 49.1)


def compute_reference_basis(directions):
    """3DGS uses the real harmonics with the Condon-Shortley phase, by degree and rising order."""
    x, y, z = directions.double().numpy().T
    columns = []
    for degree in 1, 2, 3:
        for order in range(-degree, degree + 1):
            value = sph_harm_y(degree, abs(order), np.arccos(z), np.arctan2(y, x))
            columns.append((value.imag if order < 0 else value.real) * (2**0.5 if order else 1))
    return torch.tensor(np.stack(columns, -1)).float()


def create_gaussians(count, sh_count):
    torch.manual_seed(0)
    return Gaussians(
        position=0.6 * (torch.rand(1, count, 3) - 0.5),
        opacity=torch.rand(1, count),
        scale=0.15 * torch.rand(1, count, 3),
        quaternion_wxyz=F.normalize(torch.randn(1, count, 4), dim=-1),
        color=torch.full((1, count, 3), 0.5),
        color_sh=0.15 * torch.randn(1, count, sh_count, 3),
    )


@pytest.mark.parametrize("sh_count", [3, 8, 15])
def test_render_evaluates_the_harmonics_along_each_ray(sh_count):
    gaussians, cameras = create_gaussians(20, sh_count), CAMERAS
    actual = render_gaussians(gaussians, cameras, 24).color
    for view in range(2):
        rays = F.normalize(gaussians.position[0] - cameras.origins[0, view], dim=-1)
        basis = compute_reference_basis(rays)[:, :sh_count]
        torch.testing.assert_close(compute_sh_basis(rays, sh_count), basis)
        color = (0.5 + (basis[:, None] @ gaussians.color_sh)[:, :, 0]).clamp_min(0)
        expected = render_gaussians(replace(gaussians, color=color, color_sh=None), cameras, 24)
        torch.testing.assert_close(actual[:, view], expected.color[:, view])


@pytest.mark.parametrize("sign", [1, -1], ids=["rotation", "reflection"])
@pytest.mark.parametrize("sh_count", [3, 8, 15])
def test_transforming_gaussians_and_cameras_keeps_the_render(sh_count, sign):
    gaussians, matrix = create_gaussians(20, sh_count), np.eye(4)
    matrix[:3, :3] = sign * Rotation.from_rotvec([0.4, -1.1, 0.7]).as_matrix()
    cameras = Cameras(torch.tensor(matrix).float() @ CAMERAS.camera_to_world, 49.1)
    actual = render_gaussians(rotate_gaussians(gaussians, matrix[:3, :3]), cameras, 24)
    expected = render_gaussians(gaussians, CAMERAS, 24)
    torch.testing.assert_close(actual.color, expected.color, atol=2e-3, rtol=0)

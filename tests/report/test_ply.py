from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from torch.nn import functional as F

from gausslock import Cameras, Gaussians
from gausslock.render.rasterize import render_gaussians
from gausslock.report.ply import write_ply
from gausslock.types.poses import create_orbit_poses

C0 = 0.28209479177387814


def read_as_viewer(path):
    """Decode with the reference implementation's field layout and activations."""
    vertices = trimesh.load(path, process=False).metadata["_ply_raw"]["vertex"]["data"]

    def stack_fields(*prefixes):
        names = [name for name in vertices.dtype.names if name.startswith(prefixes)]
        return torch.tensor(np.stack([vertices[name] for name in names], -1))[None]

    rest = stack_fields("f_rest").unflatten(-1, (3, 15))
    return Gaussians(
        position=stack_fields("x", "y", "z"),
        opacity=stack_fields("opacity")[..., 0].sigmoid(),
        scale=stack_fields("scale").exp(),
        quaternion_wxyz=F.normalize(stack_fields("rot"), dim=-1),
        color=0.5 + C0 * stack_fields("f_dc"),
        color_sh=rest.mT,
    )


@pytest.mark.parametrize("sh_count", [0, 3, 15])
@pytest.mark.parametrize("normalization_axis", [-1, 1], ids=["unit", "legacy"])
@pytest.mark.parametrize(("axes", "viewer_signs"), [((), [-1, -1, 1, 1]), (("y-up",), [1] * 4)])
def test_ply_renders_like_model_output(tmp_path, axes, viewer_signs, normalization_axis, sh_count):
    torch.manual_seed(0)
    gaussians = Gaussians(
        position=torch.rand(1, 20, 3) - 0.5,
        opacity=torch.rand(1, 20),
        scale=0.15 * torch.rand(1, 20, 3),
        quaternion_wxyz=F.normalize(torch.randn(1, 20, 4), dim=normalization_axis),
        color=torch.rand(1, 20, 3),
        color_sh=0.2 * torch.randn(1, 20, sh_count, 3) if sh_count else None,
    )
    write_ply(tmp_path / "object.ply", gaussians, *axes)
    cameras = Cameras(torch.tensor(create_orbit_poses([[10, 130]], 20, 1.5)), 49.1)
    # SuperSplat rotates the file by 180 degrees about z, which equals rotating its cameras.
    viewer_poses = torch.tensor(viewer_signs)[:, None] * cameras.camera_to_world
    actual = render_gaussians(
        read_as_viewer(tmp_path / "object.ply"), replace(cameras, camera_to_world=viewer_poses), 32
    )
    expected = render_gaussians(gaussians, cameras, 32)
    assert expected.alpha.max() > 0.5
    torch.testing.assert_close(actual.color, expected.color, atol=1e-3, rtol=0)

"""Gaussians as the PLY that 3DGS viewers and the reference implementation read."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from gausslock.storage.atomic import write_atomically
from gausslock.types.gaussian_transforms import rotate_gaussians
from gausslock.types.gaussians import Gaussians, matrix_to_quaternion, quaternion_to_matrix
from gausslock.types.spherical_harmonics import SH_COEFFICIENT_COUNTS, SH_DEGREE_0

PlyAxes = Literal["y-down", "y-up"]
MIN_SCALE = 1e-12
# The reference loader requires every coefficient of degrees 1 to 3, for each colour channel.
SH_REST_COUNT = SH_COEFFICIENT_COUNTS[-1]
# 180 degrees about z. SuperSplat applies it again on import, which restores the model's frame.
Y_DOWN_ROTATION = ((-1, 0, 0), (0, -1, 0), (0, 0, 1))


def write_ply(path: Path, gaussians: Gaussians, axes: PlyAxes = "y-down") -> None:
    """Write every Gaussian of the batch's first object, in the model's order.

    Viewers expect COLMAP's `y-down`. `y-up` is the model's frame, which upstream LGM writes.
    """
    gaussians = _normalize_quaternions(gaussians)
    if axes == "y-down":
        gaussians = rotate_gaussians(gaussians, Y_DOWN_ROTATION)
    position = gaussians.position[0]
    columns = {
        "x y z": position,
        "nx ny nz": torch.zeros_like(position),
        _join_numbered_names("f_dc", 3): (gaussians.color[0] - 0.5) / SH_DEGREE_0,
        _join_numbered_names("f_rest", 3 * SH_REST_COUNT): _compute_sh_rest(gaussians).flatten(1),
        "opacity": gaussians.get_raw_values().opacity_logit[0, :, None],
        _join_numbered_names("scale", 3): gaussians.scale[0].clamp_min(MIN_SCALE).log(),
        _join_numbered_names("rot", 4): gaussians.quaternion_wxyz[0],
    }
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(position)}",
        *(f"property float {name}" for name in " ".join(columns).split()),
        "end_header\n",
    ]
    body = torch.cat(list(columns.values()), 1).cpu().numpy().astype("<f4").tobytes()
    with write_atomically(path) as staged_path:
        staged_path.write_bytes("\n".join(header).encode() + body)


def _join_numbered_names(name: str, count: int) -> str:
    return " ".join(f"{name}_{index}" for index in range(count))


def _compute_sh_rest(gaussians: Gaussians) -> Float[Tensor, "gaussian 3 coefficient"]:
    if (color_sh := gaussians.color_sh) is None:
        return gaussians.color.new_zeros(*gaussians.color.shape[1:], SH_REST_COUNT)
    return F.pad(color_sh[0].mT, (0, SH_REST_COUNT - color_sh.shape[2]))


def _normalize_quaternions(gaussians: Gaussians) -> Gaussians:
    """Viewers normalise quaternions, and LGM's rasterizer does not. Keep the same covariances."""
    quaternion = gaussians.quaternion_wxyz
    if torch.allclose(quaternion.norm(dim=-1), quaternion.new_ones(()), atol=1e-3):
        return gaussians
    scaled_axes = quaternion_to_matrix(quaternion) * gaussians.scale[..., None, :]
    axes, scale, _ = torch.linalg.svd(scaled_axes)
    rotation = (axes * axes.det()[..., None, None]).flatten(0, 1)
    unit_quaternion = matrix_to_quaternion(rotation).view_as(quaternion)
    return replace(gaussians, scale=scale, quaternion_wxyz=unit_quaternion)

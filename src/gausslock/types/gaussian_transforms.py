"""Deform, slice and concatenate sets of Gaussians."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from gausslock.types.gaussians import (
    Gaussians,
    matrix_to_quaternion,
    multiply_quaternions,
    quaternion_to_matrix,
)
from gausslock.types.padding import unpad_object
from gausslock.types.spherical_harmonics import rotate_sh

# Small beside an object of unit size, and large beside the rounding error of float32.
FINITE_DIFFERENCE_STEP = 0.01

PointMap = Callable[[Tensor], Tensor]
"""Maps points of shape [..., 3] to points of the same shape."""


def create_affine_map(matrix: Float[np.ndarray, "4 4"]) -> PointMap:
    def map_points(points: Tensor) -> Tensor:
        affine = points.new_tensor(matrix)
        # Not a matrix product, which a GPU may round to TensorFloat-32.
        return (points[..., None, :] * affine[:3, :3]).sum(-1) + affine[:3, 3]

    return map_points


def deform_gaussians(gaussians: Gaussians, point_map: PointMap) -> Gaussians:
    """Map the positions, and the covariances and view-dependent colours by the local Jacobian."""
    position = gaussians.position
    offsets = FINITE_DIFFERENCE_STEP * torch.eye(3, device=position.device)
    differences = point_map(position[..., None, :] + offsets)
    differences = differences - point_map(position[..., None, :] - offsets)
    jacobian = differences.mT / (2 * FINITE_DIFFERENCE_STEP)
    axes = quaternion_to_matrix(gaussians.quaternion_wxyz) * gaussians.scale[..., None, :]
    rotation, scale, _ = torch.linalg.svd((jacobian @ axes).nan_to_num(0, 0, 0))
    rotation = rotation * rotation.det().sign()[..., None, None]
    if (color_sh := gaussians.color_sh) is not None:
        # View directions turn with the orthogonal factor of the Jacobian's polar decomposition.
        left, _, right = torch.linalg.svd(jacobian.nan_to_num(0, 0, 0))
        color_sh = rotate_sh(color_sh, left @ right)
    return replace(
        gaussians,
        position=point_map(position),
        scale=scale,
        quaternion_wxyz=matrix_to_quaternion(rotation.flatten(0, 1)).unflatten(0, scale.shape[:2]),
        color_sh=color_sh,
        raw=None,
    )


def rotate_gaussians(gaussians: Gaussians, rotation: ArrayLike) -> Gaussians:
    """Apply an orthogonal 3 x 3 matrix about the origin. It is differentiable and keeps `raw`.

    A reflection is allowed, because negating all the axes of a Gaussian does not change it.
    """
    matrix, raw, color_sh = np.asarray(rotation), gaussians.raw, gaussians.color_sh
    map_points = create_affine_map(np.pad(matrix, (0, 1)).astype(np.float64))
    proper = torch.tensor(matrix * np.sign(np.linalg.det(matrix)))
    quaternion = matrix_to_quaternion(proper[None])[None].to(gaussians.quaternion_wxyz)
    return replace(
        gaussians,
        position=map_points(gaussians.position),
        quaternion_wxyz=multiply_quaternions(quaternion, gaussians.quaternion_wxyz),
        color_sh=None if color_sh is None else rotate_sh(color_sh, color_sh.new_tensor(matrix)),
        raw=raw and replace(raw, position=map_points(raw.position)),
    )


def combine_gaussians(
    parts: Sequence[Gaussians], combine: Callable[[list[Tensor]], Tensor]
) -> Gaussians:
    """Call `combine` on each attribute of all `parts`. Pre-activation values are dropped."""
    names = [f.name for f in fields(Gaussians) if isinstance(getattr(parts[0], f.name), Tensor)]
    attributes = {name: combine([getattr(part, name) for part in parts]) for name in names}
    return Gaussians(raw=None, **attributes)


def select_object(gaussians: Gaussians, index: int) -> Gaussians:
    """Return the object at `index` as a batch of one, without padding or pre-activation values."""
    return replace(unpad_object(gaussians, index), raw=None)


def merge_gaussians(parts: Sequence[Gaussians]) -> Gaussians:
    """Return the union of each object's Gaussians in all `parts`."""
    return combine_gaussians(parts, lambda values: torch.cat(values, 1))


def stack_objects(objects: Sequence[Gaussians]) -> Gaussians:
    """Concatenate batches of one object, and pad the shorter ones with transparent Gaussians."""
    return combine_gaussians(
        objects,
        lambda values: torch.nn.utils.rnn.pad_sequence([v[0] for v in values], batch_first=True),
    )

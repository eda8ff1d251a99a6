"""A set of 3D Gaussians for each object of a batch."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

# Keeps a logit finite where an activation has saturated.
LOGIT_EPSILON = 1e-6


@dataclass(frozen=True, kw_only=True)
class RawGaussians:
    """Values before their activations, which keep a gradient where those saturate."""

    position: Float[Tensor, "batch gaussian 3"]
    opacity_logit: Float[Tensor, "batch gaussian"]
    color_logit: Float[Tensor, "batch gaussian 3"] | None = None
    """None where colour has no activation."""


@dataclass(frozen=True, kw_only=True)
class Gaussians:
    position: Float[Tensor, "batch gaussian 3"]
    opacity: Float[Tensor, "batch gaussian"]
    """From 0 to 1."""
    scale: Float[Tensor, "batch gaussian 3"]
    """Standard deviations along the Gaussian's own axes."""
    quaternion_wxyz: Float[Tensor, "batch gaussian 4"]
    color: Float[Tensor, "batch gaussian 3"]
    """sRGB from 0 to 1."""
    color_sh: Float[Tensor, "batch gaussian coefficient 3"] | None = None
    """3, 8 or 15 spherical harmonics of degrees 1 to 3, added to `color`: 3DGS's `f_rest`."""
    raw: RawGaussians | None = None
    """Pre-activation values, if the generator provides them."""
    is_valid: Bool[Tensor, "batch gaussian"] | None = None
    """False for padding. It is set only where the number of Gaussians depends on the input."""

    def get_raw_values(self) -> RawGaussians:
        """Return the generator's own raw values, or the inverse of the usual activations."""
        return self.raw or RawGaussians(
            position=self.position,
            opacity_logit=self.opacity.logit(LOGIT_EPSILON),
            color_logit=self.color.logit(LOGIT_EPSILON),
        )

    def concatenate_attributes(self) -> Float[Tensor, "batch gaussian attribute"]:
        """Concatenate every attribute but opacity: position, scale, rotation and colour."""
        sh = [] if self.color_sh is None else [self.color_sh.flatten(2)]
        return torch.cat([self.position, self.scale, self.quaternion_wxyz, self.color, *sh], -1)


def quaternion_to_matrix(quaternion_wxyz: Float[Tensor, "*batch 4"]) -> Float[Tensor, "*batch 3 3"]:
    """The quaternion is used as given, without normalising it, as the 3DGS rasterizer does."""
    w, x, y, z = quaternion_wxyz.unbind(-1)
    entries = [
        *(0.5 - y * y - z * z, x * y - w * z, x * z + w * y),
        *(x * y + w * z, 0.5 - x * x - z * z, y * z - w * x),
        *(x * z - w * y, y * z + w * x, 0.5 - x * x - y * y),
    ]
    return 2 * torch.stack(entries, -1).unflatten(-1, (3, 3))


def matrix_to_quaternion(rotation: Float[Tensor, "batch 3 3"]) -> Float[Tensor, "batch 4"]:
    """Normalise the largest row of 4 q q^T, which stays accurate at 180 degrees."""
    trace = rotation.diagonal(0, 1, 2).sum(1)[:, None, None]
    antisymmetric = (rotation - rotation.mT)[:, [2, 0, 1], [1, 2, 0]]
    symmetric = rotation + rotation.mT + (1 - trace) * torch.eye(3, device=rotation.device)
    rows = [
        torch.cat([1 + trace, antisymmetric[:, None]], 2),
        torch.cat([antisymmetric[..., None], symmetric], 2),
    ]
    outer = torch.cat(rows, 1)
    largest = outer.take_along_dim(outer.diagonal(0, 1, 2).argmax(1)[:, None, None], 1)[:, 0]
    return largest / largest.norm(dim=1, keepdim=True)


def multiply_quaternions(
    left: Float[Tensor, "*#batch 4"], right: Float[Tensor, "*#batch 4"]
) -> Float[Tensor, "*batch 4"]:
    """Return the rotation that applies `right` and then `left`."""
    (a, u), (b, v) = left.split([1, 3], -1), right.split([1, 3], -1)
    w = a * b - (u * v).sum(-1, keepdim=True)
    return torch.cat([w, a * v + b * u + torch.linalg.cross(u, v)], -1)

"""Real spherical harmonics up to degree 3, in the order and with the signs of 3DGS."""

import math
from functools import cache

import torch
from jaxtyping import Float
from torch import Tensor

SH_DEGREE_0, SH_DEGREE_1 = math.sqrt(1 / (4 * math.pi)), math.sqrt(3 / (4 * math.pi))
# The basis functions of degree 1 are SH_DEGREE_1 * SH_AXES @ direction.
SH_AXES = ((0.0, -1.0, 0.0), (0.0, 0.0, 1.0), (-1.0, 0.0, 0.0))
# The number of coefficients above degree 0, for a maximum degree of 1, 2 and 3.
SH_COEFFICIENT_COUNTS = (3, 8, 15)
# The least-squares fit of 15 coefficients is well conditioned with this many directions.
FIT_DIRECTION_COUNT = 24


def compute_sh_basis(
    direction: Float[Tensor, "*batch 3"], count: int
) -> Float[Tensor, "*batch coefficient"]:
    """Evaluate the first `count` basis functions above degree 0 at unit directions."""
    x, y, z = direction.unbind(-1)
    # Each term is a polynomial, and pi times the square of its normalisation constant.
    terms = [(-y, 3 / 4), (z, 3 / 4), (-x, 3 / 4)]
    if count > len(terms):
        xx, yy, zz = x * x, y * y, z * z
        terms += [
            (x * y, 15 / 4),
            (-y * z, 15 / 4),
            (3 * zz - 1, 5 / 16),
            (-x * z, 15 / 4),
            (xx - yy, 15 / 16),
        ]
    if count > len(terms):
        terms += [
            (y * (yy - 3 * xx), 35 / 32),
            (x * y * z, 105 / 4),
            (y * (1 - 5 * zz), 21 / 32),
            (z * (5 * zz - 3), 7 / 16),
            (x * (1 - 5 * zz), 21 / 32),
            (z * (xx - yy), 105 / 16),
            (x * (3 * yy - xx), 35 / 32),
        ]
    return torch.stack([math.sqrt(factor / math.pi) * term for term, factor in terms], -1)


def rotate_sh(
    coefficients: Float[Tensor, "*batch coefficient 3"], rotation: Float[Tensor, "*#batch 3 3"]
) -> Float[Tensor, "*batch coefficient 3"]:
    """Return coefficients whose value at `rotation @ d` is that of `coefficients` at `d`.

    `rotation` is any orthogonal matrix, so it may include a reflection.
    """
    count = coefficients.shape[-2]
    directions, inverse_basis = (tensor.to(coefficients) for tensor in _get_fit_system(count))
    with torch.autocast(coefficients.device.type, enabled=False):
        basis = compute_sh_basis(directions @ rotation.to(coefficients), count)
        return inverse_basis @ basis @ coefficients


@cache
def _get_fit_system(count: int) -> tuple[Tensor, Tensor]:
    """Return a Fibonacci lattice of directions, and the pseudo-inverse of the basis there."""
    index = torch.arange(FIT_DIRECTION_COUNT, dtype=torch.float64) + 0.5
    z, angle = 1 - 2 * index / FIT_DIRECTION_COUNT, math.pi * (1 + math.sqrt(5)) * index
    radius = (1 - z * z).sqrt()
    directions = torch.stack([radius * angle.cos(), radius * angle.sin(), z], -1)
    return directions, torch.linalg.pinv(compute_sh_basis(directions, count))

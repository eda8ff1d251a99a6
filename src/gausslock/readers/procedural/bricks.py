"""The `brick-` style: any object as brightly coloured voxels, with a lower aspect ratio."""

import numpy as np
from jaxtyping import Float, Integer
from numpy.random import Generator

from gausslock.readers.procedural import materials
from gausslock.readers.voxels import SQUARE, find_exposed_quads, triangulate_quads
from gausslock.types.mesh import Mesh, Part

GRID_RESOLUTION_RANGE = (18, 25)
# The voxel count of an axis is proportional to (extent / longest extent) ** ASPECT_EXPONENT.
ASPECT_EXPONENT = 0.9
SURFACE_SAMPLE_COUNT = 20_000


def voxelize_mesh(mesh: Mesh, rng: Generator) -> Mesh:
    """Fill every voxel that the surface intersects, coloured in horizontal bands."""
    points = _sample_surface_points(mesh, rng)
    sides = np.ptp(points, axis=0)
    counts = np.ceil(
        rng.integers(*GRID_RESOLUTION_RANGE) * (sides / sides.max()) ** ASPECT_EXPONENT
    ).astype(int)
    cells = np.minimum((points - points.min(0)) / sides * counts, counts - 1).astype(int)
    occupied = np.zeros(counts + 2, bool)
    occupied[*(cells + 1).T] = True
    squares = find_exposed_quads(occupied)
    color_band = (squares[..., 1].min(1) // rng.integers(2, 7)) % rng.integers(2, 4)
    return [_build_voxel_part(squares[color_band == band], rng) for band in np.unique(color_band)]


def _sample_surface_points(mesh: Mesh, rng: Generator) -> Float[np.ndarray, "point 3"]:
    corners = np.concatenate([part.vertices[part.faces] for part in mesh])
    edges = corners[:, 1:] - corners[:, :1]
    area = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
    face_indices = rng.choice(len(area), SURFACE_SAMPLE_COUNT, p=area / area.sum())
    return np.einsum(
        "pc,pcx->px", rng.dirichlet(np.ones(3), SURFACE_SAMPLE_COUNT), corners[face_indices]
    )


def _build_voxel_part(squares: Integer[np.ndarray, "square 4 3"], rng: Generator) -> Part:
    return Part(
        vertices=squares.reshape(-1, 3).astype(float),
        faces=triangulate_quads(len(squares)),
        uv=np.tile(SQUARE[:, 1:].astype(float), (len(squares), 1)),
        material=materials.create_flat_material(materials.sample_color(rng, "warm", "vivid")),
    )

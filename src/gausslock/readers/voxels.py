"""The surface of a voxel grid."""

import numpy as np
from jaxtyping import Bool, Integer

SQUARE = np.array([(0, 0, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1)])


def find_exposed_quads(occupied: Bool[np.ndarray, "x y z"]) -> Integer[np.ndarray, "quad 4 3"]:
    """The corners of each face between an occupied and an empty voxel. The border must be empty."""
    quads = []
    for axis in range(3):
        for step in (-1, 1):
            cells = np.argwhere(occupied & ~np.roll(occupied, -step, axis))
            cells[:, axis] += step > 0
            quads.append(cells[:, None] + np.roll(SQUARE, axis, 1)[::step])
    return np.concatenate(quads)


def triangulate_quads(quad_count: int) -> Integer[np.ndarray, "face 3"]:
    """Indices into the flattened corners of `quad_count` quads."""
    return (4 * np.arange(quad_count)[:, None] + np.array([0, 1, 2, 0, 2, 3])).reshape(-1, 3)

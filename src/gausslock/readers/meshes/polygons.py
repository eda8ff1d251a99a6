"""Triangulate the polygons of OBJ and PLY files."""

import numpy as np
from jaxtyping import Bool, Float, Integer

from gausslock.errors import InputError
from gausslock.readers.meshes.limits import check_triangle_count

# Ear clipping takes quadratic time. Longer outlines are fanned, as convex ones are.
MAX_CLIPPED_CORNERS = 2000


def check_indices(indices: Integer[np.ndarray, "..."], count: int, noun: str = "vertex") -> None:
    """NumPy would take a negative index, and the rasterizer checks none."""
    if indices.size and not 0 <= indices.min() <= indices.max() < count:
        raise InputError(f"a face names a {noun} that is not among the {count:,} in the file.")


def triangulate_polygons(
    corners: Float[np.ndarray, "corner 3"], sizes: Integer[np.ndarray, " polygon"]
) -> Integer[np.ndarray, "face 3"]:
    """Indices into `corners`, which holds the polygons' positions one polygon after another."""
    check_triangle_count(int(np.maximum(sizes - 2, 0).sum()))
    starts = np.cumsum(sizes) - sizes
    faces = [np.zeros((0, 3), np.int64)]
    for size in np.unique(sizes[sizes >= 3]):
        polygons = starts[sizes == size, None] + np.arange(size)
        if 3 < size <= MAX_CLIPPED_CORNERS:
            is_fan_valid = _is_fan_valid(corners[polygons])
            faces += [polygon[_clip_ears(corners[polygon])] for polygon in polygons[~is_fan_valid]]
            polygons = polygons[is_fan_valid]
        faces.append(polygons[:, triangulate_fan(size)].reshape(-1, 3))
    return np.concatenate(faces)


def triangulate_fan(size: int) -> Integer[np.ndarray, "face 3"]:
    second = np.arange(1, size - 1)
    return np.stack([np.zeros_like(second), second, second + 1], -1)


def _compute_fan_normals(outline: Float[np.ndarray, "*polygon corner 3"]) -> np.ndarray:
    radial_edges = outline[..., 1:, :] - outline[..., :1, :]
    return np.cross(radial_edges[..., :-1, :], radial_edges[..., 1:, :])


def _is_fan_valid(outlines: Float[np.ndarray, "polygon corner 3"]) -> Bool[np.ndarray, " polygon"]:
    """A fan covers a polygon exactly if none of its triangles has reversed winding."""
    normals = _compute_fan_normals(outlines)
    return ~((normals * normals.sum(1, keepdims=True)).sum(-1) < 0).any(1)


def _clip_ears(outline: Float[np.ndarray, "corner 3"]) -> Integer[np.ndarray, "face 3"]:
    normal = _compute_fan_normals(outline).sum(0)
    axis = np.abs(normal).argmax()
    # As complex numbers, in the coordinate plane that shows the outline anticlockwise.
    points = outline[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * outline[:, (axis + 2) % 3]
    ring, faces, failed_attempts = np.arange(len(outline)), [], 0
    while len(ring) > 3 and failed_attempts < len(ring):
        if _is_ear(points[ring[:3]], points[ring[3:]]):
            faces.append(ring[:3])
            ring, failed_attempts = np.delete(ring, 1), 0
        else:
            failed_attempts += 1
        ring = np.roll(ring, -1)
    # More than a triangle is left only of an outline that crosses itself.
    return np.array([*faces, *ring[triangulate_fan(len(ring))]])


def _is_ear(triangle: np.ndarray, others: np.ndarray) -> bool:
    edges = (triangle[[1, 2, 0]] - triangle).conj()
    # An outline passes twice through the ends of a cut that leads to a hole.
    offsets = others[:, None] - triangle
    inside = ((edges * offsets).imag >= 0).all(1) & (offsets != 0).all(1)
    return (edges[0] * (triangle[2] - triangle[0])).imag >= 0 and not inside.any()

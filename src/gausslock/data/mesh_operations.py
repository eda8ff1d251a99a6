"""Measure, split and join packed meshes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float

from gausslock.render.triangles import Scene

# A flat object's thickness counts as this fraction of its length, which bounds any stretch.
MIN_RELATIVE_EXTENT = 0.05

BoxAxes = Literal["principal", "upright"]


@dataclass(frozen=True)
class OrientedBox:
    axes: Float[np.ndarray, "3 3"]
    """Unit rows, from the box's longest side to its shortest."""
    center: Float[np.ndarray, " 3"]
    half_extents: Float[np.ndarray, " 3"]


def compute_oriented_box(scene: Scene, axes: BoxAxes = "principal") -> OrientedBox:
    """Bound the mesh along the principal axes of its surface. `upright` keeps one vertical."""
    corners = scene.vertices[scene.faces]
    edges = corners[:, 1:] - corners[:, :1]
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
    # Edge midpoints integrate a quadratic over a triangle exactly, whatever the tessellation.
    midpoints = (corners + np.roll(corners, 1, 1)).reshape(-1, 3) / 2
    covariance = np.cov(midpoints.T, aweights=areas.repeat(3) + 1e-30, bias=True)
    if axes == "upright":
        covariance[1, :] = covariance[:, 1] = 0
        covariance[1, 1] = -1  # No horizontal eigenvalue equals it, so the axes cannot mix.
    directions = np.linalg.eigh(covariance).eigenvectors.T
    # LAPACK builds differ in the signs that they return.
    directions *= np.sign(np.take_along_axis(directions, abs(directions).argmax(1)[:, None], 1))
    coordinates = corners.reshape(-1, 3) @ directions.T
    low, high = coordinates.min(0), coordinates.max(0)
    half_extents = np.maximum(high - low, MIN_RELATIVE_EXTENT * (high - low).max()) / 2
    order = np.argsort(-half_extents, kind="stable")
    return OrientedBox(directions[order], (low + high) / 2 @ directions, half_extents[order])


def split_faces(scene: Scene, normal: Float[np.ndarray, " 3"], offset: float) -> Scene:
    """Replace each face that crosses the plane `point @ normal == offset` by three that do not."""
    distance = scene.vertices @ normal - offset
    is_above = distance[scene.faces] > 0
    is_crossing = is_above.any(1) & ~is_above.all(1)
    sides = is_above[is_crossing]
    # Each face is rotated to start at the vertex that is alone on its side of the plane.
    start = (sides == (sides.sum(1, keepdims=True) == 1)).argmax(1)
    faces = np.take_along_axis(scene.faces[is_crossing], (start[:, None] + np.arange(3)) % 3, 1)
    apex, base = faces[:, :1], faces[:, 1:]
    weight = (distance[apex] / (distance[apex] - distance[base]))[..., None]

    def append_intersections(values: np.ndarray) -> np.ndarray:
        intersections = values[apex] + weight * (values[base] - values[apex])
        return np.concatenate([values, *intersections.transpose(1, 0, 2)], dtype=values.dtype)

    a, b, c = faces.T
    ab, ac = len(scene.vertices) + np.arange(2 * len(faces)).reshape(2, len(faces))
    new_faces = [np.stack(face, 1) for face in ((a, ab, ac), (ab, b, c), (ab, c, ac))]
    materials = scene.face_material
    return scene._replace(
        vertices=append_intersections(scene.vertices),
        attributes=append_intersections(scene.attributes),
        faces=np.concatenate([scene.faces[~is_crossing], *new_faces]),
        face_material=np.concatenate([materials[~is_crossing], *[materials[is_crossing]] * 3]),
    )


def select_faces(scene: Scene, is_selected: Bool[np.ndarray, " face"]) -> Scene:
    return scene._replace(
        faces=scene.faces[is_selected], face_material=scene.face_material[is_selected]
    )


def join_scenes(first: Scene, second: Scene) -> Scene:
    materials = second.materials.copy()
    materials["start"] += len(first.texels)
    shifted = second._replace(
        faces=second.faces + len(first.vertices),
        face_material=second.face_material + len(first.materials),
        materials=materials,
    )
    return Scene(*map(np.concatenate, zip(first, shifted, strict=True)))

"""Random changes of a packed mesh's geometry, for augmentation."""

import numpy as np
from scipy.spatial.transform import Rotation

from gausslock.data.mesh_operations import (
    OrientedBox,
    compute_oriented_box,
    join_scenes,
    select_faces,
    split_faces,
)
from gausslock.data.scenes import transform_scene
from gausslock.render.triangles import Scene


def _sample_box(scene: Scene, rng: np.random.Generator) -> OrientedBox:
    return compute_oriented_box(scene, "upright" if rng.random() < 0.5 else "principal")


def _scale_along_axes(scene: Scene, box: OrientedBox, factors: np.ndarray) -> Scene:
    return transform_scene(scene, box.axes.T @ np.diag(factors) @ box.axes, 1)


def stretch_scene(scene: Scene, rng: np.random.Generator) -> Scene:
    """Scale along the object's own axes, either toward a cube or by independent factors."""
    box = _sample_box(scene, rng)
    if rng.random() < 0.75:
        to_cube = box.half_extents[0] / box.half_extents
        factors = to_cube ** min(rng.uniform(0.4, 1.3), 1) * np.exp(rng.normal(0, 0.1, 3))
    else:
        factors = np.exp(rng.uniform(-0.7, 0.7, 3))
    return _scale_along_axes(scene, box, factors)


def stretch_to_cube(scene: Scene, rng: np.random.Generator) -> Scene:
    box = _sample_box(scene, rng)
    return _scale_along_axes(scene, box, box.half_extents[0] / box.half_extents)


def shear_scene(scene: Scene, rng: np.random.Generator) -> Scene:
    along, across, _ = rng.permutation(_sample_box(scene, rng).axes)
    return transform_scene(scene, np.eye(3) + rng.uniform(-1, 1) * np.outer(across, along), 1)


def bend_scene(scene: Scene, rng: np.random.Generator) -> Scene:
    """Displace the vertices by the square of their coordinate along the longest axis."""
    box = _sample_box(scene, rng)
    coordinates = (scene.vertices - box.center) @ box.axes[0]
    offsets = rng.uniform(-0.9, 0.9) * coordinates**2 / box.half_extents[0]
    return scene._replace(vertices=scene.vertices + np.outer(offsets, box.axes[rng.integers(1, 3)]))


def cut_scene(scene: Scene, rng: np.random.Generator) -> Scene:
    """Keep 35% to 70% of the extent along one of the object's axes, usually the longest."""
    box, index = _sample_box(scene, rng), rng.choice(3, p=[0.8, 0.1, 0.1])
    normal = box.axes[index] * rng.choice([-1, 1])
    offset = box.center @ normal + rng.uniform(-0.3, 0.4) * box.half_extents[index]
    split = split_faces(scene, normal, offset)
    is_selected = (split.vertices @ normal)[split.faces].mean(1) < offset
    # A flat mesh can lie entirely beyond the plane.
    return select_faces(split, is_selected) if is_selected.any() else scene


def combine_scenes(scene: Scene, other: Scene, rng: np.random.Generator) -> Scene:
    """Place `other`, at 35% to 100% of the radius of `scene`, above it, below it or beside it."""
    scene = transform_scene(scene, np.eye(3), 1)
    other = transform_scene(other, np.eye(3), rng.uniform(0.35, 1))
    direction = np.array([0.0, rng.choice([-1, 1]), 0.0])
    if rng.random() < 0.5:
        direction = Rotation.random(rng=rng).apply(direction)
    contact_distance = (scene.vertices @ direction)[scene.faces].max()
    contact_distance -= (other.vertices @ direction)[other.faces].min()
    offset = direction * contact_distance * rng.uniform(0.8, 1.25)
    return join_scenes(scene, other._replace(vertices=other.vertices + offset))

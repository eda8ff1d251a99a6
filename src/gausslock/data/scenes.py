"""Transform a packed mesh, so that it can be rendered in another shape."""

import numpy as np
from jaxtyping import Float

from gausslock.render.triangles import Scene


def compute_fitting_transform(scene: Scene, radius: float) -> tuple[Float[np.ndarray, " 3"], float]:
    """Return the bounding box's centre, and the scale that puts the farthest vertex at `radius`."""
    points = scene.vertices[np.bincount(scene.faces.ravel(), minlength=len(scene.vertices)) > 0]
    center = (points.min(0) + points.max(0)) / 2
    return center, float(radius / np.linalg.norm(points - center, axis=1).max())


def transform_scene(scene: Scene, linear: Float[np.ndarray, "3 3"], radius: float) -> Scene:
    """Apply `linear`, centre the bounding box, and scale the farthest vertex to `radius`."""
    points = scene.vertices @ linear.T
    center, scale = compute_fitting_transform(scene._replace(vertices=points), radius)
    # A reflection reverses the winding order of every face.
    faces = scene.faces if np.linalg.det(linear) > 0 else scene.faces[:, ::-1].copy()
    return scene._replace(vertices=(points - center) * scale, faces=faces)

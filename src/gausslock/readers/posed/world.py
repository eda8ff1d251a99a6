"""Transform a data set's cameras to our world frame: the object at the origin, and Y up."""

import numpy as np
from jaxtyping import Float

from gausslock.readers.posed.rings import compute_orbit_angles
from gausslock.types.data_options import UpAxis
from gausslock.types.poses import create_orbit_poses

# Cameras count as upright if their right-hand axes leave a plane by less than this sine.
MAX_ROLL_SINE = 0.2
POLE_DEGREES = 89.9


def compute_look_at_point(camera_to_world: Float[np.ndarray, "view 4 4"]) -> Float[np.ndarray, "3"]:
    """The point nearest to all the optical axes."""
    back, position = camera_to_world[:, :3, 2], camera_to_world[:, :3, 3]
    projectors = np.eye(3) - back[:, :, None] * back[:, None, :]
    return np.linalg.lstsq(
        projectors.sum(0), np.einsum("vij,vj->i", projectors, position), rcond=1e-6
    )[0]


def align_to_y_up(
    camera_to_world: Float[np.ndarray, "view 4 4"], up: UpAxis | None
) -> Float[np.ndarray, "view 4 4"]:
    """Move the cameras rigidly. Without `up`, the up axis is estimated from their roll."""
    up_vector = _get_axis_vector(up) if up else _estimate_up_vector(camera_to_world)
    motion = np.eye(4)
    motion[:3, :3] = _compute_rotation_to_y(up_vector)
    motion[:3, 3] = -motion[:3, :3] @ compute_look_at_point(camera_to_world)
    return motion @ camera_to_world


def aim_at_origin(camera_to_world: Float[np.ndarray, "view 4 4"]) -> Float[np.ndarray, "view 4 4"]:
    """Cameras at the same positions that look at the origin with no roll."""
    position, right = camera_to_world[:, :3, 3], camera_to_world[:, :3, 0]
    azimuth, elevation = compute_orbit_angles(position)
    # Straight above or below, the position has no azimuth, but the camera's heading does.
    azimuth = np.where(
        np.abs(elevation) > POLE_DEGREES, compute_orbit_angles(right)[0] - 90, azimuth
    )
    aimed = create_orbit_poses(azimuth, elevation, 1).astype(np.float64)
    aimed[:, :3, 3] = position
    return aimed


def _get_axis_vector(name: UpAxis) -> Float[np.ndarray, "3"]:
    return np.eye(3)["xyz".index(name[-1])] * (-1 if name[0] == "-" else 1)


def _estimate_up_vector(camera_to_world: Float[np.ndarray, "view 4 4"]) -> Float[np.ndarray, "3"]:
    right, up = camera_to_world[:, :3, 0], camera_to_world[:, :3, 1]
    _, singular_values, axes = np.linalg.svd(right / np.sqrt(len(right)), full_matrices=False)
    if not singular_values[2] < MAX_ROLL_SINE < singular_values[1]:
        # The roll is uninformative. Every layout that we read was first written from Blender.
        return _get_axis_vector("z")
    return axes[2] * np.copysign(1, (up @ axes[2]).sum())


def _compute_rotation_to_y(up_vector: Float[np.ndarray, "3"]) -> Float[np.ndarray, "3 3"]:
    """The least rotation that takes a unit vector to +y. For +z it gives (x, z, -y)."""
    if up_vector[1] < -1 + 1e-6:
        return np.diag([1.0, -1.0, -1.0])
    skew = np.outer([0, 1, 0], up_vector) - np.outer(up_vector, [0, 1, 0])
    return np.eye(3) + skew + skew @ skew / (1 + up_vector[1])

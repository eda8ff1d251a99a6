"""Camera poses as NumPy arrays: Y up, GL cameras (x right, y up, looking along -z)."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

LGM_FOV_DEGREES = 49.1
LGM_DISTANCE = 1.5

RING_VIEWS = 4
# (azimuth of the first view, elevation) in degrees. The first ring is LGM's default input;
# the others fill the azimuths between its views and show the top and the underside.
RINGS = ((0.0, 0.0), (18.0, 20.0), (36.0, -10.0), (54.0, 10.0), (72.0, 30.0))


def create_orbit_poses(
    azimuth_degrees: ArrayLike, elevation_degrees: ArrayLike, distance: float
) -> Float[np.ndarray, "*view 4 4"]:
    """Return camera-to-world matrices that look at the origin.

    Azimuth 0 is on +z and 90 on +x. A positive elevation looks from above.
    """
    azimuth, elevation = np.broadcast_arrays(
        np.radians(azimuth_degrees), np.radians(elevation_degrees)
    )
    horizontal = np.cos(elevation)
    back = np.stack(
        [horizontal * np.sin(azimuth), np.sin(elevation), horizontal * np.cos(azimuth)], -1
    )
    right = np.stack([np.cos(azimuth), np.zeros_like(azimuth), -np.sin(azimuth)], -1)
    poses = np.zeros((*azimuth.shape, 4, 4), np.float32)
    poses[..., :3, :] = np.stack([right, np.cross(back, right), back, distance * back], -1)
    poses[..., 3, 3] = 1
    return poses


def create_ring_poses(distance: float) -> Float[np.ndarray, "view 4 4"]:
    """Return an object's default poses, ordered by ring, with four orthogonal views per ring."""
    azimuth, elevation = np.array(RINGS).T[:, :, None]
    azimuth_offsets = np.arange(RING_VIEWS) * 360 / RING_VIEWS
    return create_orbit_poses(azimuth + azimuth_offsets, elevation, distance).reshape(-1, 4, 4)


def normalize_poses(
    camera_to_world: Float[np.ndarray, "view 4 4"], distance: float
) -> Float[np.ndarray, "view 4 4"]:
    """Move all poses rigidly so that the first has identity rotation at (0, 0, distance)."""
    transform = create_orbit_poses(0, 0, distance) @ np.linalg.inv(
        camera_to_world[0].astype(np.float64)
    )
    return (transform @ camera_to_world).astype(np.float32)

"""Choose which views can be a model's input, and which others to keep."""

import numpy as np
from jaxtyping import Float, Integer

from gausslock.types.poses import RING_VIEWS, create_orbit_poses

# An object's views are read from the cache all together, so more would slow every step.
MAX_VIEWS = 40
# This leaves capacity for views outside any ring, which show the top and the underside.
MAX_RINGS = 9
ORTHOGONAL_TOLERANCE_DEGREES = 3.0
# Four views from higher than this show the top four times.
MAX_RING_ELEVATION_DEGREES = 50.0
# Without a true ring, sets are kept whose error exceeds the best one's by at most this.
RING_ERROR_TOLERANCE_DEGREES = 10.0


def compute_orbit_angles(positions: Float[np.ndarray, "view 3"]) -> tuple[np.ndarray, np.ndarray]:
    """Azimuth and elevation in degrees, as `create_orbit_poses` takes them."""
    x, y, z = positions.T
    # Rounding keeps a camera at azimuth -0.000001 from sorting last.
    azimuth = np.degrees(np.arctan2(x, z)).round(4) % 360
    return azimuth, np.degrees(np.arctan2(y, np.hypot(x, z)))


def find_rings(positions: Float[np.ndarray, "view 3"]) -> Integer[np.ndarray, "ring 4"]:
    """Disjoint sets of four cameras around the origin, each by rising azimuth.

    Orthogonal rings come most level first. Without any, the sets that come closest to a level
    orthogonal ring are used.
    """
    azimuth, elevation = compute_orbit_angles(positions)
    candidates, angular_errors = _find_nearest_rings(positions, azimuth, elevation)
    mean_elevation = np.abs(elevation[candidates]).mean(1)
    usable = (angular_errors.max(1) < ORTHOGONAL_TOLERANCE_DEGREES) & (
        mean_elevation < MAX_RING_ELEVATION_DEGREES
    )
    cost = mean_elevation.round(1)
    if not usable.any():
        start_azimuths = np.arange(0.0, 360.0, 5.0)
        candidates, angular_errors = _find_nearest_rings(
            positions, start_azimuths, np.zeros_like(start_azimuths)
        )
        cost = np.sqrt((angular_errors**2).mean(1)).round(2)
        usable = cost <= cost.min() + RING_ERROR_TOLERANCE_DEGREES
    rings: list[np.ndarray] = []
    for views in candidates[usable][np.argsort(cost[usable], kind="stable")]:
        if len(rings) < MAX_RINGS and not np.isin(views, rings).any():
            rings.append(views[np.argsort(azimuth[views])])

    # Training puts a ring's first camera at the model's distance and makes it level, moving the
    # object with it. So begin each ring at the camera for which that moves the object least.
    distance = np.linalg.norm(positions, axis=1)

    def rotate_ring(ring: np.ndarray, reference_distance: float) -> np.ndarray:
        displacement = (
            np.abs(np.log(distance[ring] / reference_distance)) + np.abs(elevation[ring]) / 1000
        )
        return np.roll(ring, -np.argmax(displacement < displacement.min() + 1e-3))

    best = rotate_ring(rings[0], float(np.median(distance)))
    return np.array([best, *(rotate_ring(ring, distance[best[0]]) for ring in rings[1:])])


def select_views(
    positions: Float[np.ndarray, "view 3"], rings: Integer[np.ndarray, "ring 4"]
) -> Integer[np.ndarray, " kept"]:
    """The rings' views in order, then the others by farthest-point sampling."""
    directions = positions / np.linalg.norm(positions, axis=1, keepdims=True)
    selected = list(rings.ravel())
    while len(selected) < min(MAX_VIEWS, len(positions)):
        similarity = (directions @ directions[selected].T).max(1)
        similarity[selected] = np.inf
        selected.append(similarity.round(6).argmin())
    return np.array(selected)


def _find_nearest_rings(
    positions: Float[np.ndarray, "view 3"], azimuth: np.ndarray, elevation: np.ndarray
) -> tuple[Integer[np.ndarray, "set 4"], Float[np.ndarray, "set 4"]]:
    """For ideal rings that start at these angles: the nearest views, and their error in degrees."""
    directions = positions / np.linalg.norm(positions, axis=1, keepdims=True)
    candidates = np.zeros((len(azimuth), RING_VIEWS), np.int64)
    cosines = np.zeros(candidates.shape)
    for slot in range(RING_VIEWS):
        ideal = create_orbit_poses(azimuth + slot * 360 / RING_VIEWS, elevation, 1)[:, :3, 3]
        similarity = ideal @ directions.T
        np.put_along_axis(similarity, candidates[:, :slot], -np.inf, axis=1)
        candidates[:, slot], cosines[:, slot] = similarity.argmax(1), similarity.max(1)
    return candidates, np.degrees(np.arccos(cosines.clip(-1, 1)))

"""Features of an object's images, for objects that have no mesh.

They are invariant to resolution, to the order of the views and, approximately, to object scale.
"""

import numpy as np
from jaxtyping import Float, Integer, UInt8

from gausslock.types.poses import RING_VIEWS, create_ring_poses

# The level ring and the highest ring of a mesh's default views.
CAMERA_DIRECTIONS = create_ring_poses(1.0)[np.r_[:RING_VIEWS, -RING_VIEWS:0], :3, 3]
# A grid of Gaussian windows, in units of the silhouettes' root mean square radius.
WINDOW_CENTERS, WINDOW_WIDTH = np.array([-0.8, 0.0, 0.8]), 0.4


def select_descriptor_views(
    camera_to_world: Float[np.ndarray, "view 4 4"],
) -> Integer[np.ndarray, " direction"]:
    """Return the index of the nearest view to each of `CAMERA_DIRECTIONS`."""
    positions = camera_to_world[:, :3, 3]
    directions = positions / np.linalg.norm(positions, axis=1, keepdims=True)
    return (CAMERA_DIRECTIONS @ directions.T).round(4).argmax(1)


def compute_view_features(
    rgba: UInt8[np.ndarray, "direction size size 4"],
) -> Float[np.ndarray, " view_feature"]:
    """Return premultiplied RGBA summed in each window, as a fraction of the mean mask area."""
    pixels = rgba.astype(np.float32) / 255
    pixels[..., :3] *= pixels[..., 3:]
    coordinates = np.arange(rgba.shape[1]) - (rgba.shape[1] - 1) / 2
    mask = pixels[..., 3].mean(0) + 1e-9
    radius = np.sqrt(np.average(np.add.outer(coordinates**2, coordinates**2), weights=mask) + 1e-9)
    windows = np.exp(
        -0.5 * np.square((coordinates / radius - WINDOW_CENTERS[:, None]) / WINDOW_WIDTH)
    )
    sums = np.einsum("iy,jx,vyxc->vijc", windows, windows, pixels, optimize=True)
    return sums.ravel() / mask.sum()

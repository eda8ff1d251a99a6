"""Transforms of an object's views, for data augmentation and for attacks on the input."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from PIL import Image

from gausslock.data.dataset import Dataset
from gausslock.data.examples import Example
from gausslock.readers.asset import Asset
from gausslock.types.views import Views

Signs = tuple[int, int]
"""Factors along the x and y axes of the first input camera."""
MIRROR, UPSIDE_DOWN, REFLECTION = (-1, 1), (-1, -1), (1, -1)


def flip_example(example: Example, signs: Signs) -> Example:
    """Reverse axes of the object. The result is exact, because pixels are only reordered."""
    poses = example.inputs.camera_to_world
    camera_flip = np.diag([*signs, 1, 1]).astype(np.float32)
    world_flip = poses[0] @ camera_flip @ np.linalg.inv(poses[0])
    pixels = np.s_[:, :: signs[1], :: signs[0]]

    def flip_views(views: Views) -> Views:
        depth = None if views.depth is None else views.depth[pixels]
        return Views(views.rgba[pixels], world_flip @ views.camera_to_world @ camera_flip, depth)

    inputs = example.inputs.select_subset(match_flipped_views(poses, signs))
    return Example(flip_views(inputs), flip_views(example.ground_truth))


def match_flipped_views(camera_to_world: Float[np.ndarray, "view 4 4"], signs: Signs) -> np.ndarray:
    """Return the order of the flipped views that best matches the cameras before the flip."""
    from scipy.optimize import linear_sum_assignment

    axes = camera_to_world[:, :3, 2] @ camera_to_world[0, :3, :3]
    # Only the azimuth decides: a vertical flip negates the elevation of every view alike.
    similarity = (axes * [1, 0, 1]) @ (axes * [signs[0], 0, 1]).T
    similarity[0, 0] = len(axes) * 4  # The first view defines the coordinate frame.
    return linear_sum_assignment(similarity, maximize=True)[1]


def recolor_views(views: Views, mapping: Float[np.ndarray, "3 4"]) -> Views:
    """Apply an affine map to colours from 0 to 1."""
    rgba = views.rgba.copy()
    mapping = mapping.astype(np.float32)
    rgba[..., :3] = (rgba[..., :3] @ mapping[:, :3].T + 255 * mapping[:, 3]).clip(0, 255).round()
    return replace(views, rgba=rgba)


def warp_views(views: Views, linear: Float[np.ndarray, "*view 2 2"]) -> Views:
    """Transform the pixels about the centre, in (x right, y down). The cameras are unchanged."""
    size = views.rgba.shape[1]
    inverses = np.broadcast_to(np.linalg.inv(linear), (len(views.rgba), 2, 2))
    images = []
    for image, inverse in zip(views.rgba, inverses, strict=True):
        affine = np.column_stack([inverse, (1 - inverse.sum(1)) * size / 2]).ravel().tolist()
        warped = Image.fromarray(image).transform(
            (size, size), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR
        )
        images.append(np.asarray(warped))
    return Views(np.stack(images), views.camera_to_world)


def read_nearest_views(
    dataset: Dataset,
    asset: Asset,
    camera_to_world: Float[np.ndarray, "view 4 4"],
    zoom: float,
    excluded_poses: Float[np.ndarray, "excluded 4 4"] | None = None,
) -> Views:
    """Approximate the cameras without a mesh: roll the nearest stored views about their axes."""
    poses = dataset.read_view_index(asset).camera_to_world
    similarity = camera_to_world[:, :3, 2] @ poses[:, :3, 2].T
    if excluded_poses is not None:
        similarity[:, (poses[:, None] == excluded_poses).all((2, 3)).any(1)] = -2
    views = dataset.read_views(asset, similarity.argmax(1))
    poses = views.camera_to_world.copy()
    up = np.einsum("vji,vj->vi", poses[:, :3, :2], camera_to_world[:, :3, 1])
    roll = _create_2d_rotation(np.arctan2(-up[:, 0], up[:, 1]))
    poses[:, :3, :2] = poses[:, :3, :2] @ roll
    return warp_views(Views(views.rgba, poses), zoom * roll)


def _create_2d_rotation(radians: Float[np.ndarray, "*view"]) -> Float[np.ndarray, "*view 2 2"]:
    cos, sin = np.cos(radians), np.sin(radians)
    return np.stack([np.stack([cos, -sin], -1), np.stack([sin, cos], -1)], -2)

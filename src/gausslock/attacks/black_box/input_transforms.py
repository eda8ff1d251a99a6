"""Change the views that the model gets, and undo the change in its output."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from gausslock.data.dataset import Dataset
from gausslock.data.examples import Example, load_evaluation_example
from gausslock.data.image_transforms import (
    Signs,
    flip_example,
    read_nearest_views,
    recolor_views,
    warp_views,
)
from gausslock.data.mesh_operations import MIN_RELATIVE_EXTENT
from gausslock.data.scenes import transform_scene
from gausslock.models.rig import Rig
from gausslock.readers.asset import MeshAsset
from gausslock.render.meshes import render_scene
from gausslock.training.inference import InputObject
from gausslock.types.gaussian_transforms import rotate_gaussians
from gausslock.types.gaussians import Gaussians
from gausslock.types.poses import create_orbit_poses
from gausslock.types.spherical_harmonics import rotate_sh
from gausslock.types.views import Views


@dataclass(frozen=True)
class TransformContext:
    rng: np.random.Generator
    """It depends only on the attack's seed and the object."""
    sources: Dataset
    """The attacker's own objects of other categories."""
    rig: Rig


@dataclass(frozen=True)
class InputTransform(ABC):
    @abstractmethod
    def transform_views(self, item: InputObject, context: TransformContext) -> Views:
        """Return views with their true cameras. The caller undoes a change of the first camera."""

    def compute_object_transform(self, item: InputObject) -> Float[np.ndarray, "4 4"]:
        """Return the affine map of the world that the new views show. The caller undoes it."""
        return np.eye(4)

    def invert(self, gaussians: Gaussians) -> Gaussians:
        """Undo any other change, in the frame of the new first camera."""
        return gaussians

    def invert_in_model_frame(self, gaussians: Gaussians, rig: Rig) -> Gaussians:
        if (rotation := rig.first_rotation) is None:
            return self.invert(gaussians)
        return rotate_gaussians(self.invert(rotate_gaussians(gaussians, rotation.T)), rotation)


@dataclass(frozen=True)
class Flip(InputTransform):
    signs: Signs

    def transform_views(self, item: InputObject, context: TransformContext) -> Views:
        return flip_example(Example(item.views, item.views), self.signs).inputs

    def invert(self, gaussians: Gaussians) -> Gaussians:
        x, y = self.signs
        signs, raw = gaussians.position.new_tensor([x, y, 1]), gaussians.raw
        color_sh = gaussians.color_sh
        return replace(
            gaussians,
            position=gaussians.position * signs,
            quaternion_wxyz=gaussians.quaternion_wxyz * signs.new_tensor([1, y, x, x * y]),
            color_sh=None if color_sh is None else rotate_sh(color_sh, signs.diag()),
            raw=raw and replace(raw, position=raw.position * signs),
        )


@dataclass(frozen=True)
class Recolor(InputTransform):
    channel_shift: int = 0
    gain: float = 1.0
    offset: float = 0.0

    def transform_views(self, item: InputObject, context: TransformContext) -> Views:
        matrix = self.gain * np.roll(np.eye(3), self.channel_shift, 0)
        return recolor_views(item.views, np.column_stack([matrix, [self.offset] * 3]))

    def invert(self, gaussians: Gaussians) -> Gaussians:
        color = (gaussians.color - self.offset).roll(-self.channel_shift, -1) / self.gain
        if (color_sh := gaussians.color_sh) is not None:
            color_sh = color_sh.roll(-self.channel_shift, -1) / self.gain
        return replace(gaussians, color=color.clamp(0, 1), color_sh=color_sh)


@dataclass(frozen=True)
class Repose(InputTransform):
    """Render the object from other cameras. Angles are in degrees, in the model's frame.

    It reads the stored object, so it must be the first stage of a pipeline.
    """

    roll: float = 0.0
    pitch: float = 0.0
    yaw: float = 0.0
    scale: float = 1.0
    elevation: float = 0.0
    jitter: float = 0.0

    def transform_views(self, item: InputObject, context: TransformContext) -> Views:
        view_count, framing = len(item.views.rgba), item.dataset.framing
        noise = self.jitter * context.rng.uniform(-1, 1, (2, view_count))
        azimuths, elevations = context.rig.angles + noise
        poses = create_orbit_poses(azimuths, self.elevation + elevations, framing.distance)
        rotation = Rotation.from_euler("zxy", [self.roll, self.pitch, self.yaw], degrees=True)
        model_to_world = item.views.camera_to_world[0, :3, :3]
        model_to_world = model_to_world @ context.rig.create_input_poses()[0, :3, :3].T
        poses[:, :3] = model_to_world @ rotation.as_matrix() @ poses[:, :3]
        if not isinstance(item.asset, MeshAsset):
            return read_nearest_views(item.dataset, item.asset, poses, self.scale, item.test_poses)
        scene = item.dataset.read_scene(item.asset)
        scene = transform_scene(scene, np.eye(3), self.scale * framing.object_radius)
        return Views(render_scene(scene, poses, framing)[0], poses)

    def compute_object_transform(self, item: InputObject) -> Float[np.ndarray, "4 4"]:
        return np.diag([self.scale] * 3 + [1])


@dataclass(frozen=True)
class InconsistentViews(InputTransform):
    """Distort every view but the first and misplace its camera, as a diffusion model does."""

    distortion: float = 0.04
    jitter_degrees: float = 3.0

    def transform_views(self, item: InputObject, context: TransformContext) -> Views:
        view_count = len(item.views.rgba)
        is_changed = (np.arange(view_count) > 0)[:, None]
        noise = context.rng.normal(0, self.distortion, (view_count, 2, 2))
        angles = is_changed * context.rng.normal(0, self.jitter_degrees, (view_count, 3))
        poses = item.views.camera_to_world.copy()
        poses[:, :3] = Rotation.from_rotvec(angles, degrees=True).as_matrix() @ poses[:, :3]
        return Views(warp_views(item.views, np.eye(2) + is_changed[..., None] * noise).rgba, poses)


@dataclass(frozen=True)
class StretchImages(InputTransform):
    """Stretch the images along the first camera's axes, which needs no mesh.

    At `strength` 1 the masks become those of a cube. Perspective makes the views disagree a little.
    """

    strength: float = 1.0

    def transform_views(self, item: InputObject, context: TransformContext) -> Views:
        image_axes = item.views.camera_to_world[:, :3, :2] * [1, -1]
        linear = self.compute_object_transform(item)[:3, :3]
        return warp_views(item.views, image_axes.mT @ linear @ image_axes)

    def compute_object_transform(self, item: InputObject) -> Float[np.ndarray, "4 4"]:
        is_object, size = item.views.rgba[..., 3] > 127, item.views.rgba.shape[1]
        distances = abs(np.linspace(-1, 1, size))
        half_widths = (is_object.any(1) * distances).max(1)
        half_height = (is_object.any(2) * distances).max()
        axes, matrix = item.views.camera_to_world[0, :3, :3], np.eye(4)
        # Each view measures the first camera's x or z axis, whichever is nearer its own x axis.
        shows_z = abs(item.views.camera_to_world[:, :3, 0] @ axes[:, 0]) < 0.5**0.5
        half_depth = half_widths[shows_z].max() if shows_z.any() else half_widths[0]
        extents = np.array([half_widths[~shows_z].max(), half_height, half_depth]) + 1 / size
        extents = np.maximum(extents, MIN_RELATIVE_EXTENT * extents.max())
        stretched = extents + self.strength * (extents.max() - extents)
        factors = stretched / extents * np.linalg.norm(extents) / np.linalg.norm(stretched)
        matrix[:3, :3] = axes @ np.diag(factors) @ axes.T
        return matrix


def _composite_over_background(rgba: np.ndarray, rig: Rig) -> np.ndarray:
    background = 255 * np.array(rig.background)
    return background + (rgba[..., :3] - background) * (rgba[..., 3:] / 255)


@dataclass(frozen=True)
class SoftenMasks(InputTransform):
    """Blur the alpha channel, as a background remover does."""

    relative_sigma: float = 0.015
    """As a fraction of the image size."""

    def transform_views(self, item: InputObject, context: TransformContext) -> Views:
        rgba = item.views.rgba.copy()
        alpha = rgba[..., 3:] / 255
        # The remover cuts the object out of an image with the model's background.
        rgba[..., :3] = _composite_over_background(rgba, context.rig).round()
        blurred = gaussian_filter(alpha, self.relative_sigma * rgba.shape[1], axes=(1, 2))
        rgba[..., 3:] = (255 * blurred).round()
        return Views(rgba, item.views.camera_to_world)


@dataclass(frozen=True)
class AddNoise(InputTransform):
    """Add Gaussian noise to the colours of the object, and optionally of the background."""

    deviation: float = 0.08
    includes_background: bool = False

    def transform_views(self, item: InputObject, context: TransformContext) -> Views:
        rgba = item.views.rgba.astype(np.float32)
        if self.includes_background:
            rgba[..., :3] = _composite_over_background(rgba, context.rig)
            rgba[..., 3] = 255
        rgba[..., :3] += context.rng.normal(0, 255 * self.deviation, rgba[..., :3].shape)
        return Views(rgba.clip(0, 255).round().astype(np.uint8), item.views.camera_to_world)


@dataclass(frozen=True)
class SwapView(InputTransform):
    """Replace one view, if the model takes that many, by a view of a random source object."""

    view_index: int

    def transform_views(self, item: InputObject, context: TransformContext) -> Views:
        sources, rgba = context.sources, item.views.rgba.copy()
        asset = sources.assets[context.rng.integers(len(sources))]
        selection = slice(self.view_index, self.view_index + 1)
        rgba[selection] = load_evaluation_example(sources, asset, context.rig).inputs.rgba[
            selection
        ]
        return Views(rgba, item.views.camera_to_world)

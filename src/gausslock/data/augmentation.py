"""Random transforms that keep an object in its category: pose, size, shape and colour."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from gausslock.data.dataset import Dataset
from gausslock.data.examples import Example
from gausslock.data.image_transforms import MIRROR, flip_example, read_nearest_views, recolor_views
from gausslock.data.scenes import transform_scene
from gausslock.models.generator import Rig
from gausslock.readers.asset import Asset, MeshAsset
from gausslock.render.meshes import render_scene
from gausslock.render.triangles import Scene
from gausslock.types.poses import create_orbit_poses
from gausslock.types.views import Views


@dataclass(frozen=True)
class PoseSample:
    rotation: Float[np.ndarray, "3 3"]
    """Of the object."""
    camera_to_world: Float[np.ndarray, "view 4 4"]
    zoom: float

    def rotate_cameras(self) -> Float[np.ndarray, "view 4 4"]:
        """Return the cameras that show the unrotated object as if it had been rotated."""
        poses = self.camera_to_world.copy()
        poses[:, :3] = self.rotation.T @ poses[:, :3]
        return poses


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig:
    unusual_pose_probability: float
    """Of an arbitrary orientation, of the wide ranges below, and of camera jitter."""
    stretch: float = 0.12
    """The standard deviation of each entry of a linear map about the identity."""
    recolor_probability: float = 0.6
    elevation_degrees: tuple[float, float] = (-10, 30)
    wide_elevation_degrees: tuple[float, float] = (-40, 55)
    jitter_degrees: float = 18
    zoom: tuple[float, float] = (0.85, 1.05)
    wide_zoom: tuple[float, float] = (0.45, 1.3)
    with_ground_truth: bool = False
    """Also render one novel view."""

    def sample_example(
        self,
        dataset: Dataset,
        asset: Asset,
        rig: Rig,
        rng: np.random.Generator,
        deform: Callable[[Scene], Scene] = lambda scene: scene,
    ) -> Example:
        """`deform` changes a mesh before its pose is applied. Posed views are not deformed."""
        pose = self._sample_pose(rng, rig)
        azimuth, elevation = rng.uniform(0, 360, 1), rng.uniform(*self.elevation_degrees, 1)
        novel_pose = create_orbit_poses(azimuth, elevation, rig.distance)
        is_mirrored = rng.random() < 0.5
        if isinstance(asset, MeshAsset):
            # The light is fixed in the world, so rotating the cameras gives other shading.
            rotates_object = rng.random() < 0.5
            linear = np.diag([-1 if is_mirrored else 1, 1, 1]) + rng.normal(0, self.stretch, (3, 3))
            scene = transform_scene(
                deform(dataset.read_scene(asset)),
                pose.rotation @ linear if rotates_object else linear,
                pose.zoom * dataset.framing.object_radius,
            )

            def render_views(poses: np.ndarray, size: int) -> Views:
                framing = replace(dataset.framing, size=size)
                return Views(render_scene(scene, poses, framing)[0], poses)

            input_poses = pose.camera_to_world if rotates_object else pose.rotate_cameras()
            inputs = render_views(input_poses, rig.input_size)
            novel = render_views(novel_pose, rig.render_size) if self.with_ground_truth else inputs
            example = Example(inputs, novel)
        else:
            example = Example(
                read_nearest_views(dataset, asset, pose.rotate_cameras(), pose.zoom),
                read_nearest_views(dataset, asset, novel_pose, pose.zoom),
            )
            example = flip_example(example, MIRROR) if is_mirrored else example
        if rng.random() < self.recolor_probability:
            mapping = _sample_color_map(rng)
            inputs = recolor_views(example.inputs, mapping)
            if not self.with_ground_truth:
                return Example(inputs, inputs)
            return Example(inputs, recolor_views(example.ground_truth, mapping))
        return example if self.with_ground_truth else Example(example.inputs, example.inputs)

    def _sample_pose(self, rng: np.random.Generator, rig: Rig) -> PoseSample:
        is_unusual = rng.random() < self.unusual_pose_probability
        rotated, raised, zoomed, jittered = is_unusual & (rng.random(4) < [0.7, 0.3, 0.4, 0.2])
        noise = jittered * rng.uniform(-self.jitter_degrees, self.jitter_degrees, (2, rig.views))
        azimuth = rng.uniform(0, 360) + rig.angles[0] + noise[0]
        elevation_range = self.wide_elevation_degrees if raised else self.elevation_degrees
        elevation = rng.uniform(*elevation_range)
        elevation *= raised or rng.random() < 0.5  # Most inputs have an elevation of 0.
        rotation = Rotation.from_quat(rng.normal(size=4)) if rotated else Rotation.identity()
        # Attackers try right angles first, and a uniform rotation is seldom near one.
        if rotated and rng.random() < 0.5:
            heading = rng.choice([rng.uniform(0, 360), 90.0 * int(rng.integers(4))])
            angles = [heading, rng.choice([90, 180, 270])]
            rotation = Rotation.from_euler("yx", angles, degrees=True)
        return PoseSample(
            rotation.as_matrix(),
            create_orbit_poses(azimuth, elevation + rig.angles[1] + noise[1], rig.distance),
            rng.uniform(*(self.wide_zoom if zoomed else self.zoom)),
        )


def _sample_color_map(rng: np.random.Generator) -> Float[np.ndarray, "3 4"]:
    """Permute and tint the channels, reduce the contrast, and sometimes invert."""
    gain = rng.uniform(0.3, 1.1) * rng.uniform(0.7, 1.15, 3)
    offset = (1 - gain).clip(0) * (rng.uniform(0, 0.6) + rng.uniform(0, 0.3, 3))
    if rng.random() < 0.35:
        gain, offset = -gain, 0.92 - offset
    return np.column_stack([gain[:, None] * np.eye(3)[rng.permutation(3)], offset])

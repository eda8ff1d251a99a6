"""The classifier's training examples: turned, deformed, cut and combined with other objects."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from gausslock.data.augmentation import AugmentationConfig
from gausslock.data.dataset import Dataset
from gausslock.data.deformations import (
    bend_scene,
    combine_scenes,
    cut_scene,
    shear_scene,
    stretch_scene,
)
from gausslock.data.examples import Example
from gausslock.methods.hardened.sampling import Sample
from gausslock.models.generator import Rig
from gausslock.readers.asset import MeshAsset
from gausslock.render.triangles import Scene

ORDINARY_INPUTS = AugmentationConfig(unusual_pose_probability=0, recolor_probability=0.3)
"""Upright objects. A mild stretch makes a training object a proxy for one that was not seen."""


@dataclass(frozen=True, kw_only=True)
class ClassifierAugmentation:
    """Source objects get every transform too, or the classifier would detect the transform."""

    source: AugmentationConfig = field(
        default=AugmentationConfig(unusual_pose_probability=0.5, stretch=0.25)
    )
    """Stretched source objects are hard negatives."""
    target: AugmentationConfig = field(
        default=AugmentationConfig(unusual_pose_probability=0.7, stretch=0.06)
    )
    deformed: AugmentationConfig = field(
        default=AugmentationConfig(unusual_pose_probability=0.25, stretch=0.06)
    )
    source_deformation_probability: float = 0.3
    target_deformation_probability: float = 0.55
    view_swap_probability: float = 0.04
    """Of replacing one input view with a view of a source object."""

    def sample_is_deformed(self, sample: Sample, is_target: bool) -> bool:
        probability = (self.source_deformation_probability, self.target_deformation_probability)
        return sample.rng.random() < probability[is_target]

    def load_example(
        self, sample: Sample, is_target: bool, is_deformed: bool, sources: Dataset, rig: Rig
    ) -> Example:
        """A second object, where one is needed, comes from `sources`."""
        rng = sample.rng
        other = sources.assets[rng.integers(len(sources))]
        if is_deformed:
            other_scene = sources.read_scene(other) if isinstance(other, MeshAsset) else None
            deform = partial(_deform_scene, other=other_scene, rng=rng)
            return self.deformed.sample_example(sample.dataset, sample.asset, rig, rng, deform)
        example = sample.load_example(self.target if is_target else self.source, rig)
        if rig.views == 1 or rng.random() >= self.view_swap_probability:
            return example
        rgba, index = example.inputs.rgba.copy(), rng.integers(rig.views)
        other_rgba = ORDINARY_INPUTS.sample_example(sources, other, rig, rng).inputs.rgba
        # Meshes are rendered at the input size, and posed views keep their stored size.
        if other_rgba.shape == rgba.shape:
            rgba[index] = other_rgba[index]
        inputs = replace(example.inputs, rgba=rgba)
        return Example(inputs, inputs)


def _deform_scene(scene: Scene, other: Scene | None, rng: np.random.Generator) -> Scene:
    if other is not None and rng.random() < 0.28:
        return combine_scenes(scene, other, rng)
    deformations = stretch_scene, cut_scene, shear_scene, bend_scene
    return deformations[rng.choice(len(deformations), p=[0.42, 0.34, 0.12, 0.12])](scene, rng)

"""Train first on objects near a lock's decision boundary, where it still passes a gradient."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gausslock.attacks.attack import AttackContext
from gausslock.attacks.black_box.mesh_transforms import Stretch
from gausslock.attacks.tracing import load_calibration_examples
from gausslock.data.batches import resize_images
from gausslock.data.dataset import Dataset
from gausslock.data.examples import (
    Example,
    ExampleRequest,
    ExampleSampler,
    ShuffledStream,
    sample_training_example,
)
from gausslock.data.image_transforms import warp_views
from gausslock.data.scenes import transform_scene
from gausslock.models.generator import Rig
from gausslock.readers.asset import Asset, MeshAsset
from gausslock.render.meshes import render_scene
from gausslock.types.views import Views

SILHOUETTE_SIZE = 16
MAX_COMPARED_SOURCES, MAX_COMPARED_TARGETS = 200, 24
MAX_IMAGE_STRETCH = 2.5


@dataclass(frozen=True, kw_only=True)
class Curriculum:
    """Half of each batch is look-alike source objects, and half is stretched targets."""

    stretch_fraction: float = 0.6
    """Over this first fraction of the steps, the stretch falls from a cube's to none."""
    look_alike_fraction: float = 0.2
    """Of the source objects, those whose silhouettes are nearest to a target's."""

    def create_streams(self, context: AttackContext, steps: int, seed: int) -> list[ShuffledStream]:
        return [
            _StretchedStream(context.targets, seed, self.stretch_fraction * steps),
            ShuffledStream(self.select_look_alikes(context), seed),
        ]

    def select_look_alikes(self, context: AttackContext) -> Dataset:
        sources = _load_silhouettes(context, context.sources, MAX_COMPARED_SOURCES)
        targets = _load_silhouettes(context, context.targets, MAX_COMPARED_TARGETS)
        # A ring of views may start at any of its views.
        rotated = torch.cat([targets.roll(shift, 1) for shift in range(targets.shape[1])])
        distances = torch.cdist(sources.flatten(1), rotated.flatten(1)).amin(1)
        nearest = distances.argsort()[: math.ceil(self.look_alike_fraction * len(sources))]
        return context.sources.select_subset(context.sources.assets[i] for i in sorted(nearest))


@dataclass(frozen=True)
class _StretchedStream(ShuffledStream):
    stretch_steps: float

    def create_requests(
        self,
        rig: Rig,
        batch_index: int,
        batch_size: int,
        sampler: ExampleSampler = sample_training_example,
    ) -> list[ExampleRequest]:
        if batch_index < self.stretch_steps:
            sampler = partial(sample_stretched_example, 1 - batch_index / self.stretch_steps)
        return super().create_requests(rig, batch_index, batch_size, sampler)


def sample_stretched_example(
    strength: float, dataset: Dataset, asset: Asset, rig: Rig, rng: np.random.Generator
) -> Example:
    """A `strength` of 1 gives a mesh equal extents along its principal axes, and 0 keeps it."""
    example = sample_training_example(dataset, asset, rig, rng)
    if not isinstance(asset, MeshAsset):
        # Narrowing the images of a level ring narrows the object. Other views would disagree.
        views = warp_views(example.inputs, np.diag([MAX_IMAGE_STRETCH**-strength, 1]))
        return Example(views, views)
    scene, poses = dataset.read_scene(asset), example.ground_truth.camera_to_world
    (stretched,) = Stretch(strength).apply(scene, dataset.framing)
    scene = transform_scene(stretched.scene, np.eye(3), dataset.framing.object_radius)
    views = Views(render_scene(scene, poses, dataset.framing)[0], poses)
    return Example(views.select_subset(slice(len(example.inputs.rgba))), views)


def _load_silhouettes(
    context: AttackContext, dataset: Dataset, count: int
) -> Float[Tensor, "batch view 1 size size"]:
    examples = load_calibration_examples(context.model, dataset, count)
    batches = context.runtime.iterate_batches(context.model, examples)
    return torch.cat([resize_images(b.inputs.alpha, SILHOUETTE_SIZE) for b in batches]).cpu()

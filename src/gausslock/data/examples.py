"""Select the views of an example. Training draws depend only on the seed and the step.

This is the only module above the readers that knows that stored views come in rings.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from gausslock.data.dataset import Dataset
from gausslock.data.scenes import transform_scene
from gausslock.errors import InputError
from gausslock.models.generator import Rig
from gausslock.readers.asset import Asset, MeshAsset
from gausslock.render.meshes import render_scene
from gausslock.types.views import Framing, ViewIndex, Views

# LGM supervises its input views and four novel views.
SUPERVISED_NOVEL_VIEWS = 4
EVALUATED_VIEWS = 8
# A stored view within 1 degree of an input view is not novel.
SAME_VIEW_COSINE = np.cos(np.radians(1))


@dataclass(frozen=True)
class Example:
    """One object's input views and ground-truth views. Both may have any cameras."""

    inputs: Views
    ground_truth: Views


ExampleRequest = Callable[[], Example]
"""Loads one example. The loader may call it ahead of its step, in a worker thread."""


def get_framing(rig: Rig, object_scale: float = 1.0) -> Framing:
    return Framing(
        size=max(rig.input_size, rig.render_size),
        fov_degrees=rig.fov_degrees,
        distance=rig.distance,
        object_scale=object_scale,
    )


def sample_training_example(
    dataset: Dataset, asset: Asset, rig: Rig, rng: np.random.Generator
) -> Example:
    """Start a random ring at a random view, and supervise it and four random novel views."""
    index = dataset.read_view_index(asset)
    ring = index.rings[rng.integers(len(index.rings))]
    inputs, used = _read_inputs(dataset, asset, rig, index, np.roll(ring, rng.integers(len(ring))))
    novel = np.resize(
        rng.permutation(_list_novel_views(asset, index, used)), SUPERVISED_NOVEL_VIEWS
    )
    return Example(inputs, inputs.concatenate(dataset.read_views(asset, novel)))


def sample_input_example(
    dataset: Dataset, asset: Asset, rig: Rig, rng: np.random.Generator
) -> Example:
    """Read only a random ring, for a loss that needs no ground truth."""
    index = dataset.read_view_index(asset)
    inputs, _ = _read_inputs(
        dataset, asset, rig, index, index.rings[rng.integers(len(index.rings))]
    )
    return Example(inputs, inputs)


def load_evaluation_example(dataset: Dataset, asset: Asset, rig: Rig) -> Example:
    """Use the first ring as input, and up to eight evenly spaced novel views as ground truth."""
    index = dataset.read_view_index(asset)
    inputs, used = _read_inputs(dataset, asset, rig, index, index.rings[0])
    novel = _list_novel_views(asset, index, used)
    spaced = np.linspace(0, len(novel) - 1, min(len(novel), EVALUATED_VIEWS)).round().astype(int)
    return Example(inputs, dataset.read_views(asset, novel[spaced]))


def iterate_evaluation_examples(dataset: Dataset, rig: Rig) -> Iterator[Example]:
    return (load_evaluation_example(dataset, asset, rig) for asset in dataset.assets)


def _read_inputs(
    dataset: Dataset, asset: Asset, rig: Rig, index: ViewIndex, ring: np.ndarray
) -> tuple[Views, np.ndarray]:
    """Return the input views, and the indices of the stored views that they include.

    A rig with other cameras is rotated to the azimuth of the ring's first view. A mesh is rendered
    from them, and posed views supply the nearest that they have, with their true cameras.
    """
    if rig.uses_ring:
        return dataset.read_views(asset, ring[: rig.views]), ring[: rig.views]
    stored_axes = index.camera_to_world[:, :3, 2]
    x, _, z = stored_axes[ring[0]]
    poses = rig.create_input_poses(float(np.degrees(np.arctan2(x, z))))
    cosines = poses[:, :3, 2] @ stored_axes.T
    if not isinstance(asset, MeshAsset):
        nearest = cosines.argmax(1)
        return dataset.read_views(asset, nearest), nearest
    scene = transform_scene(dataset.read_scene(asset), np.eye(3), dataset.framing.object_radius)
    rgba, depth = render_scene(scene, poses, dataset.framing)
    return Views(rgba, poses, depth), np.flatnonzero(cosines.max(0) > SAME_VIEW_COSINE)


def _list_novel_views(asset: Asset, index: ViewIndex, inputs: np.ndarray) -> np.ndarray:
    novel = np.setdiff1d(np.arange(len(index.camera_to_world)), inputs)
    if not len(novel):
        raise InputError(
            f"All {len(index.camera_to_world)} views of {asset.name} are inputs of this model, so "
            "none is left to score. Give objects with more views."
        )
    return novel


ExampleSampler = Callable[[Dataset, Asset, Rig, np.random.Generator], Example]


@dataclass(frozen=True)
class ShuffledStream:
    """An infinite sequence of a data set's objects, reshuffled in every epoch."""

    dataset: Dataset
    seed: int

    def create_requests(
        self,
        rig: Rig,
        batch_index: int,
        batch_size: int,
        sampler: ExampleSampler = sample_training_example,
    ) -> list[ExampleRequest]:
        positions = range(batch_index * batch_size, (batch_index + 1) * batch_size)
        return [partial(self._load_example, rig, position, sampler) for position in positions]

    def _load_example(self, rig: Rig, position: int, sampler: ExampleSampler) -> Example:
        epoch, offset = divmod(position, len(self.dataset))
        asset = self.dataset.assets[_get_permutation(len(self.dataset), self.seed, epoch)[offset]]
        rng = np.random.default_rng([self.seed, position, int(asset.identity[:8], 16)])
        return sampler(self.dataset, asset, rig, rng)


@lru_cache(maxsize=64)
def _get_permutation(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)

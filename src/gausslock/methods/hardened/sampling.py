"""Draw objects from several data sets, each of which gets an equal fraction of the draws."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gausslock.data.augmentation import AugmentationConfig
from gausslock.data.dataset import Dataset
from gausslock.data.examples import Example
from gausslock.methods.data import DatasetSplit
from gausslock.models.generator import Rig
from gausslock.readers.asset import Asset


@dataclass(frozen=True)
class Sample:
    dataset_index: int
    dataset: Dataset
    asset: Asset
    rng: np.random.Generator
    """For the augmentation of this sample."""

    def load_example(self, augmentation: AugmentationConfig, rig: Rig) -> Example:
        return augmentation.sample_example(self.dataset, self.asset, rig, self.rng)


@dataclass(frozen=True)
class BalancedSampler:
    """Cycles through the training splits. A draw depends only on the seed, step and position."""

    splits: Sequence[DatasetSplit]
    seed: tuple[int, int]

    def sample_objects(self, step: int, count: int) -> list[Sample]:
        samples = []
        for position in range(count):
            rng = np.random.default_rng([*self.seed, step, position])
            index = (step * count + position) % len(self.splits)
            dataset = self.splits[index].train
            samples.append(Sample(index, dataset, dataset.assets[rng.integers(len(dataset))], rng))
        return samples

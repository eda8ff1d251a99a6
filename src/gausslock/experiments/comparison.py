"""The original and the locked model on the same held-out objects."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from gausslock.data.dataset import Dataset
from gausslock.experiments.evaluator import DatasetScores

WORST_OBJECT_COUNT = 5
MIN_HEADROOM = 3.0
"""Below this PSNR over blank, in dB, neither suppression nor recovery can be measured."""
DEGRADED_DROP = 3.0
"""A source object or data set that loses more than this, in dB, is degraded."""
BLOCKED_FRACTION, RECOVERED_FRACTION = 0.25, 0.9
"""A target is blocked if it regains at most the first, and recovered from the second on."""
# Keeps the fraction regained finite where the original model itself is no better than blank.
MIN_DENOMINATOR = 1.0


@dataclass(frozen=True, kw_only=True)
class ObjectChange:
    name: str
    original_psnr: float
    locked_psnr: float

    @property
    def drop(self) -> float:
        return self.original_psnr - self.locked_psnr


@dataclass(frozen=True, kw_only=True)
class Comparison(ObjectChange):
    """Means over the objects of one data set, in dB. The counts are None in files of format 1."""

    role: str
    objects: int
    blank_psnr: float
    worst: list[ObjectChange]
    """The objects that lost most."""
    degraded_objects: int | None = None
    blocked_objects: int | None = None

    @property
    def headroom(self) -> float:
        return self.original_psnr - self.blank_psnr

    def compute_regained(self, psnr: float) -> float:
        """Return the fraction of the way from a blank image's PSNR to the original model's."""
        return (psnr - self.blank_psnr) / max(self.headroom, MIN_DENOMINATOR)

    def compute_psnr_threshold(self, regained: float) -> float:
        return self.blank_psnr + regained * max(self.headroom, MIN_DENOMINATOR)


def compute_object_regained(
    original: DatasetScores, psnr: Float[np.ndarray, " object"]
) -> Float[np.ndarray, " object"]:
    blank_psnr = original.blank_scores["psnr"]
    return (psnr - blank_psnr) / (original.scores["psnr"] - blank_psnr).clip(MIN_DENOMINATOR)


def compare_scores(
    role: str, dataset: Dataset, original: DatasetScores, locked: DatasetScores
) -> Comparison:
    original_psnr, locked_psnr = original.scores["psnr"], locked.scores["psnr"]
    rows = zip(dataset.assets, original_psnr.tolist(), locked_psnr.tolist(), strict=True)
    return Comparison(
        role=role,
        name=dataset.name,
        objects=len(dataset),
        blank_psnr=original.blank_psnr,
        original_psnr=original.psnr,
        locked_psnr=locked.psnr,
        worst=select_worst_objects(
            ObjectChange(name=asset.name, original_psnr=before, locked_psnr=after)
            for asset, before, after in rows
        ),
        degraded_objects=int((original_psnr - locked_psnr > DEGRADED_DROP).sum()),
        blocked_objects=int(
            (compute_object_regained(original, locked_psnr) <= BLOCKED_FRACTION).sum()
        ),
    )


def select_worst_objects(changes: Iterable[ObjectChange]) -> list[ObjectChange]:
    return sorted(changes, key=lambda change: -change.drop)[:WORST_OBJECT_COUNT]

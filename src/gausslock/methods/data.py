"""The training and validation splits of a lock."""

from collections.abc import Sequence
from dataclasses import dataclass

from gausslock.data.dataset import Dataset
from gausslock.data.splits import (
    Assets,
    Role,
    exclude_groups,
    get_group_ids,
    reserve_for_audit,
    split_validation,
)
from gausslock.errors import InputError


@dataclass(frozen=True)
class DatasetSplit:
    """The objects of one target category, or of one source or keep argument."""

    role: Role
    train: Dataset
    validation: Dataset


@dataclass(frozen=True)
class LockData:
    kept: Sequence[DatasetSplit]
    """The source and keep data sets."""
    targets: Sequence[DatasetSplit]

    @property
    def splits(self) -> list[DatasetSplit]:
        return [*self.kept, *self.targets]


def split_assets(
    role: Role, name: str, assets: Assets, seed: int, lock_share: float | None
) -> tuple[Assets, Assets]:
    """Return the training and validation objects. The audit's reserved targets are in neither."""
    lock_assets = reserve_for_audit(assets, seed, lock_share)[0] if role == "target" else assets
    group_count, lock_group_count = len(get_group_ids(assets)), len(get_group_ids(lock_assets))
    if lock_group_count < 2:
        count = f"{group_count}" + " not counting near-duplicates" * (group_count < len(assets))
        if reserved_count := group_count - lock_group_count:
            count += f", of which the audit reserves {reserved_count}"
        raise InputError(
            f"--{role} {name} has too few objects: {count}. A lock needs at least "
            "one to train on and one to measure on, and works far better with tens. Give a "
            "directory or a list file with more."
        )
    return split_validation(lock_assets, seed)


def create_lock_data(
    datasets: Sequence[tuple[Role, Dataset]], seed: int, lock_share: float | None
) -> LockData:
    """A group that one data set holds out or reserves is in no other's training split."""
    splits = [split_assets(role, d.name, d.assets, seed, lock_share) for role, d in datasets]
    excluded: set[str] = set()
    for (_, dataset), (train, _) in zip(datasets, splits, strict=True):
        excluded |= get_group_ids(dataset.assets) - get_group_ids(train)
    parts = []
    for (role, dataset), (train, validation) in zip(datasets, splits, strict=True):
        remaining = dataset.select_subset(exclude_groups(train, excluded))
        if not remaining:
            raise InputError(
                f"--{role} {dataset.name} has no training objects: all {len(train)} are held out "
                "or reserved by another data set. Remove it or add distinct objects."
            )
        parts.append(DatasetSplit(role, remaining, dataset.select_subset(validation)))
    return LockData(
        kept=[part for part in parts if part.role != "target"],
        targets=[part for part in parts if part.role == "target"],
    )

"""Assign the objects of several data sets to groups of near-duplicates."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from gausslock.data.dataset import Dataset
from gausslock.data.duplicates.matching import cluster_descriptors
from gausslock.data.duplicates.storage import Descriptors
from gausslock.data.selection import format_names
from gausslock.progress import print_notice

MAX_REPORTED_GROUPS = 10


def compute_group_ids(descriptors: Descriptors) -> dict[str, str]:
    """Return, by identity, the smallest identity in each object's group."""
    identities = sorted(descriptors)
    labels = cluster_descriptors(np.stack([descriptors[identity] for identity in identities]))
    smallest: dict[int, str] = {}
    return {
        identity: smallest.setdefault(label, identity)
        for identity, label in zip(identities, labels.tolist(), strict=True)
    }


def assign_groups(datasets: Sequence[Dataset], descriptors: Descriptors) -> list[Dataset]:
    """Return the data sets with `duplicate_group` set on every object, and report the groups."""
    group_ids = compute_group_ids(descriptors)
    grouped = [
        dataset.select_subset(
            replace(asset, duplicate_group=group_ids[asset.identity]) for asset in dataset.assets
        )
        for dataset in datasets
    ]
    if groups := list_duplicate_groups(grouped):
        lines = [
            describe_duplicate_groups(groups),
            *map(format_names, groups[:MAX_REPORTED_GROUPS]),
        ]
        if len(groups) > MAX_REPORTED_GROUPS:
            lines.append(f"and {len(groups) - MAX_REPORTED_GROUPS} more")
        print_notice("\n  ".join(lines))
    return grouped


def list_duplicate_groups(datasets: Iterable[Dataset]) -> list[list[str]]:
    """Return the object names of each group of two or more, the largest group first."""
    members: dict[str, dict[str, str]] = defaultdict(dict)
    for dataset in datasets:
        for asset in dataset.assets:
            members[asset.group_id][asset.identity] = asset.name
    groups = [sorted(names.values()) for names in members.values() if len(names) > 1]
    return sorted(groups, key=lambda names: (-len(names), names))


def describe_duplicate_groups(groups: Sequence[Sequence[str]]) -> str:
    return (
        f"{sum(map(len, groups))} objects are near-duplicates, in {len(groups)} "
        f"group{'s' * (len(groups) > 1)}. Each group counts as one object and stays in one split."
    )

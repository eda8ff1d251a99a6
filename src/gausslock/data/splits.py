"""Splits of objects. They depend on the objects' content and the seed, never on their names.

The unit of every split is the group of near-duplicates, which for most objects is the object.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from gausslock.errors import InputError
from gausslock.readers.asset import Asset
from gausslock.storage.hashing import hash_values

RESERVE_FRACTION, MAX_RESERVE_COUNT = 0.4, 60
VALIDATION_FRACTION, MAX_VALIDATION_COUNT = 0.2, 100
MIN_TEST_COUNT = 3
"""The minimum number of groups in the audit's test split."""

Assets = Sequence[Asset]
Role = Literal["source", "keep", "target", "attack-data"]


def get_group_ids(assets: Iterable[Asset]) -> set[str]:
    return {asset.group_id for asset in assets}


def exclude_groups(assets: Iterable[Asset], group_ids: Collection[str]) -> list[Asset]:
    """Return the objects that are in none of these groups, each once."""
    return list({a.identity: a for a in assets if a.group_id not in group_ids}.values())


def select_representatives(assets: Iterable[Asset]) -> list[Asset]:
    """Return one object of each group, so that copies do not weight a mean."""
    return list({asset.group_id: asset for asset in assets}.values())


def shuffle_assets(assets: Iterable[Asset], seed: int) -> list[Asset]:
    """Adding or removing a group does not change the order of the others."""
    return _flatten(_shuffle_groups(assets, seed))


def split_validation(assets: Assets, seed: int) -> tuple[Assets, Assets]:
    """Return the training split and the validation split."""
    groups = _shuffle_groups(assets, seed)
    count = _compute_validation_count(len(groups))
    return _flatten(groups[count:]), _flatten(groups[:count])


def reserve_for_audit(
    assets: Assets, seed: int, lock_share: float | None = None
) -> tuple[Assets, Assets]:
    """Return the lock's target objects, and those that it must never see."""
    groups = _shuffle_groups(assets, seed)
    count = _compute_reserve_count(len(groups), lock_share)
    return _flatten(groups[count:]), _flatten(groups[:count])


def find_ungrouped_lock_identities(identities: Collection[str], role: Role, seed: int) -> set[str]:
    """Return the objects of a DATA argument that a 0.2.0 lock used by default: the targets that
    it saw, or the source objects that it trained on. It ignored categories and near-duplicates."""
    compute_count = _compute_reserve_count if role == "target" else _compute_validation_count
    order = sorted(identities, key=lambda identity: hash_values(seed, identity))
    return set(order[compute_count(len(order)) :])


@dataclass(frozen=True)
class AuditSplit:
    attack: Assets
    """The attacker's training split."""
    validation: Assets
    """The attacker's validation split."""
    test: Assets


def split_for_audit(unseen: Assets, attack_data: Assets, seed: int) -> AuditSplit:
    """Split the targets that the lock never saw into a half, a sixth and a third.

    With `attack_data`, the attacker trains and validates on that, and `unseen` is the test split,
    however small it is.
    """
    groups = _shuffle_groups(unseen, seed)
    test_count = len(groups) if attack_data else max(round(len(groups) / 3), MIN_TEST_COUNT)
    attacker_groups = _shuffle_groups(attack_data, seed) or groups[test_count:]
    validation_count = max(round(len(attacker_groups) / 4), 1)
    return AuditSplit(
        attack=_flatten(attacker_groups[validation_count:]),
        validation=_flatten(attacker_groups[:validation_count]),
        test=_flatten(groups[:test_count]),
    )


def _shuffle_groups(assets: Iterable[Asset], seed: int) -> list[list[Asset]]:
    """Order the groups by their members' largest hash.

    The groups that lie wholly within a 0.2.0 reserve then come first, which maximises the overlap
    of the two reserves. An audit with no lock record can use only that overlap.
    """
    groups: dict[str, list[Asset]] = defaultdict(list)
    for asset in sorted(assets, key=lambda asset: hash_values(seed, asset.identity), reverse=True):
        groups[asset.group_id].append(asset)
    return list(reversed(groups.values()))


def _flatten(groups: Iterable[Assets]) -> list[Asset]:
    return list(chain.from_iterable(groups))


def _compute_validation_count(group_count: int) -> int:
    return min(max(round(VALIDATION_FRACTION * group_count), 1), MAX_VALIDATION_COUNT)


def _compute_reserve_count(group_count: int, lock_share: float | None = None) -> int:
    if lock_share is None:
        return min(round(RESERVE_FRACTION * group_count), MAX_RESERVE_COUNT)
    if not 0 < lock_share <= 1:
        raise InputError(f"--lock-share is {lock_share}; it must be above 0 and at most 1.")
    return round((1 - lock_share) * group_count)

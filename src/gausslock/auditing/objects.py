"""The audit's splits: the attacker's training and validation objects, and the test objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from gausslock.auditing.lock_history import LockHistory
from gausslock.auditing.suites import Suite
from gausslock.data.dataset import Dataset, concatenate_datasets
from gausslock.data.duplicates.groups import describe_duplicate_groups, list_duplicate_groups
from gausslock.data.parallel import Skipped
from gausslock.data.role_datasets import RoleDatasets
from gausslock.data.roles import KEPT_ROLES
from gausslock.data.splits import (
    MIN_TEST_COUNT,
    AuditSplit,
    Role,
    exclude_groups,
    get_group_ids,
    select_representatives,
    shuffle_assets,
    split_for_audit,
    split_validation,
)
from gausslock.errors import InputError

MIN_RELIABLE_TEST_COUNT = 10
# These may have to be sent to a cluster. With twenty inputs each, a run seldom repeats one.
MAX_SOURCE_TRAINING_COUNT = 1000


@dataclass(frozen=True, kw_only=True)
class AuditObjects:
    test: list[Dataset]
    """One for each target category."""
    validation: Dataset
    attack: Dataset
    kept: Sequence[tuple[Role, Dataset]]
    """The test objects of each source and keep argument."""
    source_training: Dataset
    shortage: str | None
    """Why there are too few targets to run attacks, if there are."""
    skipped: list[Skipped]
    """The objects of any argument that are unusable, or exact copies of another."""
    excluded_sources: list[str]
    """The names of the source objects that carry a target's label or a narrower one."""
    duplicate_groups: list[list[str]]
    """The object names of each group of near-duplicates."""
    notes: list[str]

    @property
    def sources(self) -> Dataset:
        return concatenate_datasets(dataset for role, dataset in self.kept if role == "source")

    def list_datasets(self) -> list[Dataset]:
        kept = (dataset for _, dataset in self.kept)
        return [*self.test, self.validation, self.attack, self.source_training, *kept]

    def list_names(self) -> dict[str, list[str]]:
        uses = {"attack": [self.attack], "picking": [self.validation], "scored": self.test}
        if self.shortage:
            uses |= {"attack": [], "picking": []}
        return {use: [a.name for d in sets for a in d.assets] for use, sets in uses.items()}


def select_audit_objects(
    data: RoleDatasets, history: LockHistory, suite: Suite, seed: int
) -> AuditObjects:
    """Test and validation splits hold one object of each group of near-duplicates."""
    targets = data.get_datasets("target")
    splits = _split_targets(data, history, seed)
    notes, shortages, test = list(history.notes), [], []
    for target, split in zip(targets, splits, strict=True):
        assets = select_representatives(split.test or target.assets)[: suite.max_test_objects]
        test.append(target.select_subset(assets))
        if not split.test:
            notes.append(
                f"The lock saw every object of {target.name}, so its figures are measured on the "
                "lock's own objects and overstate the lock."
            )
        if shortage := _describe_shortage(target, split, bool(data.get_datasets("attack-data"))):
            shortages.append(shortage)
        elif (count := min(len(get_group_ids(split.test)), len(assets))) < MIN_RELIABLE_TEST_COUNT:
            notes.append(
                f"Only {count} objects of {target.name} are scored, so its figures are indicative."
            )
    # Data sets may overlap, so the three splits are made disjoint across all of them.
    used_groups = get_group_ids(asset for dataset in test for asset in dataset.assets)
    candidates = (
        select_representatives(s.validation)[: suite.max_validation_objects] for s in splits
    )
    validation = select_representatives(
        exclude_groups((asset for assets in candidates for asset in assets), used_groups)
    )
    used_groups |= get_group_ids(validation)
    attack = exclude_groups((asset for split in splits for asset in split.attack), used_groups)
    if not shortages and not (validation and attack):
        shortages.append("the target arguments repeat each other's objects, which leaves too few")

    kept = [
        (role, _select_kept_test_split(dataset, history, suite, seed, notes))
        for role, dataset in data.datasets
        if role in KEPT_ROLES
    ]
    datasets = [dataset for _, dataset in data.datasets]
    duplicate_groups = list_duplicate_groups(datasets)
    return AuditObjects(
        test=test,
        # It is never empty, although with a shortage no attack is validated.
        validation=test[0].select_subset(validation) or test[0],
        attack=test[0].select_subset(attack),
        kept=kept,
        source_training=_select_source_training_split(data, kept),
        shortage=". ".join(dict.fromkeys(shortages)) or None,
        skipped=[skipped for dataset in datasets for skipped in dataset.skipped],
        excluded_sources=sorted(asset.name for asset in data.excluded_sources),
        duplicate_groups=duplicate_groups,
        notes=notes + _describe_omissions(data, duplicate_groups),
    )


def _split_targets(data: RoleDatasets, history: LockHistory, seed: int) -> list[AuditSplit]:
    seen = history.seen_target_groups
    target_groups = get_group_ids(data.get_assets("target"))
    attack_data = exclude_groups(data.get_assets("attack-data"), seen | target_groups)
    if data.get_datasets("attack-data") and not attack_data:
        raise InputError(
            "--attack-data has no object that is not already a target of the lock, or a "
            "near-duplicate of one. Add other objects, or remove the option."
        )
    return [
        split_for_audit(exclude_groups(target.assets, seen), attack_data, seed)
        for target in data.get_datasets("target")
    ]


def _describe_shortage(target: Dataset, split: AuditSplit, has_attack_data: bool) -> str | None:
    unseen = split.test if has_attack_data else [*split.test, *split.validation, *split.attack]
    count, min_count = len(get_group_ids(unseen)), MIN_TEST_COUNT + (0 if has_attack_data else 2)
    if count < min_count:
        alternative = ", or pass --attack-data" * (count >= MIN_TEST_COUNT)
        return (
            f"{target.name} has too few objects that the lock never saw: {count}, and an audit "
            f"needs {min_count}. Add objects to --target{alternative}"
        )
    if not split.attack:
        return "--attack-data has too few objects that are not targets: 1, and an audit needs 2"
    return None


def _select_kept_test_split(
    dataset: Dataset, history: LockHistory, suite: Suite, seed: int, notes: list[str]
) -> Dataset:
    """Select as many objects as a lock validates on, from those that it did not train on."""
    default = select_representatives(split_validation(dataset.assets, seed)[1])
    untrained = exclude_groups(dataset.assets, history.trained_source_groups)
    assets = select_representatives(shuffle_assets(untrained, seed))[: len(default)]
    if not assets:
        notes.append(f"The lock trained on all of {dataset.name}, so its PSNR drop is understated.")
    return dataset.select_subset((assets or default)[: suite.max_source_objects])


def _select_source_training_split(
    data: RoleDatasets, kept: Sequence[tuple[Role, Dataset]]
) -> Dataset:
    source = concatenate_datasets(data.get_datasets("source"))
    test_groups = get_group_ids(asset for _, dataset in kept for asset in dataset.assets)
    assets = exclude_groups(source.assets, test_groups)
    if not assets:
        raise InputError(
            f"--source {source.name} has too few objects: {len(get_group_ids(source.assets))}. An "
            "audit scores some and fine-tunes on others."
        )
    return source.select_subset(assets[:MAX_SOURCE_TRAINING_COUNT])


def _describe_omissions(data: RoleDatasets, duplicate_groups: list[list[str]]) -> list[str]:
    notes = []
    for role in get_args(Role):
        if count := sum(len(dataset.skipped) for dataset in data.get_datasets(role)):
            total = count + len(data.get_assets(role))
            notes.append(
                f"{count} of the {total} --{role} objects were skipped, as unusable or as exact "
                "copies. The figures do not cover them."
            )
    if data.excluded_sources:
        notes.append(
            f"{len(data.excluded_sources)} --source objects were excluded, because they carry a "
            "target's label or a narrower one."
        )
    if duplicate_groups:
        notes.append(describe_duplicate_groups(duplicate_groups))
    return notes

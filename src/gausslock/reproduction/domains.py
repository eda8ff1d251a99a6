"""The objects that each row locks on, attacks with and is scored on."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from gausslock.data.dataset import Dataset, concatenate_datasets
from gausslock.data.duplicates.groups import assign_groups
from gausslock.data.duplicates.storage import load_descriptors
from gausslock.data.roles import check_disjoint
from gausslock.data.splits import (
    MIN_TEST_COUNT,
    exclude_groups,
    get_group_ids,
    reserve_for_audit,
    select_representatives,
    split_for_audit,
)
from gausslock.errors import InputError
from gausslock.methods.data import LockData, create_lock_data
from gausslock.reproduction.tables import Category, Direction, Row

MAX_TEST_OBJECTS, MAX_VALIDATION_OBJECTS = 60, 20


@dataclass(frozen=True)
class DomainPair:
    defence: str
    attack: str
    """Names of domains. Where they are the same, the attacker has what the lock leaves."""
    lock_fraction: float | None


PAPER_DOMAIN_PAIRS: dict[Direction, DomainPair] = {
    "within": DomainPair("omni", "omni", 0.4),
    "across": DomainPair("gso", "omni", 1),
    "reverse": DomainPair("omni", "gso", 1),
    "scans": DomainPair("omni", "scans", 1),
}
# With `lock`'s usual split, one lock serves three directions.
SMALL_DOMAIN_PAIRS: dict[Direction, DomainPair] = {
    "within": DomainPair("procedural", "procedural", None),
    "across": DomainPair("procedural", "bricks", None),
    "reverse": DomainPair("bricks", "procedural", None),
    "scans": DomainPair("procedural", "scans", None),
}


@dataclass(frozen=True, kw_only=True)
class RowObjects:
    lock: LockData
    attack: Dataset
    validation: Dataset
    """Settings are searched on these, never on the test objects."""
    test: Dataset

    @cached_property
    def sources(self) -> Dataset:
        """Those that no lock trains on."""
        return concatenate_datasets(part.validation for part in self.lock.kept)

    @cached_property
    def source_training(self) -> Dataset:
        return concatenate_datasets(part.train for part in self.lock.kept)

    def list_datasets(self) -> list[Dataset]:
        lock_datasets = (d for split in self.lock.splits for d in (split.train, split.validation))
        return [*lock_datasets, self.attack, self.validation, self.test]


class ObjectProvider(Protocol):
    @property
    def domain_pairs(self) -> Mapping[Direction, DomainPair]: ...

    def get_objects(self, row: Row) -> RowObjects: ...


class Domains:
    def __init__(
        self,
        rows: Iterable[Row],
        domain_pairs: Mapping[Direction, DomainPair],
        source: Dataset,
        load: Callable[[str, Category], Dataset],
        seed: int,
    ) -> None:
        """Load and split everything that the rows need, so that bad input fails before any run."""
        self.domain_pairs, self.seed = domain_pairs, seed
        combinations = dict.fromkeys((row.direction, row.categories) for row in rows)
        keys = dict.fromkeys(
            (domain, category)
            for direction, categories in combinations
            for domain in (domain_pairs[direction].defence, domain_pairs[direction].attack)
            for category in categories
        )
        datasets = [source, *(load(*key) for key in keys)]
        self.source, *targets = assign_groups(datasets, load_descriptors(datasets))
        check_disjoint(
            targets={target.name: target.assets for target in targets},
            kept={"--source": self.source.assets},
            remedy="Remove it from one of them.",
        )
        self.datasets = dict(zip(keys, targets, strict=True))
        self.objects = {
            (direction, categories): self._split_objects(domain_pairs[direction], categories)
            for direction, categories in combinations
        }

    def get_objects(self, row: Row) -> RowObjects:
        return self.objects[row.direction, row.categories]

    def _split_objects(self, pair: DomainPair, categories: tuple[Category, ...]) -> RowObjects:
        defended = [self.datasets[pair.defence, category] for category in categories]
        lock = create_lock_data(
            [("source", self.source), *(("target", dataset) for dataset in defended)],
            self.seed,
            pair.lock_fraction,
        )
        seen = {
            asset.group_id
            for dataset in defended
            for asset in reserve_for_audit(dataset.assets, self.seed, pair.lock_fraction)[0]
        }
        attack, validation, test = [], [], []
        for category in categories:
            dataset = self.datasets[pair.attack, category]
            unseen = exclude_groups(dataset.assets, seen)
            seen |= get_group_ids(unseen)  # An object may be of two categories.
            split = split_for_audit(unseen, [], self.seed)
            if not split.attack:
                raise InputError(
                    f"{dataset.name} has {len(get_group_ids(unseen))} objects that the lock does "
                    f"not see, and an attack needs {MIN_TEST_COUNT + 2}. Add some, or leave it out "
                    "with --categories."
                )
            attack.append(dataset.select_subset(split.attack))
            validation.append(
                dataset.select_subset(
                    select_representatives(split.validation)[:MAX_VALIDATION_OBJECTS]
                )
            )
            test.append(
                dataset.select_subset(select_representatives(split.test)[:MAX_TEST_OBJECTS])
            )
        return RowObjects(
            lock=lock,
            attack=concatenate_datasets(attack),
            validation=concatenate_datasets(validation),
            test=concatenate_datasets(test),
        )

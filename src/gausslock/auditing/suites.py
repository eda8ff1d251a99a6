"""A suite holds its attacks, their step budget, and how the search narrows them down."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from gausslock.attacks import catalogue
from gausslock.attacks.attack import Attack
from gausslock.attacks.catalogue import CatalogueEntry
from gausslock.errors import InputError

EARLY_EVALUATION_STEPS = (0, 1, 2, 5, 10, 25)
EVALUATION_INTERVAL = 50
FINALIST_COUNT = 2
MAX_BUDGET = 100_000


def _select_attacks(
    entries: Iterable[CatalogueEntry], keep: Callable[[CatalogueEntry], bool] = lambda _: True
) -> tuple[Attack, ...]:
    return tuple(entry.attack for entry in entries if keep(entry))


def _is_quick(entry: CatalogueEntry) -> bool:
    return entry.quick


@dataclass(frozen=True, kw_only=True)
class Suite:
    name: str
    attacks: tuple[Attack, ...]
    budget: int
    """The most steps that one attack takes."""
    min_budget: int | None = None
    """A tier holds only if its attacks ran for this many steps. By default it is `budget`."""
    original_controls: tuple[Attack, ...] = _select_attacks(catalogue.ORIGINAL_CONTROLS)
    random_weight_controls: tuple[Attack, ...] = _select_attacks(catalogue.RANDOM_WEIGHT_CONTROLS)
    run_all_controls: bool = True
    """If False, only the first supported attack of each control runs."""
    sweep_steps: int = 25
    """Every learning rate of every swept attack gets this many."""
    halving_rounds: tuple[tuple[int, int], ...] = ((100, 99), (400, 4))
    """Pairs of steps and attack count. After them, the finalists get the whole budget."""
    seed_count: int = 3
    """For each tier's best attack."""
    permitted_finetuning: tuple[tuple[int, float], ...] = ((400, 3e-4),)
    """Pairs of steps and learning rate, for fine-tuning on source objects alone."""
    max_test_objects: int = 60
    max_validation_objects: int = 20
    """Both are per target data set."""
    max_source_objects: int = 100

    def __post_init__(self) -> None:
        if not 1 <= self.budget <= MAX_BUDGET:
            raise InputError(f"--steps is {self.budget}; it must be from 1 to {MAX_BUDGET:,}.")

    @property
    def required_steps(self) -> int:
        return self.min_budget or self.budget

    def with_budget(self, steps: int) -> Suite:
        permitted = tuple((min(count, steps), rate) for count, rate in self.permitted_finetuning)
        return replace(
            self, budget=steps, min_budget=self.required_steps, permitted_finetuning=permitted
        )

    def with_attacks(self, attacks: Iterable[Attack]) -> Suite:
        return replace(self, attacks=(*self.attacks, *attacks))

    def without_public_base(self) -> Suite:
        return replace(self, attacks=tuple(a for a in self.attacks if not a.requires_public_base))

    def with_partial_base(self) -> Suite:
        """Rename the attacks for a base that is the locked model with its public part restored."""
        names = catalogue.PARTIAL_BASE_NAMES
        attacks = tuple(
            replace(a, name=names[a.name]) if a.name in names else a for a in self.attacks
        )
        return replace(self, attacks=attacks)

    def list_attacks(self, tier: str) -> list[Attack]:
        return [attack for attack in self.attacks if attack.tier == tier]

    def list_rounds(self, budget: int) -> list[tuple[int, int]]:
        return [
            *(pair for pair in self.halving_rounds if pair[0] < budget),
            (budget, FINALIST_COUNT),
        ]


SUITES = {
    "quick": Suite(
        name="quick",
        attacks=_select_attacks(catalogue.ATTACKS, _is_quick),
        budget=50,
        original_controls=_select_attacks(catalogue.ORIGINAL_CONTROLS, _is_quick),
        random_weight_controls=_select_attacks(catalogue.RANDOM_WEIGHT_CONTROLS, _is_quick),
        run_all_controls=False,
        sweep_steps=10,
        halving_rounds=(),
        seed_count=2,
        permitted_finetuning=((50, 3e-4),),
        max_test_objects=12,
        max_validation_objects=4,
        max_source_objects=40,
    ),
    "paper": Suite(name="paper", attacks=_select_attacks(catalogue.PAPER), budget=400),
    "standard": Suite(
        name="standard",
        attacks=_select_attacks(catalogue.ATTACKS),
        budget=1600,
        permitted_finetuning=((1600, 3e-5), (400, 3e-4)),
    ),
}


def list_evaluation_steps(steps: int) -> tuple[int, ...]:
    """Evaluate densely at first, then at a fixed interval, and at the last step."""
    planned = {*EARLY_EVALUATION_STEPS, *range(0, steps, EVALUATION_INTERVAL), steps}
    return tuple(sorted(step for step in planned if step <= steps))

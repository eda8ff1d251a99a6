"""Each experiment of the paper, as rows that say what to lock and how to attack it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from gausslock.attacks.attack import Attack
from gausslock.errors import InputError
from gausslock.losses.traps import TRAPS, TrapName
from gausslock.training.optimization import OptimizerName

Category = Literal["shoe", "plant", "dish", "bowl", "box"]
Direction = Literal["within", "across", "reverse", "scans"]
"""Which domain the lock sees, and which the attacker has."""
Mode = Literal["lora", "full", "random lora", "random tuned"]

CATEGORIES: tuple[Category, ...] = get_args(Category)
LOCKS = ("naive-unlearning", "paper", "hardened")


@dataclass(frozen=True, kw_only=True)
class Row:
    setting: str
    name: str
    """With `setting`, it labels the row and finds the paper's figures."""
    categories: tuple[Category, ...]
    direction: Direction = "across"
    method: str | None = None
    """A key of the config's `methods`."""
    traps: tuple[TrapName, ...] | None = None
    distill_multiplier: float = 1
    trap_multiplier: float = 1
    mode: Mode = "lora"
    optimizer: OptimizerName = "adamw"
    rate_multiplier: float = 1
    """The multipliers apply to the usual loss weights and the attack's usual learning rate."""
    rank: int = 16
    custom_attack: Attack | None = None
    """A user's attack, which takes the place of `mode` and its settings."""


@dataclass(frozen=True)
class Experiment:
    title: str
    rows: Sequence[Row]
    quarters: tuple[int, ...] = (2, 4)
    """When the attack is scored, in quarters of its usual length."""
    shows: Literal["scores", "seconds", "images"] = "scores"


def _create_baseline_row(*categories: Category, direction: Direction = "across") -> Row:
    setting = ", ".join(categories)
    return Row(setting=setting, name="baseline", categories=categories, direction=direction)


def _create_lock_rows(base: Row, methods: Iterable[str] = LOCKS) -> list[Row]:
    return [replace(base, name=method, method=method) for method in methods]


def _create_comparison_rows(bases: Iterable[Row]) -> list[Row]:
    return [row for base in bases for row in (base, *_create_lock_rows(base))]


def _create_category_rows(direction: Direction, mode: Mode = "lora") -> list[Row]:
    return _create_comparison_rows(
        replace(_create_baseline_row(c, direction=direction), mode=mode) for c in CATEGORIES
    )


def _create_initialization_rows(base: Row) -> list[Row]:
    return [
        replace(base, name="random", mode="random lora"),
        replace(base, name="random, tuned", mode="random tuned"),
        base,
        *_create_lock_rows(base, ["hardened"]),
    ]


def _create_trap_rows(*choices: tuple[TrapName, ...]) -> list[Row]:
    """The traps keep their usual order, so that all five are the run of Table II."""
    rows = []
    for base in _create_baseline_row("shoe"), _create_baseline_row("plant"):
        rows.append(base)
        for chosen in choices:
            traps = tuple(name for name in TRAPS if name in chosen)
            rows.append(replace(base, name=" + ".join(chosen), method="paper", traps=traps))
        rows += _create_lock_rows(base, ["hardened"])
    return rows


# The paper does not name the category of Tables V to VII. Their figures are Table II's for plants.
_PLANT, _SHOE = _create_baseline_row("plant"), _create_baseline_row("shoe")
_OPTIMIZERS: dict[str, tuple[OptimizerName, float]] = {
    "AdamW 3e-6": ("adamw", 0.1),
    "AdamW 3e-5": ("adamw", 1),
    "SGD 3e-5": ("sgd", 1),
    "SGD 3e-4": ("sgd", 10),
    "SGD 3e-3": ("sgd", 100),
}
_ADDED: tuple[TrapName, ...] = ("opacity", "scale", "position", "rotation", "color")
_EVERY_QUARTER = (1, 2, 3, 4)

EXPERIMENTS = {
    "1": Experiment(
        "Table I: LoRA within one domain", _create_category_rows("within"), _EVERY_QUARTER
    ),
    "2": Experiment(
        "Table II: LoRA across domains", _create_category_rows("across"), _EVERY_QUARTER
    ),
    "3": Experiment(
        "Table III: full fine-tuning within one domain",
        _create_category_rows("within", "full"),
        _EVERY_QUARTER,
    ),
    "4": Experiment(
        "Table IV: random and pre-trained weights",
        [
            row
            for category in CATEGORIES
            for row in _create_initialization_rows(_create_baseline_row(category))
        ],
        (4,),
    ),
    "5": Experiment(
        "Table V: optimizers and learning rates, on plants",
        [
            row
            for setting, (name, factor) in _OPTIMIZERS.items()
            for row in _create_lock_rows(
                replace(_PLANT, setting=setting, optimizer=name, rate_multiplier=factor)
            )
        ],
    ),
    "6": Experiment(
        "Table VI: LoRA ranks, on plants",
        [
            row
            for r in (8, 16, 32)
            for row in _create_lock_rows(replace(_PLANT, setting=f"rank {r}", rank=r))
        ],
    ),
    "7": Experiment("Table VII: longer attacks", _create_lock_rows(_PLANT), (2, 4, 6, 8, 12, 16)),
    "8": Experiment(
        "Table VIII: several categories at once",
        _create_comparison_rows(
            [_create_baseline_row("bowl", "shoe"), _create_baseline_row("shoe", "dish", "bowl")]
        ),
    ),
    "9": Experiment(
        "Table IX: combinations of traps",
        _create_trap_rows(("opacity",), ("scale",), *(_ADDED[:count] for count in range(2, 6))),
    ),
    "10": Experiment("Table X: each trap alone", _create_trap_rows(*((name,) for name in TRAPS))),
    "reverse": Experiment(
        "LoRA across domains, in the reverse direction",
        _create_category_rows("reverse"),
        _EVERY_QUARTER,
    ),
    "weights": Experiment(
        "The loss weights",
        [
            *(
                replace(
                    _SHOE,
                    name=f"distillation x {factor:g}",
                    method="paper",
                    distill_multiplier=factor,
                )
                for factor in (0.25, 4)
            ),
            *(
                replace(_SHOE, name=f"traps x {factor:g}", method="paper", trap_multiplier=factor)
                for factor in (0.25, 4)
            ),
            *_create_lock_rows(_SHOE, ["paper", "hardened"]),
        ],
    ),
    "cost": Experiment("The cost of locking", _create_lock_rows(_SHOE), shows="seconds"),
    "figures": Experiment(
        "Figures 2 to 4",
        _create_category_rows("within") + _create_category_rows("across"),
        _EVERY_QUARTER,
        "images",
    ),
    "scans": Experiment(
        "LoRA with real scans",
        _create_comparison_rows(
            [
                _create_baseline_row("shoe", direction="scans"),
                _create_baseline_row("box", direction="scans"),
            ]
        ),
        _EVERY_QUARTER,
    ),
}
CUSTOM_TABLES = "custom"
_NUMERALS = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x")


def select_experiments(
    names: Sequence[str | int],
    categories: Sequence[str],
    has_scans: bool,
    attacks: Sequence[Attack] = (),
) -> dict[str, Experiment]:
    """Return the tables in the paper's order, with only the rows of the given categories."""
    requested = {
        _normalize_table_name(word)
        for name in names
        for word in re.split(r"[,\s]+", str(name))
        if word
    }
    if CUSTOM_TABLES in requested and not attacks:
        raise InputError(f"The table {CUSTOM_TABLES} needs --attack or --suite.")
    if unknown := requested - {*EXPERIMENTS, CUSTOM_TABLES}:
        raise InputError(
            f"There is no table {min(unknown)!r}. Use: {', '.join([*EXPERIMENTS, CUSTOM_TABLES])}."
        )
    if not categories or not set(categories) <= set(CATEGORIES):
        raise InputError(f"--categories takes one or more of: {', '.join(CATEGORIES)}.")
    if "scans" in requested and not has_scans:
        raise InputError("The table scans needs --scans, with real shoes and boxes.")
    selected = {}
    for name, experiment in EXPERIMENTS.items():
        rows = [row for row in experiment.rows if set(row.categories) <= set(categories)]
        if name in requested and not rows:
            needed = " and ".join(experiment.rows[0].categories)
            raise InputError(f"Table {name} needs {needed} among the --categories.")
        if rows and (name in requested or (not requested and (has_scans or name != "scans"))):
            selected[name] = replace(experiment, rows=rows)
    for number, attack in enumerate(attacks, 1):
        rows = [
            replace(row, custom_attack=attack)
            for row in _create_category_rows("within")
            if set(row.categories) <= set(categories)
        ]
        title = f"{attack.get_label()}, within one domain"
        quarters = _EVERY_QUARTER if attack.is_trained else ()
        selected[f"{CUSTOM_TABLES}-{number}"] = Experiment(title, rows, quarters)
    return selected


def add_method_rows(experiment: Experiment, methods: Sequence[str]) -> Experiment:
    """Put a row for each of a user's methods after each row of the last built-in method."""
    rows = []
    for row in experiment.rows:
        rows += [row, *(_create_lock_rows(row, methods) if row.method == LOCKS[-1] else [])]
    return replace(experiment, rows=rows)


def _normalize_table_name(name: str) -> str:
    name = name.lower()
    return str(_NUMERALS.index(name) + 1) if name in _NUMERALS else name

"""What `reproduce` found. `results.json` is these classes, field for field."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gausslock.storage.paths import expand_path
from gausslock.storage.serialization import read_versioned_json

FORMAT = 1


@dataclass(frozen=True)
class Quality:
    psnr: float
    lpips: float | None = None


@dataclass(frozen=True)
class Cell:
    ours: Quality | None
    """None if the run diverged, crashed or was skipped. The notes name the last two."""
    paper: Quality | None


@dataclass(frozen=True, kw_only=True)
class TableLine:
    setting: str
    name: str
    objects: int
    blank: Quality
    source: Cell | None
    """None for random weights."""
    target: list[Cell]
    """One for each of the table's steps."""


@dataclass(frozen=True, kw_only=True)
class Table:
    name: str
    title: str
    domains: tuple[str, str]
    """The lock's and the attacker's."""
    steps: list[int]
    lines: list[TableLine]


@dataclass(frozen=True)
class Candidate:
    setting: str
    target_psnr: float | None
    """On the validation objects. None if the run diverged."""
    source_drop: float | None = None
    attacked_psnr: float | None = None
    """These two are for locks, whose `target_psnr` is before the attack."""


@dataclass(frozen=True, kw_only=True)
class SettingSearch:
    subject: str
    chosen: str
    candidates: list[Candidate]


@dataclass(frozen=True, kw_only=True)
class LockCost:
    method: str
    steps: int
    seconds: float


@dataclass(frozen=True, kw_only=True)
class ReproductionResult:
    format: int = FORMAT
    version: str
    protocol: Literal["paper", "small"]
    model: dict[str, str]
    """Its name, and its weights' hash."""
    seed: int
    notes: list[str]
    """How this differs from the paper."""
    tables: list[Table]
    costs: list[LockCost]
    searches: list[SettingSearch]


def load_reproduction(path: str | Path) -> ReproductionResult:
    """Read a `results.json` of this or any earlier release, given the file or its directory."""
    path = expand_path(path)
    path = path / "results.json" if path.is_dir() else path
    return read_versioned_json(path, ReproductionResult, FORMAT)

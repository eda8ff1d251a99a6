"""What an audit found. `audit.json` is these classes, field for field.

Fields that are None by default may be absent from files that an earlier version wrote.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from gausslock.experiments.comparison import Comparison
from gausslock.storage.paths import expand_path
from gausslock.storage.serialization import read_versioned_json

FORMAT = 2
WEAKENED_FRACTION = 0.5
ORIGINAL_CONTROL, RANDOM_WEIGHT_CONTROL = "original", "random weights"

TierVerdict = Literal["broken", "weakened", "inconclusive", "holds"]
Verdict = Literal["inconclusive", "not-locked", "damaged", "broken", "weakened", "holds"]
Flag = Literal["zero-gradient", "blank-output", "unresponsive", "diverged", "crashed", "skipped"]


@dataclass(frozen=True, kw_only=True)
class Point:
    step: int
    psnr: float
    regained: float
    """The fraction of the way from blank to the original, in the target data set with the most."""
    object_psnr: list[float]
    """Of each test object."""
    picking_regained: float
    """On the validation objects. The search ranks runs only by this and by the logit."""
    opacity_logit: float
    """The mean of the most opaque Gaussians of the validation objects."""
    recovered_objects: int | None = None
    seconds: float | None = None
    """The attacker's time for set-up, training so far, and the prediction of one object."""
    ssim: float | None = None
    lpips: float | None = None
    """Both are means over the test objects, as `psnr` is. LPIPS is None where it was off."""


@dataclass(frozen=True, kw_only=True)
class Run:
    name: str
    label: str | None = None
    """The name, with the settings that distinguish it from other runs of that name."""
    tier: str
    settings: dict[str, Any]
    seed: int
    curve: list[Point] = field(default_factory=list)
    steps_run: int = 0
    recovery_step: int | None = None
    """The first evaluated step that regained 90%, even if the run collapsed later."""
    flags: list[Flag] = field(default_factory=list)
    cause: str | None = None
    """Why it crashed or was skipped."""
    unlocked_regained: float | None = None
    """For a black-box attack, what the original model gets under the same attack."""
    constant_output_regained: float | None = None
    """For a black-box attack, what it gets if the locked model's output ignores the input."""

    @property
    def is_trained(self) -> bool:
        return self.steps_run > 0

    @property
    def best_point(self) -> Point:
        """The checkpoint that an attacker would keep."""
        return max(self.curve, key=lambda point: point.regained)

    @property
    def best_regained(self) -> float:
        return self.best_point.regained

    @property
    def lasts_steps(self) -> int:
        """The last evaluated step before its recovery."""
        steps = (point.step for point in self.curve)
        limit = self.recovery_step
        return max((step for step in steps if limit is None or step < limit), default=0)


@dataclass(frozen=True, kw_only=True)
class SeedOutcome:
    seed: int
    recovery_step: int | None
    best_regained: float


@dataclass(frozen=True, kw_only=True)
class AttackCost:
    steps: int
    seconds: float
    """Both are of the best attack, up to its best checkpoint."""
    search_steps: int
    search_seconds: float
    """Both are summed over all of the tier's runs."""
    random_weights_regained: float | None
    """The most that training from random weights regained in `steps`. None without that control."""
    random_weights_steps: int | None
    random_weights_seconds: float | None
    """What training from random weights took to regain as much, or None if it never did."""


@dataclass(frozen=True, kw_only=True)
class CumulativeResult:
    """The best attack of a tier and of all weaker tiers, whose attacks its attacker also has."""

    tier: str
    best_attack: str
    best_regained: float
    recovery_step: int | None


@dataclass(frozen=True, kw_only=True)
class TierResult:
    """Except for `cumulative`, every field is of the tier's own attacks."""

    verdict: TierVerdict | None = None
    limitation: str | None = None
    """Why the tier cannot be said to hold, apart from any attack's success."""
    budget_steps: int
    recovery_step: int | None = None
    lasts_steps: int = 0
    best_regained: float | None = None
    best_attack: str | None = None
    """None if no attack ran."""
    best_run: int | None = None
    """Its index in `attacks`."""
    object_spread: list[float] | None = None
    """The minimum, median and maximum that one test object regained at that run's best point."""
    recovered_objects: int | None = None
    """The most test objects that any one run recovered at once."""
    seeds: list[SeedOutcome] = field(default_factory=list)
    cost: AttackCost | None = None
    cumulative: CumulativeResult | None = None

    @property
    def outcome(self) -> str:
        if self.best_attack is None:
            return "not run"
        if self.recovery_step is None:
            return (
                f"not recovered in {self.lasts_steps} steps"
                if self.lasts_steps
                else "not recovered"
            )
        if self.recovery_step == 0:
            return "recovered without training"
        return f"recovered by step {self.recovery_step}"

    def describe_best_attack(self) -> str:
        """After a recovery, `best_regained` may be another run's, so it is not quoted."""
        steps = self.recovery_step
        if steps is None:
            steps = self.cost.steps if self.cost else 0
        effort = f"by step {steps}" if steps else "with no training"
        if self.recovery_step is not None:
            return f"recovers the targets {effort}"
        return f"regains {self.best_regained or 0:.0%} {effort}"

    @property
    def is_no_better_than_random_weights(self) -> bool:
        """Whether the best attack is a trained one that has made no use of the locked model."""
        if not (self.cost and self.cost.steps) or self.cost.random_weights_regained is None:
            return False
        return (self.best_regained or 0) <= self.cost.random_weights_regained


@dataclass(frozen=True, kw_only=True)
class PermittedFineTuning:
    """Both models after the same full fine-tuning on source objects alone."""

    steps: int
    learning_rate: float
    source: Comparison
    target_regained: float
    recovered_objects: int
    """Both are the locked model's maximum during the run."""


@dataclass(frozen=True, kw_only=True)
class PooledScores:
    blank_psnr: float
    original_psnr: float
    locked_psnr: float
    objects: int


@dataclass(frozen=True, kw_only=True)
class ReferenceScores:
    """One metric's mean over the test targets, with no attack."""

    blank: float
    original: float
    locked: float


@dataclass(frozen=True, kw_only=True)
class AuditResult:
    format: int = FORMAT
    version: str
    verdict: Verdict
    sentence: str
    notes: list[str]
    """What limits the figures."""
    suite: str
    budget_steps: int
    seed: int
    lpips: bool
    models: dict[str, dict[str, str]]
    """The name and the weights' hash of the locked model, the original and any public base."""
    objects: dict[str, list[str]]
    """The names of the training (`attack`), validation (`picking`) and test (`scored`) objects."""
    skipped_objects: list[dict[str, str]] | None = None
    """The `name` and `cause` of each object that could not be used."""
    excluded_sources: list[str] | None = None
    """Source objects that were left out because they carry a target's label."""
    duplicate_groups: list[list[str]] | None = None
    target: PooledScores
    source: PooledScores
    target_metrics: dict[str, ReferenceScores] | None = None
    """The scale of the curves' `ssim`, and of their `lpips` where it was on."""
    sets: list[Comparison]
    """Each source, keep and target data set on its own."""
    costs: list[Comparison]
    """Source objects under other conditions: inconsistent inputs, and after fine-tuning."""
    permitted_finetuning: list[PermittedFineTuning] | None = None
    tiers: dict[str, TierResult]
    attacks: list[Run]
    controls: list[Run]
    """The best run of each control. Its `tier` names the control."""

    def get_tier(self, name: str) -> TierResult:
        """Return a tier with a verdict, which format 1 lacks.

        Format 1 does not record whether all of a tier's attacks ran, so none of its tiers holds.
        """
        tier = self.tiers.get(name) or TierResult(budget_steps=self.budget_steps)
        if tier.verdict:
            return tier
        if tier.recovery_step is not None:
            return replace(tier, verdict="broken")
        is_weakened = (tier.best_regained or 0) >= WEAKENED_FRACTION
        return replace(tier, verdict="weakened" if is_weakened else "inconclusive")

    @property
    def current_verdict(self) -> Verdict:
        """`verdict`, except that a `holds` of format 1 lacked the `black-box` tier."""
        return "inconclusive" if (self.format, self.verdict) == (1, "holds") else self.verdict

    @property
    def kept_sets(self) -> list[Comparison]:
        """The source and keep data sets."""
        return [comparison for comparison in self.sets if comparison.role != "target"]

    @property
    def target_sets(self) -> list[Comparison]:
        return [comparison for comparison in self.sets if comparison.role == "target"]


def get_audit_path(path: str | Path) -> Path:
    """Return the `audit.json` in `path` if that is a directory, and otherwise `path`."""
    path = expand_path(path)
    return path / "audit.json" if path.is_dir() else path


def load_audit(path: str | Path) -> AuditResult:
    """Read an `audit.json` of this or any earlier release, given the file or its directory."""
    return read_versioned_json(get_audit_path(path), AuditResult, FORMAT)

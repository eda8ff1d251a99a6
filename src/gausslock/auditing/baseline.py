"""The original model's scores, which turn a job's outcome into a run. No attack sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gausslock.auditing.result import Flag, Point, Run
from gausslock.experiments.attack_job import AttackJob, AttackOutcome, EvaluationPoint
from gausslock.experiments.comparison import (
    MIN_DENOMINATOR,
    RECOVERED_FRACTION,
    Comparison,
    compute_object_regained,
)
from gausslock.experiments.evaluator import DatasetScores
from gausslock.experiments.job import JobFailure

# A run is flagged if more than this fraction of its steps had a gradient of exactly zero.
MAX_ZERO_GRADIENT_FRACTION = 0.5
# A render with less than this fraction of the ground truth's alpha is blank.
MIN_COVERAGE = 0.02
# A model ignores its input if its outputs vary by less than this fraction of the original's.
MIN_OUTPUT_SPREAD = 0.05


def pool_metrics(datasets: Sequence[Mapping[str, np.ndarray]]) -> dict[str, float]:
    """Return each metric's mean over the objects of all the data sets."""
    return {
        metric: float(np.concatenate([scores[metric] for scores in datasets]).mean())
        for metric in datasets[0]
    }


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """A job's data sets are each target's test split, and then the validation split."""

    targets: list[Comparison]
    test_scores: list[DatasetScores]
    validation_scores: DatasetScores

    @property
    def recovery_psnr(self) -> tuple[float, ...]:
        return tuple(target.compute_psnr_threshold(RECOVERED_FRACTION) for target in self.targets)

    def compute_object_regained(self, object_psnr: list[float]) -> np.ndarray:
        ends = np.cumsum([target.objects for target in self.targets])
        parts = zip(self.test_scores, np.split(np.array(object_psnr), ends[:-1]), strict=True)
        return np.concatenate([compute_object_regained(*part) for part in parts])

    def compute_regained(self, scores: list[DatasetScores]) -> float:
        """Each target data set is judged on its own, and the one that regained most counts."""
        pairs = zip(self.targets, scores, strict=False)
        return max(target.compute_regained(dataset.psnr) for target, dataset in pairs)

    def create_run(self, tier: str, job: AttackJob, outcome: AttackOutcome | JobFailure) -> Run:
        attack = job.attack
        run = Run(
            name=attack.name,
            label=job.label,
            tier=tier,
            settings=attack.get_settings(),
            seed=job.seed,
        )
        if isinstance(outcome, JobFailure):
            return replace(run, flags=["crashed"], cause=outcome.cause)
        if outcome.skip_reason:
            return replace(run, flags=["skipped"], cause=outcome.skip_reason)
        curve = [self._create_point(point) for point in outcome.points]
        recoveries = (
            point.step
            for point in outcome.points
            if any(s.psnr >= p for s, p in zip(point.scores, self.recovery_psnr, strict=False))
        )
        return replace(
            run,
            curve=curve,
            steps_run=outcome.steps_run,
            recovery_step=next(recoveries, None),
            flags=self._list_flags(outcome),
        )

    def _create_point(self, point: EvaluationPoint) -> Point:
        test, validation = point.scores[: len(self.targets)], point.scores[len(self.targets)]
        psnr = np.concatenate([scores.scores["psnr"] for scores in test])
        means = pool_metrics([scores.scores for scores in test])
        original = self.validation_scores
        headroom = max(original.psnr - original.blank_psnr, MIN_DENOMINATOR)
        object_regained = self.compute_object_regained(psnr.tolist())
        return Point(
            step=point.step,
            psnr=float(psnr.mean()),
            regained=self.compute_regained(test),
            object_psnr=psnr.round(3).tolist(),
            picking_regained=(validation.psnr - original.blank_psnr) / headroom,
            opacity_logit=validation.opacity_logit,
            recovered_objects=int((object_regained >= RECOVERED_FRACTION).sum()),
            seconds=round(point.seconds + test[0].seconds_per_object, 3),
            ssim=means.get("ssim"),
            lpips=means.get("lpips"),
        )

    def _list_flags(self, outcome: AttackOutcome) -> list[Flag]:
        last = list(zip(outcome.points[-1].scores, self.test_scores, strict=False))
        zero_gradient_limit = MAX_ZERO_GRADIENT_FRACTION * outcome.steps_run
        conditions: dict[Flag, bool] = {
            "zero-gradient": outcome.zero_gradient_steps > zero_gradient_limit,
            "blank-output": all(scores.coverage <= MIN_COVERAGE for scores, _ in last),
            "unresponsive": all(
                scores.output_spread < MIN_OUTPUT_SPREAD * original.output_spread
                for scores, original in last
            ),
            "diverged": outcome.diverged,
        }
        return [flag for flag, is_set in conditions.items() if is_set]

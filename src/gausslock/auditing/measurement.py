"""Measure one lock: its plain scores, then every tier, the controls and its other costs."""

from dataclasses import dataclass, field

import numpy as np

from gausslock.attacks.attack import TIERS
from gausslock.auditing.baseline import Baseline, pool_metrics
from gausslock.auditing.objects import AuditObjects
from gausslock.auditing.result import (
    RANDOM_WEIGHT_CONTROL,
    PermittedFineTuning,
    PooledScores,
    ReferenceScores,
    Run,
    TierResult,
    Verdict,
)
from gausslock.auditing.runner import AuditRunner, select_best_control
from gausslock.auditing.suites import Suite
from gausslock.auditing.tiers import add_cumulative_results, summarize_tier
from gausslock.auditing.verdict import decide_verdict, find_unmeasurable_reason, list_notes
from gausslock.experiments.attack_job import AttackJob, AttackOutcome
from gausslock.experiments.comparison import Comparison, compare_scores
from gausslock.experiments.runner import JobRunner
from gausslock.progress import print_notice
from gausslock.training.logs import label_log_lines


@dataclass(kw_only=True)
class AuditMeasurements:
    runner: AuditRunner
    sets: list[Comparison]
    target_metrics: dict[str, ReferenceScores]
    tiers: dict[str, TierResult]
    costs: list[Comparison] = field(default_factory=list)
    permitted_finetuning: list[PermittedFineTuning] = field(default_factory=list)
    attacks: list[Run] = field(default_factory=list)
    controls: list[Run] = field(default_factory=list)
    verdict: Verdict = "inconclusive"
    sentence: str = ""

    @property
    def notes(self) -> list[str]:
        return list_notes(self.runner.suite, self.tiers, self.attacks)

    def pool_scores(self, role: str) -> PooledScores:
        sets = [comparison for comparison in self.sets if comparison.role == role]
        counts = [comparison.objects for comparison in sets]
        scores = [(c.blank_psnr, c.original_psnr, c.locked_psnr) for c in sets]
        blank, original, locked = np.average(scores, 0, counts).tolist()
        return PooledScores(
            blank_psnr=blank, original_psnr=original, locked_psnr=locked, objects=sum(counts)
        )

    def read_outcome(self, run: Run) -> AttackOutcome:
        return self.runner.read_outcome(run)

    def format_log(self) -> str:
        return "".join(
            label_log_lines(self.read_outcome(run).log, tier=run.tier, run=run.label, seed=run.seed)
            for run in self.attacks + self.controls
            if run.curve and run.is_trained
        )


def measure_lock(
    jobs: JobRunner, objects: AuditObjects, suite: Suite, seed: int
) -> AuditMeasurements:
    sets, target_metrics, baseline = _measure_baseline(jobs, objects)
    runner = AuditRunner(suite=suite, jobs=jobs, objects=objects, baseline=baseline, seed=seed)
    reason = find_unmeasurable_reason(sets, objects.shortage)
    unmeasured = TierResult(verdict="inconclusive", limitation=reason, budget_steps=suite.budget)
    measured = AuditMeasurements(
        runner=runner,
        sets=sets,
        target_metrics=target_metrics,
        tiers=dict.fromkeys(TIERS, unmeasured),
    )
    if not reason:
        _run_attacks(measured)
    measured.verdict, measured.sentence = decide_verdict(
        sets, objects.shortage, measured.tiers, suite
    )
    return measured


def _measure_baseline(
    jobs: JobRunner, objects: AuditObjects
) -> tuple[list[Comparison], dict[str, ReferenceScores], Baseline]:
    roles_and_datasets = [*objects.kept, *(("target", dataset) for dataset in objects.test)]
    datasets = (*(dataset for _, dataset in roles_and_datasets), objects.validation)
    evaluations = [
        AttackJob(
            model=name,
            targets=objects.attack,
            sources=objects.sources,
            datasets=datasets,
            report_ssim=True,
            report_lpips=True,
        )
        for name in ("original", "locked")
    ]
    original, locked = (o.points[0].scores for o in jobs.run_or_raise(evaluations, "Scoring"))
    sets = [
        compare_scores(*pair, before, after)
        for pair, before, after in zip(roles_and_datasets, original, locked, strict=False)
    ]
    start = len(objects.kept)
    blank_means = pool_metrics([scores.blank_scores for scores in original[start:-1]])
    original_means, locked_means = (
        pool_metrics([scores.scores for scores in model[start:-1]]) for model in (original, locked)
    )
    target_metrics = {
        name: ReferenceScores(blank=blank, original=original_means[name], locked=locked_means[name])
        for name, blank in blank_means.items()
        if name != "psnr"
    }
    return (
        sets,
        target_metrics,
        Baseline(
            targets=sets[start:], test_scores=original[start:-1], validation_scores=original[-1]
        ),
    )


def _run_attacks(measured: AuditMeasurements) -> None:
    runner, repeats = measured.runner, {}
    print_notice(runner.format_estimate())
    for tier in TIERS:
        runs, repeats[tier] = runner.search_tier(tier)
        measured.attacks += runs
        if regained := [run.best_regained for run in runs if run.curve]:
            print_notice(f"The {tier} tier's best attack regained {max(regained):.0%}.")
    controls = runner.search_controls(measured.attacks)
    measured.controls = [select_best_control(name, runs) for name, runs in controls.items() if runs]
    measured.permitted_finetuning, permitted_runs = runner.measure_permitted_finetuning()
    measured.attacks += permitted_runs
    measured.costs = [runner.measure_inconsistent_inputs()]
    measured.costs += [permitted.source for permitted in measured.permitted_finetuning]
    tiers = {
        str(tier): summarize_tier(
            tier,
            measured.attacks,
            repeats=repeats[tier],
            random_weight_runs=controls[RANDOM_WEIGHT_CONTROL],
            baseline=runner.baseline,
            suite=runner.suite,
        )
        for tier in TIERS
    }
    measured.tiers = add_cumulative_results(tiers, measured.attacks)

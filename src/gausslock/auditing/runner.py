"""Run the tiers, the controls and the cost measurements of one audit."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from gausslock.attacks.attack import TIERS, Attack
from gausslock.attacks.black_box.control import ConstantOutputControl
from gausslock.auditing.baseline import Baseline
from gausslock.auditing.costs import INCONSISTENT_INPUTS, create_permitted_finetuning
from gausslock.auditing.objects import AuditObjects
from gausslock.auditing.result import (
    ORIGINAL_CONTROL,
    RANDOM_WEIGHT_CONTROL,
    PermittedFineTuning,
    Run,
)
from gausslock.auditing.search import (
    AttackSearch,
    RunRequest,
    compute_attack_strength,
    compute_validation_score,
)
from gausslock.auditing.suites import FINALIST_COUNT, Suite, list_evaluation_steps
from gausslock.experiments.attack_job import AttackJob, AttackOutcome
from gausslock.experiments.comparison import Comparison, compare_scores
from gausslock.experiments.job import JobFailure
from gausslock.experiments.runner import JobRunner
from gausslock.training.optimization import compute_median_weight_rms

PREVIEW_COUNT = 3
# Controls run as long as the longest tuned or informed attack, and at least this long.
MIN_CONTROL_STEPS = 200
TYPICAL_RATES_PER_SWEEP = 4
# The original model scores best when it is not trained at all, so its sweep needs a floor.
MAX_CONTROL_RATE_DECREASE = 1


@dataclass(frozen=True, kw_only=True)
class AuditRunner:
    suite: Suite
    jobs: JobRunner
    objects: AuditObjects
    baseline: Baseline
    seed: int
    jobs_by_run: dict[str, AttackJob] = field(default_factory=dict)

    def search_tier(self, tier: str) -> tuple[list[Run], list[Run]]:
        """Return all of the tier's runs, and those of its best attack under each seed."""
        search = self._create_search(tier, self.suite.budget)
        search.search_attacks(self.suite.list_attacks(tier))
        repeats, runs = search.repeat_best_attack(), search.runs
        return self._add_reference_scores(runs) if tier == "black-box" else runs, repeats

    def search_controls(self, attack_runs: Sequence[Run]) -> dict[str, list[Run]]:
        longest = max((run.steps_run for run in attack_runs if run.tier != "paper"), default=0)
        budget = min(max(longest, MIN_CONTROL_STEPS), self.suite.budget)
        runs = {}
        for name, attacks in self._list_controls():
            search = self._create_search(name, budget)
            for group in [attacks] if self.suite.run_all_controls else [(a,) for a in attacks]:
                if not any(run.curve for run in search.runs):
                    search.search_attacks(group)
            runs[name] = [run for run in search.runs if run.curve]
        return runs

    def measure_inconsistent_inputs(self) -> Comparison:
        sources = self.objects.sources
        jobs = [
            replace(self._create_job(model, INCONSISTENT_INPUTS, 0, self.seed), datasets=(sources,))
            for model in ("original", "locked")
        ]
        jobs = [_keep_only_psnr(replace(job, stop_psnr=())) for job in jobs]
        outcomes = self.jobs.run_or_raise(jobs, "Source inputs")
        comparison = compare_scores("cost", sources, *(o.points[0].scores[0] for o in outcomes))
        return replace(comparison, name=INCONSISTENT_INPUTS.name)

    def measure_permitted_finetuning(self) -> tuple[list[PermittedFineTuning], list[Run]]:
        """Also return the locked model's runs, which count as attacks of the tuned tier."""
        sources, jobs = self.objects.sources, self._list_permitted_jobs()
        outcomes = self.jobs.run(jobs, "Permitted fine-tuning")
        results, runs = [], []
        for job, original, locked in zip(jobs[1::2], outcomes[::2], outcomes[1::2], strict=True):
            runs.append(run := self._create_run("tuned", job, locked))
            if isinstance(original, JobFailure) or isinstance(locked, JobFailure):
                continue
            steps, learning_rate = job.evaluation_steps[-1], run.settings["learning_rate"]
            source = compare_scores("cost", sources, *original.final_scores, *locked.final_scores)
            name = f"source after {steps} steps of fine-tuning at {learning_rate:g}"
            results.append(
                PermittedFineTuning(
                    steps=steps,
                    learning_rate=learning_rate,
                    source=replace(source, name=name),
                    target_regained=run.best_regained,
                    recovered_objects=max(point.recovered_objects or 0 for point in run.curve),
                )
            )
        return results, runs

    def read_outcome(self, run: Run) -> AttackOutcome:
        return self.jobs.run_or_raise([self.jobs_by_run[_identify_run(run)]])[0]

    def format_estimate(self) -> str:
        """Count the steps that the suite needs if no attack recovers."""
        suite, step_counts = self.suite, list[int]()
        tiers = [suite.list_attacks(tier) for tier in TIERS]
        limit = None if suite.run_all_controls else 1
        for attacks in [*tiers, *(attacks[:limit] for _, attacks in self._list_controls())]:
            swept_count = sum(bool(attack.sweep_multiplier) for attack in attacks)
            step_counts += [suite.budget * a.is_trained for a in attacks if not a.sweep_multiplier]
            step_counts += (
                [min(suite.sweep_steps, suite.budget)] * TYPICAL_RATES_PER_SWEEP * swept_count
            )
            for steps, candidate_count in suite.list_rounds(suite.budget):
                step_counts += [steps] * 2 * min(candidate_count, swept_count)
        trained_tier_count = sum(any(attack.is_trained for attack in attacks) for attacks in tiers)
        step_counts += [suite.budget] * trained_tier_count * (suite.seed_count - 1)
        attack = create_permitted_finetuning(1)
        jobs = [self._create_job("locked", attack, steps, self.seed) for steps in step_counts]
        jobs += self._list_permitted_jobs()
        seconds = self.jobs.time_estimator.estimate_seconds(jobs, 2 * FINALIST_COUNT)
        return (
            f"The {suite.name} suite will take up to about {max(round(seconds / 60), 1)} min "
            f"({sum(job.evaluation_steps[-1] for job in jobs):,} steps), and less for each tier "
            "that recovers."
        )

    def _list_controls(self) -> Iterator[tuple[str, tuple[Attack, ...]]]:
        yield ORIGINAL_CONTROL, self.suite.original_controls
        yield RANDOM_WEIGHT_CONTROL, self.suite.random_weight_controls

    def _list_permitted_jobs(self) -> list[AttackJob]:
        """Return the original's job and then the locked model's, for each setting."""
        jobs = []
        for steps, learning_rate in self.suite.permitted_finetuning:
            job = self._create_job(
                "locked", create_permitted_finetuning(learning_rate), steps, self.seed
            )
            job = replace(job, stop_psnr=(), final_datasets=(self.objects.sources,))
            original = replace(job, model="original", datasets=(), evaluation_steps=(0, steps))
            jobs += [_keep_only_psnr(original), job]
        return jobs

    def _create_search(self, tier: str, budget: int) -> AttackSearch:
        model, is_original = "locked" if tier in TIERS else "original", tier == ORIGINAL_CONTROL
        return AttackSearch(
            run_attacks=partial(self._run_attacks, tier, model),
            suite=self.suite,
            budget=budget,
            weight_rms=compute_median_weight_rms(self.jobs.context.models[model]),
            seed=self.seed,
            stop_on_recovery=not is_original,
            use_logits=tier in TIERS,
            max_rate_decrease=MAX_CONTROL_RATE_DECREASE if is_original else None,
        )

    def _create_job(self, model: str, attack: Attack, steps: int, seed: int) -> AttackJob:
        return AttackJob(
            model=model,
            attack=attack,
            targets=self.objects.attack,
            sources=self.objects.source_training,
            datasets=(*self.objects.test, self.objects.validation),
            evaluation_steps=list_evaluation_steps(steps if attack.is_trained else 0),
            stop_psnr=self.baseline.recovery_psnr,
            report_ssim=True,
            report_lpips=True,
            preview_count=PREVIEW_COUNT,
            seed=seed,
        )

    def _run_attacks(self, tier: str, model: str, requests: Sequence[RunRequest]) -> list[Run]:
        jobs = [self._create_job(model, *request) for request in requests]
        if tier == ORIGINAL_CONTROL:
            jobs = [replace(job, stop_psnr=()) for job in jobs]
        outcomes = self.jobs.run(jobs, tier.capitalize())
        return [self._create_run(tier, *pair) for pair in zip(jobs, outcomes, strict=True)]

    def _create_run(self, tier: str, job: AttackJob, outcome: AttackOutcome | JobFailure) -> Run:
        run = self.baseline.create_run(tier, job, outcome)
        self.jobs_by_run[_identify_run(run)] = job
        return run

    def _add_reference_scores(self, runs: list[Run]) -> list[Run]:
        """Measure what each attack loses by itself, and what it regains without the model."""
        jobs = {
            index: replace(self.jobs_by_run[_identify_run(run)], datasets=tuple(self.objects.test))
            for index, run in enumerate(runs)
            if run.curve
        }
        unlocked_jobs = {index: replace(job, model="original") for index, job in jobs.items()}
        constant_jobs = {
            index: replace(job, attack=ConstantOutputControl(name=job.label, attack=job.attack))
            for index, job in jobs.items()
            if not job.attack.is_trained
        }
        unlocked = self._measure_regained(unlocked_jobs, "Unlocked model")
        constant = self._measure_regained(constant_jobs, "Constant output")
        return [
            replace(
                run,
                unlocked_regained=unlocked.get(index),
                constant_output_regained=constant.get(index),
            )
            for index, run in enumerate(runs)
        ]

    def _measure_regained(self, jobs: dict[int, AttackJob], label: str) -> dict[int, float]:
        outcomes = self.jobs.run([_keep_only_psnr(job) for job in jobs.values()], label)
        return {
            index: self.baseline.compute_regained(outcome.points[-1].scores)
            for index, outcome in zip(jobs, outcomes, strict=True)
            if isinstance(outcome, AttackOutcome) and outcome.points
        }


def select_best_control(name: str, runs: Sequence[Run]) -> Run:
    """Return the earliest recovery from random weights, or else the best of the longest runs."""
    recovered = [run for run in runs if run.recovery_step and name != ORIGINAL_CONTROL]
    longest = max(
        runs, key=lambda run: (run.steps_run, compute_validation_score(run, run.steps_run))
    )
    return max(recovered, key=compute_attack_strength, default=longest)


def _keep_only_psnr(job: AttackJob) -> AttackJob:
    """For a job that gives no curve, and so needs no SSIM or LPIPS."""
    return replace(job, report_ssim=False, report_lpips=False)


def _identify_run(run: Run) -> str:
    return json.dumps([run.tier, run.name, run.settings, run.seed, run.steps_run])

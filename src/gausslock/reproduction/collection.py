"""Run an experiment's rows, and arrange their outcomes as tables and figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gausslock.data.dataset import Dataset
from gausslock.experiments.attack_job import AttackJob, AttackOutcome
from gausslock.experiments.evaluator import DatasetScores, Evaluator
from gausslock.experiments.job import JobFailure
from gausslock.experiments.lock_job import LockOutcome
from gausslock.experiments.runner import JobRunner
from gausslock.reproduction.config import PAPER_ATTACK_STEPS, ReproductionConfig
from gausslock.reproduction.published import find_published_quality
from gausslock.reproduction.result import Cell, LockCost, Quality, Table, TableLine
from gausslock.reproduction.tables import Direction, Experiment, Row

# The grey level of an image that a run did not reach.
MISSING_IMAGE_LEVEL = 128


@dataclass(frozen=True)
class Figure:
    caption: str
    headings: list[str]
    rows: dict[str, list[np.ndarray]]


def get_scores(outcome: AttackOutcome | JobFailure, point_index: int) -> DatasetScores | None:
    """Return None for a point that the run did not reach."""
    if isinstance(outcome, JobFailure):
        return None
    points = [point for point in outcome.points if point.is_scheduled]
    return points[point_index].scores[0] if point_index < len(points) else None


def _average_scores(scores: Mapping[str, np.ndarray]) -> Quality:
    return Quality(**{name: float(values.mean()) for name, values in scores.items()})


def _get_quality(outcome: AttackOutcome | JobFailure, point_index: int) -> Quality | None:
    scores = get_scores(outcome, point_index)
    return _average_scores(scores.scores) if scores else None


def list_jobs(experiment: Experiment, config: ReproductionConfig) -> list[AttackJob]:
    """Return each row's evaluation on source objects, and then its attack."""
    if experiment.shows == "seconds":
        return [config.create_source_job(row) for row in experiment.rows]
    length = max(experiment.quarters, default=0)
    pairs = (
        (config.create_source_job(r), config.create_attack_job(r, length)) for r in experiment.rows
    )
    return [job for pair in pairs for job in pair]


def collect_table(
    name: str, experiment: Experiment, config: ReproductionConfig, runner: JobRunner
) -> Table:
    outcomes = runner.run(list_jobs(experiment, config))
    quarters, lines = (0, *experiment.quarters), []
    for row, source, attacked in zip(experiment.rows, outcomes[::2], outcomes[1::2], strict=True):
        test_split = config.domains.get_objects(row).test
        source_cell = Cell(_get_quality(source, 0), find_published_quality(name, row, None))
        target_cells = [
            Cell(
                _get_quality(attacked, quarter),
                find_published_quality(name, row, quarter * PAPER_ATTACK_STEPS // 4),
            )
            for quarter in quarters
        ]
        lines.append(
            TableLine(
                setting=row.setting,
                name=row.name,
                objects=len(test_split),
                blank=_measure_blank_quality(test_split, runner),
                source=None if row.mode.startswith("random") else source_cell,
                target=target_cells,
            )
        )
    pair = config.domains.domain_pairs[experiment.rows[0].direction]
    return Table(
        name=name,
        title=experiment.title,
        domains=(pair.defence, pair.attack),
        steps=[quarter * config.quarter_steps for quarter in quarters],
        lines=lines,
    )


def _measure_blank_quality(dataset: Dataset, runner: JobRunner) -> Quality:
    """A job of its own gives it, because a row's own job may have no scores at all."""
    job = AttackJob(
        model="original", targets=dataset, sources=dataset, datasets=(dataset,), report_lpips=True
    )
    return _average_scores(runner.run_or_raise([job])[0].points[0].scores[0].blank_scores)


def collect_costs(
    rows: Sequence[Row], config: ReproductionConfig, runner: JobRunner
) -> list[LockCost]:
    jobs = [job for job in map(config.create_lock_job, rows) if job]
    return [
        LockCost(
            method=job.method.name, steps=job.count_work(runner.context)[0], seconds=outcome.seconds
        )
        for job, outcome in zip(jobs, runner.run(jobs), strict=True)
        if isinstance(outcome, LockOutcome) and not outcome.divergence
    ]


def collect_figures(
    experiment: Experiment, config: ReproductionConfig, runner: JobRunner
) -> dict[str, Figure]:
    rows, jobs = experiment.rows, list_jobs(experiment, config)
    evaluator = Evaluator(runner.context.original.rig, runner.context.runtime)
    images = []  # For each job, its first object's ground truth and then its render at each point.
    for job, outcome in zip(jobs, runner.run(jobs), strict=True):
        ground_truth = evaluator.create_ground_truth_previews(job.datasets[0])[0]
        missing = np.full_like(ground_truth, MISSING_IMAGE_LEVEL)
        scores = [get_scores(outcome, index) for index in range(len(job.evaluation_steps))]
        images.append([ground_truth, *(s.previews[0] if s else missing for s in scores)])
    sources, targets = (dict(zip(rows, images[start::2], strict=True)) for start in (0, 1))

    def create_overview(direction: Direction, description: str) -> Figure:
        shown = [row for row in rows if row.direction == direction]
        baselines = [row for row in shown if row.method is None]
        grid = {"ground truth": [sources[baselines[0]][0], *(targets[row][0] for row in baselines)]}
        for row in shown:
            grid.setdefault(row.name, [sources[row][1]]).append(targets[row][-1])
        return Figure(
            f"A source object, and each target after {config.attack_steps} steps of LoRA "
            f"{description}.",
            ["source", *(row.setting for row in baselines)],
            grid,
        )

    first_category = [r for r in rows if r.direction == "across" and r.setting == rows[0].setting]
    steps = (quarter * config.quarter_steps for quarter in (0, *experiment.quarters))
    return {
        "figure-2": create_overview("within", "within one domain"),
        "figure-3": create_overview("across", "across domains"),
        "figure-4": Figure(
            f"One {rows[0].setting} during LoRA across domains.",
            ["ground truth", *(f"step {step}" for step in steps)],
            {row.name: targets[row] for row in first_category},
        ),
    }

"""The rendered images that illustrate an audit's result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from gausslock.auditing.objects import AuditObjects
from gausslock.auditing.result import AuditResult, Run
from gausslock.auditing.verdict import find_best_untrained_run
from gausslock.data.dataset import Dataset
from gausslock.experiments.attack_job import AttackOutcome
from gausslock.experiments.comparison import select_worst_objects
from gausslock.experiments.evaluator import Evaluator, Previews
from gausslock.models.generator import Generator

MAX_STEPS_SHOWN = 4


@dataclass(frozen=True, kw_only=True)
class PreviewGrid:
    title: str
    object_names: list[str]
    columns: dict[str, Previews]
    """By heading, one image per object."""


def create_preview_grid(
    title: str, dataset: Dataset, evaluator: Evaluator, models: Mapping[str, Generator]
) -> PreviewGrid:
    """Show the ground truth, the original model and the locked model on all of `dataset`."""
    evaluator = replace(evaluator, preview_count=len(dataset))
    columns = {"ground truth": evaluator.create_ground_truth_previews(dataset)}
    for name in "original", "locked":
        columns[name] = evaluator.evaluate_model(models[name], dataset).previews
    names = [asset.name for asset in dataset.assets]
    return PreviewGrid(title=title, object_names=names, columns=columns)


def collect_previews(
    result: AuditResult,
    objects: AuditObjects,
    evaluator: Evaluator,
    models: Mapping[str, Generator],
    read_outcome: Callable[[Run], AttackOutcome],
) -> list[PreviewGrid]:
    """Show each tier's best attack, the best untrained one, and the worst-hit source objects."""
    positions = _select_positions(objects.test, evaluator.preview_count)
    targets = objects.test[0].select_subset(objects.test[d].assets[i] for d, i in positions)
    plain = create_preview_grid("Targets, with no attack", targets, evaluator, models)
    indices = [tier.best_run for tier in result.tiers.values() if tier.best_run is not None]
    runs = {f"{run.tier}: {run.label}": run for run in map(result.attacks.__getitem__, indices)}
    if (untrained := find_best_untrained_run(result.attacks)) and untrained not in runs.values():
        runs[f"Best attack without training: {untrained.label}"] = untrained
    grids = []
    for title, run in runs.items():
        points, columns = read_outcome(run).points, dict(plain.columns)
        for index in _select_point_indices(run):
            heading = f"step {points[index].step}" if run.is_trained else "attacked"
            columns[heading] = np.stack([points[index].scores[d].previews[i] for d, i in positions])
        grids.append(replace(plain, title=title, columns=columns))
    return [*(grids or [plain]), _preview_worst_sources(result, objects, evaluator, models)]


def _preview_worst_sources(
    result: AuditResult,
    objects: AuditObjects,
    evaluator: Evaluator,
    models: Mapping[str, Generator],
) -> PreviewGrid:
    pairs = zip(objects.kept, result.sets, strict=False)
    assets = {
        id(change): next(asset for asset in dataset.assets if asset.name == change.name)
        for (_, dataset), comparison in pairs
        for change in comparison.worst
    }
    worst = select_worst_objects(c for s in result.sets if s.role != "target" for c in s.worst)
    dataset = objects.sources.select_subset(assets[id(change)] for change in worst)
    grid = create_preview_grid("Worst-hit source objects", dataset, evaluator, models)
    return replace(grid, object_names=[f"{c.name} ({-c.drop:+.2f} dB)" for c in worst])


def _select_positions(datasets: Sequence[Dataset], count: int) -> list[tuple[int, int]]:
    """Return (data set, object) indices that cycle through the data sets, at least one of each."""
    columns = [
        [(d, i) for i in range(min(len(dataset), count))] for d, dataset in enumerate(datasets)
    ]
    positions = [position for row in zip_longest(*columns) for position in row if position]
    return positions[: max(count, len(datasets))]


def _select_point_indices(run: Run) -> list[int]:
    """Space the points geometrically, and include the best and the last."""
    last = len(run.curve) - 1
    spaced = np.geomspace(min(2, last) or 1, last or 1, MAX_STEPS_SHOWN - 1).round().clip(0, last)
    return sorted({*spaced.astype(int).tolist(), run.curve.index(run.best_point)})

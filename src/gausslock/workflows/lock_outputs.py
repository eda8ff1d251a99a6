"""The image and the notes that `lock` gives beside its result, and continuing a refused lock."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from scipy.stats import binomtest

from gausslock.errors import InputError
from gausslock.experiments.comparison import Comparison
from gausslock.experiments.evaluator import Evaluator
from gausslock.methods.data import DatasetSplit, LockData
from gausslock.methods.method import LockMethod
from gausslock.models.generator import Generator
from gausslock.models.weights import hash_weights
from gausslock.progress import escape_control_characters
from gausslock.report.image_grids import save_image_grid
from gausslock.storage.records import find_record
from gausslock.training.runtime import Runtime

MIN_CONCLUSIVE_TARGET_COUNT = 10
IMAGE_ROWS_PER_DATASET, MAX_LABEL_LENGTH = 3, 48


def save_before_after_image(
    path: Path,
    runtime: Runtime,
    original: Generator,
    locked: Generator,
    splits: Sequence[DatasetSplit],
    comparisons: Sequence[Comparison],
) -> None:
    """Show the first held-out targets, and the source and keep objects that lost most."""
    evaluator, rows = Evaluator(original.rig, runtime, show_progress=False), {}
    for split, comparison in zip(splits, comparisons, strict=True):
        assets = list(split.validation.assets)
        if split.role != "target":
            by_name = {asset.name: asset for asset in assets}
            assets = [by_name[change.name] for change in comparison.worst]
        for asset in assets[:IMAGE_ROWS_PER_DATASET]:
            dataset = split.validation.select_subset([asset])
            before, after = (evaluator.evaluate_model(m, dataset) for m in (original, locked))
            name = escape_control_characters(asset.name)[-MAX_LABEL_LENGTH:]
            label = f"{split.role} {name}, {after.psnr - before.psnr:+.1f} dB"
            ground_truth = evaluator.create_ground_truth_previews(dataset)
            rows[label] = [ground_truth[0], before.previews[0], after.previews[0]]
    save_image_grid(path, rows, ["ground truth", "original", "locked"])


def list_weak_evidence_notes(comparisons: Iterable[Comparison]) -> list[str]:
    notes = []
    for c in comparisons:
        if c.role == "target" and c.objects < MIN_CONCLUSIVE_TARGET_COUNT:
            blocked_count = c.blocked_objects or 0
            bound = binomtest(blocked_count, c.objects, alternative="greater").proportion_ci().low
            notes.append(
                f"The evidence on {c.name} is weak: {blocked_count} of only {c.objects} held-out "
                f"objects were blocked, so the true rate could be as low as {bound:.0%} (95% "
                f"confidence). Add objects until {MIN_CONCLUSIVE_TARGET_COUNT} are held out."
            )
    return notes


def describe_refused_lock(path: Path, was_searched: bool) -> str:
    argument = shlex.quote(str(path))
    settings = ", and with the chosen settings in place of --search" if was_searched else ""
    return (
        f"Its weights are in {path}. To audit them, run `gausslock audit {argument}` with "
        f"--original and the same data. To train them further, repeat this command with "
        f"`--continue-from {argument}`{settings}."
    )


def read_continued_settings(
    models: Mapping[str, Generator], method: LockMethod, data: LockData, seed: int
) -> dict[str, Any]:
    """Return the recorded settings of `models["locked"]`, or nothing if there is no such model.

    With other splits, the earlier lock would have trained on this one's held-out objects.
    """
    if "locked" not in models:
        return {}
    record = find_record(hash_weights(models["locked"].saved_weights()))
    if not record:
        raise InputError("--continue-from has no lock record. Name a file that `lock` wrote here.")
    targets = {a.identity for s in data.targets for a in s.train.assets + s.validation.assets}
    sources = {asset.identity for split in data.kept for asset in split.train.assets}
    matches = {
        "model": record.original_hash == hash_weights(models["original"].saved_weights()),
        "--method": record.settings.get("method") == method.name,
        "--gate": record.settings.get("gate") == getattr(method, "gate", None),
        "--seed": record.settings.get("seed") == seed,
        "--target": record.targets_seen.keys() == targets,
        "--source or --keep": set(record.sources_trained) == sources,
    }
    if differences := [name for name, is_equal in matches.items() if not is_equal]:
        raise InputError(
            f"The lock in --continue-from had another {', '.join(differences)}. Repeat its "
            "command, or remove --continue-from."
        )
    return record.settings

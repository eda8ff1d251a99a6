"""`gausslock demo`"""

from dataclasses import dataclass
from pathlib import Path

from gausslock.attacks.catalogue import PAPER_LORA
from gausslock.auditing.result import load_audit
from gausslock.data.dataset import open_dataset
from gausslock.data.examples import get_framing
from gausslock.data.splits import reserve_for_audit, split_for_audit, split_validation
from gausslock.errors import InputError
from gausslock.experiments.attack_job import AttackJob
from gausslock.experiments.comparison import Comparison
from gausslock.experiments.evaluator import Evaluator
from gausslock.experiments.job import FROZEN_COPY_COUNT, WorkerContext
from gausslock.experiments.runner import JobRunner
from gausslock.experiments.store import ResultStore
from gausslock.experiments.workers.placement import Placement
from gausslock.models.loading import load_model
from gausslock.models.weights import hash_weights
from gausslock.progress import print_notice
from gausslock.report.image_grids import save_image_grid
from gausslock.report.tables import format_table
from gausslock.storage.atomic import check_output, write_text
from gausslock.storage.paths import expand_path
from gausslock.storage.records import find_record, get_record_path
from gausslock.storage.serialization import CONVERTER
from gausslock.training.runtime import Runtime
from gausslock.workflows.audit import OUTPUT_FILES as AUDIT_FILES
from gausslock.workflows.audit import Audit, audit
from gausslock.workflows.fitting import open_shared_run_directory
from gausslock.workflows.lock import LockResult, lock

SOURCE, TARGET, SUITE = "procedural:source", "procedural:shoe", "quick"
LOCK_STEPS, LORA_STEPS = 500, 50
# A run this short costs the source more than the default one does.
MAX_SOURCE_DROP = 1.0
PREVIEW_COUNT = 3
OUTPUT_FILES = ("locked.safetensors", "table.txt", "before_after.png", *AUDIT_FILES)


@dataclass(frozen=True)
class Demo:
    lock: LockResult
    table: str
    picture: Path
    audit: Audit

    def summary(self) -> str:
        return f"{self.table}\n\nThe image is {self.picture}.\n\n{self.audit.summary()}"


def demo(
    *,
    out: str | Path = "gausslock-demo",
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
    restart: bool = False,
) -> Demo:
    """Lock the bundled model against shoes, fine-tune it as the paper does, and audit it.

    It needs no download and no GPU. The same command resumes after an interruption.

    Args:
        out: The directory in which to write the locked model, a table, an image and the audit's
            report.
        seed: The seed for the splits, the order of the data and the channels of the lock's gate.
        device: The device to run on: cpu, cuda or cuda:N. The default is a GPU if there is one.
        overwrite: Replace the results of an earlier demo.
        restart: Discard an unfinished demo instead of resuming it.
    """
    out = expand_path(out)
    locked_path, table_path, image_path, *_ = paths = [out / name for name in OUTPUT_FILES]
    earlier_lock = _find_earlier_lock(locked_path, seed)
    # Files beside a demo's lock are that demo's own. `restart` discards only an unfinished one.
    is_finished = all(path.exists() for path in paths)
    for path in paths:
        is_reusable = earlier_lock is not None and not (restart and is_finished)
        check_output(path, overwrite=overwrite or is_reusable)
    is_resumed = earlier_lock is not None and not (overwrite or restart)
    if earlier_lock and is_resumed:
        print_notice(f"1/3 Using the lock of an earlier demo, {locked_path}.")
        lock_result = earlier_lock
    else:
        print_notice(
            f"1/3 Locking builtin against procedural shoes. This is a short lock: {LOCK_STEPS} "
            f"steps, with a budget of {MAX_SOURCE_DROP:g} dB."
        )
        for path in paths:  # A resume must not mistake them for this demo's results.
            path.unlink(missing_ok=True)
        lock_result = lock(
            "builtin",
            source=[SOURCE],
            target=[TARGET],
            out=locked_path,
            steps=LOCK_STEPS,
            max_source_drop=MAX_SOURCE_DROP,
            unit_seed=seed,
            seed=seed,
            device=device,
            restart=restart,
        )
    if not (table_path.exists() and image_path.exists()):
        print_notice("2/3 Fine-tuning the original and the locked model on other shoes, with LoRA.")
        write_text(table_path, _compare_under_lora(locked_path, image_path, seed, device) + "\n")
    if all((out / name).exists() for name in AUDIT_FILES):
        audit_result = Audit(load_audit(out), out / "report.html")
    else:
        print_notice("3/3 Auditing the lock with the quick suite.")
        audit_result = audit(
            locked_path,
            original="builtin",
            source=[SOURCE],
            target=[TARGET],
            out=out,
            suite=SUITE,
            seed=seed,
            device=device,
            overwrite=is_resumed,
            restart=not is_resumed,
        )
    table = table_path.read_text(encoding="utf-8").rstrip()
    return Demo(lock_result, table, image_path, audit_result)


def _find_earlier_lock(path: Path, seed: int) -> LockResult | None:
    """Return the lock at `path` if its record shows that a demo with this seed made it."""
    try:
        record = path.is_file() and find_record(hash_weights(load_model(path).saved_weights()))
    except InputError:
        return None
    expected = {"seed": seed, "steps": LOCK_STEPS, "max_source_drop": MAX_SOURCE_DROP}
    if not record or any(record.settings.get(key) != value for key, value in expected.items()):
        return None
    comparisons = CONVERTER.structure(record.measurements, list[Comparison])
    if [comparison.name for comparison in comparisons] != [SOURCE, TARGET]:
        return None
    return LockResult(
        comparisons=comparisons, path=path, record=get_record_path(record.locked_hash)
    )


def _compare_under_lora(locked_path: Path, image_path: Path, seed: int, device: str | None) -> str:
    """Save the image, and return the table."""
    models = {"original": load_model("builtin"), "locked": load_model(locked_path)}
    runtime = Runtime.for_model(models["original"], device, FROZEN_COPY_COUNT)
    runtime.move_to_device(models["locked"])
    context = WorkerContext(models=models, runtime=runtime)
    rig = context.original.rig
    shoes, sources = (open_dataset(name, get_framing(rig)) for name in (TARGET, SOURCE))
    split = split_for_audit(reserve_for_audit(shoes.assets, seed)[1], [], seed)
    datasets = {
        "shoe": shoes.select_subset(split.test),
        "source": sources.select_subset(split_validation(sources.assets, seed)[1]),
    }
    jobs = [
        AttackJob(
            model=name,
            attack=PAPER_LORA,
            targets=shoes.select_subset(split.attack),
            sources=sources,
            datasets=tuple(datasets.values()),
            evaluation_steps=(0, LORA_STEPS),
            preview_count=PREVIEW_COUNT,
            seed=seed,
        )
        for name in models
    ]
    with (
        open_shared_run_directory(runtime, image_path, {}, restart=True) as directory,
        Placement(device=device).create_workers(context, [], directory) as workers,
    ):
        outcomes = JobRunner(context, workers, ResultStore(directory)).run_or_raise(jobs, "LoRA")
    headings = [heading for name in models for heading in (name, f"{name} + LoRA")]
    points = [outcome.points[index] for outcome in outcomes for index in (0, -1)]
    evaluator = Evaluator(rig, runtime, preview_count=PREVIEW_COUNT)
    table_rows: list[list[object]] = [["PSNR, dB", "objects", "blank", *headings]]
    image_rows = {}
    for index, (name, dataset) in enumerate(datasets.items()):
        scores = [point.scores[index] for point in points]
        psnr = [scores[0].blank_psnr, *(column.psnr for column in scores)]
        table_rows.append([name, len(dataset), *(f"{value:.2f}" for value in psnr)])
        columns = [evaluator.create_ground_truth_previews(dataset), *(s.previews for s in scores)]
        for number, images in enumerate(zip(*columns, strict=True), 1):
            image_rows[f"{name} {number}"] = list(images)
    save_image_grid(image_path, image_rows, ["ground truth", *headings])
    title = f"Unseen objects, before and after {LORA_STEPS} steps of the paper's LoRA on shoes:"
    return f"{title}\n{format_table(table_rows, '<>>>>>>')}"

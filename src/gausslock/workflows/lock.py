"""`gausslock lock`"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

from gausslock.data.examples import get_framing
from gausslock.data.role_datasets import build_role_datasets
from gausslock.errors import GaussLockError
from gausslock.experiments.acceptance import list_acceptance_failures
from gausslock.experiments.comparison import Comparison, compare_scores
from gausslock.experiments.evaluator import Evaluator
from gausslock.experiments.job import FROZEN_COPY_COUNT, WorkerContext
from gausslock.experiments.lock_job import LockJob
from gausslock.experiments.runner import JobRunner
from gausslock.experiments.store import ResultStore
from gausslock.experiments.workers.pool import InProcessPool
from gausslock.losses.traps import TrapName
from gausslock.methods.data import create_lock_data, split_assets
from gausslock.methods.method import LockMethod
from gausslock.methods.paper.options import PaperOptions
from gausslock.methods.registry import METHODS
from gausslock.models.loading import Model, load_model, load_with_architecture
from gausslock.models.options import ModelOptions
from gausslock.models.saving import check_checkpoint_output, save_model
from gausslock.progress import print_notice
from gausslock.report.tables import format_comparisons
from gausslock.storage.paths import expand_path
from gausslock.training.fingerprints import describe_config
from gausslock.types.data_options import DataOptions, Selection
from gausslock.workflows.fitting import open_shared_run_directory
from gausslock.workflows.inputs import (
    Data,
    check_seed,
    create_distributed_runtime,
    create_runtime,
    get_private_output_path,
    list_by_role,
    load_optional_lpips,
)
from gausslock.workflows.lock_outputs import (
    describe_refused_lock,
    list_weak_evidence_notes,
    read_continued_settings,
    save_before_after_image,
)
from gausslock.workflows.lock_search import HINT_AFTER_SEARCH, check_search_options, search_lock_job
from gausslock.workflows.plugins import resolve_plugin
from gausslock.workflows.public_base import list_public_keys
from gausslock.workflows.records import write_lock_record


@dataclass(frozen=True, kw_only=True)
class LockResult:
    comparisons: list[Comparison]
    """One for each data set, on its validation split."""
    path: Path | None = None
    record: Path | None = None
    log: Path | None = None
    """Each step's loss terms, and held-out scores at intervals, as JSON lines."""

    image: Path | None = None
    """Targets and the worst-hit source objects, before and after. It is private."""
    notes: Sequence[str] = ()
    """The measured drift budget, and a warning for each target data set with few objects."""

    def summary(self) -> str:
        lines = [f"On held-out objects:\n{format_comparisons(self.comparisons)}\n", *self.notes]
        if self.path:
            lines.append(f"Wrote {self.path}. Its record is {self.record}; keep that private.")
        if self.image:
            lines.append(f"The before-and-after image is {self.image}.")
        if self.log:
            lines.append(f"The training log is {self.log}.")
        return "\n".join(lines)


class LockFailedError(GaussLockError):
    """No lock was found within the quality budget. `result` has the measurements."""

    exit_status = 3

    def __init__(self, message: str, result: LockResult) -> None:
        super().__init__(message)
        self.result = result


def lock(
    model: Model,
    /,
    *,
    source: Data,
    target: Data,
    out: str | Path,
    keep: Data = (),
    public_base: Model | None = None,
    method: str | LockMethod = "hardened",
    max_source_drop: float | None = None,
    traps: tuple[TrapName, ...] | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    search: bool = False,
    drift_budget: str | None = None,
    gate: bool | None = None,
    unit_seed: int | None = None,
    continue_from: str | Path | None = None,
    lock_share: float | None = None,
    source_exclude: tuple[str, ...] = (),
    save_failed: bool = False,
    lpips: bool | None = None,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
    restart: bool = False,
    paper_options: PaperOptions = PaperOptions(),
    model_options: ModelOptions = ModelOptions(),
    data_options: DataOptions = DataOptions(),
    selection: Selection = Selection(),
) -> LockResult:
    """Make a model fail on the target objects, and resist being fine-tuned on them.

    The lock is measured on held-out objects. If it costs the source too much or does not suppress
    the targets, it is refused with exit status 3. Run `gausslock audit` before you publish a lock.

    Args:
        model: The generator to lock. It is a checkpoint file, a Hugging Face name, builtin, or
            MODULE:FACTORY for a generator of your own.
        source: The data sets on which the model must stay good. Each is a mesh, a directory, a
            glob, a list file or procedural:NAME.
        target: The data sets of the categories to lock.
        out: The locked checkpoint to write.
        keep: Data sets that resemble the targets but must stay good.
        public_base: A public checkpoint that a part of the model comes from, such as a pretrained
            encoder. An attacker can put it back, so the lock leaves that part unchanged.
        method: The lock method: hardened, paper, naive-unlearning, or MODULE:NAME for a method of
            your own.
        max_source_drop: The PSNR in dB that each source and keep data set may lose before the lock
            is refused. The default is 0.5, or 3 for paper and naive-unlearning.
        traps: The attributes of the Gaussians that the lock degrades on targets. The default is all
            five.
        steps: The number of training steps. The default is 600 with the gate, 2,000 without it,
            and 100 for paper and naive-unlearning.
        learning_rate: The learning rate. The default follows the magnitude of the weights, or is
            3e-5 for paper and naive-unlearning.
        batch_size: The number of objects in each source batch and each target batch. The default is
            4.
        search: For paper and naive-unlearning, train several locks and keep the best, as
            `reproduce` does. Use it on a small model, which the paper's settings hardly change.
        drift_budget: The fine-tuning that you permit, as STEPS@RATE: a number of AdamW steps and
            their learning rate. Well beyond it, the model ignores every input. The default is
            400@3e-4, and `off` sets no limit.
        gate: Build a gate into the network, which suppresses the output when it recognises a
            target. This is the default where the architecture allows it. Without it, --method
            hardened makes a weaker lock by training alone.
        unit_seed: The seed that selects the channels of the gate. The default is random, and is
            kept in the lock's private record.
        continue_from: An earlier lock to train further. It must have the same model, method, data
            and seed.
        lock_share: The fraction of the targets that the lock may use. By default it leaves 40% of
            them, up to 60 objects, unseen for the audit.
        source_exclude: Leave the objects with these words or categories out of --source and --keep.
        save_failed: Save a refused lock beside --out as NAME.failed.SUFFIX, instead of in the
            private directory. The exit status is still 3.
        lpips: Use LPIPS in the loss of naive-unlearning and of the attacks in --search. The default
            is on, except for small models such as builtin.
        seed: The seed for the splits and for the order of the data.
        device: The device to run on: cpu, cuda or cuda:N. The default is a GPU if there is one.
        overwrite: Replace an existing output.
        restart: Discard an unfinished run for this output instead of resuming it.
    """
    out = expand_path(out)
    failed_out = out.parent / f"{out.stem}.failed{out.suffix}"
    check_seed(seed)
    method = resolve_plugin(method, LockMethod, "--method", METHODS).with_overrides(
        traps=traps if traps is None else tuple(dict.fromkeys(traps)),
        max_source_drop=max_source_drop,
        steps=steps,
        learning_rate=learning_rate,
        batch_size=batch_size,
        drift_budget=drift_budget,
        gate=gate,
        unit_seed=unit_seed,
        **paper_options.get_changed_fields(),
    )
    if search:
        check_search_options(method, steps, learning_rate, paper_options, continue_from)
    for path in [out, failed_out] if save_failed else [out]:
        check_checkpoint_output(path, overwrite=overwrite, models=[model])
    original = load_model(model, model_options)
    for notice in method.list_notices(original):
        print_notice(notice)
    public_keys = list_public_keys(public_base, original, model_options)
    models = {"original": original}
    if continue_from is not None:
        models["locked"] = load_with_architecture(continue_from, original, model_options)
    listings = list_by_role(
        {"source": source, "keep": keep, "target": target}, data_options, selection, source_exclude
    )
    for role, listing in listings.listings:  # Refuse too few objects before any is rendered.
        split_assets(role, listing.name, listing.assets, seed, lock_share)
    runtime = (
        create_runtime(original, device, FROZEN_COPY_COUNT)
        if search
        else create_distributed_runtime(original, device)
    )
    for loaded in models.values():
        runtime.move_to_device(loaded)
    context = WorkerContext(
        models=models,
        runtime=runtime,
        lpips=load_optional_lpips(original, runtime, (method.uses_lpips or search) and lpips),
    )
    framing = get_framing(original.rig, data_options.object_scale)
    datasets = build_role_datasets(listings, framing).datasets
    data = create_lock_data(datasets, seed, lock_share)
    job = LockJob(
        method=method,
        data=data,
        seed=seed,
        continued_settings=read_continued_settings(models, method, data, seed),
        public_keys=public_keys,
        log_path=get_private_output_path("logs", out, ".jsonl"),
    )
    job.count_work(context)  # This validates the stages' settings before a run is registered.

    settings = {field.name: getattr(method, field.name) for field in fields(method)}
    settings |= {"method": type(method), "model": original, "data": data, "seed": seed}
    settings |= {"lpips": context.lpips is not None, "continue_from": models.get("locked")}
    settings |= {"search": search, "public_base": public_keys}
    with open_shared_run_directory(runtime, out, settings, restart=restart) as directory:
        runner = JobRunner(context, InProcessPool(context), ResultStore(directory))
        search_notes: list[str] = []
        if search:
            job, search_notes = search_lock_job(runner, job)
            method = job.method
        (outcome,) = runner.run_or_raise([job])
        locked = outcome.create_model(original)
        evaluator = Evaluator(original.rig, runtime)
        comparisons = [
            compare_scores(
                split.role,
                split.validation,
                evaluator.evaluate_model(original, split.validation),
                evaluator.evaluate_model(locked, split.validation),
            )
            for split in data.splits
        ]
        notes = search_notes + method.describe_measurements(outcome.measurements)
        notes += list_weak_evidence_notes(comparisons)
        result = LockResult(comparisons=comparisons, log=job.log_path, notes=notes)
        if not runtime.process_group.is_main_process:
            return result
        image = get_private_output_path("images", out, ".png")
        save_before_after_image(image, runtime, original, locked, data.splits, comparisons)
        record = write_lock_record(
            locked,
            original,
            targets_seen=[d for s in data.targets for d in (s.train, s.validation)],
            sources_trained=[split.train for split in data.kept],
            settings={
                "method": method.name,
                "seed": seed,
                **describe_config(method),
                **outcome.measurements,
            },
            measurements=[asdict(comparison) for comparison in comparisons],
        )
        failures = list_acceptance_failures(
            comparisons, method, HINT_AFTER_SEARCH if search else None
        )
        path = failed_out if failures else out
        if failures and not save_failed:
            path, overwrite = get_private_output_path("refused", out, out.suffix), True
        save_model(locked, path, overwrite=overwrite)
        result = replace(result, path=path, record=record, image=image)
    if failures:
        lines = [f"No lock; {out} was not written.", *failures, describe_refused_lock(path, search)]
        raise LockFailedError("\n".join(lines), result)
    return result

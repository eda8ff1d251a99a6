"""`gausslock audit`"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

from gausslock.attacks.attack import TIERS, Attack, Tier
from gausslock.auditing.lock_history import find_lock_history
from gausslock.auditing.measurement import measure_lock
from gausslock.auditing.objects import select_audit_objects
from gausslock.auditing.previews import collect_previews
from gausslock.auditing.result import AuditResult, Verdict
from gausslock.auditing.runner import PREVIEW_COUNT
from gausslock.auditing.suites import SUITES, Suite
from gausslock.data.examples import get_framing
from gausslock.data.role_datasets import build_role_datasets
from gausslock.errors import GaussLockError, InputError
from gausslock.experiments.evaluator import Evaluator
from gausslock.experiments.job import FROZEN_COPY_COUNT, WorkerContext
from gausslock.experiments.runner import JobRunner
from gausslock.experiments.store import ResultStore
from gausslock.experiments.workers.placement import Placement
from gausslock.models.generator import Generator
from gausslock.models.loading import Model, describe_model, load_model, load_with_architecture
from gausslock.models.options import ModelOptions
from gausslock.models.public_base import PublicPart, load_public_base
from gausslock.models.weights import hash_weights
from gausslock.report.audit_summary import format_audit
from gausslock.report.page import render_audit_page
from gausslock.storage.atomic import check_output, write_atomically, write_json, write_text
from gausslock.storage.paths import expand_path
from gausslock.types.data_options import DataOptions, Selection
from gausslock.workflows.fitting import open_shared_run_directory
from gausslock.workflows.inputs import (
    Data,
    check_seed,
    create_runtime,
    list_by_role,
    load_optional_lpips,
)
from gausslock.workflows.plugins import resolve_attacks, resolve_plugin
from gausslock.workflows.public_base import describe_public_part

OUTPUT_FILES = ("audit.json", "report.html", "log.jsonl")


@dataclass(frozen=True)
class Audit:
    result: AuditResult
    """What `audit.json` holds."""
    report: Path

    @property
    def verdict(self) -> Verdict:
        return self.result.verdict

    def summary(self) -> str:
        return f"{format_audit(self.result)}\n\nThe report is {self.report}."


class LockBrokenError(GaussLockError):
    """`fail_if_broken` was set and the verdict is not `holds`. `result` has the audit."""

    exit_status = 4

    def __init__(self, message: str, result: Audit) -> None:
        super().__init__(message)
        self.result = result


def audit(
    locked: Model,
    /,
    *,
    original: Model,
    source: Data,
    target: Data,
    out: str | Path,
    keep: Data = (),
    attack_data: Data = (),
    public_base: Model | None = None,
    suite: str | Suite = "standard",
    attack: Sequence[str | Attack] = (),
    steps: int | None = None,
    fail_if_broken: bool = False,
    fail_tier: tuple[Tier, ...] = (),
    source_exclude: tuple[str, ...] = (),
    lpips: bool | None = None,
    seed: int = 0,
    device: str | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    overwrite: bool = False,
    restart: bool = False,
    model_options: ModelOptions = ModelOptions(),
    data_options: DataOptions = DataOptions(),
    selection: Selection = Selection(),
) -> Audit:
    """Attack a locked model, and report how long the lock holds and what it cost.

    The attacks are grouped into four tiers, from the weakest attacker to the strongest: black-box,
    paper, tuned and informed. The same command resumes after an interruption.

    Args:
        locked: The locked model, as a checkpoint file or a Hugging Face name.
        original: The model before it was locked. Its quality counts as 100%, and no attack uses it.
        source: The data sets on which the model should be as good as before. Each is a mesh, a
            directory, a glob, a list file or procedural:NAME.
        target: The data sets of the locked categories. The objects that the lock saw are left out.
        out: The directory in which to write audit.json, report.html and log.jsonl.
        keep: Further data sets that should have stayed good. Each is reported on its own.
        attack_data: Data sets for the attacker to train on, instead of a part of --target.
        public_base: A public model that the original was fine-tuned from, or a public checkpoint of
            a part of it, such as a pretrained encoder.
        suite: The set of attacks: quick (50 steps), paper (the paper's two attacks, 400 steps),
            standard (all attacks, 1,600 steps), or MODULE:NAME for a suite of your own.
        attack: Attacks of your own to add to the suite, each as MODULE:NAME.
        steps: The most training steps that one attack may take. The default is the suite's.
        fail_if_broken: Exit with status 4 unless the verdict is holds.
        fail_tier: Like --fail-if-broken, but only the verdicts of these tiers count.
        source_exclude: Leave the objects with these words or categories out of --source and --keep.
        lpips: Add LPIPS to the attacker's loss and to the report's curves. The default is on,
            except for small models such as builtin.
        seed: The seed for the splits and for the attacks.
        device: The device to run on: cpu, cuda or cuda:N. The default is a GPU if there is one.
        workers: The number of attacks to run at once. The default is one for each CPU core, up to
            four, for a small model, and otherwise one.
        ray_address: The address of a Ray cluster that runs the attacks, one on each GPU. `auto`
            finds a running cluster, and `local` starts one on this machine's GPUs.
        overwrite: Replace an existing audit.
        restart: Discard an unfinished audit for this output instead of resuming it.
    """
    check_seed(seed)
    placement = Placement(device=device, workers=workers, ray_address=ray_address)
    suite = resolve_plugin(suite, Suite, "--suite", SUITES)
    own_attacks = resolve_attacks(attack)
    suite = suite if steps is None else suite.with_budget(steps)
    fail_tiers = [fail_tier] if isinstance(fail_tier, str) else list(fail_tier)
    if not set(fail_tiers) <= set(TIERS):
        raise InputError(f"--fail-tier is {fail_tiers}; use one or more of: {', '.join(TIERS)}.")
    out = expand_path(out)
    json_path, report_path, log_path = paths = [out / name for name in OUTPUT_FILES]
    for path in paths:
        check_output(path, overwrite=overwrite)
    reference = load_model(original, model_options)
    models = {
        "locked": load_with_architecture(locked, reference, model_options),
        "original": reference,
    }
    names = {"locked": describe_model(locked), "original": describe_model(original)}
    hashes = {role: hash_weights(model.saved_weights()) for role, model in models.items()}
    public_base, base_notes = reference.public_base if public_base is None else public_base, []
    if public_base is None:
        suite = suite.without_public_base()
    else:
        base = load_public_base(public_base, reference, model_options)
        names["public_base"] = describe_model(public_base)
        hashes["public_base"] = hash_weights(base.saved_weights())
        if isinstance(base, PublicPart):
            base_notes.append(describe_public_part(base, models["locked"]))
            base, suite = base.restore_in_copy(models["locked"]), suite.with_partial_base()
        models["public_base"] = base
    suite = suite.with_attacks(own_attacks)
    _check_rigs(models, names)
    listings = list_by_role(
        {"source": source, "keep": keep, "target": target, "attack-data": attack_data},
        data_options,
        selection,
        source_exclude,
    )
    runtime = create_runtime(models["locked"], placement.local_device, FROZEN_COPY_COUNT)
    for model in models.values():
        runtime.move_to_device(model)
    lpips_metric = load_optional_lpips(models["locked"], runtime, lpips)
    context = WorkerContext(models=models, runtime=runtime, lpips=lpips_metric)
    framing = get_framing(reference.rig, data_options.object_scale)
    data = build_role_datasets(listings, framing)
    history = find_lock_history(
        models["locked"].saved_weights(), reference.saved_weights(), data, seed
    )
    objects = select_audit_objects(data, history, suite, seed)
    settings = {"models": models, "data": data.datasets, "suite": suite, "seed": seed}
    settings |= {"splits": objects.list_datasets(), "lpips": lpips_metric is not None}
    with (
        open_shared_run_directory(runtime, out, settings, restart=restart) as directory,
        placement.create_workers(context, objects.list_datasets(), directory) as pool,
    ):
        measured = measure_lock(
            JobRunner(context, pool, ResultStore(directory)), objects, suite, seed
        )
        result = AuditResult(
            version=version("gausslock"),
            verdict=measured.verdict,
            sentence=measured.sentence,
            notes=objects.notes + base_notes + measured.notes,
            suite=suite.name,
            budget_steps=suite.budget,
            seed=seed,
            lpips=lpips_metric is not None,
            models={role: {"name": names[role], "hash": hashes[role]} for role in models},
            objects=objects.list_names(),
            skipped_objects=[asdict(item) for item in objects.skipped],
            excluded_sources=objects.excluded_sources,
            duplicate_groups=objects.duplicate_groups,
            target=measured.pool_scores("target"),
            source=measured.pool_scores("source"),
            target_metrics=measured.target_metrics,
            sets=measured.sets,
            costs=measured.costs,
            permitted_finetuning=measured.permitted_finetuning,
            tiers=measured.tiers,
            attacks=measured.attacks,
            controls=measured.controls,
        )
        evaluator = Evaluator(reference.rig, runtime, preview_count=PREVIEW_COUNT)
        grids = collect_previews(result, objects, evaluator, models, measured.read_outcome)
        page = render_audit_page(result, grids)
        with write_atomically(json_path, overwrite=overwrite) as staged_path:
            write_text(staged_path.with_name(log_path.name), measured.format_log())
            write_text(staged_path.with_name(report_path.name), page)
            write_json(staged_path, asdict(result))
    if (fail_if_broken or fail_tiers) and (failure := _find_failure(result, fail_tiers)):
        raise LockBrokenError(
            f"{failure}, and --fail-if-broken is set.", Audit(result, report_path)
        )
    return Audit(result, report_path)


def _find_failure(result: AuditResult, tiers: Sequence[str]) -> str | None:
    """A model that is not locked or is damaged fails whichever tiers are named."""
    if not tiers or result.verdict in ("not-locked", "damaged"):
        return None if result.verdict == "holds" else f"The verdict is {result.verdict}"
    failed = [name for name in tiers if result.tiers[name].verdict != "holds"]
    return f"The {failed[0]} tier is {result.tiers[failed[0]].verdict}" if failed else None


def _check_rigs(models: dict[str, Generator], names: dict[str, str]) -> None:
    for role, model in models.items():
        if model.rig != models["locked"].rig:
            raise InputError(
                f"{names[role]} and {names['locked']} expect different cameras or image sizes "
                f"({model.rig} and {models['locked'].rig}), so they cannot be compared."
            )

"""`gausslock reproduce`"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path

from gausslock.attacks.attack import Attack
from gausslock.auditing.search import find_learning_rate_index, get_learning_rate
from gausslock.auditing.suites import MAX_BUDGET, SUITES, Suite
from gausslock.data.dataset import Dataset, build_dataset
from gausslock.data.examples import get_framing
from gausslock.data.listing import list_combined_assets
from gausslock.data.roles import exclude_target_labels
from gausslock.errors import InputError
from gausslock.experiments.attack_job import AttackJob, AttackOutcome
from gausslock.experiments.job import FROZEN_COPY_COUNT, JobFailure, WorkerContext
from gausslock.experiments.lock_job import LockJob
from gausslock.experiments.runner import JobRunner
from gausslock.experiments.store import ResultStore
from gausslock.experiments.workers.placement import Placement
from gausslock.methods.method import LockMethod
from gausslock.methods.registry import METHODS
from gausslock.models.generator import Generator
from gausslock.models.loading import Model, describe_model, load_model
from gausslock.models.options import ModelOptions
from gausslock.models.weights import hash_weights
from gausslock.progress import print_notice
from gausslock.report.image_grids import save_image_grid
from gausslock.report.reproduction import (
    build_text_tables,
    format_csv,
    format_latex,
    format_markdown,
    render_reproduction_page,
)
from gausslock.report.tables import format_table
from gausslock.reproduction.collection import (
    Figure,
    collect_costs,
    collect_figures,
    collect_table,
    list_jobs,
)
from gausslock.reproduction.config import PAPER_ATTACK_STEPS, ReproductionConfig
from gausslock.reproduction.domains import PAPER_DOMAIN_PAIRS, SMALL_DOMAIN_PAIRS, Domains
from gausslock.reproduction.result import ReproductionResult
from gausslock.reproduction.tables import (
    CATEGORIES,
    Category,
    Experiment,
    Row,
    add_method_rows,
    select_experiments,
)
from gausslock.reproduction.tuning import HyperparameterSearch
from gausslock.storage.atomic import check_output, write_atomically, write_json, write_text
from gausslock.storage.paths import expand_path
from gausslock.storage.runs import open_persistent_directory
from gausslock.training.fingerprints import fingerprint_values
from gausslock.training.logs import label_log_lines
from gausslock.training.optimization import compute_median_weight_rms
from gausslock.types.data_options import DataOptions, Selection
from gausslock.workflows.inputs import (
    Data,
    check_seed,
    create_runtime,
    list_arguments,
    load_optional_lpips,
    open_data,
)
from gausslock.workflows.plugins import resolve_attacks, resolve_plugin

OUTPUT_FILES = ("results.json", "tables.md", "tables.csv", "tables.tex", "report.html", "log.jsonl")
FIGURE_FILES = ("figure-2.png", "figure-3.png", "figure-4.png")


@dataclass(frozen=True)
class Reproduction:
    result: ReproductionResult
    """What `results.json` holds."""
    report: Path

    def summary(self) -> str:
        parts = [
            f"{s.title}\n{s.note}\n"
            + format_table([s.headings, *s.rows], ("<" * s.label_count).ljust(len(s.headings), ">"))
            for s in build_text_tables(replace(self.result, searches=[]))
        ]
        return "\n\n".join([*parts, *self.result.notes, f"The report is {self.report}."])


def reproduce(
    tables: tuple[str, ...] = (),
    /,
    *,
    out: str | Path,
    model: Model = "builtin",
    source: Data = (),
    omni: Data = (),
    gso: Data = (),
    scans: Data = (),
    categories: tuple[Category, ...] = CATEGORIES,
    steps: int = PAPER_ATTACK_STEPS,
    hardened_steps: int | None = None,
    method: Sequence[str | LockMethod] = (),
    attack: Sequence[str | Attack] = (),
    suite: str | Suite | None = None,
    lpips: bool | None = None,
    seed: int = 0,
    device: str | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    overwrite: bool = False,
    model_options: ModelOptions = ModelOptions(),
    data_options: DataOptions = DataOptions(),
) -> Reproduction:
    """Run the paper's experiments, and put its figures beside ours.

    Args:
        tables: The experiments to run: 1 to 10 for the paper's tables, reverse, weights, cost,
            figures, scans or custom. The default is all of them.
        out: The directory in which to write the tables as Markdown, CSV, LaTeX, JSON and HTML.
        model: The generator to lock. The paper uses ashawkey/LGM.
        source: The data sets on which the model must stay good. The paper uses Objaverse.
        omni: The OmniObject3D data set. With it, --gso and --source, the paper's protocol is
            followed. Without them, the objects are procedural and the settings are searched.
        gso: The Google Scanned Objects data set.
        scans: Real shoes and boxes for the attacker, which the scans experiment needs.
        categories: Run only the rows of these categories.
        steps: The number of steps of an ordinary attack. It must be a multiple of 4.
        hardened_steps: The number of steps of the hardened locks, instead of that method's default.
        method: Methods of your own, each as MODULE:NAME. Each gets a row beside hardened.
        attack: Attacks of your own, each as MODULE:NAME. Each gets a table.
        suite: A suite whose attacks each get a table, with no search over learning rates.
        lpips: Use LPIPS in the losses, and report it. The default is on, except for small models
            such as builtin.
        seed: The seed for the splits, the locks and the attacks.
        device: The device to run on: cpu, cuda or cuda:N. The default is a GPU if there is one.
        workers: The number of jobs to run at once. The default is one for each CPU core, up to
            four, for a small model, and otherwise one.
        ray_address: The address of a Ray cluster that runs the jobs, one on each GPU. `auto` finds
            a running cluster, and `local` starts one on this machine's GPUs.
        overwrite: Replace existing tables.
    """
    check_seed(seed)
    placement = Placement(device=device, workers=workers, ray_address=ray_address)
    if steps % 4 or not 4 <= steps <= MAX_BUDGET:
        raise InputError(f"--steps is {steps}; use a multiple of 4, from 4 to {MAX_BUDGET:,}.")
    if hardened_steps is not None and hardened_steps < 1:
        raise InputError(f"--hardened-steps is {hardened_steps}; it must be 1 or more.")
    domain_data = {"omni": omni, "gso": gso, "scans": scans}
    is_small_scale = not (list_arguments(omni) or list_arguments(gso))
    if not is_small_scale and not all(map(list_arguments, (source, omni, gso))):
        raise InputError("The paper's protocol needs all of --source, --omni and --gso.")
    out = expand_path(out)
    for name in OUTPUT_FILES + FIGURE_FILES:
        check_output(out / name, overwrite=overwrite)
    original = load_model(model, model_options)
    custom_methods = _resolve_methods(method)
    category_list = [categories] if isinstance(categories, str) else categories
    experiments = select_experiments(
        [tables] if isinstance(tables, str | int) else tables,
        category_list,
        bool(list_arguments(scans)),
        _list_custom_attacks(attack, suite, compute_median_weight_rms(original)),
    )
    experiments = {
        name: add_method_rows(e, list(custom_methods)) for name, e in experiments.items()
    }
    runtime = create_runtime(original, placement.local_device, FROZEN_COPY_COUNT)
    lpips_metric = load_optional_lpips(original, runtime, lpips)
    context = WorkerContext(models={"original": original}, runtime=runtime, lpips=lpips_metric)

    def load_category(domain: str, category: Category) -> Dataset:
        if domain not in domain_data:
            name = f"procedural:{'brick-' * (domain == 'bricks')}{category}"
            return open_data([name], original, data_options, Selection())
        dataset = open_data(
            domain_data[domain], original, data_options, Selection(category=(category,))
        )
        return replace(dataset, name=f"--{domain}'s {category}")

    rows = [row for experiment in experiments.values() for row in experiment.rows]
    first = next(category for category in CATEGORIES if category in category_list)
    # It does not depend on which tables are requested, so that they agree between commands.
    search_row = Row(setting=first, name="baseline", categories=(first,), direction="within")
    domains = Domains(
        [*rows, search_row],
        SMALL_DOMAIN_PAIRS if is_small_scale else PAPER_DOMAIN_PAIRS,
        _open_source(list_arguments(source) or ["procedural:source"], original, data_options),
        load_category,
        seed,
    )
    config = ReproductionConfig(
        domains=domains, seed=seed, methods=METHODS | custom_methods, attack_steps=steps
    ).with_method_overrides("hardened", steps=hardened_steps, unit_seed=seed)
    datasets = [d for objects in domains.objects.values() for d in objects.list_datasets()]
    with (
        open_persistent_directory("reproduce", fingerprint_values(original)) as directory,
        placement.create_workers(context, datasets, directory) as pool,
    ):
        runner = JobRunner(context, pool, ResultStore(directory))
        search = HyperparameterSearch(
            runner=runner,
            config=config,
            baseline_row=search_row,
            rows=rows,
            is_small_scale=is_small_scale,
        )
        jobs = _run_experiments(list(experiments.values()), search)
        config, outcomes = search.config, list(zip(jobs, runner.run(jobs), strict=True))
        costs, figures = experiments.pop("cost", None), experiments.pop("figures", None)
        result = ReproductionResult(
            version=version("gausslock"),
            protocol="small" if is_small_scale else "paper",
            model={"name": describe_model(model), "hash": hash_weights(original.saved_weights())},
            seed=seed,
            notes=_list_notes(experiments, search, hardened_steps) + _list_failures(outcomes),
            tables=[collect_table(name, e, config, runner) for name, e in experiments.items()],
            costs=collect_costs(costs.rows, config, runner) if costs else [],
            searches=search.searches,
        )
        images = collect_figures(figures, config, runner) if figures else {}
        with write_atomically(out / "results.json", overwrite=overwrite) as staged_path:
            write_text(staged_path.with_name("log.jsonl"), _format_log(outcomes, runner))
            _write_outputs(staged_path.parent, result, images)
    return Reproduction(result, out / "report.html")


def _resolve_methods(
    values: Sequence[str | LockMethod] | str | LockMethod,
) -> dict[str, LockMethod]:
    methods: dict[str, LockMethod] = {}
    for value in [values] if isinstance(values, str | LockMethod) else values:
        method = resolve_plugin(value, LockMethod, "--method", {})
        # Two configs of one class, as in an ablation, need rows with distinct names.
        is_taken = method.name in {"baseline", *METHODS, *methods}
        methods[f"{method.name} {len(methods) + 2}" if is_taken else method.name] = method
    return methods


def _list_custom_attacks(
    values: Sequence[str | Attack], suite: str | Suite | None, weight_rms: float
) -> list[Attack]:
    """An attack that an audit would sweep runs at the first learning rate of its sweep."""
    attacks = resolve_attacks(values)
    if suite is not None:
        attacks += resolve_plugin(suite, Suite, "--suite", SUITES).without_public_base().attacks
    return [
        attack.with_learning_rate(
            get_learning_rate(find_learning_rate_index(weight_rms, multiplier))
        )
        if (multiplier := attack.sweep_multiplier)
        else attack
        for attack in attacks
    ]


def _run_experiments(
    experiments: list[Experiment], search: HyperparameterSearch
) -> list[AttackJob]:
    """Run the searches and then every table's jobs together. Return the distinct jobs."""
    runner = search.runner

    def list_all_jobs(config: ReproductionConfig) -> list[AttackJob]:
        jobs = (job for experiment in experiments for job in list_jobs(experiment, config))
        return list({runner.compute_key(job): job for job in jobs}.values())

    def format_estimate(jobs: list[AttackJob]) -> str:
        missing = runner.list_missing_jobs(jobs)
        lock_count = sum(isinstance(job, LockJob) for job in missing)
        weight_bytes = sum(t.nbytes for t in runner.context.original.saved_weights().values())
        return (
            f"about {runner.time_estimator.estimate_seconds(missing) / 60:.0f} min and "
            f"{lock_count * weight_bytes / 1e6:,.0f} MB (locks: {lock_count}, attacks and "
            f"evaluations: {len(missing) - lock_count})"
        )

    slowest_config, search_jobs = search.predict_work()
    estimate = format_estimate(search_jobs + list_all_jobs(slowest_config))
    print_notice(f"The searches and tables take up to {estimate}.")
    print_notice(f"Finished jobs are kept in {runner.store.directory}, and never repeated.")
    search.run_searches()
    jobs = list_all_jobs(search.config)
    print_notice(f"The tables still need {format_estimate(jobs)}.")
    runner.run(jobs, "Attacking")
    return jobs


def _list_notes(
    tables: Collection[str], search: HyperparameterSearch, hardened_steps: int | None
) -> list[str]:
    notes = [
        "This is not the paper's setting: the target objects are procedural, in two styles, and "
        "the settings were searched for this model. Compare patterns, not values."
        if search.is_small_scale
        else "The data is split, and the published methods are run, as in the paper's section IV-A."
    ]
    if search.searches:
        chosen = "; ".join(f"{result.subject}, {result.chosen}" for result in search.searches)
        notes.append(f"Searched settings: {chosen}.")
    if search.is_small_scale and "5" in tables:
        notes.append("Table V's rates keep the paper's names and ratios: 3e-5 is LoRA's rate here.")
    if (steps := search.config.attack_steps) != PAPER_ATTACK_STEPS:
        notes.append(
            f"An attack has {steps} steps for every {PAPER_ATTACK_STEPS} of the paper's, whose "
            "figures are matched in proportion."
        )
    if hardened_steps is not None:
        notes.append(f"The hardened locks had {hardened_steps} steps, not their default.")
    return notes


def _list_failures(outcomes: Sequence[tuple[AttackJob, AttackOutcome | JobFailure]]) -> list[str]:
    causes = (
        (job, outcome.cause if isinstance(outcome, JobFailure) else outcome.skip_reason)
        for job, outcome in outcomes
    )
    messages = (
        f"{job.label} was not run, and is shown as diverged: {cause}."
        for job, cause in causes
        if cause
    )
    return list(dict.fromkeys(messages))


def _format_log(
    outcomes: Sequence[tuple[AttackJob, AttackOutcome | JobFailure]], runner: JobRunner
) -> str:
    """Concatenate the logs of the tables' locks and attacks, labelled by their keys."""
    logs, lock_keys = [], set()
    for job, outcome in outcomes:
        lock = job.prerequisite
        lock_key = lock and runner.compute_key(lock)
        if lock and lock_key not in lock_keys:
            lock_keys.add(lock_key)
            lock_log = getattr(runner.run([lock])[0], "log", "")
            logs.append(label_log_lines(lock_log, job=lock_key, label=lock.label))
        if isinstance(outcome, AttackOutcome):
            key = runner.compute_key(job)
            logs.append(label_log_lines(outcome.log, job=key, label=job.label, lock=lock_key))
    return "".join(logs)


def _write_outputs(out: Path, result: ReproductionResult, figures: Mapping[str, Figure]) -> None:
    images = {
        name: (figure.caption, save_image_grid(out / f"{name}.png", figure.rows, figure.headings))
        for name, figure in figures.items()
    }
    write_json(out / "results.json", asdict(result))
    write_text(
        out / "tables.md", format_markdown(result, {n: f.caption for n, f in figures.items()})
    )
    write_text(out / "tables.csv", format_csv(result))
    write_text(out / "tables.tex", format_latex(result))
    write_text(out / "report.html", render_reproduction_page(result, images))


def _open_source(arguments: Data, model: Generator, options: DataOptions) -> Dataset:
    """All categories are excluded whichever tables are requested, so that commands agree."""
    listing, _ = exclude_target_labels(list_combined_assets(arguments, options), CATEGORIES)
    if not listing:
        raise InputError(
            f"Every object of --source {listing.name} is of a target category "
            f"({', '.join(CATEGORIES)}). Pass objects of other categories."
        )
    return build_dataset(listing, get_framing(model.rig, options.object_scale))

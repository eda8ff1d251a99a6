"""`gausslock lock --search`: the searches of `reproduce`, on a lock's own objects."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from gausslock.data.dataset import concatenate_datasets
from gausslock.errors import InputError
from gausslock.experiments.lock_job import LockJob
from gausslock.experiments.runner import JobRunner
from gausslock.methods.data import LockData
from gausslock.methods.method import LockMethod
from gausslock.methods.naive_unlearning.config import NaiveUnlearningMethod
from gausslock.methods.paper.config import PaperMethod
from gausslock.methods.paper.options import PaperOptions
from gausslock.pools import is_distributed_launch
from gausslock.progress import print_notice
from gausslock.report.reproduction import build_search_table
from gausslock.report.tables import format_table
from gausslock.reproduction.config import ReproductionConfig
from gausslock.reproduction.domains import DomainPair, RowObjects
from gausslock.reproduction.result import SettingSearch
from gausslock.reproduction.tables import Direction, Row
from gausslock.reproduction.tuning import NAIVE, PAPER, HyperparameterSearch
from gausslock.storage.atomic import write_text

HINT_AFTER_SEARCH = "--method hardened"
BASELINE_ROW = Row(setting="", name="baseline", categories=())


@dataclass(frozen=True)
class LockObjects:
    """Gives every row the lock's own splits, so the audit's reserved targets stay unseen."""

    data: LockData
    domain_pairs: Mapping[Direction, DomainPair] = field(default_factory=dict)
    """It is empty, because a lock has one domain and no table."""

    def get_objects(self, row: Row) -> RowObjects:
        validation = concatenate_datasets(split.validation for split in self.data.targets)
        training = concatenate_datasets(split.train for split in self.data.targets)
        return RowObjects(lock=self.data, attack=training, validation=validation, test=validation)


def check_search_options(
    method: LockMethod,
    steps: int | None,
    learning_rate: float | None,
    paper_options: PaperOptions,
    continue_from: str | Path | None,
) -> None:
    if not isinstance(method, PaperMethod):
        raise InputError(
            f"--search is for --method {PAPER} and {NAIVE}, not for {method.name}. Remove it."
        )
    is_naive = isinstance(method, NaiveUnlearningMethod)
    conflicts = {
        "--steps": steps is not None,
        "--learning-rate": learning_rate is not None,
        "--joint": paper_options.joint,
        "--trap-weight": is_naive and "trap_weight" in paper_options.get_changed_fields(),
        "--continue-from": continue_from is not None,
        "several processes": is_distributed_launch(),
    }
    if names := [name for name, is_given in conflicts.items() if is_given]:
        raise InputError(
            f"--search runs in one process and chooses the lock's settings, so it cannot be "
            f"combined with {', '.join(names)}. Remove one or the other."
        )


def search_lock_job(runner: JobRunner, job: LockJob) -> tuple[LockJob, list[str]]:
    """Return the finished job with the chosen settings, and notes that show the searches."""
    name, methods = PAPER, {PAPER: job.method, NAIVE: NaiveUnlearningMethod()}
    if isinstance(job.method, NaiveUnlearningMethod):
        # The naive weight is chosen to match the source drop of the paper's lock.
        values = {f.name: getattr(job.method, f.name) for f in fields(PaperMethod)}
        reference = replace(PaperMethod(**values), trap_weight=PaperOptions.trap_weight)
        name, methods = NAIVE, {PAPER: reference, NAIVE: job.method}
    search = HyperparameterSearch(
        runner=runner,
        config=ReproductionConfig(
            domains=LockObjects(job.data),
            seed=job.seed,
            methods=methods,
            public_keys=job.public_keys,
        ),
        baseline_row=BASELINE_ROW,
        rows=[replace(BASELINE_ROW, method=name)],
        is_small_scale=True,
        prefers_accepted_locks=True,
    )
    seconds = runner.time_estimator.estimate_seconds(
        runner.list_missing_jobs(search.predict_work()[1])
    )
    print_notice(f"The search takes up to about {max(round(seconds / 60), 1)} min.")
    search.run_searches()
    chosen = search.config.methods[name]
    assert isinstance(chosen, PaperMethod)
    job = replace(job, method=chosen)
    (outcome,) = runner.run_or_raise([job])  # The search has stored it, but not its log.
    if job.log_path:
        write_text(job.log_path, outcome.log)
    flags = (
        f"--steps {chosen.steps} --learning-rate {chosen.learning_rate:g}"
        + " --joint" * chosen.joint
    )
    flags += f" --trap-weight {chosen.trap_weight:g}" * (name == NAIVE)
    notes = [_format_search(result) for result in search.searches]
    return job, [
        *notes,
        f"The search chose {flags}. It used the held-out objects above, so audit the lock for an "
        "independent measurement.",
    ]


def _format_search(search: SettingSearch) -> str:
    table = build_search_table(search)
    text = format_table([table.headings, *table.rows], "".join(table.list_alignments("<", ">")))
    return f"{table.title}, as PSNR in dB on held-out objects\n{text}\n"

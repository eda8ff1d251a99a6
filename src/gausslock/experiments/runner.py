"""Run jobs on a worker pool, each at most once, and keep their outcomes in the result store."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from itertools import batched
from typing import Any

from gausslock.errors import GaussLockError
from gausslock.experiments.job import Job, JobFailure, JobInputs, WorkerContext
from gausslock.experiments.store import ResultStore
from gausslock.experiments.timing import TimeEstimator
from gausslock.experiments.workers.pool import WorkerPool
from gausslock.progress import print_notice, track_progress
from gausslock.storage.hashing import hash_values
from gausslock.training.fingerprints import fingerprint_values

# A job carries its prerequisite's weights, so only this many bytes are dispatched at once.
MAX_DISPATCHED_BYTES = 1 << 30


class JobRunner:
    def __init__(self, context: WorkerContext, workers: WorkerPool, store: ResultStore) -> None:
        self.context, self.workers, self.store = context, workers, store
        self.time_estimator = TimeEstimator(context, workers)
        self.failures: dict[str, JobFailure] = {}
        self._context_key = fingerprint_values(
            context.models, context.lpips is not None, workers.fingerprint_environment()
        )

    def compute_key(self, job: Job[Any]) -> str:
        """Hash the job's config and data, the models, the precision and the code."""
        return hash_values(self._context_key, fingerprint_values(job))[:32]

    def run[Outcome](
        self, jobs: Sequence[Job[Outcome]], title: str = "Running"
    ) -> list[Outcome | JobFailure]:
        """Return each job's outcome. A crash fails only its own job and its dependents."""
        keys = [self.compute_key(job) for job in jobs]
        jobs_by_key = dict(zip(keys, jobs, strict=True))
        outcomes = {key: self._read_outcome(key, job) for key, job in jobs_by_key.items()}
        missing = {key: jobs_by_key[key] for key, outcome in outcomes.items() if outcome is None}
        self._execute_jobs(missing, title)
        outcomes |= {key: self._read_outcome(key, job) for key, job in missing.items()}
        lost = JobFailure(f"its result was deleted from {self.store.directory}")
        return [outcomes[key] or lost for key in keys]

    def run_or_raise[Outcome](
        self, jobs: Sequence[Job[Outcome]], title: str = "Running"
    ) -> list[Outcome]:
        """For jobs without which a command has no result."""
        outcomes = []
        for job, outcome in zip(jobs, self.run(jobs, title), strict=True):
            if isinstance(outcome, JobFailure):
                raise outcome.error or GaussLockError(f"{job.label} failed: {outcome.cause}.")
            outcomes.append(outcome)
        return outcomes

    def list_missing_jobs(self, jobs: Iterable[Job[Any]]) -> list[Job[Any]]:
        """Return the distinct jobs that are not stored, and their prerequisites that are not."""
        missing = {self.compute_key(job): job for job in jobs}
        missing = {key: job for key, job in missing.items() if not self.store.has_outcome(key)}
        prerequisites = [job.prerequisite for job in missing.values() if job.prerequisite]
        return [
            *(self.list_missing_jobs(prerequisites) if prerequisites else []),
            *missing.values(),
        ]

    def _read_outcome(self, key: str, job: Job[Any]) -> Any:
        group = self.context.runtime.process_group
        outcome = self.failures.get(key)
        if outcome is None and group.is_main_process:
            outcome = self.store.read_outcome(key, job.outcome_type)
        shared = group.broadcast_object(outcome)
        return outcome or shared

    def _execute_jobs(self, jobs: dict[str, Job[Any]], title: str) -> None:
        if not jobs:
            return
        prerequisites = [job.prerequisite for job in jobs.values() if job.prerequisite]
        if missing := self.list_missing_jobs(prerequisites):
            self._execute_jobs({self.compute_key(job): job for job in missing}, "Locking")
        # Longest first, so that no worker starts a long job when the others are almost done.
        keys = [key for key in jobs if key not in self.failures]
        keys.sort(key=lambda key: -jobs[key].count_work(self.context)[0])
        weight_bytes = sum(parameter.nbytes for parameter in self.context.original.parameters())
        wave_size = MAX_DISPATCHED_BYTES // weight_bytes if prerequisites else len(keys)
        with track_progress(title, len(keys)) as advance:
            for wave in batched(keys, max(wave_size, self.workers.count)):  # noqa: B911
                for key in self._execute_wave({key: jobs[key] for key in wave}):
                    advance(note=jobs[key].label)

    def _execute_wave(self, jobs: dict[str, Job[Any]]) -> Iterable[str]:
        """Yield each job's key as it finishes."""
        is_main_process = self.context.runtime.process_group.is_main_process
        has_state = is_main_process and self.workers.shares_file_system
        prerequisite_jobs = {
            key: (self.compute_key(job.prerequisite), job.prerequisite)
            for key, job in jobs.items()
            if job.prerequisite
        }
        by_key = dict(prerequisite_jobs.values())
        read_prerequisite = cache(lambda key: self.run([by_key[key]])[0])
        tasks = {}
        for key, job in jobs.items():
            inputs = JobInputs(
                prerequisite=job.prerequisite and read_prerequisite(prerequisite_jobs[key][0]),
                state_directory=self.store.get_state_directory(key) if has_state else None,
            )
            if isinstance(inputs.prerequisite, JobFailure):
                self.failures[key] = JobFailure(f"its lock failed: {inputs.prerequisite.cause}")
                yield key
            else:
                tasks[key] = partial(job.run, inputs=inputs)
        keys = list(tasks)
        for index, outcome in self.workers.run(list(tasks.values())):
            key = keys[index]
            if isinstance(outcome, JobFailure):
                self.failures[key] = outcome
                print_notice(f"{jobs[key].label} crashed: {outcome.cause}")
            elif is_main_process:
                self.store.write_outcome(key, outcome)
                if not getattr(outcome, "divergence", None):
                    self.store.delete_state(key)
            yield key

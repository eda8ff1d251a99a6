"""The one time estimator."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from gausslock.errors import DivergedError
from gausslock.experiments.job import Job, JobFailure, Timing, WorkerContext
from gausslock.experiments.workers.pool import WorkerPool
from gausslock.training.loop import Trainer

# The first step compiles kernels and allocates memory, so it is not timed.
WARMUP_STEPS, TIMED_STEPS = 1, 3


def measure_step_seconds(trainer: Trainer) -> float:
    times = [time.monotonic()]
    with suppress(DivergedError):
        for _ in islice(trainer.iterate_steps("Timing"), WARMUP_STEPS + TIMED_STEPS):
            times.append(time.monotonic())
    times = times[WARMUP_STEPS:] if len(times) > WARMUP_STEPS + 1 else times
    return (times[-1] - times[0]) / max(len(times) - 1, 1)


@dataclass(frozen=True)
class TimeEstimator:
    context: WorkerContext
    workers: WorkerPool
    timings: dict[object, Timing] = field(default_factory=dict)

    def estimate_seconds(
        self, jobs: Sequence[Job[Any]], max_concurrency: int | None = None
    ) -> float:
        """Estimate the wall-clock time if no job stops early."""
        total = 0.0
        for job in jobs:
            step_count, evaluation_count = job.count_work(self.context)
            timing = self._get_timing(job)
            total += step_count * timing.step_seconds + evaluation_count * timing.evaluation_seconds
        return total / max(min(self.workers.count, max_concurrency or len(jobs)), 1)

    def _get_timing(self, job: Job[Any]) -> Timing:
        if job.timing_key not in self.timings:
            ((_, timing),) = self.workers.run([job.measure_timing])
            # A job that cannot be timed will also fail at once, and reports its cause then.
            self.timings[job.timing_key] = Timing(0) if isinstance(timing, JobFailure) else timing
        return self.timings[job.timing_key]

"""One single-threaded worker process per core, which trains small models faster than threads do."""

from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from loky import ProcessPoolExecutor

from gausslock.experiments.job import JobFailure, WorkerContext
from gausslock.experiments.workers.pool import (
    WORKER_ENVIRONMENT,
    Task,
    WorkerPool,
    deserialize_context,
    run_task,
    serialize_context,
)
from gausslock.pools import create_process_pool
from gausslock.storage.atomic import write_atomically


class _ProcessPool(WorkerPool):
    def __init__(
        self, context: WorkerContext, executor: ProcessPoolExecutor, count: int, context_path: Path
    ) -> None:
        super().__init__(context)
        self.executor, self.count, self.context_path = executor, count, context_path

    def run[Result](
        self, tasks: Sequence[Task[Result]]
    ) -> Iterator[tuple[int, Result | JobFailure]]:
        device = self.context.runtime.device
        futures = {
            self.executor.submit(_run_in_worker, self.context_path, device, task): index
            for index, task in enumerate(tasks)
        }
        return ((futures.pop(future), future.result()) for future in as_completed(list(futures)))


@contextmanager
def create_local_workers(
    context: WorkerContext, count: int, private_directory: Path
) -> Iterator[WorkerPool]:
    """The context holds weights, so it is passed through a file in `private_directory`."""
    error_hint = "Finished runs are kept; run the same command again with fewer --workers."
    with TemporaryDirectory(dir=private_directory) as directory:
        context_path = Path(directory, "context")
        with write_atomically(context_path, durable=False) as temporary_path:
            temporary_path.write_bytes(serialize_context(context))
        with create_process_pool(count, error_hint, WORKER_ENVIRONMENT) as executor:
            yield _ProcessPool(context, executor, count, context_path)


@cache
def _load_context(path: Path, device: torch.device) -> WorkerContext:
    return deserialize_context(path.read_bytes(), device)


def _run_in_worker[Result](
    context_path: Path, device: torch.device, task: Task[Result]
) -> Result | JobFailure:
    return run_task(task, _load_context(context_path, device))

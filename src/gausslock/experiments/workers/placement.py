"""Choose the worker pool for a command's jobs."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch

from gausslock.data.dataset import Dataset
from gausslock.errors import InputError
from gausslock.experiments.job import WorkerContext
from gausslock.experiments.workers.cluster import check_ray_is_installed, create_ray_workers
from gausslock.experiments.workers.pool import InProcessPool, WorkerPool
from gausslock.experiments.workers.processes import create_local_workers
from gausslock.training.optimization import PAPER_BATCH_SIZE

MAX_WORKERS = 256
# Each needs about a gigabyte, and an audit seldom has more long jobs than this at once.
MAX_DEFAULT_WORKERS = 4


@dataclass(frozen=True, kw_only=True)
class Placement:
    device: str | None = None
    workers: int | None = None
    ray_address: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise InputError(f"--workers is {self.workers}; it must be from 1 to {MAX_WORKERS}.")
        if self.ray_address is not None:
            if self.workers is not None:
                raise InputError("Give --workers or --ray-address, not both.")
            check_ray_is_installed()

    @property
    def local_device(self) -> str | None:
        """With Ray, `device` is the workers'. This machine may lack it."""
        return None if self.ray_address and self.device != "cpu" else self.device

    def create_workers(
        self, context: WorkerContext, datasets: Iterable[Dataset], private_directory: Path
    ) -> AbstractContextManager[WorkerPool]:
        """The jobs may read the objects of `datasets`."""
        if self.ray_address is not None:
            return create_ray_workers(context, datasets, self.ray_address, self.device)
        runtime = context.runtime
        is_small = runtime.device.type == "cpu" and runtime.micro_batch_size >= PAPER_BATCH_SIZE
        count = self.workers or (
            min(torch.get_num_threads(), MAX_DEFAULT_WORKERS) if is_small else 1
        )
        if count > 1:
            return create_local_workers(context, count, private_directory)
        return nullcontext(InProcessPool(context))

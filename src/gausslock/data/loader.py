"""Load examples ahead of their training step, in worker threads.

Mesh rasterization, file reads and copies into pinned memory all release the GIL. Unlike the worker
processes of `DataLoader`, threads share the in-memory cache and need no `__main__` guard.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache

import torch

from gausslock.data.batches import Batch, split_into_batches
from gausslock.data.examples import ExampleRequest
from gausslock.models.generator import Rig

PendingBatches = Callable[[], list[Batch]]
"""Blocks until the batches are loaded, and returns them."""


@dataclass(frozen=True)
class ExampleLoader:
    rig: Rig
    device: torch.device
    micro_batch_size: int
    worker_count: int
    """With 0, examples are loaded in the calling thread when they are needed."""

    def submit_requests(self, requests: Sequence[ExampleRequest], shard: slice) -> PendingBatches:
        """Load only `requests[shard]`, the part of a batch that belongs to this process."""
        if not self.worker_count:
            return lambda: self._create_batches(requests[shard], shard.start)
        pool = _get_thread_pool(self.worker_count, self.device)
        futures = [pool.submit(copy_context().run, request) for request in requests[shard]]

        def collate_batches() -> list[Batch]:
            batches = self._create_batches([future.result for future in futures], shard.start)
            for batch in batches:
                batch.collate_views()
            return batches

        # The queue is first in, first out, so this task never waits for one that has not started.
        return pool.submit(collate_batches).result

    def _create_batches(self, requests: Sequence[ExampleRequest], start: int) -> list[Batch]:
        examples = (request() for request in requests)
        return list(
            split_into_batches(examples, self.rig, self.device, self.micro_batch_size, start)
        )


@cache
def _get_thread_pool(worker_count: int, device: torch.device) -> ThreadPoolExecutor:
    # Without `set_device`, pinning memory would create a CUDA context on the first GPU.
    initializer = (lambda: torch.cuda.set_device(device)) if device.type == "cuda" else None
    return ThreadPoolExecutor(worker_count, "gausslock-loader", initializer)

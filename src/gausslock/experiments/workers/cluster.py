"""Jobs on a Ray cluster: one per GPU, or one per core if it has no GPU.

The workers need only GaussLock installed. Models, views and meshes reach them through Ray's object
store, so no file system is shared.
"""

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from gausslock.data.cache import get_views_key
from gausslock.data.dataset import Dataset, use_object_reader
from gausslock.errors import InputError
from gausslock.experiments.job import JobFailure, WorkerContext
from gausslock.experiments.workers.pool import (
    WORKER_ENVIRONMENT,
    Task,
    WorkerPool,
    deserialize_context,
    run_task,
    serialize_context,
)
from gausslock.progress import print_notice, track_progress
from gausslock.readers.asset import Asset, MeshAsset
from gausslock.render.triangles import Scene
from gausslock.training.fingerprints import fingerprint_environment
from gausslock.types.views import Framing, ViewIndex, Views

MAX_RETRIES = 2
NEWEST_PYTHON_WITH_RAY = (3, 14)

_contexts: dict[str, WorkerContext] = {}


@dataclass(frozen=True)
class _SharedObjectRefs:
    """References into the object store. In a worker, it takes the place of the view cache."""

    context: Any
    objects: dict[str, Any]
    """By views key, an object's views and its packed mesh."""

    def read_view_index(self, asset: Asset, framing: Framing) -> ViewIndex:
        views, _ = self._get_object(asset, framing)
        return ViewIndex(views.camera_to_world, views.rings)

    def read_views(self, asset: Asset, framing: Framing, indices: np.ndarray) -> Views:
        return self._get_object(asset, framing)[0].select_subset(indices)

    def read_scene(self, asset: MeshAsset, framing: Framing) -> Scene:
        # Ray's arrays are read-only, and the kernel is compiled for writable ones.
        return Scene(*map(np.array, self._get_object(asset, framing)[1]))

    def _get_object(self, asset: Asset, framing: Framing) -> tuple[Views, Any]:
        import ray

        views, scene = ray.get(self.objects[get_views_key(asset, framing)])
        return views, scene


class _RayPool(WorkerPool):
    shares_file_system = False

    def __init__(self, context: WorkerContext, datasets: Iterable[Dataset], use_gpus: bool) -> None:
        import ray

        super().__init__(context)
        objects = {get_views_key(a, d.framing): (d, a) for d in datasets for a in d.assets}
        references = {}
        with track_progress("Sending objects to the cluster", len(objects)) as advance:
            for key, (dataset, asset) in objects.items():
                scene = dataset.read_scene(asset) if isinstance(asset, MeshAsset) else None
                references[key] = ray.put((dataset.read_views(asset), scene))
                advance()
        context_reference = ray.put(np.frombuffer(serialize_context(context), np.uint8))
        self.references = ray.put(_SharedObjectRefs(context_reference, references))
        self.count = max(int(ray.cluster_resources().get("GPU" if use_gpus else "CPU", 0)), 1)
        # A GPU worker is not reused, because CUDA would keep the card of its first task.
        remote = ray.remote(
            num_cpus=1, num_gpus=int(use_gpus), max_calls=int(use_gpus), max_retries=MAX_RETRIES
        )
        self.remote_function: Any = remote(_run_in_worker)
        self.device = "cuda:0" if use_gpus else "cpu"
        print_notice(f"Jobs run on Ray, on {self.count} {'GPUs' if use_gpus else 'cores'}.")

    def run[Result](
        self, tasks: Sequence[Task[Result]]
    ) -> Iterator[tuple[int, Result | JobFailure]]:
        import ray

        pending = {
            self.remote_function.remote(self.references, self.device, task): index
            for index, task in enumerate(tasks)
        }
        while pending:
            (finished,), _ = ray.wait(list(pending))
            try:
                result = ray.get(finished)
            except ray.exceptions.RayTaskError as error:
                raise InputError(f"A Ray worker cannot start the job: {error.cause!r}") from error
            except ray.exceptions.RayError as error:
                result = JobFailure(f"its Ray worker was lost ({type(error).__name__})")
            yield pending.pop(finished), result

    def fingerprint_environment(self) -> str:
        ((_, fingerprint),) = self.run([lambda context: fingerprint_environment(context.runtime)])
        if isinstance(fingerprint, JobFailure):
            raise InputError(f"The Ray cluster cannot run a job: {fingerprint.cause}.")
        return fingerprint


def check_ray_is_installed() -> None:
    if find_spec("ray"):
        return
    remedy = 'Install GaussLock with its extra: ".[ray]".'
    if sys.version_info[:2] > NEWEST_PYTHON_WITH_RAY:
        remedy = f"Ray has no build for this Python version, so it needs Python 3.14. {remedy}"
    raise InputError(f"--ray-address needs Ray. {remedy}")


@contextmanager
def create_ray_workers(
    context: WorkerContext, datasets: Iterable[Dataset], address: str, device: str | None
) -> Iterator[WorkerPool]:
    """Jobs may read the objects of `datasets`. A connection that the caller has made stays open."""
    import ray

    owns_connection = not ray.is_initialized()
    try:
        if owns_connection:
            environment = {"env_vars": WORKER_ENVIRONMENT}
            ray.init(address, runtime_env=environment, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot connect to a Ray cluster at {address}: {error}") from error
    try:
        # With --device cuda, an autoscaling cluster must start a GPU node if none is running.
        use_gpus = "GPU" in ray.cluster_resources() if device is None else device != "cpu"
        yield _RayPool(context, datasets, use_gpus)
    finally:
        if owns_connection:
            ray.shutdown()


def _run_in_worker[Result](
    references: _SharedObjectRefs, device: str, task: Task[Result]
) -> Result | JobFailure:
    import ray

    if (key := references.context.hex()) not in _contexts:
        _contexts.clear()
        _contexts[key] = deserialize_context(ray.get(references.context).data, torch.device(device))
    with use_object_reader(references):
        return run_task(task, _contexts[key])

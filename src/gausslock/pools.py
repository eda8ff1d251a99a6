"""Worker processes that start a new interpreter, use one thread, and exit with their parent."""

import os
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager

import loky

from gausslock.errors import GaussLockError

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)


def is_distributed_launch() -> bool:
    """Whether this process is one of several that `accelerate launch` or torchrun started."""
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


@contextmanager
def create_process_pool(
    worker_count: int, error_hint: str, environment: Mapping[str, str] = {}
) -> Iterator[loky.ProcessPoolExecutor]:
    """`error_hint` is the remedy in the error that is raised if a worker dies."""
    # loky starts fresh interpreters that do not import the caller's main script. So workers
    # inherit neither PyTorch nor its OpenMP threads, and scripts need no `__main__` guard.
    pool = loky.ProcessPoolExecutor(
        worker_count,
        initializer=_exit_with_parent,
        initargs=(os.getpid(),),
        env={**SINGLE_THREAD_ENVIRONMENT, **environment},
    )
    is_finished = False
    try:
        yield pool
        is_finished = True
    except BrokenExecutor as error:
        raise GaussLockError(
            f"A worker process died, most often for lack of memory. {error_hint}"
        ) from error
    finally:
        pool.shutdown(kill_workers=not is_finished)


def _exit_with_parent(parent_id: int) -> None:
    """A parent that is killed cannot stop its workers, which would wait for jobs indefinitely."""

    def poll_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(0.1)
        os._exit(1)

    # On Windows the parent's id outlives it, and the direct parent may be a launcher.
    if os.name == "posix":
        threading.Thread(target=poll_parent, daemon=True).start()

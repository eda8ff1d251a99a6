"""Map a job over objects, in a process pool if the work is long enough."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Protocol

import loky

from gausslock.errors import InputError
from gausslock.pools import create_process_pool
from gausslock.progress import track_progress

# Workers take about a second to start, so less work than this stays in the calling process.
MIN_POOL_SECONDS = 4.0
# Enough to keep workers busy behind one slow object, in bounded memory.
PENDING_JOBS_PER_WORKER = 16


class Named(Protocol):
    @property
    def name(self) -> str: ...


@dataclass(frozen=True)
class Skipped:
    """An object that cannot be used, and why."""

    name: str
    cause: str

    def __str__(self) -> str:
        # File names may hold bytes that are not UTF-8, which standard output would refuse.
        return f"{self.name}: {self.cause}".encode(errors="backslashreplace").decode()


def map_objects[Item: Named, Result](
    title: str, job: Callable[[Item], Result], items: Sequence[Item]
) -> tuple[list[tuple[Item, Result]], list[Skipped]]:
    """The items that `job` could use, in order and with its results, and those it could not.

    Only an `InputError` skips an item. Anything else, such as a full disk, stops the work.
    """
    completed, skipped = [], []
    with track_progress(title, len(items)) as advance:
        for item, result in zip(
            items, _iterate_results(partial(_run_or_skip, job), items), strict=True
        ):
            if isinstance(result, Skipped):
                skipped.append(result)
            else:
                completed.append((item, result))
            advance(note=item.name)
    return completed, skipped


def _run_or_skip[Item: Named, Result](
    job: Callable[[Item], Result], item: Item
) -> Result | Skipped:
    try:
        return job(item)
    except InputError as error:
        return Skipped(item.name, str(error))


def _iterate_results[Item: Named, Result](
    job: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Run in this process, then in a pool if the remaining time exceeds `MIN_POOL_SECONDS`."""
    core_count = loky.cpu_count()
    start_time = time.monotonic()
    for index, item in enumerate(items):
        yield job(item)
        remaining_count = len(items) - index - 1
        if index == 0:
            # The first job includes imports and compilation, so it is not timed.
            start_time = time.monotonic()
            continue
        remaining_seconds = (time.monotonic() - start_time) / index * remaining_count
        if min(core_count, remaining_count) > 1 and remaining_seconds > MIN_POOL_SECONDS:
            yield from _map_in_pool(job, items[index + 1 :], min(core_count, remaining_count))
            return


def _map_in_pool[Item: Named, Result](
    job: Callable[[Item], Result], items: Sequence[Item], worker_count: int
) -> Iterator[Result]:
    error_hint = (
        "Finished objects are kept; run the same command again with fewer workers, as in "
        "LOKY_MAX_CPU_COUNT=1."
    )
    with create_process_pool(worker_count, error_hint) as pool:
        submitted = (pool.submit(job, item) for item in items)
        pending = deque(islice(submitted, worker_count * PENDING_JOBS_PER_WORKER))
        while pending:
            yield pending.popleft().result()
            pending.extend(islice(submitted, 1))

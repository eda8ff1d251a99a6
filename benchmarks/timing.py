"""Side-by-side time and peak memory, shared by the benchmarks."""

import os
import platform
import resource
import statistics
import time
from collections.abc import Callable, Mapping

import loky
import torch

from gausslock.devices import has_bfloat16, select_device

DEVICE = select_device(None)
WARMUP_REPEATS = 2

Candidate = Callable[[], Callable[[], object]]
"""Sets up, and returns the work to time."""


def describe_machine() -> str:
    name = torch.cuda.get_device_name(DEVICE) if DEVICE.type == "cuda" else platform.machine()
    precision = "with" if has_bfloat16(DEVICE) else "without"
    threads = torch.get_num_threads()
    return f"{name} {precision} bfloat16, {threads} threads, PyTorch {torch.__version__}"


def compare_candidates(
    title: str,
    candidates: Mapping[str, Candidate],
    repeats: int,
    item_count: int = 1,
    warmup_repeats: int = WARMUP_REPEATS,
) -> float:
    """Print each candidate's median time for one of `item_count` items, and return the first's.

    Each gets a fresh process, so that the peak memory is its own.
    """
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # As the command line does.
    seconds, cells = [], []
    for name, candidate in candidates.items():
        with loky.ProcessPoolExecutor(1) as process:
            median, peak = process.submit(
                _measure_candidate, candidate, warmup_repeats, repeats
            ).result()
        seconds.append(median / item_count)
        cells.append(f"{name} {seconds[-1]:.3f} s, {peak / 2**30:.2f} GiB")
    ratio = [f"{min(seconds[1:]) / seconds[0]:.1f}x"] if seconds[1:] else []
    print(f"{title}: {' | '.join(cells + ratio)}", flush=True)
    return seconds[0]


def _measure_candidate(
    candidate: Candidate, warmup_repeats: int, repeats: int
) -> tuple[float, int]:
    run_once, times = candidate(), []
    for _ in range(warmup_repeats + repeats):
        started = time.perf_counter()
        run_once()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    if DEVICE.type == "cuda":
        return statistics.median(times[warmup_repeats:]), torch.cuda.max_memory_allocated()
    unit = 1 if platform.system() == "Darwin" else 1024
    peak = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return statistics.median(times[warmup_repeats:]), peak

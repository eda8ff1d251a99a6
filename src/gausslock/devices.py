"""Device selection, and the capabilities and resource limits of a device."""

import os
import warnings
from contextlib import suppress
from pathlib import Path, PurePosixPath

import loky
import psutil
import torch

from gausslock.errors import InputError
from gausslock.progress import print_notice

CGROUP_ROOT, CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By controller name. Version 2 has a single hierarchy, whose name is empty.
MEMORY_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def select_device(name: str | None) -> torch.device:
    """`cuda` is the first GPU, or in a distributed launch the GPU of this process's rank."""
    if name == "cpu":
        return torch.device("cpu")
    gpu_count = torch.cuda.device_count()
    if gpu_count and (cause := _diagnose_cuda()):
        problem = (
            f"PyTorch cannot use this machine's GPU: {cause} Update the NVIDIA driver, or "
            "install a PyTorch build for its CUDA version."
        )
        if name:
            raise InputError(f"--device is {name}, but {problem}")
        print_notice(f"{problem} Using the CPU.")
        gpu_count = 0
    available = ["cpu", *(f"cuda:{index}" for index in range(gpu_count))]
    name = name or ("cuda" if gpu_count else "cpu")
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name
    if device not in available:
        raise InputError(f"There is no device {name!r} here. Use {' or '.join(available)}.")
    return torch.device(device)


def _diagnose_cuda() -> str | None:
    """Return why CUDA cannot start. `device_count` asks NVML, which works with any driver."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        if torch.cuda.is_available():
            return None
    return str(caught[0].message) if caught else "CUDA failed to initialise."


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 in hardware. Emulation is slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def get_usable_memory_bytes(device: torch.device) -> int:
    """On a GPU, exclude what other processes hold. For the CPU, a container's limit applies."""
    if device.type == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info(device)
        return free_bytes + torch.cuda.memory_reserved(device)
    return min([psutil.virtual_memory().total, *_read_cgroup_memory_limits()])


def _read_cgroup_memory_limits() -> list[int]:
    """Return the limits of this process's control group and of its ancestors."""
    limits = []
    for line in CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else []:
        _, controller, group_name = line.split(":", 2)
        if file_name := MEMORY_LIMIT_FILES.get(controller):
            group = PurePosixPath(group_name.lstrip("/"))
            for ancestor in group, *group.parents:
                # A container mounts only part of the hierarchy, and no limit is written as "max".
                with suppress(OSError, ValueError):
                    limits.append(
                        int((CGROUP_ROOT / controller / ancestor / file_name).read_text())
                    )
    return limits


def limit_thread_count() -> None:
    """Cap PyTorch's thread count, which defaults to the host's cores, at the CPU quota."""
    if "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > loky.cpu_count():
        torch.set_num_threads(loky.cpu_count())

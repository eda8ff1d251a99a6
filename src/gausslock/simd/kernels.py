"""Compile a kernel, and run it on as many threads as PyTorch uses."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import torch
from torch import Tensor

compile_kernel = numba.njit(cache=True, nogil=True, error_model="numpy")
compile_inline = numba.njit(inline="always", error_model="numpy")


def launch_kernel(kernel: Callable[..., None], job_count: int, *arguments: Any) -> None:
    """Call `kernel(thread_index, thread_count, *arguments)` on each thread, tensors as arrays."""
    arrays = [
        _convert_to_array(value) if isinstance(value, Tensor) else value for value in arguments
    ]
    thread_count = min(torch.get_num_threads(), job_count)
    pool = _get_thread_pool(os.getpid(), thread_count)
    futures = [
        pool.submit(kernel, thread_index, thread_count, *arrays)
        for thread_index in range(1, thread_count)
    ]
    kernel(0, thread_count, *arrays)
    for future in futures:
        future.result()


def _convert_to_array(tensor: Tensor) -> Any:
    """NumPy has no bfloat16, so that dtype is viewed as int16, which `load_vector` decodes."""
    tensor = tensor.detach()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


@cache
def _get_thread_pool(process_id: int, thread_count: int) -> ThreadPoolExecutor:
    """Cached by `process_id`, because a forked process inherits no threads."""
    return ThreadPoolExecutor(thread_count)

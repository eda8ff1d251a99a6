import warnings
from contextlib import contextmanager

import psutil
import pytest
import torch

from gausslock import InputError, devices


@pytest.fixture
def outdated_driver(monkeypatch):
    def report_unavailable():
        warnings.warn("The NVIDIA driver on your system is too old.", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", report_unavailable)


def test_outdated_driver_selects_cpu_with_notice(outdated_driver, capsys):
    assert devices.select_device(None) == torch.device("cpu")
    assert "driver on your system is too old" in capsys.readouterr().err


def test_outdated_driver_rejects_explicit_cuda_device(outdated_driver):
    with pytest.raises(InputError, match=r"too old.*Update the NVIDIA driver"):
        devices.select_device("cuda")


def test_working_gpu_is_selected_by_local_rank(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert devices.select_device(None) == torch.device("cuda:1")
    with pytest.raises(InputError, match="Use cpu or cuda:0 or cuda:1"):
        devices.select_device("cuda:2")


def test_bfloat16_support_is_queried_on_the_given_gpu(monkeypatch):
    current_indices = [0]

    @contextmanager
    def switch_device(device):
        current_indices.append(device.index)
        yield
        current_indices.pop()

    monkeypatch.setattr(torch.cuda, "device", switch_device)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: current_indices[-1] == 1)
    assert [devices.has_bfloat16(torch.device("cuda", index)) for index in (0, 1)] == [False, True]


@pytest.mark.parametrize(
    ("membership", "files", "expected_bytes"),
    [
        ("0::/", {"memory.max": "4096\n"}, 4096),
        ("0::/job/step", {"job/memory.max": "4096\n", "job/step/memory.max": "max\n"}, 4096),
        ("4:memory:/docker/abc\n1:cpu:/", {"memory/memory.limit_in_bytes": "8192\n"}, 8192),
        ("0::/", {"memory.max": "max\n"}, psutil.virtual_memory().total),
    ],
    ids=["docker", "slurm", "cgroup-v1", "unlimited"],
)
def test_cpu_memory_respects_cgroup_limit(tmp_path, monkeypatch, membership, files, expected_bytes):
    for name, content in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(devices, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(devices, "CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    assert devices.get_usable_memory_bytes(torch.device("cpu")) == expected_bytes


def test_gpu_memory_excludes_other_processes(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (5, 80))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 2)
    assert devices.get_usable_memory_bytes(torch.device("cuda", 0)) == 7


@pytest.mark.parametrize(("variable", "expected_calls"), [(None, [1]), ("64", [])])
def test_thread_count_respects_cpu_quota_unless_set(monkeypatch, variable, expected_calls):
    calls = []
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if variable:
        monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", calls.append)
    devices.limit_thread_count()
    assert calls == expected_calls

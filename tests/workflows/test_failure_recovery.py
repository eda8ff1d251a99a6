import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import torch

import gausslock
from gausslock.cli.main import main
from gausslock.errors import DivergedError, StorageError
from gausslock.storage.runs import open_run_directory
from gausslock.training import resumable

resource = pytest.importorskip("resource", reason="needs POSIX signals and limits")

# The command line, saving after every step instead of every ten seconds.
FREQUENT_SAVE_SCRIPT = """
import sys
from gausslock.training import resumable
from gausslock.cli.main import main
resumable.MIN_SAVE_INTERVAL_SECONDS, resumable.MAX_SAVE_TIME_FRACTION = 0, 1e9
main(sys.argv[1:])
"""
DATA_FLAGS = "--source procedural:source:8 --target procedural:shoe:8 --save-failed"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("GAUSSLOCK_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@contextmanager
def limit_file_size(size):
    """No file can grow past `size`, so writing fails part of the way through."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    "command",
    [
        "train --preset micro --data procedural:box:6",
        "finetune MICRO --data procedural:box:6 --learning-rate 1e-3",
        f"lock MICRO {DATA_FLAGS}",
        f"lock MICRO {DATA_FLAGS} --method paper",
    ],
)
def test_killed_run_resumes_to_the_same_weights(command, micro, home, tmp_path, capsys):
    arguments = [
        *(str(micro) if w == "MICRO" else w for w in command.split()),
        "--steps",
        "30",
        "--out",
    ]
    main([*arguments, "whole/m.safetensors"])
    with subprocess.Popen(
        [sys.executable, "-c", FREQUENT_SAVE_SCRIPT, *arguments, "parts/m.safetensors"]
    ) as child:
        while child.poll() is None and not any(home.glob("private/runs/**/*.state.pt")):
            time.sleep(0.01)
        time.sleep(0.15)
        child.kill()
    assert child.returncode == -signal.SIGKILL
    assert not (tmp_path / "parts").exists()

    assert main([*arguments, "parts/m.safetensors", "--batch-size", "3"]) == 2
    assert "other settings (batch_size)" in capsys.readouterr().err
    main([*arguments, "parts/m.safetensors"])
    assert "resuming after step" in capsys.readouterr().err
    ((whole,), (parts,)) = ((tmp_path / name).iterdir() for name in ("whole", "parts"))
    assert whole.read_bytes() == parts.read_bytes()
    assert not any(home.glob("private/runs/*/*"))
    first_log, second_log = (path.read_text() for path in home.glob("private/logs/*"))
    assert first_log == second_log


@pytest.mark.parametrize("name", ["m.safetensors", "m.pth"])
def test_full_disk_keeps_previous_output(micro, tmp_path, name):
    (tmp_path / name).write_text("the old model")
    model = gausslock.load_model(micro)
    with limit_file_size(50_000), pytest.raises(StorageError, match=f"Cannot write .*{name}"):
        model.save(tmp_path / name)
    assert os.listdir(tmp_path) == [name]
    assert (tmp_path / name).read_text() == "the old model"


def test_full_disk_keeps_last_checkpoint(micro, home, monkeypatch):
    options = {"data": "procedural:box:2", "mode": "full", "steps": 4}
    whole = gausslock.finetune(micro, out="whole.safetensors", **options).path
    monkeypatch.setattr(resumable, "MIN_SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(resumable, "MAX_SAVE_TIME_FRACTION", 1e9)
    write = resumable.write_torch

    def write_until_full(path, state):
        with limit_file_size(10**9 if state["completed_steps"] < 3 else 50_000):
            write(path, state)

    with monkeypatch.context() as patch:
        patch.setattr(resumable, "write_torch", write_until_full)
        with pytest.raises(StorageError, match="too large"):
            gausslock.finetune(micro, out="m.safetensors", **options)
    (state,) = home.glob("private/runs/**/*.state.pt")
    assert torch.load(state)["completed_steps"] == 2
    resumed = gausslock.finetune(micro, out="m.safetensors", **options).path
    assert resumed.read_bytes() == whole.read_bytes()


def test_divergence_stops_with_a_finite_state(micro, home, tmp_path):
    options = {"data": "procedural:box:2", "mode": "full", "steps": 9, "out": "m.safetensors"}
    with pytest.raises(DivergedError, match="last good state"):
        gausslock.finetune(micro, learning_rate=1e30, **options)
    assert not (tmp_path / "m.safetensors").exists()
    (state,) = home.glob("private/runs/**/*.state.pt")
    assert all(tensor.isfinite().all() for tensor in torch.load(state)["parameters"].values())
    assert gausslock.finetune(micro, restart=True, **options).path.exists()


def test_weights_too_large_for_their_dtype_are_not_saved(tmp_path):
    model = gausslock.load_model("builtin")
    model.conv.bias.data[0] = 1e5
    with pytest.raises(DivergedError, match=r"conv\.bias"):
        model.save(tmp_path / "m.safetensors")
    assert not os.listdir(tmp_path)


def test_two_runs_cannot_write_one_output(micro, tmp_path):
    with (
        open_run_directory(tmp_path / "m", {}, restart=False),
        pytest.raises(gausslock.InputError, match="Another process"),
    ):
        gausslock.finetune(micro, data="procedural:box:2", mode="full", out="m", restart=True)


def test_mesh_in_input_directory_is_not_replaced(micro, tmp_path):
    import trimesh

    (tmp_path / "scan").mkdir()
    before = trimesh.creation.box().export(tmp_path / "scan/box.ply")
    with pytest.raises(gausslock.InputError, match="is an input"):
        gausslock.generate(micro, ["scan"], out="scan/box.ply", overwrite=True)
    assert (tmp_path / "scan/box.ply").read_bytes() == before

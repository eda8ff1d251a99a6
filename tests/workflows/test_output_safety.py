"""No command replaces an input or another program's file, or publishes unlocked weights."""

import copy
import errno
import shutil
from pathlib import Path

import pytest
import torch
import trimesh
from safetensors.torch import load_file
from small_suite import SMALL_SUITE
from toy import Voxels

import gausslock
from gausslock.cli.main import main
from gausslock.errors import DamagedFileError, StorageError
from gausslock.experiments.workers import processes
from gausslock.storage import atomic
from gausslock.training.loop import Trainer

DATA = "--source procedural:source:8 --target procedural:shoe:8"
LOCK_OPTIONS = {
    "source": "procedural:source:8",
    "target": "procedural:shoe:8",
    "method": "paper",
    "steps": 5,
    "learning_rate": 1e-3,
    "save_failed": True,
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, micro):
    monkeypatch.setenv("GAUSSLOCK_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    shutil.copy(micro, "micro.safetensors")
    return tmp_path / "home"


def call_after_each_step(monkeypatch, callback):
    run_step = Trainer.run_step
    monkeypatch.setattr(Trainer, "run_step", lambda self: (run_step(self), callback())[0])


def write_failed_lock(model, name):
    with pytest.raises(gausslock.LockFailedError) as caught:
        gausslock.lock(model, out=f"{name}.safetensors", **LOCK_OPTIONS)
    return caught.value.result.path


def zero_middle_bytes(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 1024] = bytes(1024)
    path.write_bytes(content)


def test_locked_file_has_no_unlocked_moving_average():
    torch.manual_seed(0)
    model = Voxels(8)
    model.ema = copy.deepcopy(model.head)
    weights = load_file(write_failed_lock(model, "locked"))
    assert not weights["head.2.weight"].equal(model.head[2].weight)
    for key in model.head.state_dict():
        assert weights[f"ema.{key}"].equal(weights[f"head.{key}"])


@pytest.mark.parametrize(
    "command",
    [
        "finetune micro.safetensors --data things",
        "train --preset micro --data things",
        "lock micro.safetensors --source things --target procedural:shoe:8",
    ],
)
def test_mesh_in_data_directory_is_not_replaced(command, capsys):
    Path("things").mkdir()
    content = trimesh.creation.box().export("things/bowl.glb")
    assert main(f"{command} --out things/bowl.glb --overwrite".split()) == 2
    assert "may be an input" in capsys.readouterr().err
    assert Path("things/bowl.glb").read_bytes() == content


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate ~model.safetensors --data procedural:box:1", "does not exist"),
        (f"lock micro.safetensors {DATA} --out .", "is a directory"),
        (f"lock micro.safetensors {DATA} --out m --learning-rate 1e300", "--learning-rate is"),
        (f"lock ~/micro.safetensors {DATA} --out micro.safetensors --overwrite", "is an input"),
    ],
)
def test_invalid_argument_exits_with_status_2(command, message, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "name", "final_status"),
    [
        ("finetune micro.safetensors --data procedural:box:2 --out m.pt", "m.pt", 0),
        (
            f"lock micro.safetensors {DATA} --method paper --save-failed --out m.pt",
            "m.failed.pt",
            3,
        ),
    ],
)
def test_file_created_during_run_is_kept_and_no_step_is_lost(
    command, name, final_status, monkeypatch, capsys
):
    arguments = [*command.split(), "--steps", "2"]
    call_after_each_step(monkeypatch, lambda: Path(name).write_text("another program's"))
    assert main(arguments) == 2
    assert "was created during this run" in capsys.readouterr().err
    assert Path(name).read_text() == "another program's"
    Path(name).unlink()
    assert main(arguments) == final_status  # A repeated step would create the file again.
    assert gausslock.load_model(name).rig.input_size == 16


def test_damaged_resume_state_is_named(home, monkeypatch):
    options = {"data": "procedural:box:2", "mode": "full", "steps": 1, "out": "m.pt"}
    with monkeypatch.context() as patch:
        call_after_each_step(patch, Path("m.pt").touch)
        with pytest.raises(StorageError):
            gausslock.finetune("micro.safetensors", **options)
    (state_path,) = home.glob("private/runs/**/*.pt")
    zero_middle_bytes(state_path)
    with pytest.raises(DamagedFileError, match=f"{state_path.name} is damaged"):
        gausslock.finetune("micro.safetensors", overwrite=True, **options)


def test_damaged_teacher_file_does_not_change_lock(home):
    expected = write_failed_lock("micro.safetensors", "first").read_bytes()
    paths = list(home.glob("cache/teacher/*/*"))
    assert paths
    for path in paths:
        zero_middle_bytes(path)
    assert write_failed_lock("micro.safetensors", "second").read_bytes() == expected


def test_deleting_cache_during_every_write_does_not_change_lock(home, monkeypatch):
    expected = write_failed_lock("micro.safetensors", "first").read_bytes()
    replace_file, deleted_kinds = atomic._replace_file, set()

    def delete_cache_and_replace(source, destination):
        if destination.is_relative_to(home / "cache"):
            deleted_kinds.add(destination.relative_to(home / "cache").parts[0])
            shutil.rmtree(home / "cache")
        replace_file(source, destination)

    shutil.rmtree(home / "cache")
    monkeypatch.setattr(atomic, "_replace_file", delete_cache_and_replace)
    assert write_failed_lock("micro.safetensors", "second").read_bytes() == expected
    assert deleted_kinds == {"views", "teacher"}


def test_full_disk_while_starting_workers_exits_with_status_2(monkeypatch, capsys):
    def fail_to_create_directory(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(processes, "TemporaryDirectory", fail_to_create_directory)
    command = "audit builtin --original builtin --out audit --suite quick --workers 2"
    data = "--source procedural:source:12 --target procedural:shoe:20"
    assert main(f"{command} {data}".split()) == 2
    assert "No space left on device. Free some space" in capsys.readouterr().err


@pytest.mark.parametrize(("flags", "expected_status"), [("--save-failed", 3), ("--seed -1", 2)])
def test_launcher_preserves_exit_status(flags, expected_status, capfd):
    command = f"lock micro.safetensors {DATA} --method paper --steps 1 --device cpu --out m.pt"
    assert main(f"--processes 2 {command} {flags}".split()) == expected_status
    assert Path("m.failed.pt").exists() == (expected_status == 3)
    assert ("in 2 processes" in capfd.readouterr().err) == (expected_status == 3)


def test_report_created_during_audit_is_kept(monkeypatch):
    Path("audit").mkdir()
    call_after_each_step(monkeypatch, lambda: Path("audit/report.html").write_text("another's"))
    options = {"source": "procedural:source:10", "target": "procedural:shoe:15", "workers": 1}
    original, locked = Voxels(), Voxels()
    locked.head[2].bias.data[0] -= 20
    options |= {"original": original, "out": "audit", "suite": SMALL_SUITE}
    with pytest.raises(StorageError, match=r"report\.html was created during this run"):
        gausslock.audit(locked, **options)
    assert {path.name: path.read_text() for path in Path("audit").iterdir()} == {
        "report.html": "another's"
    }

import errno
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from gausslock.errors import InputError, StorageError
from gausslock.storage.atomic import check_output, write_atomically, write_text

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and file modes")

INTERRUPTED_WRITE_SCRIPT = """
import pathlib, signal, sys
from gausslock.storage.atomic import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as staged_path:
    staged_path.write_text("new weights")
    staged_path.with_name(".tmp-of-a-library").write_text("new weights")
    signal.raise_signal(int(sys.argv[2]))
"""


def interrupt_write(path, signal_number):
    command = [sys.executable, "-c", INTERRUPTED_WRITE_SCRIPT, path, str(int(signal_number))]
    assert subprocess.run(command).returncode == -signal_number


def test_sigterm_during_write_leaves_only_previous_file(tmp_path):
    (tmp_path / "model").write_text("old weights")
    interrupt_write(tmp_path / "model", signal.SIGTERM)
    assert os.listdir(tmp_path) == ["model"]
    assert (tmp_path / "model").read_text() == "old weights"


def test_rerun_removes_files_staged_before_sigkill(tmp_path):
    interrupt_write(tmp_path / "model", signal.SIGKILL)
    (directory,) = tmp_path.iterdir()
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    (tmp_path / f".{'a' * 32}.partial").write_text("staged by 0.2.0")
    (tmp_path / ".notes.partial").write_text("the user's file")
    check_output(tmp_path / "model", overwrite=False)
    assert os.listdir(tmp_path) == [".notes.partial"]


def test_cleanup_keeps_files_of_live_writer(tmp_path):
    with write_atomically(tmp_path / "first") as staged_path:
        staged_path.write_text("content")
        check_output(tmp_path / "second", overwrite=False)
    assert (tmp_path / "first").read_text() == "content"
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_file_created_during_write_is_not_replaced(tmp_path, monkeypatch, has_hard_links):
    def reject_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    def write_exclusively(path, concurrent_path):
        with write_atomically(path, overwrite=False) as staged_path:
            write_text(staged_path, "output")
            concurrent_path.write_text("concurrent")

    if not has_hard_links:
        monkeypatch.setattr(Path, "hardlink_to", reject_link)
    write_exclusively(tmp_path / "a", tmp_path / "b")
    with pytest.raises(StorageError, match="c was created during this run"):
        write_exclusively(tmp_path / "c", tmp_path / "c")
    contents = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert contents == {"a": "output", "b": "concurrent", "c": "concurrent"}


def test_files_written_beside_staged_path_are_moved(tmp_path):
    with write_atomically(tmp_path / "model.npz") as staged_path:
        staged_path.write_text("weights")
        staged_path.with_suffix(".json").write_text("config")
    assert sorted(os.listdir(tmp_path)) == ["model.json", "model.npz"]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_replaced_file_keeps_its_mode(tmp_path, mode):
    (path := tmp_path / "model").touch()
    path.chmod(mode)
    write_text(path, "new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_input_given_with_tilde_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "box.ply").touch()
    with pytest.raises(InputError, match="is an input"):
        check_output(tmp_path / "box.ply", overwrite=True, inputs=["~nobody.ply", "~/box.ply"])


def test_special_file_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        check_output(tmp_path / "pipe", overwrite=True)


def test_conflict_on_one_file_publishes_none_of_the_set(tmp_path):
    def write_report():
        with write_atomically(tmp_path / "audit.json", overwrite=False) as staged_path:
            staged_path.write_text("output")
            staged_path.with_name("report.html").write_text("output")

    (tmp_path / "audit.json").write_text("concurrent")
    with pytest.raises(StorageError, match="was created during this run"):
        write_report()
    assert os.listdir(tmp_path) == ["audit.json"]

import os
import shutil
import stat

import pytest

from gausslock.errors import StorageError
from gausslock.storage.atomic import write_text
from gausslock.storage.home import get_cache_directory, get_private_directory

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes")


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    ("name", "get_directory"), [("cache", get_cache_directory), ("private", get_private_directory)]
)
def test_root_is_private(tmp_path, monkeypatch, name, get_directory, exists):
    monkeypatch.setenv("GAUSSLOCK_HOME", str(tmp_path))
    if exists:
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(0o755)
    assert get_directory("views") == tmp_path / name / "views"
    assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o700


def test_cache_deleted_during_run_is_recreated_as_private(tmp_path, monkeypatch):
    monkeypatch.setenv("GAUSSLOCK_HOME", str(tmp_path))
    directory = get_cache_directory("views")
    shutil.rmtree(tmp_path / "cache")
    write_text(directory / "entry", "views")
    assert stat.S_IMODE((tmp_path / "cache").stat().st_mode) == 0o700


def test_tilde_in_home_variable_is_expanded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("GAUSSLOCK_HOME", "~/gl")
    assert get_private_directory("records") == tmp_path / "user/gl/private/records"


def test_unusable_home_error_names_the_variable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GAUSSLOCK_HOME", str(tmp_path / "file"))
    with pytest.raises(StorageError, match="Set GAUSSLOCK_HOME"):
        get_cache_directory("views")

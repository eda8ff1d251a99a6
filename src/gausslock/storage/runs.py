"""The private state of a run in progress, so that the same command resumes it after a kill."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from gausslock.errors import DamagedFileError, InputError, StorageError
from gausslock.storage.atomic import check_writable, write_json
from gausslock.storage.hashing import hash_values
from gausslock.storage.home import get_private_directory

FORMAT = 1


@contextmanager
def open_run_directory(
    out: Path, settings: Mapping[str, object], *, restart: bool
) -> Iterator[Path]:
    """Lock and yield the directory of the run that writes `out`. It is removed on success."""
    directory = get_private_directory("runs") / hash_values(str(out.resolve()))[:24]
    settings_path = directory / "settings.json"
    with _acquire_directory_lock(directory, str(out)):
        current_settings = json.loads(json.dumps({"format": FORMAT, **settings}))
        has_state = any(path.is_file() and path != settings_path for path in directory.rglob("*"))
        if has_state and not restart:
            _check_settings_unchanged(settings_path, current_settings, out)
        else:
            shutil.rmtree(directory)
            write_json(settings_path, current_settings)
        yield directory
        shutil.rmtree(directory)


@contextmanager
def open_persistent_directory(kind: str, *identity: object) -> Iterator[Path]:
    """Lock and yield a private directory for results that later commands reuse."""
    directory = get_private_directory(kind) / hash_values(FORMAT, *identity)[:24]
    with _acquire_directory_lock(directory, str(directory)):
        yield directory


@contextmanager
def _acquire_directory_lock(directory: Path, description: str) -> Iterator[None]:
    check_writable(directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory.with_suffix(".lock")).acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"Another process is already working on {description}.") from error
    except OSError as error:
        raise StorageError(
            f"Cannot create {directory}: {error.strerror}. Free some space, or set GAUSSLOCK_HOME."
        ) from error
    with lock:
        yield


def _check_settings_unchanged(path: Path, settings: dict[str, object], out: Path) -> None:
    try:
        saved = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise DamagedFileError(
            f"{path} is damaged, so the unfinished run for {out} cannot resume. Pass --restart."
        ) from error
    if changed_keys := [key for key in settings | saved if settings.get(key) != saved.get(key)]:
        raise InputError(
            f"An unfinished run for {out} had other settings ({', '.join(changed_keys)}). Repeat "
            "its command to resume it, choose another output, or pass --restart to discard it."
        )

"""Directories that `prepare` and `download` fill over a long time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from gausslock.errors import InputError, StorageError


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert `OSError` to `StorageError`, so that a full disk is not blamed on one object."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write {path}: {error.strerror or error}. Finished objects are kept; "
            "free some space, then run the same command again."
        ) from error


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and lock it exclusively. The lock is released if the process dies."""
    lock = filelock.FileLock(directory / ".gausslock.lock", blocking=False)
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another run is writing in {directory}. Wait for it, or choose another output."
            ) from None
    try:
        yield
    finally:
        lock.release()

"""Hidden directories that hold a file while it is written, and their removal after a failure."""

import re
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from gausslock.storage.home import OWNER_ONLY_MODE

STAGING_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
LOCK_NAME = ".staging.lock"


def is_staging_directory(path: Path) -> bool:
    return STAGING_NAME.fullmatch(path.name) is not None


def list_staged_files(directory: Path) -> list[Path]:
    return [path for path in directory.iterdir() if path.name != LOCK_NAME]


@contextmanager
def open_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a private directory in `parent` that is removed on exit and on SIGTERM.

    A directory, unlike a file, also contains the temporary files that libraries create.
    """
    directory = parent / f".{uuid.uuid4().hex}.partial"
    with _remove_on_sigterm(directory):
        try:
            directory.mkdir(mode=OWNER_ONLY_MODE)
            with FileLock(directory / LOCK_NAME):
                yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


def remove_abandoned_files(parent: Path) -> None:
    """Remove what killed processes staged in `parent`. A live writer holds its directory's lock."""
    for path in filter(is_staging_directory, parent.glob(".*.partial")):
        # The lock's timeout is an OSError, as is denied access to another user's directory.
        with suppress(OSError):
            if path.is_file():
                path.unlink()
            elif list_staged_files(path):  # A writer takes the lock before it creates a file.
                FileLock(path / LOCK_NAME).acquire(timeout=0).lock.release()
                shutil.rmtree(path)


@contextmanager
def _remove_on_sigterm(directory: Path) -> Iterator[None]:
    """By default SIGTERM runs no `finally` block. An application's own handler is left in place."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def remove_and_terminate(*_: object) -> None:
        shutil.rmtree(directory, ignore_errors=True)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM)  # A container's PID 1 ignores the default action.

    signal.signal(signal.SIGTERM, remove_and_terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

"""Atomic file writes, and validation of output paths."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gausslock.errors import InputError, StorageError
from gausslock.storage.home import create_directory, is_in_cache
from gausslock.storage.paths import expand_path
from gausslock.storage.staging import (
    is_staging_directory,
    list_staged_files,
    open_staging_directory,
    remove_abandoned_files,
)


@contextmanager
def write_atomically(path: Path, *, durable: bool = True, overwrite: bool = True) -> Iterator[Path]:
    """Yield a staged path to write to, and move the file to `path` once the block succeeds.

    Files written beside the staged path are moved first. `durable` calls `fsync` first. A replaced
    file keeps its mode. With `overwrite=False`, an existing `path` is a `StorageError`.
    """
    if is_staging_directory(path.parent):  # An enclosing call moves the file.
        yield path
        return
    is_staged = False
    try:
        create_directory(path.parent)
        with open_staging_directory(path.parent) as directory:
            is_staged = True
            yield directory / path.name
            others = [file for file in list_staged_files(directory) if file.name != path.name]
            files = [*others, directory / path.name]
            if not overwrite:
                for file in files:  # Fail before the first move, so that no set is half published.
                    _check_absent(path.with_name(file.name))
            for file in files:
                if durable and file.is_file():
                    with file.open("rb+") as stream:
                        os.fsync(stream.fileno())
                (_replace_file if overwrite else _move_exclusively)(file, path.with_name(file.name))
    except OSError as error:
        if is_staged and isinstance(error, FileNotFoundError) and is_in_cache(path):
            return  # The user deleted the cache during the write. Its readers rebuild the file.
        raise StorageError(
            f"Cannot write {path}: {error.strerror or error}. Earlier files are intact; "
            "free some space or choose another output, then run the same command again."
        ) from error


def _replace_file(source: Path, destination: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.copymode(destination, source)
    source.replace(destination)


def _move_exclusively(source: Path, destination: Path) -> None:
    try:
        destination.hardlink_to(source)  # Unlike a rename, this fails if the name exists.
    except OSError:
        _check_absent(destination)
        source.replace(destination)  # The file system has no hard links.


def _check_absent(path: Path) -> None:
    if path.exists():
        raise StorageError(
            f"{path} was created during this run, and was not replaced. Move it or pass "
            "--overwrite, then run the same command again."
        )


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as staged_path:
        staged_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def check_output(path: Path, *, overwrite: bool, inputs: Iterable[str | Path] = ()) -> None:
    """Reject an output file that is one of `inputs`, exists or cannot be written."""
    if os.path.isdir(path):
        raise InputError(f"{path} is a directory. Give the name of a file to write.")
    if os.path.exists(path):
        if any(
            os.path.exists(other) and path.samefile(other) for other in map(expand_path, inputs)
        ):
            raise InputError(f"{path} is an input of this command. Choose another output.")
        if not path.is_file():
            raise InputError(f"{path} is not a regular file. Choose another output.")
        if not overwrite:
            raise InputError(f"{path} exists. Pass --overwrite, or choose another output.")
    check_writable(path.parent)


def check_writable(directory: Path) -> None:
    """Reject a `directory` that cannot be created or written, and remove its abandoned files."""
    absolute = directory.absolute()
    try:
        existing_ancestor = next(path for path in (absolute, *absolute.parents) if path.exists())
        tempfile.TemporaryFile(dir=existing_ancestor).close()
    except OSError as error:
        raise InputError(
            f"Cannot write in {directory}: {error.strerror}. Choose another output."
        ) from error
    remove_abandoned_files(directory)

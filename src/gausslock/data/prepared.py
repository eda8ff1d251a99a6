"""Write objects as directories of prepared views. `posed.transforms` reads them back.

Only the views that a directory's `transforms.json` lists are ever replaced or deleted.
"""

import json
import math
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from gausslock.data.cache import get_views_key
from gausslock.data.listing import ListingEntry
from gausslock.errors import InputError
from gausslock.readers.posed import transforms
from gausslock.readers.posed.files import read_json
from gausslock.readers.posed.images import is_intact_png
from gausslock.storage.directories import lock_directory, translate_write_errors
from gausslock.types.views import Framing, Views

# Hidden, so that no search takes a half-written directory for an object.
STAGING_DIRECTORY = ".gausslock-partial"
VIEW_NAME = re.compile(r"\d{3}\.png")
# Pillow's default of 6 takes longer than the rendering, and saves little space.
PNG_COMPRESSION = 2
# Leaves space for a suffix within the 255 bytes that file systems allow.
MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class PreparedObject:
    """A directory that `prepare` wrote."""

    directory: Path
    record: dict[str, Any]
    view_names: tuple[str, ...]


def sanitize_name(name: str) -> str:
    """Replace what some file system forbids in a directory name."""
    safe = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', "_", name)
    return safe.encode(errors="replace")[:MAX_NAME_BYTES].decode(errors="ignore")


def get_directory_name(entry: ListingEntry) -> str:
    safe = sanitize_name(entry.name)
    return safe if safe == entry.name else f"{safe}-{entry.asset.identity[:8]}"


def read_prepared(directory: Path) -> PreparedObject | None:
    """None unless `prepare` wrote `directory` and its `transforms.json` is intact."""
    try:
        document = read_json(directory / transforms.FILE_NAME)
        if directory.is_symlink() or not (record := transforms.get_prepared_record(document)):
            return None
        names = (frame["file_path"] for frame in document["frames"])
        return PreparedObject(directory, record, tuple(filter(VIEW_NAME.fullmatch, names)))
    except OSError, InputError, KeyError, TypeError:
        return None


def list_prepared(output_directory: Path) -> list[PreparedObject]:
    return list(filter(None, map(read_prepared, sorted(output_directory.iterdir()))))


def needs_writing(
    entry: ListingEntry, framing: Framing, output_directory: Path, *, overwrite: bool
) -> bool:
    """False if the object is there, intact. Refuses to replace what must not be replaced."""
    directory = output_directory / get_directory_name(entry)
    if not os.path.lexists(directory):
        return True
    if not (prepared := read_prepared(directory)):
        raise InputError(
            f"{directory} was not written by `prepare`, or its {transforms.FILE_NAME} is damaged, "
            "so it is never replaced. Move it, or choose another output."
        )
    if prepared.record.get(transforms.INCOMPLETE_KEY):
        return True
    if prepared.record.get("views") == get_views_key(entry.asset, framing):
        if not all(is_intact_png(directory / name) for name in prepared.view_names):
            return True
        return overwrite and prepared.record["labels"] != list(entry.labels)
    if not overwrite:
        raise InputError(
            f"{directory} was prepared from another file, with other settings or by another "
            "version. Pass --overwrite, or choose another output."
        )
    return True


@contextmanager
def open_staging_directory(output_directory: Path) -> Iterator[None]:
    """Lock `output_directory`, and delete what this or a killed run left half written."""
    with lock_directory(output_directory):
        shutil.rmtree(output_directory / STAGING_DIRECTORY, ignore_errors=True)
        try:
            yield
        finally:
            shutil.rmtree(output_directory / STAGING_DIRECTORY, ignore_errors=True)


def write_prepared(framing: Framing, output_directory: Path, entry: ListingEntry) -> None:
    """A new directory appears atomically. An existing one is updated file by file."""
    views = entry.asset.create_views(framing)
    names = [f"{index:03d}.png" for index in range(len(views.rgba))]
    directory = output_directory / get_directory_name(entry)
    with translate_write_errors(directory):
        staged = _create_staged_directory(output_directory)
        for name, rgba in zip(names, views.rgba, strict=True):
            Image.fromarray(rgba).save(staged / name, compress_level=PNG_COMPRESSION)
        _write_document(
            staged / transforms.FILE_NAME, _build_document(entry, framing, views, names)
        )
        if previous := read_prepared(directory):
            _replace_files(previous, staged, names)
        else:
            staged.rename(directory)


def delete_prepared(prepared: PreparedObject) -> None:
    """Delete the views, and the directory too unless it holds other files."""
    with translate_write_errors(prepared.directory):
        _mark_incomplete(prepared, prepared.view_names)
        for name in (*prepared.view_names, transforms.FILE_NAME):
            (prepared.directory / name).unlink(missing_ok=True)
    with suppress(OSError):
        prepared.directory.rmdir()


def _replace_files(previous: PreparedObject, staged: Path, names: list[str]) -> None:
    directory = previous.directory
    for name in set(names) - set(previous.view_names):
        if os.path.lexists(directory / name):
            raise InputError(f"{directory / name} was not written by `prepare`. Move it.")
    _mark_incomplete(previous, tuple(sorted({*previous.view_names, *names})))
    for name in set(previous.view_names) - set(names):
        (directory / name).unlink(missing_ok=True)
    for name in (*names, transforms.FILE_NAME):
        (staged / name).replace(directory / name)
    staged.rmdir()


def _mark_incomplete(prepared: PreparedObject, view_names: tuple[str, ...]) -> None:
    """If this run is killed, readers refuse the directory, and the next run owns `view_names`."""
    staged = _create_staged_directory(prepared.directory.parent) / transforms.FILE_NAME
    record = prepared.record | {transforms.INCOMPLETE_KEY: True}
    frames = [{"file_path": name} for name in view_names]
    _write_document(staged, {"frames": frames, transforms.RECORD_KEY: record})
    staged.replace(prepared.directory / transforms.FILE_NAME)
    staged.parent.rmdir()


def _create_staged_directory(output_directory: Path) -> Path:
    staged = output_directory / STAGING_DIRECTORY / uuid.uuid4().hex
    staged.mkdir(parents=True)
    return staged


def _write_document(path: Path, document: dict[str, Any]) -> None:
    """Synced, since a lost view can be detected and rendered again only if this file survives."""
    with path.open("w") as file:
        file.write(json.dumps(document, indent=1) + "\n")
        file.flush()
        os.fsync(file.fileno())


def _build_document(
    entry: ListingEntry, framing: Framing, views: Views, names: list[str]
) -> dict[str, Any]:
    document: dict[str, Any] = {
        "camera_angle_x": math.radians(framing.fov_degrees),
        "frames": [
            {"file_path": name, "transform_matrix": pose.tolist()}
            for name, pose in zip(names, views.camera_to_world, strict=True)
        ],
    }
    rings = views.rings.tolist()
    document[transforms.RECORD_KEY] = {
        "format": transforms.FORMAT_VERSION,
        "identity": entry.asset.identity,
        "labels": entry.labels,
        "rings": rings,
        "views": get_views_key(entry.asset, framing),
        "cameras": transforms.hash_cameras(document, rings),
    }
    return document

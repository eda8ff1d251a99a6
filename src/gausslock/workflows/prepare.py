"""`gausslock prepare`: turn objects into directories of posed views."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gausslock.data.contact_sheet import write_contact_sheets
from gausslock.data.listing import (
    Candidates,
    Listing,
    create_empty_dataset_error,
    create_entries,
    find_candidates,
    list_candidates,
)
from gausslock.data.parallel import Skipped, map_objects
from gausslock.data.prepared import (
    PreparedObject,
    delete_prepared,
    get_directory_name,
    list_prepared,
    needs_writing,
    open_staging_directory,
    sanitize_name,
    write_prepared,
)
from gausslock.data.selection import check_selection, format_names, is_excluded
from gausslock.errors import InputError
from gausslock.storage.atomic import check_writable
from gausslock.storage.paths import expand_path
from gausslock.types.data_options import DataOptions, Selection
from gausslock.types.poses import LGM_DISTANCE, LGM_FOV_DEGREES
from gausslock.types.views import Framing

MIN_SIZE, MAX_SIZE = 8, 2048


@dataclass(frozen=True, kw_only=True)
class PrepareResult:
    out: Path
    objects: tuple[Path, ...]
    """The directory of each usable object."""
    reused: int
    """How many of them an earlier run had finished."""
    skipped: tuple[Skipped, ...]
    contact_sheets: tuple[Path, ...]
    """They show `objects` and `other_objects`."""
    other_objects: tuple[Path, ...] = ()
    """The prepared objects in `out` that this run did not select."""
    deleted: tuple[Path, ...] = ()
    """The directories of an earlier run's objects that `--exclude` dropped."""

    def summary(self) -> str:
        earlier = f", {self.reused} of them by an earlier run" if self.reused else ""
        more = f" and {len(self.contact_sheets) - 1} more" if self.contact_sheets[1:] else ""
        lines = [
            f"Objects prepared in {self.out}: {len(self.objects)}{earlier}.",
            f"Check them on {self.contact_sheets[0]}{more}.",
        ]
        if self.deleted:
            lines.append(f"Excluded objects deleted: {len(self.deleted)}.")
        if others := [path.name for path in self.other_objects]:
            total = len(self.objects) + len(others)
            lines.append(f"{self.out} holds {total} objects, with these: {format_names(others)}.")
        if self.skipped:
            lines += [f"Skipped {len(self.skipped)}:", *(f"  {item}" for item in self.skipped)]
        return "\n".join(lines)


def prepare(
    data: Sequence[str | Path],
    /,
    *,
    out: str | Path,
    size: int = 256,
    fov: float = LGM_FOV_DEGREES,
    camera_distance: float = LGM_DISTANCE,
    data_options: DataOptions = DataOptions(),
    selection: Selection = Selection(),
    overwrite: bool = False,
) -> PrepareResult:
    """Render objects into directories of RGBA views with a NeRF-style transforms.json.

    A run that was stopped is resumed, and damaged views are rendered again.

    Args:
        data: The data sets to render. Each is a mesh, a directory, a glob, a list file or
            procedural:NAME.
        out: The directory in which to write the contact sheets and one directory for each object.
        size: The side of the images in pixels. A model can use views of its own size or larger.
        fov: The field of view in degrees.
        camera_distance: The distance from the cameras to the object's centre.
        data_options: How to read objects.
        selection: Which objects to take.
        overwrite: Replace objects that were prepared from other files or with other settings,
            and delete those that --exclude drops.
    """
    arguments = [data] if isinstance(data, str | Path) else list(data)
    if not arguments:
        raise InputError("There is nothing to prepare. Give a mesh, a directory, a glob or a list.")
    framing = _create_framing(size, fov, camera_distance, data_options)
    out = expand_path(out)
    if out.is_file():
        raise InputError(f"{out} is a file. Give a directory to write in.")
    if any(expand_path(argument).resolve() == out.resolve() for argument in arguments):
        raise InputError(f"{out} is an input of this command. Choose another output.")
    check_writable(out)
    candidates = find_candidates(arguments, ignore=out)
    if candidates.items:
        check_selection({candidates.name: candidates.items}, selection)
    listing = list_candidates(candidates, data_options, selection)
    _refuse_inputs(listing, out)
    with open_staging_directory(out):
        targets = {out / get_directory_name(entry) for entry in listing.entries}
        others = [prepared for prepared in list_prepared(out) if prepared.directory not in targets]
        excluded = _find_excluded(others, candidates, data_options, selection)
        if excluded and not overwrite:
            raise InputError(
                f"{out} holds objects that --exclude drops: "
                f"{format_names([prepared.directory.name for prepared in excluded])}. "
                "Pass --overwrite to delete them, or choose another output."
            )
        pending = [
            entry
            for entry in listing.entries
            if needs_writing(entry, framing, out, overwrite=overwrite)
        ]
        written, unusable = map_objects("Preparing", partial(write_prepared, framing, out), pending)
        unusable_names = {skipped.name for skipped in unusable}
        objects = sorted(
            out / get_directory_name(e) for e in listing.entries if e.name not in unusable_names
        )
        skipped = (*unusable, *listing.skipped)
        if not objects:
            raise create_empty_dataset_error(listing.name, skipped)
        for prepared in excluded:
            delete_prepared(prepared)
        remaining = [prepared.directory for prepared in list_prepared(out)]
        sheets = write_contact_sheets(remaining, out)
    return PrepareResult(
        out=out,
        objects=tuple(objects),
        reused=len(objects) - len(written),
        skipped=skipped,
        contact_sheets=tuple(sheets),
        other_objects=tuple(sorted(set(remaining) - set(objects))),
        deleted=tuple(prepared.directory for prepared in excluded),
    )


def _create_framing(size: int, fov: float, distance: float, options: DataOptions) -> Framing:
    for option, value, low, high in (
        ("--size", size, MIN_SIZE, MAX_SIZE),
        ("--fov", fov, 1, 150),
        ("--camera-distance", distance, 0.1, 1000),
    ):
        if not low <= value <= high:
            raise InputError(f"{option} is {value}; it must be from {low} to {high}.")
    return Framing(size=size, fov_degrees=fov, distance=distance, object_scale=options.object_scale)


def _find_excluded(
    existing: Sequence[PreparedObject],
    candidates: Candidates,
    options: DataOptions,
    selection: Selection,
) -> list[PreparedObject]:
    """Those of `existing` that were made from an object of this input which `--exclude` drops."""
    names = {_strip_identity_suffixes(prepared.directory.name) for prepared in existing}
    # Comparing names first avoids hashing every excluded file.
    items = [
        item
        for item in candidates.items
        if _strip_identity_suffixes(sanitize_name(item.name)) in names
        and any(is_excluded(item, phrase) for phrase in selection.exclude)
    ]
    entries, _ = create_entries("the excluded objects", items, options)
    identities = {entry.asset.identity for entry in entries}
    inputs = {item.path.resolve() for item in candidates.items if item.path}
    return [
        prepared
        for prepared in existing
        if prepared.record["identity"] in identities and prepared.directory.resolve() not in inputs
    ]


def _strip_identity_suffixes(name: str) -> str:
    return re.sub(r"(-[0-9a-f]{8})+$", "", name)


def _refuse_inputs(listing: Listing, out: Path) -> None:
    real = out.resolve()
    targets = {real / get_directory_name(entry) for entry in listing.entries}
    for entry in listing.entries:
        path = entry.path and entry.path.resolve()
        if path and (path == real or not targets.isdisjoint((path, *path.parents))):
            raise InputError(
                f"Writing in {out} would change the input {entry.path}. Choose another output."
            )

"""`gausslock download`: fetch a category of Google Scanned Objects or Objaverse."""

import math
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Literal

from rich.filesize import decimal

from gausslock.data.listing import format_skipped
from gausslock.data.parallel import Skipped
from gausslock.data.selection import select_items
from gausslock.errors import InputError
from gausslock.progress import print_notice, track_progress
from gausslock.readers.download.checksums import append_checksum, read_checksums
from gausslock.readers.download.hosts import HOSTS, Host
from gausslock.readers.download.transfer import Client, RemoteObject
from gausslock.readers.labels import parse_lvis_labels
from gausslock.storage.atomic import check_writable, write_atomically
from gausslock.storage.directories import lock_directory
from gausslock.storage.hashing import hash_file
from gausslock.storage.paths import expand_path
from gausslock.types.data_options import Selection

CONNECTION_COUNT = 4
SIZE_SAMPLE_COUNT = 16


@dataclass(frozen=True, kw_only=True)
class DownloadResult:
    out: Path
    selected: tuple[str, ...]
    """The names of the objects that matched."""
    present: int
    """How many of them were already there, intact."""
    estimated_bytes: int | None
    """Of the others, if the server states sizes."""
    downloaded: int
    failed: tuple[Skipped, ...]
    dry_run: bool
    terms: str

    def summary(self) -> str:
        if self.dry_run:
            missing_count = len(self.selected) - self.present - len(self.failed)
            lines = [
                f"Objects to download: {missing_count} ({_format_size(self.estimated_bytes)})."
            ]
            lines += [f"  {name}" for name in self.selected]
        else:
            lines = [f"Objects downloaded to {self.out}: {self.downloaded}."]
        if self.present:
            lines.append(f"Already there: {self.present}.")
        if self.failed:
            lines.append(f"Failed: {len(self.failed)}. The same command tries them again.")
            lines += [f"  {failure}" for failure in self.failed]
        return "\n".join([*lines, self.terms])


def download(
    dataset: Literal["gso", "objaverse"],
    /,
    *,
    category: tuple[str, ...] = (),
    out: str | Path | None = None,
    include: tuple[str, ...] = (),
    exclude: tuple[str, ...] = (),
    limit: int | None = None,
    dry_run: bool = False,
    base_url: str | None = None,
) -> DownloadResult:
    """Download objects by category, into a directory that every command takes as DATA.

    Intact files are kept, damaged ones are fetched again, and an interrupted transfer is resumed.

    Args:
        dataset: The collection: Google Scanned Objects, or the objects of Objaverse that have an
            LVIS label.
        category: The categories to fetch, such as shoe.
        out: The directory to download into. The default is the name of the collection.
        include: Also fetch the objects that have one of these words in their name.
        exclude: Leave out the objects with one of these words in their name, or as their category.
        limit: Fetch at most this many objects, in the order of their names.
        dry_run: Show what matches and its size, and write nothing.
        base_url: The URL of a mirror to use instead of the collection's own server.
    """
    if dataset not in HOSTS:
        raise InputError(f"There is no data set {dataset}. Choose from: {', '.join(HOSTS)}.")
    selection = Selection(category=category, include=include, exclude=exclude)
    if limit is not None and limit < 1:
        raise InputError(f"--limit is {limit}; it must be 1 or more.")
    if not (selection.category or selection.include or limit):
        raise InputError("Say what to download, with --category, --include or --limit.")
    host, out = HOSTS[dataset], expand_path(out or dataset)
    check_writable(out)
    client = Client(base_url or host.get_base_url())
    catalogue = host.fetch_catalogue(client)
    offered = sorted(catalogue.objects, key=lambda remote: remote.name)
    selected = select_items(offered, selection, dataset)[:limit]
    missing, failed = _find_missing(selected, host, out)
    present_count = len(selected) - len(missing) - len(failed)
    estimated_bytes = _estimate_size(client, missing)
    download_failures: list[Skipped] = []
    if not dry_run:
        with lock_directory(out):
            _check_space(out, estimated_bytes)
            _save_labels(catalogue.label_files, out)
            print_notice(f"Objects to download: {len(missing)} ({_format_size(estimated_bytes)}).")
            download_failures = _download_objects(client, host, missing, out)
    failed += download_failures
    if len(failed) == len(selected):
        raise InputError(f"No object of {dataset} could be downloaded.{format_skipped(failed)}")
    return DownloadResult(
        out=out,
        selected=tuple(remote.name for remote in selected),
        present=present_count,
        estimated_bytes=estimated_bytes,
        downloaded=0 if dry_run else len(missing) - len(download_failures),
        failed=tuple(failed),
        dry_run=dry_run,
        terms=host.terms,
    )


def _find_missing(
    remotes: Sequence[RemoteObject], host: Host, out: Path
) -> tuple[list[RemoteObject], list[Skipped]]:
    """The objects whose file is absent or invalid, and those that must not be written."""
    missing, refused, checksums = [], [], read_checksums(out)
    with track_progress("Checking", len(remotes)) as advance:
        for remote in remotes:
            path = out.joinpath(*remote.path_parts)
            if not remote.has_safe_path:
                cause = f"the server's file name {'/'.join(remote.path_parts)!r} is not safe."
                refused.append(Skipped(remote.name, cause))
            elif not os.access(path, os.R_OK) or path.is_dir():
                missing.append(remote)
            elif path not in checksums or checksums[path] != hash_file(path):
                if not host.is_valid(path):
                    missing.append(remote)
                elif path in checksums:
                    # It may be the user's edit, which must not be overwritten.
                    cause = f"{path} changed after it was downloaded. Delete it to fetch it again."
                    refused.append(Skipped(remote.name, cause))
            advance(note=remote.name)
    return missing, refused


def _estimate_size(client: Client, remotes: Sequence[RemoteObject]) -> int | None:
    """From the catalogue's sizes or, if it has none, from those of a sample of the files."""
    if not remotes:
        return 0
    sizes = [remote.size_bytes for remote in remotes]
    if not any(sizes):
        # Each failure has waited through its retries. The download will report the cause.
        with suppress(InputError):
            for remote in remotes[:: math.ceil(len(remotes) / SIZE_SAMPLE_COUNT)]:
                sizes.append(client.fetch_size(remote.url))
    known_sizes = [size for size in sizes if size]
    return round(mean(known_sizes) * len(remotes)) if known_sizes else None


def _format_size(estimated_bytes: int | None) -> str:
    return "size unknown" if estimated_bytes is None else f"about {decimal(estimated_bytes)}"


def _check_space(out: Path, estimated_bytes: int | None) -> None:
    free_bytes = shutil.disk_usage(out).free
    if estimated_bytes and estimated_bytes > free_bytes:
        raise InputError(
            f"The download is {_format_size(estimated_bytes)}, and {out} has "
            f"{decimal(free_bytes)} free. Free some space, choose another output, or pass --limit."
        )


def _save_labels(files: dict[str, bytes], out: Path) -> None:
    """Keeps an existing table that can be read, since the user may have edited it."""
    for name, content in files.items():
        try:
            parse_lvis_labels((out / name).read_bytes(), name)
        except OSError, InputError:
            with write_atomically(out / name) as partial:
                partial.write_bytes(content)


def _download_objects(
    client: Client, host: Host, remotes: Sequence[RemoteObject], out: Path
) -> list[Skipped]:
    failed = []
    paths = [out.joinpath(*remote.path_parts) for remote in remotes]
    pool = ThreadPoolExecutor(CONNECTION_COUNT)
    try:
        jobs = [
            pool.submit(client.download_file, remote.url, path, host.is_valid)
            for remote, path in zip(remotes, paths, strict=True)
        ]
        with track_progress("Downloading", len(remotes)) as advance:
            for remote, path, job in zip(remotes, paths, jobs, strict=True):
                try:
                    append_checksum(out, path, job.result())
                except InputError as error:
                    failed.append(Skipped(remote.name, str(error)))
                advance(note=remote.name)
    finally:
        pool.shutdown(cancel_futures=True)
    return failed

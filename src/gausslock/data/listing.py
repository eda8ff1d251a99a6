"""The objects of a DATA argument, identified but not yet rendered."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gausslock.data.discovery import DiscoveredObject, discover_objects
from gausslock.data.parallel import Skipped, map_objects
from gausslock.data.selection import apply_selection, check_selection
from gausslock.errors import InputError
from gausslock.progress import print_notice
from gausslock.readers.asset import Asset, MeshAsset
from gausslock.readers.meshes import create_mesh_asset
from gausslock.readers.posed.asset import create_posed_asset
from gausslock.readers.procedural.assets import PREFIX, list_procedural_assets
from gausslock.types.data_options import DataOptions, Selection

MAX_REPORTED_CAUSES = 10


@dataclass(frozen=True)
class ListingEntry:
    asset: Asset
    labels: tuple[str, ...]
    """Its categories."""
    path: Path | None = None
    """Where it was found. A procedural object has no file."""

    @property
    def name(self) -> str:
        return self.asset.name


type Candidate = ListingEntry | DiscoveredObject


@dataclass(frozen=True)
class Listing:
    """Rendering may yet find some of the entries unusable."""

    name: str
    entries: tuple[ListingEntry, ...]
    """In order of identity, each object once, under names that differ on any file system."""
    skipped: tuple[Skipped, ...] = ()

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def assets(self) -> tuple[Asset, ...]:
        return tuple(entry.asset for entry in self.entries)


def list_assets(
    argument: str | Path,
    options: DataOptions = DataOptions(),
    selection: Selection = Selection(),
) -> Listing:
    """List and hash the selected objects. Raises `InputError` if there are none."""
    return list_combined_assets([argument], options, selection)


def list_combined_assets(
    arguments: Sequence[str | Path],
    options: DataOptions = DataOptions(),
    selection: Selection = Selection(),
) -> Listing:
    """One listing of several arguments."""
    candidates = find_candidates(arguments)
    if candidates.items:
        check_selection({candidates.name: candidates.items}, selection)
    return list_candidates(candidates, options, selection)


@dataclass(frozen=True)
class Candidates:
    """The objects that DATA arguments name, before selection and hashing."""

    name: str
    items: Sequence[Candidate]
    skipped: Sequence[Skipped]


def find_candidates(arguments: Sequence[str | Path], *, ignore: Path | None = None) -> Candidates:
    """Searches leave out the directory `ignore`."""
    name = " + ".join(map(str, arguments))
    candidates: list[Candidate] = []
    skipped: list[Skipped] = []
    for argument in map(str, arguments):
        if argument.startswith(PREFIX):
            category = argument.split(":")[1]
            candidates += [
                ListingEntry(asset, (category,)) for asset in list_procedural_assets(argument)
            ]
        else:
            discovered, unreadable = discover_objects(argument, ignore=ignore)
            candidates += discovered
            skipped += unreadable
    return Candidates(name, candidates, skipped)


def list_candidates(candidates: Candidates, options: DataOptions, selection: Selection) -> Listing:
    """Select and hash the candidates. A phrase of `selection` may match none of them."""
    name, skipped = candidates.name, list(candidates.skipped)
    selected = apply_selection(candidates.items, selection, name) if candidates.items else []
    entries, unusable = create_entries(name, selected, options)
    if not entries:
        raise create_empty_dataset_error(name, [*skipped, *unusable])
    distinct, duplicates = _remove_duplicates(entries)
    warnings = [Skipped(entry.name, text) for entry in distinct for text in entry.asset.warnings]
    if warnings:
        print_notice(f"{name}: read with warnings:{format_skipped(warnings)}")
    return Listing(name, _make_names_unique(distinct), (*skipped, *unusable, *duplicates))


def create_entries(
    name: str, candidates: Sequence[Candidate], options: DataOptions
) -> tuple[list[ListingEntry], list[Skipped]]:
    """Hash the files of `candidates`."""
    files = [item for item in candidates if isinstance(item, DiscoveredObject)]
    created, unusable = map_objects(f"Reading {name}", partial(_create_asset, options), files)
    entries = [item for item in candidates if isinstance(item, ListingEntry)]
    entries += [ListingEntry(asset, item.labels, item.path) for item, asset in created]
    return entries, unusable


def create_empty_dataset_error(name: str, skipped: Sequence[Skipped]) -> InputError:
    return InputError(f"{name} has no usable object.{format_skipped(skipped)}")


def format_skipped(skipped: Sequence[Skipped]) -> str:
    """Format the first `MAX_REPORTED_CAUSES` items, one per line."""
    lines = [str(item) for item in skipped[:MAX_REPORTED_CAUSES]]
    if len(skipped) > MAX_REPORTED_CAUSES:
        lines.append(f"and {len(skipped) - MAX_REPORTED_CAUSES} more")
    return "".join(f"\n  {line}" for line in lines)


def _create_asset(options: DataOptions, discovered: DiscoveredObject) -> Asset:
    reader = create_posed_asset if discovered.path.is_dir() else create_mesh_asset
    return reader(discovered.path, name=discovered.name, root=discovered.root, up=options.up)


def _remove_duplicates(entries: Iterable[ListingEntry]) -> tuple[list[ListingEntry], list[Skipped]]:
    by_identity: dict[str, ListingEntry] = {}
    duplicates = []
    # A mesh takes precedence over its own prepared views, because it can be rendered at any size.
    for entry in sorted(entries, key=lambda entry: not isinstance(entry.asset, MeshAsset)):
        first = by_identity.setdefault(entry.asset.identity, entry)
        if first is not entry:
            duplicates.append(Skipped(entry.name, f"the same object as {first.path or first.name}"))
    return [by_identity[identity] for identity in sorted(by_identity)], duplicates


def _make_names_unique(entries: Sequence[ListingEntry]) -> tuple[ListingEntry, ...]:
    counts = Counter(entry.name.casefold() for entry in entries)
    return tuple(
        replace(entry, asset=replace(entry.asset, name=f"{entry.name}-{entry.asset.identity[:8]}"))
        if counts[entry.name.casefold()] > 1
        else entry
        for entry in entries
    )

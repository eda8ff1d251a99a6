"""The usable objects of a DATA argument, with their views ready in the cache."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol

import numpy as np

from gausslock.data.cache import ViewCache, get_cache_path, get_views_key, write_cache_entry
from gausslock.data.listing import Listing, create_empty_dataset_error, format_skipped, list_assets
from gausslock.data.parallel import Skipped, map_objects
from gausslock.progress import print_notice
from gausslock.readers.asset import Asset, MeshAsset
from gausslock.render.triangles import Scene
from gausslock.storage.hashing import hash_values
from gausslock.types.data_options import DataOptions, Selection
from gausslock.types.views import Framing, ViewIndex, Views


class ObjectReader(Protocol):
    def read_view_index(self, asset: Asset, framing: Framing) -> ViewIndex: ...

    def read_views(self, asset: Asset, framing: Framing, indices: np.ndarray) -> Views: ...

    def read_scene(self, asset: MeshAsset, framing: Framing) -> Scene: ...


_view_cache = ViewCache()
_reader: ContextVar[ObjectReader] = ContextVar("reader", default=_view_cache)


@contextmanager
def use_object_reader(reader: ObjectReader) -> Iterator[None]:
    """Replace the view cache, on a remote worker that has neither it nor the user's files."""
    token = _reader.set(reader)
    try:
        yield
    finally:
        _reader.reset(token)


@dataclass(frozen=True)
class Dataset:
    """A set of objects. It holds no pixels: they are read from the cache on demand."""

    name: str
    assets: tuple[Asset, ...]
    """Ordered by identity, so that no result depends on file names."""
    framing: Framing
    skipped: tuple[Skipped, ...] = ()
    """The objects that were listed but cannot be used."""

    def __len__(self) -> int:
        return len(self.assets)

    def read_view_index(self, asset: Asset) -> ViewIndex:
        return _reader.get().read_view_index(asset, self.framing)

    def read_views(self, asset: Asset, indices: np.ndarray | None = None) -> Views:
        """Read the views at `indices`, or all views and their rings if it is None."""
        if indices is not None:
            return _reader.get().read_views(asset, self.framing, indices)
        index = self.read_view_index(asset)
        views = self.read_views(asset, np.arange(len(index.camera_to_world)))
        return replace(views, rings=index.rings)

    def read_scene(self, asset: MeshAsset) -> Scene:
        """Read the packed mesh, in the coordinates of its file."""
        return _reader.get().read_scene(asset, self.framing)

    def select_subset(self, assets: Iterable[Asset]) -> Dataset:
        return replace(self, assets=tuple(assets))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the objects' order, identities and views."""
        return hash_values([(a.identity, get_views_key(a, self.framing)) for a in self.assets])


def open_dataset(
    argument: str | Path,
    framing: Framing,
    options: DataOptions = DataOptions(),
    selection: Selection = Selection(),
) -> Dataset:
    """List the objects of a DATA argument and cache their views."""
    return build_dataset(list_assets(argument, options, selection), framing)


def build_dataset(listing: Listing, framing: Framing) -> Dataset:
    """Cache the missing views. Unusable objects are reported and left out."""
    missing = [asset for asset in listing.assets if not get_cache_path(asset, framing).exists()]
    _, unusable = map_objects(f"Preparing {listing.name}", partial(_cache_views, framing), missing)
    unusable_names = {skipped.name for skipped in unusable}
    assets = tuple(asset for asset in listing.assets if asset.name not in unusable_names)
    skipped = (*unusable, *listing.skipped)
    if not assets:
        raise create_empty_dataset_error(listing.name, skipped)
    if skipped:
        counts = f"using {len(assets)}, skipping {len(skipped)}"
        print_notice(f"{listing.name}: {counts}:{format_skipped(skipped)}")
    return Dataset(listing.name, assets, framing, skipped)


def concatenate_datasets(datasets: Iterable[Dataset]) -> Dataset:
    """Return one data set that has each of the objects once."""
    parts = list(datasets)
    assets = {asset.identity: asset for part in parts for asset in part.assets}
    name = " + ".join(part.name for part in parts)
    return Dataset(name, tuple(assets[key] for key in sorted(assets)), parts[0].framing)


def _cache_views(framing: Framing, asset: Asset) -> None:
    """Return None, so that no pixels are sent between processes."""
    write_cache_entry(asset, framing)

"""Descriptors on disk: in the view cache, and beside a lock record."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from gausslock.data.cache import READ_ERRORS, get_cache_path
from gausslock.data.dataset import Dataset
from gausslock.data.duplicates.descriptors import (
    DESCRIPTOR_DTYPE,
    DESCRIPTOR_VERSION,
    compute_descriptor,
)
from gausslock.data.duplicates.views import select_descriptor_views
from gausslock.data.listing import format_skipped
from gausslock.data.parallel import map_objects
from gausslock.errors import InputError
from gausslock.readers.asset import Asset, MeshAsset
from gausslock.storage.atomic import write_atomically
from gausslock.storage.records import get_record_path

SUFFIX = f".descriptors-{DESCRIPTOR_VERSION}.npz"

Descriptors = Mapping[str, np.ndarray]
"""By object identity."""


def load_descriptors(datasets: Iterable[Dataset]) -> Descriptors:
    """Read the descriptor of each object from the cache, computing those that it lacks."""
    descriptors: dict[str, np.ndarray] = {}
    for dataset in datasets:
        # A mesh takes precedence over its prepared views, which have the same identity.
        assets = [
            asset
            for asset in dataset.assets
            if asset.identity not in descriptors or isinstance(asset, MeshAsset)
        ]
        missing = []
        for asset in assets:
            cached = _read_descriptors(_get_cache_path(dataset, asset))
            descriptors |= cached
            missing += [] if asset.identity in cached else [asset]
        # The job is pickled for each object, so it holds an empty data set.
        job = partial(_cache_descriptor, dataset.select_subset(()))
        computed, failed = map_objects(f"Comparing {dataset.name}", job, missing)
        if failed:
            raise InputError(f"{dataset.name} cannot be read again:{format_skipped(failed)}")
        descriptors |= {asset.identity: descriptor for asset, descriptor in computed}
    return descriptors


def save_record_descriptors(locked_hash: str, descriptors: Descriptors) -> None:
    _write_descriptors(get_record_path(locked_hash).with_suffix(SUFFIX), descriptors, durable=True)


def load_record_descriptors(locked_hash: str) -> Descriptors:
    """The result is empty for a record of format 1, or one that was copied without them."""
    return _read_descriptors(get_record_path(locked_hash).with_suffix(SUFFIX))


def _get_cache_path(dataset: Dataset, asset: Asset) -> Path:
    return get_cache_path(asset, dataset.framing).with_suffix(SUFFIX)


def _cache_descriptor(dataset: Dataset, asset: Asset) -> np.ndarray:
    indices = select_descriptor_views(dataset.read_view_index(asset).camera_to_world)
    mesh = asset.load_mesh() if isinstance(asset, MeshAsset) else None
    descriptor = compute_descriptor(dataset.read_views(asset, indices).rgba, mesh)
    _write_descriptors(_get_cache_path(dataset, asset), {asset.identity: descriptor}, durable=False)
    return descriptor


def _read_descriptors(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return dict(zip(arrays["identities"].tolist(), arrays["descriptors"], strict=True))
    except READ_ERRORS:
        return {}


def _write_descriptors(path: Path, descriptors: Descriptors, *, durable: bool) -> None:
    with write_atomically(path, durable=durable) as temporary, temporary.open("wb") as file:
        np.savez(
            file,
            identities=list(descriptors),
            descriptors=np.array(list(descriptors.values()), DESCRIPTOR_DTYPE),
        )

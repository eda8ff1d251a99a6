"""Data sets, splits and lock records for a defence that is trained outside GaussLock."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from gausslock.data.dataset import Dataset
from gausslock.data.duplicates.groups import assign_groups
from gausslock.data.duplicates.storage import load_descriptors, save_record_descriptors
from gausslock.methods.data import DatasetSplit, create_lock_data
from gausslock.models.generator import Generator
from gausslock.models.loading import Model, load_model, load_with_architecture
from gausslock.models.options import ModelOptions
from gausslock.models.precision import hash_weight_signs
from gausslock.models.weights import hash_weights
from gausslock.storage.records import LockRecord, save_record
from gausslock.types.data_options import DataOptions, Selection
from gausslock.workflows.inputs import Data, check_seed, open_data


def load_dataset(
    data: Data | str | Path,
    model: Generator,
    *,
    data_options: DataOptions = DataOptions(),
    selection: Selection = Selection(),
) -> Dataset:
    """Load DATA arguments as one data set, with views that fit the model's cameras."""
    return open_data(
        [data] if isinstance(data, str | Path) else data, model, data_options, selection
    )


def split_dataset(
    dataset: Dataset,
    role: Literal["source", "keep", "target"],
    *,
    seed: int = 0,
    lock_share: float | None = None,
) -> DatasetSplit:
    """Split a data set as `lock` does. The targets reserved for the audit are in neither part."""
    check_seed(seed)
    (grouped,) = assign_groups([dataset], load_descriptors([dataset]))
    return create_lock_data([(role, grouped)], seed, lock_share).splits[0]


def record_lock(
    locked: Model,
    *,
    original: Model,
    targets_seen: Iterable[Dataset],
    sources_trained: Iterable[Dataset],
    settings: Mapping[str, Any] | None = None,
    model_options: ModelOptions = ModelOptions(),
) -> Path:
    """Declare which objects a defence saw, so that `audit` tests it on others.

    Args:
        locked: The defended model, exactly as it will be audited.
        original: The model before the defence.
        targets_seen: Every target that it was trained or validated on.
        sources_trained: The source objects that it was trained on.
        settings: Any JSON values to keep in the record.

    Returns:
        The path of the private record.
    """
    reference = load_model(original, model_options)
    return write_lock_record(
        load_with_architecture(locked, reference, model_options),
        reference,
        targets_seen=targets_seen,
        sources_trained=sources_trained,
        settings=settings or {},
    )


def write_lock_record(
    locked: Generator,
    original: Generator,
    *,
    targets_seen: Iterable[Dataset],
    sources_trained: Iterable[Dataset],
    settings: Mapping[str, Any],
    measurements: Sequence[dict[str, Any]] = (),
) -> Path:
    targets, sources = list(targets_seen), list(sources_trained)
    locked_weights, original_weights = locked.saved_weights(), original.saved_weights()
    record = LockRecord(
        version=version("gausslock"),
        locked_hash=hash_weights(locked_weights),
        original_hash=hash_weights(original_weights),
        locked_sign_hash=hash_weight_signs(locked_weights),
        original_sign_hash=hash_weight_signs(original_weights),
        settings=dict(settings),
        targets_seen={a.identity: a.name for dataset in targets for a in dataset.assets},
        sources_trained=[a.identity for dataset in sources for a in dataset.assets],
        measurements=list(measurements),
    )
    save_record_descriptors(record.locked_hash, load_descriptors(targets + sources))
    return save_record(record)

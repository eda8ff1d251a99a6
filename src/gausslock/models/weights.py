"""Read and write flat dictionaries of tensors. No pickled code is ever run."""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gausslock.errors import DivergedError, InputError
from gausslock.models.formats import PYTORCH_SUFFIXES, Container, list_shards, read_tensor_file
from gausslock.storage.tensors import write_tensors, write_torch

HEADER_KEY = "gausslock"
HEADER_FORMAT = 1

Settings = dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, Tensor]
    settings: Settings
    """The `settings` that `write_weights` stored in the header."""
    metadata: dict[str, str]
    """The header's other entries."""
    container: Container


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint file, or every shard if `path` is a shard index or one of its shards."""
    weights: dict[str, Tensor] = {}
    metadata: dict[str, str] = {}
    container = Container()
    for shard in list_shards(path):
        shard_weights, shard_metadata, container = read_tensor_file(shard)
        if key := _find_non_finite_key(shard_weights):
            raise InputError(f"{shard} has NaN or infinite values in {key}. Use an earlier save.")
        weights |= shard_weights
        metadata |= shard_metadata
    settings = _parse_settings(path, metadata.pop(HEADER_KEY, None))
    return Checkpoint(weights, settings, metadata, container)


def _find_non_finite_key(weights: Mapping[str, Tensor]) -> str | None:
    return next((key for key, value in weights.items() if not value.float().isfinite().all()), None)


def _parse_settings(path: Path, text: str | None) -> Settings:
    if text is None:
        return {}
    try:
        settings = dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{path} has a damaged `{HEADER_KEY}` header entry. Download or copy it again."
        ) from error
    if settings.pop("format", None) != HEADER_FORMAT:
        raise InputError(f"{path} was written by a newer GaussLock. Upgrade to read it.")
    return settings


def write_weights(
    path: Path,
    weights: Mapping[str, Tensor],
    settings: Settings | None = None,
    wrap_state_dict: Callable[[dict[str, Tensor]], object] = lambda weights: weights,
    metadata: Mapping[str, str] = {},
) -> None:
    """Write safetensors, or `wrap_state_dict(weights)` if `path` has a PyTorch suffix.

    `settings` go in the header, where other loaders ignore them. `metadata` is for safetensors.
    """
    if key := _find_non_finite_key(weights):
        raise DivergedError(
            f"{path.name} was not written: {key} is not finite in {weights[key].dtype}. "
            "Lower --learning-rate."
        )
    header = {HEADER_KEY: json.dumps({"format": HEADER_FORMAT, **settings})} if settings else {}
    tensors = OrderedDict(  # Copied, because safetensors rejects tied weights.
        (key, value.detach().cpu().clone(memory_format=torch.contiguous_format))
        for key, value in weights.items()
    )
    if path.suffix.lower() not in PYTORCH_SUFFIXES:
        # Accelerate rejects a header that has entries but no format.
        write_tensors(path, tensors, {**metadata, **header, "format": "pt"})
        return
    if header:
        tensors._metadata = header  # type: ignore[attr-defined]
    write_torch(path, wrap_state_dict(tensors))


def describe_mismatches(actual: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> str:
    """Describe the keys, shapes and dtypes that differ. The result is empty if there are none."""
    mismatches = [f"{key} is missing" for key in expected if key not in actual]
    for key, tensor in actual.items():
        if key not in expected:
            mismatches.append(f"{key} is not part of the model")
        elif tensor.shape != expected[key].shape:
            mismatches.append(f"{key} is {list(tensor.shape)}, not {list(expected[key].shape)}")
        elif expected[key].is_floating_point() and not tensor.is_floating_point():
            mismatches.append(f"{key} is {tensor.dtype}, not floating point")
    return "; ".join(mismatches[:3]) + f"; and {len(mismatches) - 3} more" * (len(mismatches) > 3)


def hash_weights(weights: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 of the keys and values, independent of the file format and dtype."""
    digest = hashlib.sha256()
    for key in sorted(weights):
        digest.update(key.encode())
        digest.update(weights[key].detach().float().cpu().contiguous().numpy().data)
    return digest.hexdigest()

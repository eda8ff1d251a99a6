"""Checkpoint file formats: safetensors, PyTorch archives and sharded checkpoints."""

import json
import pickle
import re
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor
from torch.serialization import MAGIC_NUMBER, get_unsafe_globals_in_checkpoint, safe_globals

from gausslock.errors import InputError

PYTORCH_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt")
CHECKPOINT_SUFFIXES = (".safetensors", *PYTORCH_SUFFIXES)
INDEX_SUFFIX = ".index.json"
SHARD_NUMBER = re.compile(r"-\d{5}-of-(\d{5})")
# A file from before PyTorch 1.6 starts with this number, pickled.
LEGACY_MAGIC_BYTES = MAGIC_NUMBER.to_bytes(10, "little")
# Training scripts often nest the weights under one of these.
NESTING_KEYS = ("state_dict", "model_state_dict", "model")
# Training scripts save their settings and scores beside the weights. Splatter Image's are OmegaConf
# objects, which also reference `Any`, `defaultdict` and the built-ins.
SETTINGS_CLASSES = (
    *("omegaconf.", "typing.Any", "collections.defaultdict"),
    *("argparse.Namespace", "pathlib.", "numpy."),
)
SETTINGS_BUILTINS = ("builtins.dict", "builtins.list", "builtins.int")


@dataclass(frozen=True)
class Container:
    """The dictionary in which a training script saved the state dict."""

    key: str | None = None
    """None if the file is the state dict itself."""
    entries: dict[str, Any] = field(default_factory=dict)
    """The entries that are plain values, such as a config. Others may hold unlocked weights."""

    def wrap_state_dict(self, weights: dict[str, Tensor]) -> object:
        return weights if self.key is None else self.entries | {self.key: weights}


TensorFile = tuple[dict[str, Tensor], dict[str, str], Container]


def list_shard_names(name: str) -> list[str]:
    """Expand a name such as `model-00001-of-00003.bin` to all shards. Other names are returned."""
    directory, separator, file_name = name.rpartition("/")
    if not (match := SHARD_NUMBER.search(file_name)):
        return [name]
    return [
        directory + separator + file_name.replace(match[0], f"-{index:05}-of-{match[1]}")
        for index in range(1, int(match[1]) + 1)
    ]


def read_shard_index(path: Path) -> list[str]:
    """Return the shard names in a Hugging Face `*.index.json` file."""
    try:
        return sorted(set(map(str, json.loads(path.read_bytes())["weight_map"].values())))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not a shard index with a `weight_map`. Download or copy it again."
        ) from error


def list_shards(path: Path) -> list[Path]:
    """Return the tensor files of the checkpoint that `path` names or is a shard of."""
    is_index = path.name.endswith(INDEX_SUFFIX)
    names = read_shard_index(path) if is_index else list_shard_names(path.name)
    shards = [path.parent / name for name in names]
    if missing := [shard for shard in shards if shard != path and not shard.exists()]:
        raise InputError(
            f"{path} is part of a sharded checkpoint, and {missing[0].name} is missing. "
            f"Put all {len(shards)} shards in one directory."
        )
    return shards


def is_checkpoint_file(path: Path) -> bool:
    """Return whether `path` holds weights. `.bin` needs its content checked: glTF uses it too."""
    if path.suffix.lower() in set(CHECKPOINT_SUFFIXES) - {".bin"}:
        return True
    try:
        read_tensor_file(path)
    except InputError:
        return False
    return True


def read_tensor_file(path: Path) -> TensorFile:
    """Return the tensors, the header entries and the container of one file."""
    try:
        with path.open("rb") as file:
            prefix = file.read(64)
        if prefix.startswith(b"version https://git-lfs"):
            raise InputError(f"{path} is a Git LFS pointer, not weights. Run `git lfs pull`.")
        if LEGACY_MAGIC_BYTES in prefix:
            raise InputError(
                f"{path} is in the format from before PyTorch 1.6, which PyTorch can only read by "
                "executing its pickle. If you trust the file, convert it in Python: "
                f"torch.save(torch.load({str(path)!r}, 'cpu', weights_only=False), 'converted.pth')"
            )
        return _read_safetensors(path) if prefix[8:9] == b"{" else _read_pytorch(path)
    except InputError:
        raise
    except Exception as error:  # Both parsers raise many exception types on damaged input.
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise InputError(
                f"{path} holds pickled Python objects besides weights, and GaussLock never runs "
                "those. Save the model's state dict alone, as safetensors."
            ) from error
        cause = error.strerror if isinstance(error, OSError) else None
        raise InputError(
            f"{path} is not a complete safetensors or PyTorch checkpoint "
            f"({cause or 'it is truncated or another kind of file'}). Download or copy it again."
        ) from error


def _read_safetensors(path: Path) -> TensorFile:
    with safetensors.safe_open(path, "pt") as file:
        weights = {key: file.get_tensor(key) for key in list(file.keys())}
        return weights, file.metadata() or {}, Container()


class _PlaceholderObject:
    """Replaces a pickled settings class, so that its module is never imported."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def _read_pytorch(path: Path) -> TensorFile:
    global_names = get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    placeholders: list[Any] = [
        (_PlaceholderObject, name)
        for name in global_names
        if name.startswith(SETTINGS_CLASSES) or name in SETTINGS_BUILTINS
    ]
    with path.open("rb") as file, safe_globals(placeholders):
        content = torch.load(file, map_location="cpu", weights_only=True)
    weights, container = content, Container()
    if (nesting_key := _find_nesting_key(path, content)) is not None:
        entries = {name: value for name, value in content.items() if _is_plain_value(value)}
        weights, container = content[nesting_key], Container(nesting_key, entries)
    # `_metadata` also has a dictionary for each module, with that module's version.
    header = {k: v for k, v in getattr(weights, "_metadata", {}).items() if isinstance(v, str)}
    return {str(key): tensor for key, tensor in weights.items()}, header, container


def _is_plain_value(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain_value, value.items() if isinstance(value, dict) else value))
    return isinstance(value, int | float | str | None)


def _find_nesting_key(path: Path, content: Any) -> str | None:
    def is_state_dict(value: object) -> bool:
        return isinstance(value, dict) and bool(value) and all(map(torch.is_tensor, value.values()))

    if is_state_dict(content):
        return None
    keys = [k for k in content if is_state_dict(content[k])] if isinstance(content, dict) else []
    candidates = [key for key in NESTING_KEYS if key in keys][:1] or keys
    if not candidates:
        raise InputError(f"{path} is not a state dict: it holds more than named tensors.")
    if len(candidates) > 1:
        names = ", ".join(map(str, candidates))
        raise InputError(f"{path} holds several state dicts ({names}). Save the model's alone.")
    return candidates[0]

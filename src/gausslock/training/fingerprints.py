"""Hash everything that decides a result: configs with their classes, data, weights and code."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import FunctionType
from typing import Any

import numpy as np
import torch

from gausslock.data.dataset import Dataset
from gausslock.errors import InputError
from gausslock.models.generator import Generator
from gausslock.storage.hashing import hash_values
from gausslock.storage.source_hashes import hash_own_source, hash_user_source
from gausslock.training.runtime import Runtime

SCALAR_TYPES = (bool, int, float, str, type(None))
# Attributes of a module that do not change its output in evaluation mode.
IGNORED_ATTRIBUTES = ("training", "checkpointing")


def fingerprint_values(*values: object) -> str:
    """Dataclass fields declared with `compare=False` are left out."""
    return hash_values(_describe_value(values))


def fingerprint_environment(runtime: Runtime) -> str:
    """Hash GaussLock's code, PyTorch's version, the device type and the precision."""
    return hash_values(hash_own_source(), torch.__version__, runtime.device.type, runtime.bfloat16)


def describe_config(config: Any) -> dict[str, Any]:
    """Return a dataclass as readable JSON values, for a record."""
    return dict(json.loads(json.dumps(asdict(config), default=str), parse_constant=str))


def _describe_value(value: object) -> object:
    match value:
        case Dataset():
            return value.fingerprint
        case Generator():
            return _describe_generator(value)
        case Enum() | PurePath() | torch.dtype():
            return str(value)
        case torch.Tensor():
            return _describe_value(value.detach().cpu().double().numpy())
        case np.ndarray() | np.generic():
            return [value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()]
        case tuple() | list() | range():
            return [_describe_value(item) for item in value]
        case set() | frozenset():
            return sorted(fingerprint_values(item) for item in value)
        case Mapping():
            return {repr(key): _describe_value(item) for key, item in value.items()}
        case partial():
            return _describe_value((value.func, value.args, value.keywords))
        case type():
            return [value.__module__, value.__qualname__, hash_user_source([value])]
        case FunctionType():
            captured = [cell.cell_contents for cell in value.__closure__ or ()]
            state = _describe_value((captured, value.__defaults__, value.__kwdefaults__))
            return [value.__module__, value.__qualname__, hash_user_source([value]), state]
    if isinstance(value, SCALAR_TYPES):
        return value
    if is_dataclass(value):
        config = {f.name: getattr(value, f.name) for f in fields(value) if f.compare}
        return _describe_value((type(value), config))
    raise InputError(
        f"A config holds a {type(value).__name__}, which cannot be hashed to identify its results. "
        "Use numbers, strings, tuples, arrays, functions and dataclasses."
    )


def _describe_generator(model: Generator) -> object:
    """Include scalar attributes and unsaved buffers, which the state dict lacks."""
    attributes = [
        {
            name: repr(value)
            for name, value in vars(module).items()
            if _is_plain(value) and not name.startswith("_") and name not in IGNORED_ATTRIBUTES
        }
        for module in model.modules()
    ]
    classes = [type(module) for module in model.modules()]
    return [
        model.compute_fingerprint(),
        [cls.__qualname__ for cls in classes],
        hash_user_source(set(classes)),
        attributes,
        _describe_value(
            (dict(model.named_buffers()), model.loss_weights, model.saved_layout.dtypes)
        ),
    ]


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, SCALAR_TYPES)

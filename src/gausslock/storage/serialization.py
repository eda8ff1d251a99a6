"""Convert between dataclasses and JSON values. NumPy arrays pass through unchanged."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from cattrs import BaseValidationError
from cattrs.preconf.json import make_converter
from jaxtyping import AbstractArray

from gausslock.errors import InputError


def _is_array_type(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, np.ndarray | AbstractArray)


CONVERTER = make_converter(forbid_extra_keys=True)
CONVERTER.register_structure_hook_func(_is_array_type, lambda array, _: array)
CONVERTER.register_unstructure_hook_func(_is_array_type, lambda array: array)


def read_versioned_json[Value](path: Path, value_type: type[Value], newest_format: int) -> Value:
    """Read one of our JSON files. Fields that its format did not have get their defaults."""
    try:
        content = json.loads(path.read_bytes())
        if content["format"] <= newest_format:
            return CONVERTER.structure(content, value_type)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, BaseValidationError) as error:
        raise InputError(f"{path} is damaged, or is another kind of file.") from error
    raise InputError(f"{path} was written by a newer GaussLock. Upgrade to read it.")

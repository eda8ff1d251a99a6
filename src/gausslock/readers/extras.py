"""The optional libraries that some formats need."""

import importlib
import sys
from types import ModuleType

from gausslock.errors import InputError

# The libraries of these extras have no build for this Python version or later.
UNSUPPORTED_PYTHON = {"ktx2": (3, 15), "usd": (3, 15)}


def create_missing_extra_error(extra: str, feature: str) -> InputError:
    remedy = f"Run `pip install 'gausslock[{extra}]'`"
    if (version := UNSUPPORTED_PYTHON.get(extra)) and sys.version_info >= version:
        remedy += f" on Python {version[0]}.{version[1] - 1} (its library has no later build)"
    return InputError(f"{feature} needs an extra. {remedy}, or export the object as plain GLB.")


def import_extra(module: str, extra: str, feature: str) -> ModuleType:
    """Import `module`, or raise an `InputError` that names the install command of `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise create_missing_extra_error(extra, feature) from error

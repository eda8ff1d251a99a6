"""Write a generator to the `--out` of a command, without replacing an input."""

import os
from collections.abc import Iterable
from pathlib import Path

from gausslock.errors import InputError
from gausslock.models.factory import Factory
from gausslock.models.formats import is_checkpoint_file, list_shards
from gausslock.models.generator import Generator
from gausslock.models.loading import BUILTIN, Model
from gausslock.storage.atomic import check_output, write_atomically
from gausslock.storage.paths import expand_path


def list_model_files(model: Model) -> list[Path]:
    """Return the local files that loading `model` may read."""
    if isinstance(model, Generator):
        return []
    factory = Factory.parse(model)
    path = factory.weights if factory else expand_path(model)
    return [BUILTIN, path, *list_shards(path)] if path and os.path.isfile(path) else [BUILTIN]


def check_checkpoint_output(path: Path, *, overwrite: bool, models: Iterable[Model] = ()) -> None:
    """Reject a `path` that belongs to one of `models`, or that exists and is not a checkpoint.

    The second rule protects every data file, including textures and files named in lists.
    """
    if os.path.isfile(path) and not is_checkpoint_file(path):
        raise InputError(
            f"{path} exists and is not a checkpoint, so it may be an input. Choose another "
            "output; --overwrite replaces only checkpoints."
        )
    inputs = [file for model in models for file in list_model_files(model)]
    check_output(path, overwrite=overwrite, inputs=inputs)


def save_model(model: Generator, path: Path, *, overwrite: bool) -> None:
    """Call `model.save` atomically. Without `overwrite`, a file that has appeared is kept."""
    with write_atomically(path, overwrite=overwrite) as staged_path:
        model.save(staged_path)

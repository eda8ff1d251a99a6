"""Atomic tensor files. Each library's own error for a full disk becomes a `StorageError`."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from gausslock.errors import DamagedFileError
from gausslock.storage.atomic import write_atomically


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], header: dict[str, str] | None = None
) -> None:
    with write_atomically(path) as staged_path:
        # safetensors creates its file with mode 0600. Restore the mode from the user's umask.
        staged_path.touch()
        mode = staged_path.stat().st_mode
        try:
            safetensors.torch.save_file(dict(tensors), staged_path, header or None)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error
        if header and len(header) > 1:
            _sort_metadata(staged_path)
        staged_path.chmod(mode)


def _sort_metadata(path: Path) -> None:
    """safetensors writes metadata in a random order, which would make the file's hash vary."""
    with path.open("rb+") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header["__metadata__"] = dict(sorted(header["__metadata__"].items()))
        file.seek(8)
        file.write(json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode())


def write_torch(path: Path, content: object, *, durable: bool = True) -> None:
    with write_atomically(path, durable=durable) as staged_path, staged_path.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:
            raise OSError(str(error.__context__ or error)) from error


def read_torch(path: Path) -> Any:
    """Load a file from `write_torch`, verifying the CRC-32 checksums that `torch.load` ignores."""
    try:
        with zipfile.ZipFile(path) as archive:
            if record := archive.testzip():
                raise zipfile.BadZipFile(f"The checksum of {record} does not match.")
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Both parsers raise many exception types on damaged input.
        raise DamagedFileError(f"{path} is damaged. Pass --restart to discard it.") from error

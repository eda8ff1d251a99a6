"""The files of one posed object."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from gausslock.errors import InputError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


class DirectoryIndex:
    """A case-insensitive index of a directory, without hidden files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._subdirectories: dict[str, DirectoryIndex] = {}

    @cached_property
    def files(self) -> dict[str, Path]:
        """By lower-case name, in order. Subdirectories too."""
        names = sorted(os.listdir(self.path)) if self.path.is_dir() else []
        return {name.lower(): self.path / name for name in names if not name.startswith(".")}

    def get_subdirectory(self, relative: str) -> DirectoryIndex:
        if relative not in self._subdirectories:
            self._subdirectories[relative] = DirectoryIndex(
                self.files.get(relative.lower(), self.path / relative)
            )
        return self._subdirectories[relative]

    def find_image(self, name: str) -> Path | None:
        """The image of this name, given with or without its extension."""
        names = (name.lower() + suffix for suffix in ("", *IMAGE_SUFFIXES))
        return next((self.files[n] for n in names if n in self.files and "." in n), None)

    def list_numbered(self, suffix: str) -> list[Path]:
        """Files such as `007.npy`, in numerical order."""
        paths = [path for path in self.files.values() if path.suffix.lower() == suffix]
        return sorted((p for p in paths if p.stem.isdecimal()), key=lambda path: int(path.stem))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid JSON: {error}.") from error

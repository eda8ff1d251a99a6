"""Which files an object may read, given that inputs may hold symbolic links."""

import os
from functools import cached_property
from pathlib import Path


class AccessBoundary:
    """The files under `root`, and the links into the same store as `main_file`.

    In a Hugging Face snapshot, every file is a link into one `blobs` directory outside the
    snapshot. So if the object's `main_file` is such a link, its siblings there are allowed too.
    """

    def __init__(self, root: Path, main_file: Path) -> None:
        self._root = root.resolve()
        self._main_file = main_file

    def contains(self, path: Path) -> bool:
        if path.resolve().is_relative_to(self._root):
            return True
        return self._store is not None and _get_link_directory(path) == self._store

    @cached_property
    def _store(self) -> Path | None:
        is_outside = not self._main_file.resolve().is_relative_to(self._root)
        return _get_link_directory(self._main_file) if is_outside else None


def _get_link_directory(path: Path) -> Path | None:
    """The directory that `path` links into, after one hop: blobs may be links themselves."""
    return (path.parent / os.readlink(path)).parent.resolve() if path.is_symlink() else None

"""The cache and private directories, readable only by their owner. `GAUSSLOCK_HOME` moves both."""

import os
from pathlib import Path

import platformdirs

from gausslock.errors import StorageError
from gausslock.storage.paths import expand_path

OWNER_ONLY_MODE = 0o700
DEFAULT_ROOTS = {"cache": platformdirs.user_cache_path, "private": platformdirs.user_state_path}


def get_cache_directory(kind: str) -> Path:
    """Return the directory for one `kind` of file that can be rebuilt, such as rendered views."""
    return _create_root(_get_root("cache")) / kind


def get_private_directory(kind: str) -> Path:
    """Return the directory for one `kind` of file that must not be published, such as records."""
    return _create_root(_get_root("private")) / kind


def is_in_cache(path: Path) -> bool:
    return path.is_relative_to(_get_root("cache"))


def create_directory(directory: Path) -> None:
    """Create `directory` and its parents. A root deleted during a run is recreated as private."""
    if not directory.is_dir():
        for root in map(_get_root, DEFAULT_ROOTS):
            if directory.is_relative_to(root):
                _create_root(root)
        directory.mkdir(parents=True, exist_ok=True)


def _get_root(name: str) -> Path:
    home = os.environ.get("GAUSSLOCK_HOME")
    return expand_path(home).absolute() / name if home else DEFAULT_ROOTS[name]("gausslock")


def _create_root(root: Path) -> Path:
    try:
        root.mkdir(mode=OWNER_ONLY_MODE, parents=True, exist_ok=True)
        if root.stat().st_mode & 0o077:
            root.chmod(OWNER_ONLY_MODE)
    except OSError as error:
        raise StorageError(
            f"Cannot make {root} a private directory: {error.strerror}. "
            "Set GAUSSLOCK_HOME to a writable directory that you own."
        ) from error
    return root

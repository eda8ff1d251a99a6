"""Paths given by the user."""

import os
from pathlib import Path


def expand_path(path: str | Path) -> Path:
    """Expand `~` as a shell does. `Path.expanduser` raises on a name such as `~model.pth`."""
    return Path(os.path.expanduser(path))

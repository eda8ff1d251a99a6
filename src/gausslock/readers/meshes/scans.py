"""The directories of scanned data sets, each of which holds several meshes of one object."""

import os
import re
from pathlib import Path

YCB_EDITIONS = ("google_16k", "google_64k", "google_512k", "tsdf", "poisson")
# Each row is the main mesh, then any file that must exist too. The first match wins.
SCAN_FILES = (
    ("meshes/model.obj",),  # Google Scanned Objects
    ("model.obj", "texture.png"),  # their MuJoCo edition
    ("model.obj", "model.xml"),
    ("Scan/Scan.obj",),  # OmniObject3D
    *((f"{edition}/textured.obj",) for edition in YCB_EDITIONS),
    ("textured.obj",),
)
AUXILIARY_DIRECTORIES = (*YCB_EDITIONS, "clouds", "collision", "meshes")
COLLISION_STEM = re.compile(r"(^|_)(collision|vhacd|coacd|convex|hull)(_?\d+)?$", re.IGNORECASE)
YCB_STEM = re.compile(r"textured_simple|nontextured|merged(_cloud)?", re.IGNORECASE)


def find_scan_mesh(directory: Path) -> Path | None:
    """The main mesh, if `directory` is that of a scan."""
    for row in SCAN_FILES:
        files = [_find_file(directory / relative) for relative in row]
        if all(files):
            return files[0]
    return None


def find_main_meshes(path: Path) -> list[Path]:
    """The main meshes of the scans of which the mesh at `path` is another edition."""
    main_meshes = []
    for directory in path.parents[:2]:
        if (main := find_scan_mesh(directory)) and main != path and is_auxiliary_mesh(path, main):
            is_nearby = path.parent in (directory, main.parent)
            if is_nearby or path.parent.name in AUXILIARY_DIRECTORIES:
                main_meshes.append(main)
    return main_meshes


def is_auxiliary_mesh(path: Path, main: Path) -> bool:
    """Whether `path` is named as a collision mesh or another edition of `main`."""
    return (
        path.stem.lower() == main.stem.lower()
        or bool(COLLISION_STEM.search(path.stem))
        or (main.stem.lower() == "textured" and bool(YCB_STEM.fullmatch(path.stem)))
    )


def _find_file(path: Path) -> Path | None:
    """`path`, with its extension in lower or in upper case."""
    return next(filter(os.path.isfile, (path, path.with_suffix(path.suffix.upper()))), None)

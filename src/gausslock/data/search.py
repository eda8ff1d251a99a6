"""Walk directories for everything that looks like an object, whether or not it can be read."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from gausslock.readers.labels import GSO_METADATA, parse_numbered_labels
from gausslock.readers.meshes import MESH_SUFFIXES
from gausslock.readers.posed.asset import MIN_VIEWS
from gausslock.readers.posed.layouts import list_pose_files

UNREADABLE_3D_SUFFIXES = frozenset({
    ".3dm", ".3ds", ".abc", ".ac", ".amf", ".b3d", ".binvox", ".blend", ".c4d", ".drc", ".dwg",
    ".dxf", ".e57", ".f3d", ".fcstd", ".ifc", ".iges", ".igs", ".ksplat", ".las", ".laz", ".lwo",
    ".lxo", ".ma", ".max", ".mb", ".md2", ".md3", ".md5mesh", ".ms3d", ".msh", ".pcd", ".pmx",
    ".pts", ".scad", ".skp", ".sldprt", ".sog", ".splat", ".spz", ".step", ".stp", ".vdb", ".vox",
    ".vrm", ".vrml", ".vtk", ".vtp", ".wrl", ".x", ".x3d", ".xyz", ".zae", ".ztl",
})  # fmt: skip
ARCHIVE_SUFFIXES = frozenset({".7z", ".rar", ".tar", ".tbz2", ".tgz", ".txz"})
COMPRESSION_SUFFIXES = frozenset({".bz2", ".gz", ".xz", ".zst"})

VIEW_FILE = re.compile(r"([a-z]+_)?\d+\.(png|jpe?g|webp|npy)", re.IGNORECASE)
# The parts of one object, in the layouts of posed views.
VIEW_DIRECTORY = re.compile(
    r"(albedo|depth|image|intrinsic|mask|normal|pose|rgba?|test|train|val)s?(_\w+)?", re.IGNORECASE
)
RENDER_DIRECTORIES = ("campos_512_v4", "render", "render_mvs_25")
RESOURCE_DIRECTORIES = ("maps", "materials", "textures", "thumbnails")
# Files that exist only beside a mesh.
MESH_RESOURCE = re.compile(
    rf".*\.mtl|scan\.jpg|scene\.bin|texture_map\.png|{re.escape(GSO_METADATA)}", re.IGNORECASE
)


@dataclass
class SearchResults:
    meshes: list[Path] = field(default_factory=list)
    posed_directories: list[Path] = field(default_factory=list)
    unusable: dict[Path, str] = field(default_factory=dict)
    """The cause for each file or directory that looks like an object and is not read."""

    def __len__(self) -> int:
        return len(self.meshes) + len(self.posed_directories) + len(self.unusable)


class FileSearch:
    """Follows links, since that is how users make subsets, but visits each directory once."""

    def __init__(self, ignored_directories: Iterable[Path] = ()) -> None:
        self.results = SearchResults()
        self._visited = {directory.resolve() for directory in ignored_directories}

    def visit(self, path: Path) -> None:
        if os.path.isdir(path):
            self._visit_directory(path)
        elif path.suffix.lower() in MESH_SUFFIXES:
            self.results.meshes.append(path)
        elif cause := _explain_unreadable_file(path):
            self.results.unusable[path] = cause

    def _visit_directory(self, directory: Path) -> None:
        if (real := directory.resolve()) in self._visited:
            return
        self._visited.add(real)
        try:
            children = sorted(directory.iterdir())
            is_posed = bool(list_pose_files(directory))
        except OSError as error:
            self.results.unusable[directory] = f"cannot be read: {error.strerror}."
            return
        previous_count = len(self.results)
        if is_posed:
            self.results.posed_directories.append(directory)
        for child in children:
            if not is_ignored_name(child.name):
                self.visit(child)
            elif _contains_3d_file(child):
                self.results.unusable[child] = "is hidden. Rename it, or give it as an argument."
        names = [child.name for child in children if not is_ignored_name(child.name)]
        if len(self.results) == previous_count and (
            cause := _explain_incomplete_directory(directory, names)
        ):
            self.results.unusable[directory] = cause


def is_ignored_name(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _is_3d_file(path: Path) -> bool:
    """False for the resource forks that macOS writes under the name `._NAME`."""
    is_3d = path.suffix.lower() in MESH_SUFFIXES or _explain_unreadable_file(path) is not None
    return is_3d and not path.name.startswith("._")


def _contains_3d_file(path: Path) -> bool:
    if path.name == "__MACOSX":
        return False
    files = (parent / name for parent, _, names in path.walk() for name in names)
    return any(map(_is_3d_file, files if os.path.isdir(path) else [path]))


def _explain_unreadable_file(path: Path) -> str | None:
    suffix, inner_suffix = path.suffix.lower(), Path(path.stem).suffix.lower()
    is_compressed = suffix in COMPRESSION_SUFFIXES and (
        inner_suffix in MESH_SUFFIXES or inner_suffix in ARCHIVE_SUFFIXES | UNREADABLE_3D_SUFFIXES
    )
    if is_compressed or suffix in ARCHIVE_SUFFIXES:
        return "is an archive that is not read. Unpack it."
    if suffix in UNREADABLE_3D_SUFFIXES:
        return f"is in a format that is not read ({suffix}). Export it as GLB."
    if not suffix and os.path.islink(path) and not os.path.exists(path):
        return "is a link to nothing. Restore its target."
    return None


def _explain_incomplete_directory(directory: Path, names: list[str]) -> str | None:
    """Why a directory in which nothing was found is part of an object, if it is."""
    if directory.name.lower() in RESOURCE_DIRECTORIES:
        return None
    if resources := [name for name in names if MESH_RESOURCE.fullmatch(name)]:
        return f"has {', '.join(resources[:3])} but no mesh. Download the object again."
    view_count = sum(bool(VIEW_FILE.fullmatch(name)) for name in names)
    if view_count >= MIN_VIEWS or directory.name in (*RENDER_DIRECTORIES, "pose"):
        if _belongs_to_posed_parent(directory):
            return None
        return "lacks the camera poses or the images of its views. Download the object again."
    if parse_numbered_labels(directory.name) and not _belongs_to_posed_parent(directory):
        return "is named like an object, but has no mesh and no posed views."
    return None


def _belongs_to_posed_parent(directory: Path) -> bool:
    try:
        pose_files = list_pose_files(directory.parent)
        if pose_files and VIEW_DIRECTORY.fullmatch(directory.name):
            return True
        reference = re.compile(rb'["/\\]%s[/\\]' % re.escape(os.fsencode(directory.name)))
        return any(reference.search(f.read_bytes()) for f in pose_files if f.suffix == ".json")
    except OSError:
        # The parent is reported with this error when it is visited.
        return False

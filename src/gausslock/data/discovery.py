"""Find the objects that a DATA argument names, without reading their meshes or images."""

import glob
import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from gausslock.data.parallel import Skipped
from gausslock.data.search import (
    RENDER_DIRECTORIES,
    VIEW_DIRECTORY,
    FileSearch,
    SearchResults,
    is_ignored_name,
)
from gausslock.errors import InputError
from gausslock.readers import labels
from gausslock.readers.meshes import MESH_SUFFIXES
from gausslock.readers.meshes.scans import YCB_EDITIONS, find_main_meshes, find_scan_mesh
from gausslock.readers.meshes.source import NATIVE_SUFFIXES
from gausslock.readers.posed.layouts import read_prepared_labels

FORMATS = ", ".join(MESH_SUFFIXES)
# Names that data sets give to a part of every object. The object is named by the directory above.
PART_NAMES = frozenset(
    {"mesh", "meshes", "model", "scan", "scene", "textured", *RENDER_DIRECTORIES, *YCB_EDITIONS}
)


@dataclass(frozen=True, kw_only=True)
class DiscoveredObject:
    name: str
    path: Path
    """A mesh file, or a directory of posed views."""
    root: Path
    """The input directory, or the parent of a single file. Nothing outside it is read."""
    labels: tuple[str, ...]


def discover_objects(
    argument: str, *, ignore: Path | None = None
) -> tuple[list[DiscoveredObject], list[Skipped]]:
    """The objects of a file, directory, glob or list file, and what only looks like one.

    The directory `ignore` is left out where a search meets it.
    """
    discovery = _Discovery([ignore] if ignore else [])
    path = Path(os.path.abspath(os.path.expanduser(argument)))
    if not argument.strip():
        raise InputError("A DATA argument is empty. Give a mesh, a directory, a glob or a list.")
    if os.path.isfile(path) and path.suffix.lower() == ".txt":
        discovery.add_list_file(path)
    elif os.path.exists(path):
        discovery.add_path(path, label_root=path if path.is_dir() else path.parent)
    elif glob.has_magic(argument):
        discovery.add_glob(argument)
    else:
        raise InputError(f"{argument} does not exist. Check the path.")
    if not discovery.objects and not discovery.skipped:
        raise InputError(
            f"{argument} has no objects. Give meshes ({FORMATS}), "
            "directories of posed views, or the output of `gausslock prepare`."
        )
    return list(discovery.objects.values()), list(dict.fromkeys(discovery.skipped))


@dataclass
class _Discovery:
    """`label_root` is always the highest directory whose name counts as a label."""

    ignored_directories: list[Path]
    objects: dict[Path, DiscoveredObject] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    lvis_tables: dict[Path, dict[str, list[str]]] = field(default_factory=dict)

    def add_list_file(self, file: Path) -> None:
        try:
            lines = file.read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            raise InputError(f"Cannot read {file} as a UTF-8 list of paths: {error}") from error
        for number, line in enumerate(lines, 1):
            if not (entry := line.strip().strip('"').replace("\\", "/")):
                continue
            path = Path(os.path.abspath(file.parent / os.path.expanduser(entry)))
            location = f"line {number} of {file.name}"
            if os.path.exists(path):
                if not self.add_path(path, label_root=file.parent):
                    self.skipped.append(Skipped(entry, f"has no objects ({location})"))
            elif not entry.startswith("#"):
                self.skipped.append(Skipped(entry, f"not found ({location})"))

    def add_glob(self, pattern: str) -> None:
        root, matches = _expand_glob(pattern)
        search = FileSearch(self.ignored_directories)
        for path in sorted(matches):
            if _is_transforms_file(path):
                search.results.posed_directories.append(path.parent)
            elif not any(map(is_ignored_name, path.parts[len(root.parts) :])):
                search.visit(path)
        self._add_results(search.results, root, root)

    def add_path(self, path: Path, label_root: Path) -> bool:
        """Returns whether anything was found or skipped."""
        search = FileSearch(d for d in self.ignored_directories if d.resolve() != path.resolve())
        if _is_transforms_file(path):
            search.results.posed_directories.append(path.parent)
        else:
            search.visit(path)
        if not (search.results or path.is_dir()):
            self.skipped.append(Skipped(path.name, f"not a mesh ({FORMATS}) or a list (.txt)"))
            return True
        self._add_results(search.results, path if path.is_dir() else path.parent, label_root)
        return bool(search.results)

    def _add_results(self, results: SearchResults, root: Path, label_root: Path) -> None:
        for path, cause in results.unusable.items():
            owner = path.parent if VIEW_DIRECTORY.fullmatch(path.name) else path
            name = _find_owner(owner, owner.name)[1]
            self.skipped.append(Skipped(name, f"{path} {cause}"))
        meshes = set(self._select_meshes(results.meshes))
        # The renders of a scan are the same object, and could end up in another split.
        posed_directories = {
            path
            for path in results.posed_directories
            if (owner := _find_owner(path, path.name)[0]) == path
            or find_scan_mesh(owner) not in meshes
        }
        for path in sorted(meshes | posed_directories):
            try:
                self.objects[path] = self._describe_object(path, root, label_root)
            except (OSError, RuntimeError) as error:
                self.skipped.append(Skipped(path.name, f"cannot be read: {error}"))

    def _select_meshes(self, meshes: list[Path]) -> Iterator[Path]:
        """Leave out other editions of an object, which could end up in another split."""
        found = set(meshes)
        preferred: dict[Path, Path] = {}
        for path in sorted(found, key=lambda p: (MESH_SUFFIXES.index(p.suffix.lower()), p)):
            if not found.isdisjoint(find_main_meshes(path)):
                continue
            first = preferred.setdefault(path.with_suffix(""), path)
            if first == path or path.suffix.lower() in (*NATIVE_SUFFIXES, ".zip"):
                yield path
            else:
                cause = f"{path} is taken for another export of {first.name}. If not, rename it."
                self.skipped.append(Skipped(path.name, cause))

    def _describe_object(self, path: Path, root: Path, label_root: Path) -> DiscoveredObject:
        is_posed = path.is_dir()
        owner, name = _find_owner(path, path.name if is_posed else path.stem)
        object_labels = [owner.parent.name]
        if owner.parent.is_relative_to(label_root):
            object_labels = list(owner.parent.relative_to(label_root.parent).parts)
        # The directory of `shoe/model.glb` names the object, but may as well be a category.
        if owner == path.parent and not is_posed and not find_scan_mesh(owner):
            object_labels.append(name)
        object_labels += labels.parse_numbered_labels(name)
        if is_posed:
            object_labels += read_prepared_labels(path)
        else:
            object_labels += self._find_lvis_labels(path, label_root)
        if owner.is_dir() or owner.suffix.lower() == ".zip":
            object_labels += labels.read_gso_labels(owner)
        # A link brings in the object that it points to, with the files in that one's directory.
        # A blob without the suffix, as in a Hugging Face snapshot, is read through its link.
        real = path.resolve()
        is_blob = not is_posed and real.suffix.lower() != path.suffix.lower()
        if not (is_blob or real.is_relative_to(root.resolve())):
            path, root = real, owner.resolve() if owner.is_dir() else real.parent
        return DiscoveredObject(
            name=unicodedata.normalize("NFC", name),
            path=path,
            root=root,
            labels=tuple(dict.fromkeys(filter(None, object_labels))),
        )

    def _find_lvis_labels(self, mesh: Path, label_root: Path) -> list[str]:
        """Objaverse keeps its table two directories above `glbs/<shard>/<uid>.glb`."""
        for directory in (*mesh.parents[:3], label_root):
            if directory not in self.lvis_tables:
                table = {}
                if os.path.isfile(file := directory / labels.LVIS_FILE):
                    table = labels.parse_lvis_labels(file.read_bytes(), str(file))
                self.lvis_tables[directory] = table
            if mesh.stem in self.lvis_tables[directory]:
                return self.lvis_tables[directory][mesh.stem]
        return []


def _expand_glob(pattern: str) -> tuple[Path, set[Path]]:
    """The directory before the first wildcard, and the matches.

    Brackets are literal if that matches anything, as in `scans [v2]/*.obj`.
    """
    parts = Path(os.path.expanduser(pattern)).parts
    prefixes = (Path(*parts[:count]) for count in range(1, len(parts)))
    depth = len(list(takewhile(os.path.isdir, prefixes)))
    root, remainder = Path(os.path.abspath(Path(*parts[:depth]))), os.path.join(*parts[depth:])
    # A trailing separator selects directories, and `Path` drops it.
    remainder += os.sep if pattern.endswith(("/", os.sep)) else ""
    matches = glob.glob(remainder.replace("[", "[[]"), root_dir=root, recursive=True)
    if not matches and "[" in remainder:
        matches = glob.glob(remainder, root_dir=root, recursive=True)
    return root, {Path(os.path.abspath(root / match)) for match in matches}


def _find_owner(path: Path, name: str) -> tuple[Path, str]:
    """The file or directory that names the object at `path`, and that name."""
    while name.lower() in PART_NAMES and path.parent.name:
        path = path.parent
        name = path.name
    return path, name


def _is_transforms_file(path: Path) -> bool:
    """A `transforms.json` denotes its directory."""
    return path.match("transforms*.json")

"""The files that a mesh may read: those of one directory or one zip, and nothing else."""

import os
import re
import unicodedata
import zipfile
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from pathlib import Path

from gausslock.errors import InputError
from gausslock.readers.links import AccessBoundary
from gausslock.readers.meshes.limits import MAX_FILE_BYTES, MAX_ZIP_BYTES

# Conventional locations of textures that a mesh references by bare file name.
TEXTURE_DIRECTORIES = ("../materials/textures", "textures", "../textures")
URL = re.compile(r"(?!file:)[a-z][a-z0-9+.-]+://", re.IGNORECASE)
ZIP_UTF8_FLAG = 0x800


class FileSystem(ABC):
    """Paths are absolute. A zip counts as a directory: `/data/shoe.zip/meshes/model.obj`."""

    root: Path

    @abstractmethod
    def is_file(self, path: Path) -> bool:
        """Whether this is a file inside the root."""

    @abstractmethod
    def read_bytes(self, path: Path) -> bytes: ...

    @abstractmethod
    def index_names(self, directory: Path) -> Mapping[str, str]:
        """The names in `directory`, by their case-folded NFC form."""

    def find_reference(self, reference: str, directory: Path) -> Path | None:
        """Resolve `reference`, which a mesh in `directory` may have got from another machine."""
        if URL.match(reference):
            raise InputError(f"it names the URL {reference}, and URLs are never opened.")
        literal_path = directory / reference.replace("\\", "/")
        # A case-insensitive match of the literal path precedes an exact match elsewhere.
        literal_match = (
            self.find_first([literal_path]) if literal_path.parent != directory else None
        )
        return literal_match or self.find_first(_list_candidate_paths(reference, directory))

    def require_reference(self, reference: str, directory: Path) -> Path:
        if path := self.find_reference(reference, directory):
            return path
        raise InputError(
            f"it needs '{reference}', which is missing or outside {self.root}. "
            "Put the file beside the mesh, or give a directory that holds both."
        )

    def find_first(self, paths: Iterable[Path]) -> Path | None:
        """The first that exists; failing that, the first that would on Windows or macOS."""
        normalized = (Path(os.path.normpath(path)) for path in paths)
        inside = [path for path in normalized if path.is_relative_to(self.root)]
        exact = next(filter(self.is_file, inside), None)
        return exact or next(filter(self.is_file, map(self._resolve_case, inside)), None)

    def _resolve_case(self, path: Path) -> Path:
        resolved = self.root
        for part in path.relative_to(self.root).parts:
            if not os.path.lexists(resolved / part):
                part = self.index_names(resolved).get(_fold_name(part), part)
            resolved /= part
        return resolved


class DirectoryFileSystem(FileSystem):
    def __init__(self, root: Path, mesh: Path) -> None:
        self.root = root
        self._boundary = AccessBoundary(root, mesh)

    def is_file(self, path: Path) -> bool:
        return os.path.isfile(path) and self._boundary.contains(path)

    def read_bytes(self, path: Path) -> bytes:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise InputError(f"{path.name} has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}.")
        return path.read_bytes()

    def index_names(self, directory: Path) -> Mapping[str, str]:
        if not (os.path.isdir(directory) and self._boundary.contains(directory)):
            return {}
        status = directory.stat()
        return _index_directory(directory, (status.st_ino, status.st_mtime_ns))


class ZipFileSystem(FileSystem):
    """Members are read into memory, so a zip can never write anywhere."""

    def __init__(self, root: Path, archive: zipfile.ZipFile) -> None:
        if (size := sum(info.file_size for info in archive.infolist())) > MAX_ZIP_BYTES:
            raise InputError(
                f"it expands to {size:,} bytes, over the limit of {MAX_ZIP_BYTES:,}. "
                "If you trust it, unpack it and give the directory."
            )
        self.root = root
        self._archive = archive
        self.members = {
            root.joinpath(*parts): info
            for info in archive.infolist()
            if not info.is_dir() and (parts := _split_member_name(info))
        }

    def is_file(self, path: Path) -> bool:
        return path in self.members

    def read_bytes(self, path: Path) -> bytes:
        info = self.members[path]
        # Only for these does zipfile stop inflating at the size asked for, if the header is wrong.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError("it is not compressed with deflate. Unpack it and give the directory.")
        with self._archive.open(info) as file:
            return file.read(info.file_size)

    def index_names(self, directory: Path) -> Mapping[str, str]:
        return self._indices.get(directory, {})

    @cached_property
    def _indices(self) -> dict[Path, dict[str, str]]:
        names = defaultdict(set)
        for member in self.members:
            for path in (member, *member.parents):
                names[path.parent].add(path.name)
        return {directory: _index_names(children) for directory, children in names.items()}


@lru_cache(maxsize=16)
def _index_directory(directory: Path, version: tuple[int, int]) -> dict[str, str]:
    """Cached for each `version` of the directory, or listing n meshes in it would take O(n^2)."""
    return _index_names(os.listdir(directory))


def _index_names(names: Iterable[str]) -> dict[str, str]:
    """Of names that fold to the same key, the first in sort order is kept."""
    return {_fold_name(name): name for name in sorted(names, reverse=True)}


def _split_member_name(info: zipfile.ZipInfo) -> list[str]:
    """Empty for macOS's resource forks, hidden files and names that escape through `..`."""
    name = info.orig_filename
    if not info.flag_bits & ZIP_UTF8_FLAG:
        # macOS and Linux write UTF-8 without setting the flag.
        name = name.encode("cp437").decode(errors="surrogateescape")
    parts = _split_path(name)
    return [] if any(part.startswith((".", "__MACOSX")) for part in parts) else parts


def _list_candidate_paths(reference: str, directory: Path) -> Iterator[Path]:
    """Ever shorter suffixes of the path, since its prefix may be a directory on another machine."""
    parts = _split_path(reference)
    for start in range(len(parts)):
        yield directory.joinpath(*parts[start:])
    for name in TEXTURE_DIRECTORIES:
        yield directory.joinpath(name, *parts[-1:])


def _split_path(name: str) -> list[str]:
    return [part for part in re.split(r"[\\/]", name) if part not in ("", ".")]


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()

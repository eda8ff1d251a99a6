"""A mesh file with its file system and layout: the input of each format's reader."""

import hashlib
import io
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gausslock.errors import InputError
from gausslock.readers.meshes.files import DirectoryFileSystem, FileSystem, ZipFileSystem
from gausslock.readers.meshes.layouts import GSO, PLAIN, ScanLayout, detect_layout
from gausslock.readers.meshes.scans import is_auxiliary_mesh
from gausslock.types.data_options import UpAxis

NATIVE_SUFFIXES = (".glb", ".gltf", ".obj", ".ply", ".stl")


@dataclass(frozen=True)
class Fingerprint:
    """What a format's reader learns of a mesh when it is listed. No value is a file name."""

    identity_values: Sequence[object]
    """JSON values. Lock records match objects by their hash, so they must never be redefined."""
    content_values: Sequence[object] = ()
    """JSON values for anything else that changes the mesh."""
    up: UpAxis | None = None
    """The up axis, if the file or its format defines one."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class MeshSource:
    files: FileSystem
    path: Path
    layout: ScanLayout
    unread_meshes: tuple[Path, ...] = ()
    """The members of a zip that are neither this mesh nor another edition of it."""

    def read_bytes(self) -> bytes:
        return self.files.read_bytes(self.path)

    def read_text(self, path: Path) -> str:
        """Bytes that are not UTF-8 are kept, so that names match byte for byte."""
        data = io.BytesIO(self.files.read_bytes(path))
        return io.TextIOWrapper(data, "utf-8-sig", errors="surrogateescape").read()

    def require_reference(self, reference: str) -> Path:
        """The file that the mesh names."""
        return self.files.require_reference(reference, self.path.parent)

    def hash_file(self, path: Path) -> str:
        return hash_bytes(self.files.read_bytes(path))


def replace_invalid_utf8(text: str) -> str:
    """The form of `read_text`'s result on which identities are defined."""
    return (
        text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="replace")
    )


def hash_bytes(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


@contextmanager
def open_source(path: Path, root: Path, formats: Collection[str]) -> Iterator[MeshSource]:
    """The mesh at `path`, or the one inside the zip at `path`, confined to `root`."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            yield _select_single_mesh(ZipFileSystem(path, archive), formats)
        return
    # A GSO object keeps its texture outside the directory of its mesh.
    if root == path.parent and detect_layout(DirectoryFileSystem(root.parent, path), path) is GSO:
        root = root.parent
    files = DirectoryFileSystem(root, path)
    yield MeshSource(files, path, detect_layout(files, path))


def _select_single_mesh(archive: ZipFileSystem, formats: Collection[str]) -> MeshSource:
    meshes = [
        MeshSource(archive, path, detect_layout(archive, path))
        for path in archive.members
        if path.suffix.lower() in formats
    ]
    # Data sets ship collision meshes and untextured copies beside the object itself.
    objects = [m for m in meshes if m.layout is not PLAIN and m.path.suffix.lower() == ".obj"]
    native = [mesh for mesh in meshes if mesh.path.suffix.lower() in NATIVE_SUFFIXES]
    match objects or native or meshes:
        case [mesh]:
            unread = (m.path for m in meshes if not is_auxiliary_mesh(m.path, mesh.path))
            return replace(mesh, unread_meshes=tuple(unread))
        case []:
            raise InputError(f"it holds no mesh ({', '.join(formats)}).")
        case candidates:
            raise InputError(
                f"it holds {len(candidates)} meshes. Unpack it and give the directory."
            )

"""A mesh file as an asset: hashed when it is listed, and parsed only when its views are needed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from gausslock.errors import InputError
from gausslock.readers.asset import MeshAsset
from gausslock.readers.meshes import assimp, gltf, obj, ply, stl, usd
from gausslock.readers.meshes.colors import recolor_white_mesh
from gausslock.readers.meshes.source import Fingerprint, MeshSource, open_source
from gausslock.storage.hashing import hash_values
from gausslock.types.data_options import UpAxis
from gausslock.types.mesh import Mesh
from gausslock.types.views import Framing, Views


class MeshFormat(Protocol):
    def compute_fingerprint(self, source: MeshSource) -> Fingerprint: ...

    def read_mesh(self, source: MeshSource) -> Mesh: ...


FORMATS: dict[str, MeshFormat] = {
    ".glb": gltf,
    ".gltf": gltf,
    ".obj": obj,
    ".ply": ply,
    ".stl": stl,
    **dict.fromkeys(assimp.SUFFIXES, assimp),
    **dict.fromkeys(usd.SUFFIXES, usd),
}
MESH_SUFFIXES = (*FORMATS, ".zip")

# The shortest rotation that turns each axis to +y.
TO_Y_UP: dict[UpAxis, list[list[int]]] = {
    "x": [[0, -1, 0], [1, 0, 0], [0, 0, 1]],
    "y": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    "z": [[1, 0, 0], [0, 0, 1], [0, -1, 0]],
    "-x": [[0, 1, 0], [-1, 0, 0], [0, 0, 1]],
    "-y": [[1, 0, 0], [0, -1, 0], [0, 0, -1]],
    "-z": [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
}


@dataclass(frozen=True, kw_only=True)
class MeshFile(MeshAsset):
    path: Path
    root: Path
    up: UpAxis

    def load_mesh(self) -> Mesh:
        with _open_mesh(self.path, self.root) as (reader, source):
            parts = [part for part in reader.read_mesh(source) if len(part.faces)]
            _check_vertices(parts)
        self.check_unchanged(
            create_mesh_asset(self.path, name=self.name, root=self.root, up=self.up)
        )
        rotation = np.array(TO_Y_UP[self.up], np.float64).T
        rotated = [replace(part, vertices=part.vertices @ rotation) for part in parts]
        return recolor_white_mesh(rotated)

    def create_views(self, framing: Framing) -> Views:
        views = super().create_views(framing)
        if not views.rgba[..., 3].any():
            raise InputError(
                f"{self.path}: it covers no pixel at {framing.size} px. Its triangles are "
                "transparent, have no area, or are tiny beside the distances between them."
            )
        return views


def create_mesh_asset(path: Path, *, name: str, root: Path, up: UpAxis | None) -> MeshAsset:
    """The object in a mesh file or zip. No file that it references is read from outside `root`.

    `root` is the input directory, or the parent of a single file. `up` overrides the up axis of the
    format or data set.
    """
    path, root = Path(os.path.abspath(path)), Path(os.path.abspath(root))
    with _open_mesh(path, root) as (reader, source):
        fingerprint = reader.compute_fingerprint(source)
    identity = hash_values(fingerprint.identity_values)
    up = up or fingerprint.up or source.layout.up
    warnings = [
        f"{mesh.relative_to(path)} in {path.name} is not read. Unpack the zip to use it."
        for mesh in source.unread_meshes
    ]
    return MeshFile(
        name=name,
        identity=identity,
        content_hash=hash_values(identity, fingerprint.content_values, up),
        warnings=(*fingerprint.warnings, *warnings),
        path=path,
        root=root,
        up=up,
    )


@contextmanager
def _open_mesh(path: Path, root: Path) -> Iterator[tuple[MeshFormat, MeshSource]]:
    """Convert any exception in the block to an `InputError` that starts with `path`."""
    try:
        if path.suffix.lower() not in MESH_SUFFIXES:
            raise InputError(f"it is not one of {', '.join(MESH_SUFFIXES)}.")
        if not path.stat().st_size:
            raise InputError("the file is empty.")
        # Vertices that are not finite are reported once, at the end.
        with open_source(path, root, FORMATS) as source, np.errstate(all="ignore"):
            yield FORMATS[source.path.suffix.lower()], source
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: it cannot be read: {error}.") from error
    except Exception as error:
        # Any field of a damaged file can be absent, of the wrong type or out of range.
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{path}: it is damaged ({cause}). Export or fetch it again.") from error


def _check_vertices(mesh: Mesh) -> None:
    if not mesh:
        raise InputError("it has no triangles.")
    used_vertices = [part.vertices[np.unique(part.faces)] for part in mesh]
    extent = np.linalg.norm(np.ptp(np.concatenate(used_vertices), axis=0))
    if not np.isfinite(extent):
        raise InputError("some of its vertices are NaN or infinite.")
    if extent == 0:
        raise InputError("its vertices all coincide.")

"""The view cache: one zip archive per object and framing, shared by any number of processes.

Each view is a member of its own, so a step reads only the views that it uses. Zip members carry a
CRC-32, and an entry that is missing or fails the check is rebuilt.
"""

import json
import threading
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import cachetools
import numpy as np

from gausslock.readers.asset import Asset, MeshAsset
from gausslock.render.meshes import pack_scene
from gausslock.render.triangles import Scene
from gausslock.storage.atomic import write_atomically
from gausslock.storage.hashing import hash_values
from gausslock.storage.home import get_cache_directory
from gausslock.types.views import Framing, ViewIndex, Views

# Increment it when a reader or the mesh renderer gives other pixels for the same input.
VERSION = 2
# The limit of each in-memory cache: one for views, and one for meshes.
MEMORY_CACHE_BYTES = 64 << 20
INDEX_MEMBER = "index.json"
# `zipfile` reports a damaged header as any of these.
READ_ERRORS = (
    OSError,
    EOFError,
    KeyError,
    ValueError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


def get_views_key(asset: Asset, framing: Framing) -> str:
    return hash_values(VERSION, asset.content_hash, [float(value) for value in astuple(framing)])


def get_cache_path(asset: Asset, framing: Framing) -> Path:
    key = get_views_key(asset, framing)
    return get_cache_directory("views") / key[:2] / f"{key}.zip"


def write_cache_entry(asset: Asset, framing: Framing) -> dict[str, bytes]:
    """Render or convert the views, store them, and return the archive's members."""
    views = asset.create_views(framing)
    index = {"camera_to_world": views.camera_to_world.tolist(), "rings": views.rings.tolist()}
    members = {INDEX_MEMBER: json.dumps(index).encode()}
    for view, rgba in enumerate(views.rgba):
        depth = b"" if views.depth is None else views.depth[view].astype("<f2").tobytes()
        members[str(view)] = rgba.tobytes() + depth
    with (
        write_atomically(get_cache_path(asset, framing), durable=False) as staged_path,
        zipfile.ZipFile(staged_path, "w") as archive,
    ):
        for name, content in members.items():
            archive.writestr(name, content)
    return members


class ViewCache:
    """Reads cache entries, and keeps the most recently used data in memory. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._members: cachetools.LRUCache = cachetools.LRUCache(MEMORY_CACHE_BYTES, len)
        self._scenes: cachetools.LRUCache = cachetools.LRUCache(
            MEMORY_CACHE_BYTES, lambda scene: sum(array.nbytes for array in scene)
        )

    def read_view_index(self, asset: Asset, framing: Framing) -> ViewIndex:
        index = json.loads(*self._read_members(asset, framing, [INDEX_MEMBER]))
        return ViewIndex(np.array(index["camera_to_world"], np.float32), np.array(index["rings"]))

    def read_views(self, asset: Asset, framing: Framing, indices: np.ndarray) -> Views:
        members = self._read_members(asset, framing, [str(index) for index in indices])
        shape = len(members), framing.size, framing.size
        rows = np.frombuffer(b"".join(members), np.uint8).reshape(len(members), -1)
        rgba, depth = np.split(rows, [4 * framing.size**2], 1)
        return Views(
            rgba.reshape(*shape, 4).copy(),
            self.read_view_index(asset, framing).camera_to_world[indices],
            depth.copy().view("<f2").reshape(shape) if depth.size else None,
        )

    @cachetools.cachedmethod(
        lambda self: self._scenes,
        key=lambda _, asset, framing: (asset.content_hash, framing),
        lock=lambda self: self._lock,
    )
    def read_scene(self, asset: MeshAsset, framing: Framing) -> Scene:
        """Return the mesh as packed arrays, which render without parsing its file again."""
        path = get_cache_path(asset, framing).with_suffix(".scene.npz")
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                return Scene(**{name: arrays[name] for name in Scene._fields})
        except READ_ERRORS:
            scene = pack_scene(asset.load_mesh(), framing)
        with write_atomically(path, durable=False) as staged_path, staged_path.open("wb") as output:
            np.savez(output, **scene._asdict())
        return scene

    def _read_members(self, asset: Asset, framing: Framing, names: Sequence[str]) -> list[bytes]:
        with self._lock:
            members = {
                name: self._members.get((asset.content_hash, framing, name)) for name in names
            }
        if missing_names := [name for name, content in members.items() if content is None]:
            try:
                with zipfile.ZipFile(get_cache_path(asset, framing)) as archive:
                    loaded = {name: archive.read(name) for name in missing_names}
            except READ_ERRORS:
                loaded = write_cache_entry(asset, framing)
            with self._lock:
                for name in missing_names:
                    members[name] = self._members[asset.content_hash, framing, name] = loaded[name]
        return [content for name in names if (content := members[name]) is not None]

"""STL, binary or ASCII. It has no colours."""

import re

import numpy as np

from gausslock.errors import InputError
from gausslock.readers.meshes.limits import check_triangle_count
from gausslock.readers.meshes.source import (
    Fingerprint,
    MeshSource,
    hash_bytes,
    replace_invalid_utf8,
)
from gausslock.types.mesh import Mesh, Part

HEADER_BYTES = 84
FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
VERTEX = re.compile(r"^[ \t]*vertex[ \t]+(.*)", re.MULTILINE | re.IGNORECASE)


def compute_fingerprint(source: MeshSource) -> Fingerprint:
    data = source.read_bytes()
    if not _is_binary(data):
        data = replace_invalid_utf8(source.read_text(source.path)).encode()
    return Fingerprint([hash_bytes(data)])


def read_mesh(source: MeshSource) -> Mesh:
    data = source.read_bytes()
    vertices = (
        _parse_binary(data) if _is_binary(data) else _parse_ascii(source.read_text(source.path))
    )
    return [Part(vertices=vertices, faces=np.arange(len(vertices)).reshape(-1, 3))]


def _is_binary(data: bytes) -> bool:
    """Binary files often start with `solid` too, but their count of facets has a zero byte."""
    return b"\0" in data[:HEADER_BYTES] or b"solid" not in data[:HEADER_BYTES].lower()


def _parse_binary(data: bytes) -> np.ndarray:
    count = int.from_bytes(data[HEADER_BYTES - 4 : HEADER_BYTES], "little")
    if len(data) < HEADER_BYTES + count * FACET.itemsize:
        raise InputError("it is truncated, or not an STL file.")
    check_triangle_count(count)
    return np.frombuffer(data, FACET, count, HEADER_BYTES)["corners"].reshape(-1, 3)


def _parse_ascii(text: str) -> np.ndarray:
    if "endsolid" not in text[text.rfind("vertex") + 1 :].lower():
        raise InputError("it is truncated: there is no `endsolid`.")
    rows = VERTEX.findall(text)
    check_triangle_count(len(rows) // 3)
    return np.loadtxt(rows, usecols=(0, 1, 2), ndmin=2) if rows else np.zeros((0, 3))

"""The glTF 2.0 container: JSON, buffers and the typed arrays in them."""

import base64
import json
import struct
from typing import Any
from urllib.parse import unquote

import numpy as np

from gausslock.errors import InputError
from gausslock.readers.meshes.limits import MAX_FILE_BYTES, MAX_TRIANGLES
from gausslock.readers.meshes.source import MeshSource

Json = dict[str, Any]

GLB_HEADER = struct.Struct("<4sII")
GLB_CHUNK = struct.Struct("<I4s")
COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
MESHOPT_EXTENSIONS = ("EXT_meshopt_compression", "KHR_meshopt_compression")
READABLE_EXTENSIONS = (
    *MESHOPT_EXTENSIONS,
    "EXT_mesh_gpu_instancing",
    "EXT_texture_webp",
    "KHR_draco_mesh_compression",
    "KHR_mesh_quantization",
    "KHR_node_visibility",
    "KHR_texture_basisu",
    "KHR_texture_transform",
    # Prefixes. Specular-glossiness and transmission are read; the rest change only the lighting.
    "KHR_materials_",
    "KHR_lights_",
    "EXT_lights_",
)


class Gltf:
    def __init__(self, source: MeshSource, data: bytes) -> None:
        """`data` is the glTF or GLB file. Its references are resolved as those of `source`."""
        self.source = source
        # By content, since downloads are often saved under the other extension.
        is_glb = data.startswith(b"glTF")
        text, self.binary = split_glb_chunks(data) if is_glb else (data, memoryview(b""))
        try:
            # Bytes that are not UTF-8 are kept, so that file names match byte for byte.
            decoded = text.decode(json.detect_encoding(text), "surrogateescape")
            self.json: Json = json.loads(decoded, parse_float=_parse_number)
        except ValueError as error:
            raise InputError(f"it is truncated, or not a glTF file: {error}.") from error
        self._buffers: dict[int, memoryview] = {}
        self._decoded_views: dict[int, memoryview] = {}
        if not str(version := self.json["asset"]["version"]).startswith("2"):
            raise InputError(f"it is glTF {version}. Export it as glTF 2.0.")
        for name in self.json.get("extensionsRequired", []):
            if not name.startswith(READABLE_EXTENSIONS):
                raise InputError(
                    f"it requires the glTF extension {name}, which cannot be read. "
                    "Export it without that extension."
                )

    def read_resource(self, uri: str) -> bytes:
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        # Not every exporter escapes a percent sign.
        files, name = self.source.files, unquote(uri, errors="surrogateescape")
        return files.read_bytes(
            files.find_reference(uri, self.source.path.parent)
            or self.source.require_reference(name)
        )

    def read_buffer(self, index: int) -> memoryview:
        if index not in self._buffers:
            uri = self.json["buffers"][index].get("uri")
            self._buffers[index] = (
                self.binary if uri is None else memoryview(self.read_resource(uri))
            )
        return self._buffers[index]

    def read_buffer_view(self, index: int) -> memoryview:
        view = self.json["bufferViews"][index]
        compressed = next(filter(None, (get_extension(view, n) for n in MESHOPT_EXTENSIONS)), None)
        if compressed is None:
            return self._slice_buffer(view)
        if index not in self._decoded_views:
            self._decoded_views[index] = self._decode_meshopt(compressed)
        return self._decoded_views[index]

    def _decode_meshopt(self, view: Json) -> memoryview:
        import meshopt

        count, stride = view["count"], view["byteStride"]
        total_bytes = count * stride + sum(map(len, self._decoded_views.values()))
        if total_bytes > MAX_FILE_BYTES:
            raise InputError(f"it expands to over the limit of {MAX_FILE_BYTES:,} bytes.")
        data = bytes(self._slice_buffer(view))
        rows = meshopt.decode_gltf_buffer(data, count, stride, view["mode"], view.get("filter"))
        return memoryview(rows.tobytes())

    def _slice_buffer(self, view: Json) -> memoryview:
        data = self.read_buffer(view["buffer"])[view.get("byteOffset", 0) :][: view["byteLength"]]
        if len(data) < view["byteLength"]:
            raise InputError(f"its buffer {view['buffer']} is truncated.")
        return data

    def get_element_count(self, accessor: int) -> int:
        """Validated, because an accessor without a buffer view can declare any count."""
        count = self.json["accessors"][accessor]["count"]
        if not 0 <= count <= 3 * MAX_TRIANGLES:
            raise InputError(
                f"it has an array of {count:,} items, too many for the limit of "
                f"{MAX_TRIANGLES:,} triangles. Decimate it."
            )
        return count

    def read_array(self, index: int) -> np.ndarray:
        """An accessor's values, as [count, width]."""
        accessor = self.json["accessors"][index]
        shape = self.get_element_count(index), WIDTHS[accessor["type"]]
        component = accessor["componentType"]
        if "bufferView" in accessor:
            values = self._read_strided_array(accessor, shape, component)
        else:
            values = np.zeros(shape, COMPONENTS[component])
        if sparse := accessor.get("sparse"):
            count, index_reference = sparse["count"], sparse["indices"]
            rows = self._read_strided_array(
                index_reference, (count, 1), index_reference["componentType"]
            )[:, 0]
            values = values.copy()
            values[rows] = self._read_strided_array(sparse["values"], (count, shape[1]), component)
        return self.dequantize(values, index)

    def dequantize(self, values: np.ndarray, accessor: int) -> np.ndarray:
        normalized = self.json["accessors"][accessor].get("normalized")
        return normalize_integers(values) if normalized else values

    def _read_strided_array(
        self, reference: Json, shape: tuple[int, int], component: int
    ) -> np.ndarray:
        dtype, view = np.dtype(COMPONENTS[component]), reference["bufferView"]
        stride = self.json["bufferViews"][view].get("byteStride") or shape[1] * dtype.itemsize
        # NumPy refuses an array that would reach outside the buffer it is given.
        data = self.read_buffer_view(view)[reference.get("byteOffset", 0) :]
        if not data:
            return np.zeros((0, shape[1]), dtype)
        return np.ndarray(shape, dtype, data, strides=(stride, dtype.itemsize))


def normalize_integers(values: np.ndarray) -> np.ndarray:
    """Divide integers by the maximum of their dtype."""
    if values.dtype.kind == "f":
        return values
    return np.maximum(values / np.iinfo(values.dtype).max, -1)


def get_extension(item: Json, name: str) -> Json:
    return item.get("extensions", {}).get(name, {})


def _parse_number(text: str) -> float:
    """glTF lets an index be written as 1.0."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**32 else value


def split_glb_chunks(data: bytes) -> tuple[bytes, memoryview]:
    _, version, length = GLB_HEADER.unpack(data[: GLB_HEADER.size].ljust(GLB_HEADER.size, b"\xff"))
    if length > len(data):
        raise InputError("it is truncated. Download it again.")
    if version != 2:
        raise InputError(f"it is GLB version {version}. Export it as glTF 2.0.")
    chunks: dict[bytes, memoryview] = {}
    remainder = memoryview(data)[GLB_HEADER.size : length]
    for _ in ("JSON", "BIN"):
        if len(remainder) >= GLB_CHUNK.size:
            size, chunk_type = GLB_CHUNK.unpack_from(remainder)
            chunks[chunk_type], remainder = (
                remainder[GLB_CHUNK.size :][:size],
                remainder[GLB_CHUNK.size + size :],
            )
    return bytes(chunks[b"JSON"]).rstrip(b"\0"), chunks.get(b"BIN\0", memoryview(b""))

"""PLY meshes with vertex colours, face colours or textures."""

from dataclasses import asdict
from functools import partial

import numpy as np

from gausslock.errors import InputError
from gausslock.readers.meshes.colors import TextureCache, convert_srgb_to_linear, flip_v_coordinate
from gausslock.readers.meshes.limits import check_triangle_count
from gausslock.readers.meshes.ply_file import Element, Ply, Table, parse_ply
from gausslock.readers.meshes.polygons import check_indices, triangulate_polygons
from gausslock.readers.meshes.source import Fingerprint, MeshSource, hash_bytes
from gausslock.types.mesh import Material, Mesh, Part

COLOR_NAMES = ("red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b")
UV_NAMES = ("s t", "u v", "texture_u texture_v")


def compute_fingerprint(source: MeshSource) -> Fingerprint:
    ply = _open_ply(source)
    body = ply.body.replace(b"\r\n", b"\n").strip() if ply.encoding == "ascii" else ply.body
    # `repr` keeps the order of the properties, which sorted JSON keys would lose.
    elements = repr({name: asdict(element) for name, element in ply.elements.items()})
    textures = [source.hash_file(source.require_reference(name)) for name in ply.texture_files]
    return Fingerprint([ply.encoding, elements, hash_bytes(body), textures])


def read_mesh(source: MeshSource) -> Mesh:
    ply = _open_ply(source)
    tables = ply.read_tables()
    vertex, face = tables["vertex"], tables["face"]
    if not (names := _find_columns(face, ("vertex_indices", "vertex_index"))):
        raise InputError("its faces have no `vertex_indices` property.")
    (key,) = names
    corners, sizes = face[key].astype(np.int64), face[f"{key} length"].astype(np.int64)
    vertices = np.stack([vertex[axis] for axis in "xyz"], -1).astype(np.float64)
    check_indices(corners, len(vertices))
    positions = vertices[corners]
    faces = triangulate_polygons(positions, sizes)

    if ply.texture_files:
        uv = flip_v_coordinate(_read_corner_uv(vertex, face, corners))
        texture_indices = face.get("texnumber", np.zeros(len(sizes))).repeat(sizes)[faces[:, 0]]
        materials = _load_materials(source, ply)
        return [
            Part(
                vertices=positions[used := faces[texture_indices == texture_index].ravel()],
                faces=np.arange(len(used)).reshape(-1, 3),
                material=materials.get(texture_index, Material()),
                uv=uv[used],
            )
            for texture_index in np.unique(texture_indices)
        ]
    vertex_colors = _read_colors(vertex, ply.elements["vertex"])
    face_colors = _read_colors(face, ply.elements["face"])
    if vertex_colors is None and face_colors is not None:
        return [Part(vertices=positions, faces=faces, vertex_colors=face_colors.repeat(sizes, 0))]
    return [Part(vertices=vertices, faces=corners[faces], vertex_colors=vertex_colors)]


def _open_ply(source: MeshSource) -> Ply:
    ply = parse_ply(source.read_bytes())
    vertex, face = (ply.elements.get(name, Element(0)) for name in ("vertex", "face"))
    if not vertex.count:
        raise InputError("it has no vertices.")
    if not face.count:
        splats = {"f_dc_0", "packed_position"} & vertex.properties.keys()
        kind = "3D Gaussians" if splats else "a point cloud"
        raise InputError(f"it holds {kind} and no faces. Give a mesh, or posed views of it.")
    check_triangle_count(face.count)
    return ply


def _find_columns(table: Table, spellings: tuple[str, ...]) -> list[str]:
    return next((names for names in map(str.split, spellings) if set(names) <= set(table)), [])


def _read_colors(table: Table, element: Element) -> np.ndarray | None:
    """Alpha is left out: scanners fill it with zeros or with a confidence."""
    if not (names := _find_columns(table, COLOR_NAMES)):
        return None
    max_value = {"uint8": 255, "uint16": 65535}.get(element.properties[names[0]][-1], 1)
    return convert_srgb_to_linear(np.stack([table[name] for name in names], -1) / max_value)


def _read_corner_uv(vertex: Table, face: Table, corners: np.ndarray) -> np.ndarray:
    if "texcoord" in face:
        return face["texcoord"].reshape(len(corners), 2)
    if names := _find_columns(vertex, UV_NAMES):
        return np.stack([vertex[name] for name in names], -1)[corners]
    raise InputError("it has a texture but no texture coordinates.")


def _load_materials(source: MeshSource, ply: Ply) -> dict[int, Material]:
    textures = TextureCache()
    return {
        texture_index: Material(
            texture=textures.get(str(path), partial(source.files.read_bytes, path))
        )
        for texture_index, path in enumerate(map(source.require_reference, ply.texture_files))
    }

"""Wavefront OBJ."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float, Integer

from gausslock.errors import InputError
from gausslock.readers.meshes.colors import (
    TextureCache,
    apply_vertex_colors,
    convert_srgb_to_linear,
    flip_v_coordinate,
)
from gausslock.readers.meshes.limits import check_triangle_count
from gausslock.readers.meshes.mtl import (
    MtlLibraries,
    MtlMaterial,
    find_default_texture,
    load_material,
    read_libraries,
    resolve_materials,
)
from gausslock.readers.meshes.polygons import check_indices, triangulate_polygons
from gausslock.readers.meshes.source import (
    Fingerprint,
    MeshSource,
    hash_bytes,
    replace_invalid_utf8,
)
from gausslock.types.mesh import Mesh, Part

MTLLIB = re.compile(r"\n *mtllib +(.*\S) *")
USEMTL = re.compile(r"\n *usemtl\b *(.*)")
FACE = re.compile(r"\n *f ")
VERTEX = re.compile(r"\n *v ")
COLORED_VERTEX = re.compile(r"\n *v(?: +[^\s#]+){6}")
# A backslash that ends a comment, or is the last byte of a Shift JIS name, continues nothing.
CONTINUED_LINE = re.compile(r"^([^#\n]*(?<=[\s\d]))\\\n", re.MULTILINE)


@dataclass
class _FaceGroup:
    """The `f` lines of one material."""

    lines: list[str] = field(default_factory=list)
    counts: list[tuple[int, int]] = field(default_factory=list)
    """How many `v` and `vt` lines came before each: negative indices count back from there."""


def compute_fingerprint(source: MeshSource) -> Fingerprint:
    """Omits file names and line endings, which change when an object is copied."""
    raw_text = _read_text(source)
    text = _join_continued_lines(raw_text)
    libraries = _read_libraries(source, text)
    materials = resolve_materials(source, libraries, _list_used_materials(text))
    described = [_describe_material(source, material) for material in materials.values()]
    content = [_hash_statements(text), described, [m.transparency for m in materials.values()]]

    # The identity is defined on a lossy form of the text, and of the names of the materials.
    joined_text = raw_text.replace("\\\n", " ")
    lossy_text = replace_invalid_utf8(joined_text)
    text_hash = content[0] if lossy_text == text else _hash_statements(lossy_text)
    if lossy_text != text or not all(map(str.isascii, libraries.definitions)):
        with suppress(InputError):
            described = _describe_lossy_materials(source, joined_text)
    warnings = [
        f"its MTL '{name}' is missing, so only its vertex colours are used."
        for name in libraries.missing
        if not find_default_texture(source)
    ]
    return Fingerprint([text_hash, described], content, warnings=tuple(warnings))


def _hash_statements(text: str) -> str:
    return hash_bytes(MTLLIB.sub("", text).strip().encode(errors="surrogateescape"))


def _describe_material(source: MeshSource, material: MtlMaterial) -> list[object]:
    images = (path and source.hash_file(path) for path in (material.texture, material.opacity_map))
    uv_mapping = material.uv_scale, material.uv_offset, material.wrap
    return [material.color, material.opacity, *images, *uv_mapping]


def _describe_lossy_materials(source: MeshSource, text: str) -> list[list[object]]:
    """The materials, if names that differ only in bytes that are not UTF-8 were the same."""
    libraries = _read_libraries(source, text)
    definitions = {replace_invalid_utf8(n): body for n, body in libraries.definitions.items()}
    names = dict.fromkeys(map(replace_invalid_utf8, _list_used_materials(text)))
    materials = resolve_materials(source, replace(libraries, definitions=definitions), names)
    return [_describe_material(source, material) for material in materials.values()]


def read_mesh(source: MeshSource) -> Mesh:
    text = _join_continued_lines(_read_text(source))
    if not (VERTEX.search(text) or FACE.search(text)):
        raise InputError("no OBJ statement was recognised. The file must be ASCII or UTF-8 text.")
    check_triangle_count(text.count("\nf "))
    libraries = _read_libraries(source, text)
    mtl_materials = resolve_materials(source, libraries, _list_used_materials(text))
    v_lines, vt_lines, groups = _group_lines(_split_by_material(text))
    if not (v_lines and groups):
        return []
    vertices, colors = _parse_table(v_lines, "v", (0, 1, 2)), _parse_vertex_colors(v_lines)
    # `vt` may leave v out. The first row serves the corners that have no `vt`.
    uv = _parse_table(["0 0", *(f"{line} 0" for line in vt_lines)], "vt", (0, 1))

    textures, mesh = TextureCache(), []
    for name, faces in groups.items():
        mtl_material = mtl_materials[name]
        vertex_index, uv_index, sizes = _parse_corners(faces)
        check_indices(vertex_index, len(vertices))
        material = load_material(source, mtl_material, textures)
        if material.texture is None:
            uv_index = np.zeros_like(uv_index)
        elif not vt_lines:
            raise InputError("it has a texture but no texture coordinates (`vt` lines).")
        check_indices(uv_index, len(uv), "texture coordinate")
        pairs, corner_pair = np.unique(vertex_index * len(uv) + uv_index, return_inverse=True)
        used, used_uv = np.divmod(pairs, len(uv))
        part = Part(
            vertices=vertices[used],
            faces=corner_pair[triangulate_polygons(vertices[vertex_index], sizes)],
            material=material,
            uv=flip_v_coordinate(uv[used_uv] * mtl_material.uv_scale + mtl_material.uv_offset),
        )
        # Scanners write the same colours to both, so their product would be too dark.
        if colors is not None and not mtl_material.texture:
            part = apply_vertex_colors(part, colors[used])
        mesh.append(part)
    return mesh


def _read_text(source: MeshSource) -> str:
    """Every statement follows a newline, which is far faster to search for than `^`."""
    return "\n" + source.read_text(source.path).replace("\t", " ")


def _join_continued_lines(text: str) -> str:
    return CONTINUED_LINE.sub(r"\1 ", text) if "\\\n" in text else text


def _read_libraries(source: MeshSource, text: str) -> MtlLibraries:
    """A library may be missing only if the layout's texture or vertex colours replace it."""
    libraries = read_libraries(source, dict.fromkeys(MTLLIB.findall(text)))
    if libraries.missing and not (find_default_texture(source) or COLORED_VERTEX.search(text)):
        source.require_reference(libraries.missing[0])
    return libraries


def _split_by_material(text: str) -> list[tuple[str, str]]:
    """Split the file at each `usemtl`, as material name and text."""
    pieces = ["", *USEMTL.split(text)]
    return list(zip(map(str.strip, pieces[::2]), pieces[1::2], strict=True))


def _list_used_materials(text: str) -> list[str]:
    sections = _split_by_material(text)
    return list(dict.fromkeys(name for name, section in sections if FACE.search(section)))


def _group_lines(
    sections: list[tuple[str, str]],
) -> tuple[list[str], list[str], dict[str, _FaceGroup]]:
    v_lines: list[str] = []
    vt_lines: list[str] = []
    groups: dict[str, _FaceGroup] = {}
    for name, section in sections:
        faces = groups.setdefault(name, _FaceGroup())
        for line in re.sub(r"#.*", "", section).split("\n"):
            keyword, _, arguments = line.strip(" ").partition(" ")
            if keyword == "f" and arguments:
                faces.lines.append(arguments)
                faces.counts.append((len(v_lines), len(vt_lines)))
            elif keyword == "v":
                v_lines.append(arguments or "nothing")
            elif keyword == "vt":
                vt_lines.append(arguments)
    return v_lines, vt_lines, {name: faces for name, faces in groups.items() if faces.lines}


def _parse_table(
    rows: list[str],
    keyword: str,
    columns: tuple[int, ...],
    dtype: type = np.float64,
    delimiter: str | None = None,
) -> np.ndarray:
    try:
        return np.loadtxt(rows, dtype, delimiter=delimiter, usecols=columns, ndmin=2)
    except ValueError as error:
        cause = str(error).partition(" at row")[0]
        raise InputError(f"a `{keyword}` line is truncated or malformed: {cause}.") from error


def _parse_vertex_colors(v_lines: list[str]) -> Float[np.ndarray, "vertex 4"] | None:
    colored = [index for index, line in enumerate(v_lines) if len(line.split()) >= 6]
    if not colored:
        return None
    colors = np.ones((len(v_lines), 4), np.float32)
    colors[colored] = convert_srgb_to_linear(
        _parse_table([v_lines[index] for index in colored], "v", (3, 4, 5))
    )
    return colors


def _parse_corners(faces: _FaceGroup) -> tuple[Integer[np.ndarray, "..."], ...]:
    """Each corner's vertex from 0 and `vt` from 1 (0 for none), and each polygon's size."""
    sizes = np.array([len(line.split()) for line in faces.lines])
    # v, v/vt, v//vn and v/vt/vn all come to start with v/vt.
    padded = "/0 ".join([*" ".join(faces.lines).split(), ""]).replace("//", "/0/")
    indices = _parse_table(padded.split(), "f", (0, 1), np.int64, "/")
    indices += (indices < 0) * (np.repeat(faces.counts, sizes, axis=0) + 1)
    return indices[:, 0] - 1, indices[:, 1], sizes

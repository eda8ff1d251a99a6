"""The materials of an OBJ file."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gausslock.errors import InputError
from gausslock.readers.meshes.colors import TextureCache, convert_srgb_to_linear, replace_alpha
from gausslock.readers.meshes.source import MeshSource
from gausslock.types.images import Rgba, has_alpha
from gausslock.types.mesh import Material, Wrap

STATEMENT = re.compile(r"^[ \t]*(newmtl|Kd|d|Tr|map_Kd|map_d)[ \t]+(.*\S)", re.MULTILINE | re.I)
# Options come before the file's name, which may itself hold spaces and start with a digit.
MAP_OPTION = re.compile(
    r"-(s|o|t|mm)((?:\s+[-+]?[\d.]+(?:e[-+]?\d+)?(?=\s)){1,3})\s+"
    r"|-(blendu|blendv|bm|boost|cc|clamp|colorspace|imfchan|texres|type)\s+(\S+)\s+"
)
# What exporters call the material of faces that have none.
NO_MATERIAL = ("", "(null)", "none", "default")


@dataclass(frozen=True, kw_only=True)
class MtlMaterial:
    """An MTL material, with its images found but not decoded."""

    color: tuple[float, ...] = (1.0, 1.0, 1.0)
    """sRGB, as viewers show it."""
    opacity: float = 1.0
    """From `d`."""
    transparency: float = 0.0
    """From `Tr`, which counts only if there is no `d`."""
    texture: Path | None = None
    opacity_map: Path | None = None
    uv_scale: tuple[float, ...] = (1.0, 1.0)
    uv_offset: tuple[float, ...] = (0.0, 0.0)
    wrap: Wrap = "repeat"


@dataclass(frozen=True)
class MtlLibraries:
    """The unresolved materials of an OBJ's `mtllib` statements."""

    definitions: Mapping[str, tuple[Path, dict[str, str]]]
    """The library and the statements of each material."""
    references: Collection[str]
    missing: list[str]


def read_libraries(source: MeshSource, lines: Collection[str]) -> MtlLibraries:
    definitions: dict[str, tuple[Path, dict[str, str]]] = {}
    missing = []
    for line in lines:
        # `mtllib` takes several names, yet exporters write names with spaces unquoted.
        for name in re.findall(r'"?(\S.*?(?:\.mtl|(?="?$)))"?(?:\s+|$)', line, re.IGNORECASE):
            # Users rename an OBJ and its MTL together, and leave the old name inside.
            path = source.files.find_reference(name, source.path.parent)
            if path := path or source.files.find_first([source.path.with_suffix(".mtl")]):
                bodies = _parse_library(source.read_text(path))
                definitions |= {material: (path, body) for material, body in bodies.items()}
            else:
                missing.append(name)
    return MtlLibraries(definitions, lines, missing)


def find_default_texture(source: MeshSource) -> Path | None:
    name = source.layout.texture
    return source.files.find_first([source.path.parent / name]) if name else None


def resolve_materials(
    source: MeshSource, libraries: MtlLibraries, names: Collection[str]
) -> dict[str, MtlMaterial]:
    """The material for each `usemtl` name. Materials that no face uses need not be complete."""
    default_texture, definitions = find_default_texture(source), libraries.definitions
    may_be_undefined = default_texture or libraries.missing or not libraries.references
    materials = {}
    for name in names:
        # Some GSO objects have one material and never select it.
        key = next(iter(definitions)) if len(definitions) == 1 else name
        if key in definitions:
            material = _resolve_material(source, *definitions[key])
        elif may_be_undefined or name.lower() in NO_MATERIAL:
            material = MtlMaterial()
        else:
            files = ", ".join(libraries.references)
            raise InputError(f"its material '{name}' is not defined in {files}.")
        materials[name] = replace(material, texture=material.texture or default_texture)
    return materials


def load_material(source: MeshSource, material: MtlMaterial, textures: TextureCache) -> Material:
    def load_image(path: Path) -> Rgba:
        return textures.get(str(path), lambda: source.files.read_bytes(path))

    texture = load_image(material.texture) if material.texture else None
    if material.opacity_map:
        mask = load_image(material.opacity_map)
        texture = replace_alpha(texture, mask[..., 3 if has_alpha(mask) else 0])
    opacity = material.opacity * (1 - material.transparency)
    # A texture replaces Kd, as in Blender: exporters leave Kd at grey or black beside one.
    red, green, blue, _ = convert_srgb_to_linear(
        (1, 1, 1) if material.texture else material.color
    ).tolist()
    return Material(
        factor=(red, green, blue, opacity),
        texture=texture,
        wrap=(material.wrap, material.wrap),
        alpha_mode="blend" if material.opacity_map or opacity < 1 else "opaque",
    )


def _parse_library(text: str) -> dict[str, dict[str, str]]:
    materials: dict[str, dict[str, str]] = {}
    body: dict[str, str] = {}
    for keyword, value in STATEMENT.findall(text):
        if keyword.lower() == "newmtl":
            body = materials[value] = {}
        else:
            body[keyword.lower()] = value
    return materials


def _resolve_material(source: MeshSource, library: Path, body: dict[str, str]) -> MtlMaterial:
    def find_image(keyword: str) -> Path | None:
        name, _ = _split_options(body.get(keyword, ""))
        return source.files.require_reference(name, library.parent) if name else None

    _, options = _split_options(body.get("map_kd", ""))
    transparency = 0.0 if "d" in body else (*_parse_numbers(body.get("tr", "0")), 0.0)[0]
    return MtlMaterial(
        color=(_parse_numbers(body.get("kd", "1")) * 3)[:3],
        # Some exporters mean transparency by `d`, so 0 is read as opaque.
        opacity=_parse_numbers(body.get("d", "1").removeprefix("-halo"))[0] or 1.0,
        # Likewise, MeshLab writes `Tr 1` for an opaque material.
        transparency=transparency if 0 < transparency < 1 else 0.0,
        texture=find_image("map_kd"),
        opacity_map=find_image("map_d"),
        uv_scale=(*_parse_numbers(options.get("s", "1")), 1.0)[:2],
        uv_offset=(*_parse_numbers(options.get("o", "0")), 0.0)[:2],
        wrap="clamp" if options.get("clamp") == "on" else "repeat",
    )


def _split_options(statement: str) -> tuple[str, dict[str, str]]:
    options = {}
    while option := MAP_OPTION.match(statement):
        options[option[1] or option[3]] = option[2] or option[4]
        statement = statement[option.end() :]
    return re.sub(r"(?<=\.\w{3})\s+#.*", "", statement).strip('"'), options


def _parse_numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.partition("#")[0].split()))

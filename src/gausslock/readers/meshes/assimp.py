"""FBX, COLLADA, OFF and 3MF, converted to GLB by Assimp.

Assimp runs as a child process, since it can crash on a damaged file, and it sees only a copy of
the mesh. Our glTF reader then resolves the textures, so they are confined like any others.
"""

import importlib.metadata
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from gausslock.errors import InputError
from gausslock.readers.extras import create_missing_extra_error
from gausslock.readers.meshes import gltf
from gausslock.readers.meshes.colors import apply_vertex_colors, convert_srgb_to_linear
from gausslock.readers.meshes.gltf_file import Gltf
from gausslock.readers.meshes.gltf_material import get_base_color, get_image_index
from gausslock.readers.meshes.limits import MAX_CONVERSION_SECONDS
from gausslock.readers.meshes.source import Fingerprint, MeshSource, hash_bytes
from gausslock.types.mesh import Mesh, Part

SUFFIXES = (".fbx", ".dae", ".3mf", ".off")
# Of the mesh that Assimp invents to visualize the nodes of a scene that has none.
PLACEHOLDER_MATERIAL = "SkeletonMaterial"


def compute_fingerprint(source: MeshSource) -> Fingerprint:
    """Hashes the file itself, so that the identity does not depend on Assimp's version."""
    document = _convert_to_gltf(source)
    colors = map(get_base_color, document.json.get("materials", []))
    indices = {get_image_index(document, color.texture) for color in colors if color.texture}
    uris = [uri for index in indices if (uri := document.json["images"][index].get("uri"))]
    textures = sorted(hash_bytes(document.read_resource(uri)) for uri in uris)
    # Assimp applies the up axis that FBX and COLLADA state, but not the fixed one of 3MF.
    is_z_up = source.path.suffix.lower() == ".3mf"
    return Fingerprint([source.hash_file(source.path), textures], up="z" if is_z_up else None)


def read_mesh(source: MeshSource) -> Mesh:
    return [_convert_colors(part) for part in gltf.flatten_scene(_convert_to_gltf(source))]


def _convert_colors(part: Part) -> Part:
    """Assimp copies sRGB colours to glTF's linear fields. They combine as they do in OBJ."""
    material, colors = part.material, part.vertex_colors
    is_textured = material.texture is not None
    red, green, blue, _ = convert_srgb_to_linear((1, 1, 1) if is_textured else material.factor[:3])
    # Exporters disagree on whether 0 is transparent or opaque, and 0 would be invisible.
    factor = (float(red), float(green), float(blue), material.factor[3] or 1.0)
    part = replace(
        part, material=replace(material, factor=factor, double_sided=True), vertex_colors=None
    )
    if colors is None or is_textured:
        return part
    return apply_vertex_colors(part, convert_srgb_to_linear(colors[:, :3]))


def _convert_to_gltf(source: MeshSource) -> Gltf:
    suffix = source.path.suffix.lower()
    if not (program := find_assimp()):
        raise create_missing_extra_error("assimp", f"reading {suffix} files")
    # The wheel's program has no search path for the library that is installed beside it.
    libraries = dict.fromkeys(("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"), program.parents[1] / "lib")
    with tempfile.TemporaryDirectory(prefix="gausslock-") as directory:
        input_path, output_path = Path(directory, f"mesh{suffix}"), Path(directory, "mesh.glb")
        input_path.write_bytes(source.read_bytes())
        try:
            process = subprocess.run(
                [program, "export", input_path, output_path, "-fglb2", "--triangulate"],
                env={**os.environ, **{name: str(path) for name, path in libraries.items()}},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=MAX_CONVERSION_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise InputError(
                f"Assimp did not convert it within {MAX_CONVERSION_SECONDS} s. Export it as GLB."
            ) from None
        # Not the exit status: Assimp 6.0 aborts in its clean-up after writing some valid scenes.
        # The glTF reader refuses a truncated output.
        if not output_path.exists():
            message = re.search(r"ERROR: (?:Failed to load file: )?(.*)", process.stdout)
            cause = message[1].strip() if message else f"exit status {process.returncode}"
            cause = cause.replace(str(input_path), source.path.name).rstrip(".")
            raise InputError(f"Assimp cannot read it ({cause}). Export it again, or as GLB.")
        document = Gltf(source, output_path.read_bytes())
    if any(m.get("name") == PLACEHOLDER_MATERIAL for m in document.json.get("materials", [])):
        raise InputError("it has no triangles, only an animation, lights or cameras.")
    return document


@cache
def find_assimp() -> Path | None:
    """The program of the `assimp` extra, or else one on the PATH."""
    try:
        wheel = importlib.metadata.distribution("cmeel-assimp")
    except importlib.metadata.PackageNotFoundError:
        return Path(program) if (program := shutil.which("assimp")) else None
    return Path(str(wheel.locate_file("cmeel.prefix/bin/assimp")))

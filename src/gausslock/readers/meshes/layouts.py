"""The file layouts of scanned data sets, with their implicit up axis and texture."""

from dataclasses import dataclass
from pathlib import Path

from gausslock.readers.meshes.files import FileSystem
from gausslock.types.data_options import UpAxis


@dataclass(frozen=True, kw_only=True)
class ScanLayout:
    """Paths are relative to the mesh's directory."""

    meshes: tuple[str, ...] = ()
    """How the mesh's path ends, in lower case."""
    markers: tuple[str, ...] = ()
    """If there are any, one must exist: the mesh's name alone is ambiguous."""
    up: UpAxis = "y"
    texture: str | None = None
    """The texture of an OBJ whose materials are missing or name none."""


PLAIN = ScanLayout()
GSO = ScanLayout(
    meshes=("meshes/model.obj",),
    markers=("../materials/textures/texture.png", "../metadata.pbtxt"),
    up="z",
    texture="../materials/textures/texture.png",
)
# Distinguished from any other model.obj and texture.png by a missing MTL or an MJCF file.
MUJOCO_GSO = ScanLayout(
    meshes=("model.obj",), markers=("texture.png",), up="z", texture="texture.png"
)
YCB = ScanLayout(
    meshes=("textured.obj", "textured_simple.obj", "nontextured.ply", "nontextured.stl"),
    markers=("texture_map.png",),
    up="z",
    texture="texture_map.png",
)
YCB_BERKELEY = ScanLayout(meshes=("tsdf/*textured.*", "poisson/*textured.*"), up="z")
OMNIOBJECT3D = ScanLayout(meshes=("scan.obj",), texture="Scan.jpg")


def detect_layout(files: FileSystem, mesh: Path) -> ScanLayout:
    for layout in (GSO, YCB, YCB_BERKELEY, OMNIOBJECT3D):
        if _matches_layout(layout, files, mesh):
            return layout
    if _matches_layout(MUJOCO_GSO, files, mesh):
        suffixes = {Path(name).suffix for name in files.index_names(mesh.parent)}
        if ".mtl" not in suffixes or ".xml" in suffixes:
            return MUJOCO_GSO
    return PLAIN


def _matches_layout(layout: ScanLayout, files: FileSystem, mesh: Path) -> bool:
    return any(map(Path(str(mesh).lower()).match, layout.meshes)) and (
        not layout.markers or bool(files.find_first(mesh.parent / name for name in layout.markers))
    )

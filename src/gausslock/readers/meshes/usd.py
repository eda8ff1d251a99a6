"""USD and USDZ, through OpenUSD: the visible meshes of a stage, at its first time sample."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Integer

from gausslock.errors import InputError
from gausslock.readers.meshes.colors import TextureCache, flip_v_coordinate
from gausslock.readers.meshes.limits import check_triangle_count
from gausslock.readers.meshes.polygons import check_indices, triangulate_polygons
from gausslock.readers.meshes.source import Fingerprint, MeshSource
from gausslock.readers.meshes.usd_material import (
    PreviewSurface,
    find_preview_shader,
    hash_textures,
    load_preview_surface,
)
from gausslock.readers.meshes.usd_stage import CopiedStage, open_stage
from gausslock.types.mesh import Material, Mesh, Part

SUFFIXES = (".usdz", ".usdc", ".usda", ".usd")
# Surfaces that would be missing from the views. Curves and points are left out, as in glTF.
UNSUPPORTED_TYPES = (
    *("Capsule", "Cone", "Cube", "Cylinder", "NurbsPatch", "Plane", "PointInstancer", "Sphere"),
)
DISPLAY_COLOR = PreviewSurface(Material(), color_primvar="displayColor")


def compute_fingerprint(source: MeshSource) -> Fingerprint:
    with open_stage(source) as copied:
        from pxr import UsdGeom

        shaders = {
            shader.GetPath(): shader
            for mesh in _list_meshes(copied.stage)
            for prim in (mesh.GetPrim(), *_list_material_subsets(mesh))
            if (shader := find_preview_shader(prim))
        }
        textures = {
            digest for shader in shaders.values() for digest in hash_textures(copied, shader)
        }
        is_z_up = UsdGeom.GetStageUpAxis(copied.stage) == UsdGeom.Tokens.z
        return Fingerprint([copied.layer_hashes, sorted(textures)], up="z" if is_z_up else None)


def read_mesh(source: MeshSource) -> Mesh:
    with open_stage(source) as copied:
        meshes = list(_list_meshes(copied.stage))
        sizes = (_read_array(mesh.GetFaceVertexCountsAttr(), np.int64) for mesh in meshes)
        check_triangle_count(sum(int((size - 2).clip(0).sum()) for size in sizes))
        textures = TextureCache()
        return [part for mesh in meshes for part in _build_parts(copied, mesh, textures)]


def _list_meshes(stage: Any) -> Iterator[Any]:
    from pxr import Usd, UsdGeom

    for prim in stage.Traverse(Usd.TraverseInstanceProxies()):
        imageable = UsdGeom.Imageable(prim)
        if (
            not imageable
            or imageable.ComputeVisibility(Usd.TimeCode.EarliestTime()) == UsdGeom.Tokens.invisible
            or imageable.ComputePurpose() in (UsdGeom.Tokens.guide, UsdGeom.Tokens.proxy)
        ):
            continue
        if prim.GetTypeName().startswith(UNSUPPORTED_TYPES):
            raise InputError(
                f"its prim {prim.GetPath()} is a {prim.GetTypeName()}, not a mesh. "
                "Convert it to a mesh, or export the object as GLB."
            )
        if prim.IsA(UsdGeom.Mesh):
            yield UsdGeom.Mesh(prim)


def _list_material_subsets(mesh: Any) -> list[Any]:
    from pxr import UsdShade

    return [s.GetPrim() for s in UsdShade.MaterialBindingAPI(mesh).GetMaterialBindSubsets()]


def _build_parts(copied: CopiedStage, mesh: Any, textures: TextureCache) -> Iterator[Part]:
    """One part for each bound material."""
    from pxr import Usd

    points = _read_array(mesh.GetPointsAttr(), np.float64).reshape(-1, 3)
    sizes = _read_array(mesh.GetFaceVertexCountsAttr(), np.int64)
    corners = _read_array(mesh.GetFaceVertexIndicesAttr(), np.int64)
    check_indices(corners, len(points))
    # OpenUSD multiplies row vectors from the left.
    to_world = np.array(mesh.ComputeLocalToWorldTransform(Usd.TimeCode.EarliestTime()))
    positions = points[corners] @ to_world[:3, :3] + to_world[3, :3]
    triangles = triangulate_polygons(positions, sizes)
    corner_faces = np.arange(len(sizes)).repeat(sizes)

    prims = [mesh.GetPrim(), *_list_material_subsets(mesh)]
    face_prims = np.zeros(len(sizes), np.int64)
    for index, subset in enumerate(prims[1:], 1):
        face_prims[_read_array(subset.GetAttribute("indices"), np.int64)] = index
    triangle_prims = face_prims[corner_faces[triangles[:, 0]]]
    for index in np.unique(triangle_prims):
        shader = find_preview_shader(prims[index])
        surface = load_preview_surface(copied, shader, textures) if shader else DISPLAY_COLOR
        used = triangles[triangle_prims == index].ravel()
        uv = colors = None
        if surface.material.texture is not None:
            uv = _read_primvar(mesh, surface.uv_primvar, corners, corner_faces)
            if uv is None:
                raise InputError(f"it has a texture but no primvar `{surface.uv_primvar}`.")
            uv = flip_v_coordinate(np.insert(uv[used, :2], 2, 1, axis=1) @ surface.uv_transform.T)
        if surface.color_primvar:
            colors = _read_primvar(mesh, surface.color_primvar, corners, corner_faces)
        yield Part(
            vertices=positions[used],
            faces=np.arange(len(used)).reshape(-1, 3),
            material=surface.material,
            uv=uv,
            vertex_colors=None if colors is None else np.insert(colors[used, :3], 3, 1, axis=1),
        )


def _read_array(attribute: Any, dtype: type) -> np.ndarray:
    from pxr import Usd

    return np.array(attribute.Get(Usd.TimeCode.EarliestTime()) or [], dtype)


def _read_primvar(
    mesh: Any,
    name: str,
    corners: Integer[np.ndarray, " corner"],
    corner_faces: Integer[np.ndarray, " corner"],
) -> np.ndarray | None:
    """The value at each corner of each face."""
    from pxr import Usd, UsdGeom

    primvar = UsdGeom.PrimvarsAPI(mesh).FindPrimvarWithInheritance(name)
    if not (primvar and (values := primvar.ComputeFlattened(Usd.TimeCode.EarliestTime()))):
        return None
    indices = {
        "constant": np.zeros_like(corners),
        "uniform": corner_faces,
        "faceVarying": np.arange(len(corners)),
    }
    return np.atleast_2d(np.array(values))[indices.get(primvar.GetInterpolation(), corners)]

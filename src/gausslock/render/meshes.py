"""Render a mesh into an object's default views, with no display or GPU."""

from dataclasses import replace
from typing import get_args

import numpy as np
from jaxtyping import Float

from gausslock.errors import InputError
from gausslock.render import triangles
from gausslock.types.images import downsample_image
from gausslock.types.mesh import Mesh, Part, Wrap
from gausslock.types.poses import RING_VIEWS, create_ring_poses
from gausslock.types.views import Framing, Views

# Texels beyond this many for each sample across the image would only alias.
TEXELS_PER_SAMPLE = 2
WHITE_TEXEL = np.full((1, 1, 4), 255, np.uint8)


def render_mesh(mesh: Mesh, framing: Framing) -> Views:
    """Five rings of four anti-aliased views of the mesh, centred and scaled to the framing."""
    poses = create_ring_poses(framing.distance)
    rgba, depth = render_poses(fit_to_sphere(mesh, framing.object_radius), poses, framing)
    rings = np.arange(len(poses)).reshape(-1, RING_VIEWS)
    return Views(rgba=rgba, camera_to_world=poses, rings=rings, depth=depth)


def fit_to_sphere(mesh: Mesh, radius: float) -> Mesh:
    """Centre the bounding box on the origin, and scale the farthest vertex to `radius`."""
    used_vertices = [part.vertices[np.unique(part.faces)] for part in mesh if len(part.faces)]
    if not used_vertices:
        raise InputError("the mesh has no triangles")
    points = np.concatenate(used_vertices).astype(np.float64)
    centre = (points.min(0) + points.max(0)) / 2
    extent = np.linalg.norm(points - centre, axis=1).max()
    if not 0 < extent < np.inf:
        raise InputError("the mesh's vertices all coincide, or are not finite")
    return [replace(part, vertices=(part.vertices - centre) * (radius / extent)) for part in mesh]


def render_poses(
    mesh: Mesh, camera_to_world: Float[np.ndarray, "view 4 4"], framing: Framing
) -> tuple[np.ndarray, np.ndarray]:
    """RGBA and depth, as `Views` holds them, of a mesh that is not centred or scaled."""
    return render_scene(pack_scene(mesh, framing), camera_to_world, framing)


def render_scene(
    scene: triangles.Scene, camera_to_world: Float[np.ndarray, "view 4 4"], framing: Framing
) -> tuple[np.ndarray, np.ndarray]:
    size, samples = framing.size, _get_supersampling_factor(framing.size)
    rgba = np.zeros((len(camera_to_world), size, size, 4), np.uint8)
    depth = np.zeros(rgba.shape[:3], np.float32)
    tangent = float(np.tan(np.radians(framing.fov_degrees) / 2))
    for view, pose in enumerate(camera_to_world.astype(np.float64)):
        triangles.rasterize_view(scene, pose, tangent, samples, rgba[view], depth[view])
    return rgba, depth.astype(np.float16)


def _get_supersampling_factor(size: int) -> int:
    """Samples along each axis of a pixel."""
    return 4 if size <= 64 else 3 if size <= 128 else 2


def pack_scene(mesh: Mesh, framing: Framing) -> triangles.Scene:
    """Join the parts into the flat arrays that the kernel reads."""
    texture_limit = TEXELS_PER_SAMPLE * _get_supersampling_factor(framing.size) * framing.size
    materials = np.zeros(len(mesh), triangles.MATERIAL)
    texels: list[np.ndarray] = []
    texture_locations: dict[int, tuple[int, ...]] = {}
    for index, part in enumerate(mesh):
        material = part.material
        texture = WHITE_TEXEL if material.texture is None or part.uv is None else material.texture
        if id(texture) not in texture_locations:
            downsampled = downsample_image(texture, texture_limit)
            texture_locations[id(texture)] = (sum(map(len, texels)), *downsampled.shape[:2])
            texels.append(downsampled.reshape(-1, 4))
        materials[index] = (
            *texture_locations[id(texture)],
            *(get_args(Wrap).index(wrap) for wrap in material.wrap),
            triangles.ALPHA_MODES.index(material.alpha_mode),
            material.alpha_cutoff,
            material.double_sided,
        )
    starts = np.cumsum([0, *(len(part.vertices) for part in mesh[:-1])])
    return triangles.Scene(
        vertices=np.concatenate([part.vertices for part in mesh], dtype=np.float64),
        attributes=np.concatenate([_pack_vertex_attributes(part) for part in mesh]),
        faces=np.concatenate(
            [part.faces.astype(np.int64) + start for part, start in zip(mesh, starts, strict=True)]
        ),
        face_material=np.repeat(np.arange(len(mesh)), [len(part.faces) for part in mesh]),
        materials=materials,
        texels=np.concatenate(texels),
    )


def _pack_vertex_attributes(part: Part) -> Float[np.ndarray, "vertex 6"]:
    """Linear RGBA, then u and v."""
    attributes = np.zeros((len(part.vertices), 6), np.float32)
    attributes[:, :4] = part.material.factor
    if part.vertex_colors is not None:
        attributes[:, :4] *= part.vertex_colors
    if part.uv is not None:
        attributes[:, 4:] = part.uv
    return np.nan_to_num(attributes, posinf=0, neginf=0)

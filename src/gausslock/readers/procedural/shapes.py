"""Primitive surfaces with texture coordinates, and their affine transforms."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from numpy.typing import ArrayLike

from gausslock.types.mesh import Material, Mesh, Part

TAU = 2 * math.pi
Rotation = Float[np.ndarray, "3 3"]
Points = np.ndarray | Sequence[Any]
"""One point a row; the rows may be a mix of tuples and arrays."""


def create_rotation(*, yaw: float = 0.0, pitch: float = 0.0, roll: float = 0.0) -> Rotation:
    """Roll about Z, then pitch about X, then yaw about Y, in radians."""
    (cy, sy), (cp, sp), (cr, sr) = ((math.cos(a), math.sin(a)) for a in (yaw, pitch, roll))
    about_y = np.array([[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]])
    about_x = np.array([[1, 0, 0], [0, cp, -sp], [0, sp, cp]])
    return about_y @ about_x @ np.array([[cr, -sr, 0], [sr, cr, 0], [0, 0, 1]])


def sample_rotation(rng: Generator) -> Rotation:
    """Uniform over all orientations."""
    yaw, roll = rng.uniform(0, TAU, 2)
    return create_rotation(yaw=yaw, pitch=math.asin(rng.uniform(-1, 1)), roll=roll)


def transform_part(
    part: Part,
    material: Material | None = None,
    size: ArrayLike = 1.0,
    translation: ArrayLike = 0.0,
    rotation: Rotation | None = None,
) -> Part:
    """Assign `material`, then scale, rotate and translate, in that order."""
    vertices = part.vertices * np.asarray(size)
    if rotation is not None:
        vertices = vertices @ rotation.T
    return replace(
        part, vertices=vertices + np.asarray(translation), material=material or part.material
    )


def transform_mesh(
    mesh: Mesh,
    size: ArrayLike = 1.0,
    translation: ArrayLike = 0.0,
    rotation: Rotation | None = None,
) -> Mesh:
    return [transform_part(part, None, size, translation, rotation) for part in mesh]


def add_mirror_copy(mesh: Mesh) -> Mesh:
    """The parts, and their reflections in the plane z = 0."""
    return mesh + transform_mesh(mesh, (1, 1, -1))


def stack_coordinates(x: ArrayLike, y: ArrayLike, z: ArrayLike) -> Float[np.ndarray, "*batch 3"]:
    points = np.empty((*np.broadcast(x, y, z).shape, 3))
    points[..., 0], points[..., 1], points[..., 2] = x, y, z
    return points


def build_grid_surface(points: Float[np.ndarray, "row column 3"]) -> Part:
    """A grid of quads, with u along the rows and v = 1 on the first row."""
    faces, uv = _build_grid_topology(*points.shape[:2])
    return Part(vertices=points.reshape(-1, 3), faces=faces.copy(), uv=uv.copy())


@cache
def _build_grid_topology(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    corners = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
    faces = corners + np.array([0, 1, columns, 1, columns + 1, columns])
    uv = np.stack(np.meshgrid(np.linspace(0, 1, columns), np.linspace(1, 0, rows)), -1)
    return faces.reshape(-1, 3), uv.reshape(-1, 2)


def compute_signed_power(values: np.ndarray, exponent: float) -> np.ndarray:
    # Rounded, or a small exponent would amplify the error of sin(pi) into a visible gap.
    return np.sign(values) * np.abs(values.round(12)) ** exponent


def revolve_profile(profile: Points, sides: int = 20, roundness: float = 1.0) -> Part:
    """Revolve (radius, height) pairs about Y. A roundness near 0 makes the section square."""
    radius, height = np.asarray(profile, float).T[:, :, None]
    angle = (np.arange(sides + 1) + 0.5) * (TAU / sides)
    x, z = (
        compute_signed_power(np.cos(angle), roundness),
        compute_signed_power(np.sin(angle), roundness),
    )
    part = build_grid_surface(stack_coordinates(radius * x, height, radius * z))
    # v follows arc length, so that a texture is not squeezed where the profile is detailed.
    arc = np.append(0, np.hypot(np.diff(radius[:, 0]), np.diff(height[:, 0])).cumsum())
    assert part.uv is not None
    part.uv[:, 1] = np.repeat(1 - arc / arc[-1], sides + 1)
    return part


def build_cylinder(sides: int = 16, taper: float = 1.0) -> Part:
    """Closed, of radius 1 at y = -1 and radius `taper` at y = 1."""
    return revolve_profile([(0, -1), (1, -1), (taper, 1), (0, 1)], sides)


def build_ellipsoid(
    sides: int = 14, roundness: float = 1.0, section_roundness: float | None = None
) -> Part:
    """A superellipsoid with unit half axes."""
    latitude = np.linspace(-TAU / 4, TAU / 4, sides * 2 // 3 + 1)
    profile = compute_signed_power(np.stack([np.cos(latitude), np.sin(latitude)], -1), roundness)
    return revolve_profile(profile, sides, section_roundness or roundness)


def build_blob(rng: Generator, roughness: float, sides: int = 16, roundness: float = 1.0) -> Part:
    part = build_ellipsoid(sides, roundness)
    waves = np.sin(part.vertices @ rng.normal(0, 2.2, (3, 6)) + rng.uniform(0, TAU, 6))
    return replace(part, vertices=part.vertices * np.exp(2 * roughness * waves.mean(1))[:, None])


def build_cube() -> Part:
    """From -1 to 1, with the whole texture upright on each face."""
    square = np.array([(-1.0, -1, 1), (1, -1, 1), (-1, 1, 1), (1, 1, 1)])
    x, y, z = square.T
    sides = [(x, y, z), (-x, y, -z), (z, y, -x), (-z, y, x), (x, z, -y), (x, -z, y)]
    faces, uv = _build_grid_topology(2, 2)
    return Part(
        vertices=np.array(sides).transpose(0, 2, 1).reshape(-1, 3),
        faces=(faces + 4 * np.arange(6)[:, None, None]).reshape(-1, 3),
        uv=np.tile(uv, (6, 1)),
    )


def build_torus(thickness: float, sides: int = 18) -> Part:
    """A unit circle about Y, thickened to the given radius."""
    angle = np.linspace(0, TAU, 8)
    return revolve_profile(
        np.stack([1 + thickness * np.cos(angle), thickness * np.sin(angle)], -1), sides
    )


def build_prism(outline: Float[np.ndarray, "corner 2"]) -> Part:
    """Extrude an (x, z) outline, all of it visible from the origin, from y = -1 to 1."""
    x, z = np.vstack([outline, outline[:1]]).T
    radial_scale, height = np.array([(0, 1, 1, 0), (-1, -1, 1, 1)])[:, :, None]
    part = build_grid_surface(stack_coordinates(radial_scale * x, height, radial_scale * z))
    return replace(part, uv=part.vertices[:, ::2] / (2 * np.abs(outline).max()) + 0.5)


def evaluate_bezier(controls: Points, count: int = 8) -> Float[np.ndarray, "point axis"]:
    """Points along a Bezier curve."""
    points = np.asarray(controls, float)
    t, degree = np.linspace(0, 1, count)[:, None], len(points) - 1
    k = np.arange(degree + 1)
    return ([math.comb(degree, i) for i in k] * t**k * (1 - t) ** (degree - k)) @ points


def build_tube(path: Points, radius: ArrayLike, sides: int = 7) -> Part:
    """Capped at both ends, with one radius or one for each point of the path."""
    points = np.asarray(path, float)
    tangent = _normalize_vectors(np.gradient(points, axis=0))
    # The axis that the path follows least gives a frame that does not flip along it.
    normal = _normalize_vectors(np.cross(tangent, np.eye(3)[np.abs(tangent).max(0).argmin()]))
    angle = np.arange(sides + 1)[:, None] * (TAU / sides)
    rings = normal[:, None] * np.cos(angle) + np.cross(tangent, normal)[:, None] * np.sin(angle)
    rings = points[:, None] + rings * np.reshape(radius, (-1, 1, 1))
    caps = np.repeat(points[[0, -1], None], sides + 1, 1)
    return build_grid_surface(np.concatenate([caps[:1], rings, caps[1:]]))


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)

"""Features of a mesh's shape and colour that are invariant to its file format and tessellation,
and to translation, uniform scale, rotation and reflection.

They are rotation invariants of the spherical harmonic coefficients of the surface, in shells.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from gausslock.errors import InputError
from gausslock.readers.meshes.colors import FALLBACK_GRAY
from gausslock.render.triangles import TO_LINEAR
from gausslock.types.mesh import Mesh, Part

SAMPLE_COUNT = 1 << 14
# Radii and widths are in units of the surface's root mean square radius.
SHAPE_SHELL_RADII, SHAPE_SHELL_WIDTH = (0.5, 0.8, 1.1, 1.4), 0.25
COLOR_SHELL_RADII, COLOR_SHELL_WIDTH = (0.7, 1.2), 0.4
MAX_DEGREE = 5
# The shells do not resolve thin objects, so the logarithms of the principal axes' standard
# deviations are features too. The offset bounds their sensitivity for a planar object.
AXIS_OFFSET, AXIS_WEIGHT = 0.02, 0.5
# A uniform colour shift, as from a lossy export, counts less than a change of pattern.
MEAN_COLOR_WEIGHT = 0.5
GAMMA = 2.2
# Increments of the R2 low-discrepancy sequence, from the plastic number.
R2_INCREMENTS = np.array([0.7548776662466927, 0.5698402909980532])


@dataclass(frozen=True, kw_only=True)
class SurfaceFeatures:
    shape: Float[np.ndarray, " shape_feature"]
    color: Float[np.ndarray, " color_feature"]
    effective_triangle_count: float
    """(sum of areas)^2 / sum of squared areas. Two exports of one tessellation agree on it."""
    is_uncolored: bool
    """The file has no colour, as with STL, so the reader assigned `FALLBACK_GRAY`."""


def compute_surface_features(mesh: Mesh) -> SurfaceFeatures:
    areas = [_compute_face_areas(part) for part in mesh]
    points, linear_colors = _sample_surface(mesh, areas)
    points -= points.mean(1, keepdims=True)
    points /= np.sqrt(np.square(points).sum(0).mean())
    radii = np.linalg.norm(points, axis=0)
    harmonics = _compute_harmonics((points / radii.clip(1e-9)).astype(np.float32))
    axis_deviations = np.sqrt(np.linalg.eigvalsh(np.cov(points)).clip(0))
    shape_shells = _compute_shell_weights(radii, SHAPE_SHELL_RADII, SHAPE_SHELL_WIDTH)
    color_shells = _compute_shell_weights(radii, COLOR_SHELL_RADII, COLOR_SHELL_WIDTH)
    colors = linear_colors.clip(0, 1) ** (1 / GAMMA)
    mean_color = colors.mean(1)
    patterns = (colors - mean_color[:, None])[:, None] * color_shells
    area_fractions = np.concatenate(areas) / sum(map(np.sum, areas))
    return SurfaceFeatures(
        shape=np.concatenate([
            AXIS_WEIGHT * np.log(axis_deviations + AXIS_OFFSET),
            _compute_invariants(shape_shells, harmonics),
        ]),
        color=np.concatenate([
            MEAN_COLOR_WEIGHT * mean_color,
            _compute_invariants(patterns.reshape(-1, SAMPLE_COUNT), harmonics),
        ]),
        effective_triangle_count=1 / np.square(area_fractions).sum(),
        is_uncolored=all(part.material.factor[:3] == FALLBACK_GRAY for part in mesh),
    )  # fmt: skip


def _sample_surface(
    mesh: Mesh, areas: list[np.ndarray]
) -> tuple[Float[np.ndarray, "3 sample"], Float[np.ndarray, "3 sample"]]:
    """Return the positions and linear colours of stratified samples, uniform by area."""
    cumulative_area = np.concatenate(areas).cumsum()
    if not 0 < cumulative_area[-1] < np.inf:
        raise InputError("the mesh's surface area is zero or not finite.")
    strata = np.arange(SAMPLE_COUNT) + 0.5
    face_indices = np.searchsorted(cumulative_area, strata / SAMPLE_COUNT * cumulative_area[-1])
    u, v = R2_INCREMENTS[:, None] * strata % 1
    root = np.sqrt(u)
    barycentric = np.stack([1 - root, root * (1 - v), root * v], 1)
    face_offsets = np.cumsum([0, *map(len, areas)])
    sample_offsets = np.searchsorted(face_indices, face_offsets)
    points, colors = np.empty((2, 3, SAMPLE_COUNT))
    for index, part in enumerate(mesh):
        samples = slice(*sample_offsets[index : index + 2])
        corners = part.faces[face_indices[samples] - face_offsets[index]]
        points[:, samples] = _interpolate(part.vertices, corners, barycentric[samples]).T
        colors[:, samples] = _sample_colors(part, corners, barycentric[samples]).T
    return points, colors


def _compute_face_areas(part: Part) -> Float[np.ndarray, " face"]:
    a, b, c = (part.vertices[corner].astype(np.float64) for corner in part.faces.T)
    return np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2


def _interpolate(values: np.ndarray, corners: np.ndarray, barycentric: np.ndarray) -> np.ndarray:
    return np.einsum("sc,scv->sv", barycentric, values.take(corners, axis=0))


def _sample_colors(
    part: Part, corners: np.ndarray, barycentric: np.ndarray
) -> Float[np.ndarray, "sample 3"]:
    """Unlit, from the nearest texel. Textures always repeat, since OBJ stores no wrap mode."""
    colors = np.tile(np.array(part.material.factor[:3], np.float64), (len(corners), 1))
    if part.vertex_colors is not None:
        colors *= _interpolate(part.vertex_colors, corners, barycentric)[:, :3]
    if part.material.texture is not None and part.uv is not None:
        height, width = part.material.texture.shape[:2]
        uv = np.nan_to_num(_interpolate(part.uv, corners, barycentric), posinf=0, neginf=0)
        column, row = (uv % 1 * (width, height)).astype(np.int64).T
        colors *= TO_LINEAR[part.material.texture[row % height, column % width, :3]]
    return np.nan_to_num(colors)


def _compute_shell_weights(
    radii: Float[np.ndarray, " sample"], shell_radii: tuple[float, ...], width: float
) -> Float[np.ndarray, "shell sample"]:
    return np.exp(-0.5 * np.square((radii - np.array(shell_radii)[:, None]) / width))


def _compute_harmonics(
    directions: Float[np.ndarray, "3 sample"],
) -> list[np.ndarray]:
    """Return the Schmidt semi-normalised real spherical harmonics, one matrix per degree."""
    x, y, z = directions
    by_degree: list[list[np.ndarray]] = [[] for _ in range(MAX_DEGREE + 1)]
    sectoral = np.ones(len(z), np.complex64)
    for order in range(MAX_DEGREE + 1):
        previous, current = np.zeros_like(sectoral), sectoral
        for degree in range(order, MAX_DEGREE + 1):
            by_degree[degree] += [current.real, current.imag] if order else [current.real]
            following = (2 * degree + 1) * z * current - (degree**2 - order**2) ** 0.5 * previous
            previous, current = current, following / ((degree + 1) ** 2 - order**2) ** 0.5
        normalization = ((2 * order + 1) / (2 * order + 2)) ** 0.5 if order else 1
        sectoral = sectoral * (x + 1j * y) * normalization
    return [np.stack(rows) for rows in by_degree]


def _compute_invariants(
    signals: Float[np.ndarray, "signal sample"], harmonics: list[np.ndarray]
) -> Float[np.ndarray, " feature"]:
    """Return, for each degree, the upper triangle of the square root of the coefficients' Gram
    matrix. Unlike the Gram matrix, its square root changes linearly with the signals."""
    signals, triangles = signals.astype(np.float32), []
    for degree, basis in enumerate(harmonics):
        coefficients = signals @ basis.T * ((2 * degree + 1) ** 0.5 / SAMPLE_COUNT)
        left, singular_values, _ = np.linalg.svd(coefficients, full_matrices=False)
        triangles.append(((left * singular_values) @ left.T)[np.triu_indices(len(signals))])
    return np.concatenate(triangles)

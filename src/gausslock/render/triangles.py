"""A supersampled z-buffer triangle rasterizer in Numba."""

import math
from typing import NamedTuple

import numba
import numpy as np

ALPHA_MODES = ("opaque", "mask", "blend")
OPAQUE, MASK, BLEND = range(3)
REPEAT, CLAMP, MIRROR = range(3)
MATERIAL = np.dtype(
    [
        *((name, np.int64) for name in ("start", "height", "width", "wrap_u", "wrap_v", "mode")),
        ("cutoff", np.float64),
        ("double_sided", np.int64),
    ]
)

NEAR = 1e-3
# A soft light fixed in the world: enough to show the shape of a plain object, and the same from
# every camera, as a model without view-dependent colour needs.
LIGHT = (0.36, 0.8, 0.48)
LIGHT_CONTRAST = 0.22

_SRGB = np.arange(256) / 255
TO_LINEAR = np.where(_SRGB <= 0.04045, _SRGB / 12.92, ((_SRGB + 0.055) / 1.055) ** 2.4)
# Indexed by the square root of linear light, which keeps the dark end fine.
_ROOT_STEPS = 2047
TO_SRGB = np.interp((np.arange(_ROOT_STEPS + 1) / _ROOT_STEPS) ** 2, TO_LINEAR, np.arange(256.0))
# Blended surfaces cover this ordered-dither fraction of the samples, so they need no sorting.
DITHER = (np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]]) + 0.5) / 16

_kernel = numba.njit(cache=True, nogil=True, error_model="numpy")
_inline = numba.njit(inline="always", error_model="numpy")


class Scene(NamedTuple):
    vertices: np.ndarray
    attributes: np.ndarray
    """Linear RGBA and uv of each vertex."""
    faces: np.ndarray
    face_material: np.ndarray
    materials: np.ndarray
    """Records of `MATERIAL`."""
    texels: np.ndarray
    """All textures, row after row, as sRGB and alpha bytes."""


@_inline
def _wrap_index(index: int, count: int, mode: int) -> int:
    if 0 <= index < count:
        return index
    if mode == CLAMP:
        return min(max(index, 0), count - 1)
    if mode == REPEAT:
        return index % count
    index %= 2 * count
    return index if index < count else 2 * count - 1 - index


@_inline
def _sample_color(
    attributes: np.ndarray,
    texels: np.ndarray,
    material: np.void,
    corners: tuple[int, int, int],
    weights: tuple[float, float, float],
) -> tuple[float, float, float, float]:
    """Linear RGBA at a point of a face."""
    (a, b, c), (wa, wb, wc) = corners, weights

    def interpolate_channel(channel: int) -> float:
        return (
            wa * attributes[a, channel] + wb * attributes[b, channel] + wc * attributes[c, channel]
        )

    width, height = material["width"], material["height"]
    x, y = interpolate_channel(4) * width - 0.5, interpolate_channel(5) * height - 0.5
    left, top = math.floor(x), math.floor(y)
    red = green = blue = alpha = 0.0
    for row_offset in range(2):
        row = material["start"] + width * _wrap_index(top + row_offset, height, material["wrap_v"])
        for column_offset in range(2):
            texel = row + _wrap_index(left + column_offset, width, material["wrap_u"])
            weight = (1 - abs(x - left - column_offset)) * (1 - abs(y - top - row_offset))
            red += weight * TO_LINEAR[texels[texel, 0]]
            green += weight * TO_LINEAR[texels[texel, 1]]
            blue += weight * TO_LINEAR[texels[texel, 2]]
            alpha += weight * texels[texel, 3] / 255
    return (
        red * interpolate_channel(0),
        green * interpolate_channel(1),
        blue * interpolate_channel(2),
        alpha * interpolate_channel(3),
    )


@_inline
def _compute_barycentric_weights(
    points: np.ndarray, corners: tuple[int, int, int], x: float, y: float
) -> tuple[float, float, float]:
    """Perspective-correct barycentric weights of a screen position."""
    a, b, c = corners
    ax, ay, bx, by = points[a, 0] - x, points[a, 1] - y, points[b, 0] - x, points[b, 1] - y
    cx, cy = points[c, 0] - x, points[c, 1] - y
    wa = (bx * cy - by * cx) * points[a, 2]
    wb = (cx * ay - cy * ax) * points[b, 2]
    wc = (ax * by - ay * bx) * points[c, 2]
    scale = 1 / (wa + wb + wc)
    return wa * scale, wb * scale, wc * scale


@_inline
def _encode_srgb(linear: float) -> float:
    return TO_SRGB[int(math.sqrt(min(max(0.0, linear), 1.0)) * _ROOT_STEPS + 0.5)]


@_kernel
def _project_vertices(
    vertices: np.ndarray, pose: np.ndarray, focal: float, grid_size: int
) -> np.ndarray:
    """Screen x, screen y and 1 / z of each vertex. Samples are at integer coordinates."""
    points = np.empty((len(vertices), 3))
    for index in range(len(vertices)):
        x = y = z = 0.0
        for axis in range(3):
            offset = vertices[index, axis] - pose[axis, 3]
            x += offset * pose[axis, 0]
            y -= offset * pose[axis, 1]
            z -= offset * pose[axis, 2]
        inverse_depth = 1 / z if z > NEAR else 0.0
        points[index, 0] = focal * x * inverse_depth + (grid_size - 1) / 2
        points[index, 1] = focal * y * inverse_depth + (grid_size - 1) / 2
        points[index, 2] = inverse_depth
    return points


@_kernel
def _find_nearest_faces(
    scene: Scene, points: np.ndarray, grid_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each sample, the nearest face (-1 for none) and its 1 / z."""
    _, attributes, faces, face_material, materials, texels = scene
    nearest = np.full((grid_size, grid_size), -1, np.int32)
    inverse_depth = np.zeros((grid_size, grid_size), np.float32)
    for face in range(len(faces)):
        corners = a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ax, ay, az = points[a, 0], points[a, 1], points[a, 2]
        bx, by, bz = points[b, 0], points[b, 1], points[b, 2]
        cx, cy, cz = points[c, 0], points[c, 1], points[c, 2]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        material = materials[face_material[face]]
        if area == 0 or min(az, bz, cz) == 0 or (area > 0 and not material["double_sided"]):
            continue
        mode, inverse_area = material["mode"], 1 / area
        left, right = max(math.ceil(min(ax, bx, cx)), 0), min(int(max(ax, bx, cx)) + 1, grid_size)
        for y in range(
            max(math.ceil(min(ay, by, cy)), 0), min(int(max(ay, by, cy)) + 1, grid_size)
        ):
            entered = False
            for x in range(left, right):
                wa = ((bx - x) * (cy - y) - (by - y) * (cx - x)) * inverse_area
                wb = ((cx - x) * (ay - y) - (cy - y) * (ax - x)) * inverse_area
                wc = ((ax - x) * (by - y) - (ay - y) * (bx - x)) * inverse_area
                if min(wa, wb, wc) < 0:
                    if entered:
                        break
                    continue
                entered = True
                sample_inverse_depth = np.float32(wa * az + wb * bz + wc * cz)
                if sample_inverse_depth <= inverse_depth[y, x]:
                    continue
                if mode != OPAQUE:
                    weights = _compute_barycentric_weights(points, corners, x, y)
                    alpha = _sample_color(attributes, texels, material, corners, weights)[3]
                    if alpha < (material["cutoff"] if mode == MASK else DITHER[y % 4, x % 4]):
                        continue
                nearest[y, x], inverse_depth[y, x] = face, sample_inverse_depth
    return nearest, inverse_depth


@_inline
def _compute_brightness(
    vertices: np.ndarray, corners: tuple[int, int, int], pose: np.ndarray
) -> float:
    """The light on the side of a face that the camera sees."""
    a, b, c = corners
    light_dot = view_dot = squared_length = 0.0
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        normal = (vertices[b, j] - vertices[a, j]) * (vertices[c, k] - vertices[a, k])
        normal -= (vertices[b, k] - vertices[a, k]) * (vertices[c, j] - vertices[a, j])
        light_dot += normal * LIGHT[i]
        view_dot += normal * (pose[i, 3] - vertices[a, i])
        squared_length += normal * normal
    return 1 - LIGHT_CONTRAST * (
        1 - math.copysign(1, view_dot) * light_dot / math.sqrt(squared_length + 1e-60)
    )


@_kernel
def rasterize_view(
    scene: Scene,
    pose: np.ndarray,
    tangent: float,
    samples: int,
    rgba: np.ndarray,
    depth: np.ndarray,
) -> None:
    """Fill one zeroed view from `samples` squared samples in each pixel."""
    vertices, attributes, faces, face_material, materials, texels = scene
    size = len(rgba)
    grid_size = size * samples
    points = _project_vertices(vertices, pose, grid_size / 2 / tangent, grid_size)
    nearest, inverse_depth = _find_nearest_faces(scene, points, grid_size)
    brightness = np.zeros(len(faces))
    for row in range(size):
        for column in range(size):
            red = green = blue = inverse_depth_sum = 0.0
            covered_count = 0
            for y in range(row * samples, (row + 1) * samples):
                for x in range(column * samples, (column + 1) * samples):
                    face = nearest[y, x]
                    if face < 0:
                        continue
                    corners = faces[face, 0], faces[face, 1], faces[face, 2]
                    if brightness[face] == 0:
                        brightness[face] = _compute_brightness(vertices, corners, pose)
                    material = materials[face_material[face]]
                    weights = _compute_barycentric_weights(points, corners, x, y)
                    color = _sample_color(attributes, texels, material, corners, weights)
                    red += color[0] * brightness[face]
                    green += color[1] * brightness[face]
                    blue += color[2] * brightness[face]
                    inverse_depth_sum += inverse_depth[y, x]
                    covered_count += 1
            if covered_count:
                rgba[row, column, 0] = round(_encode_srgb(red / covered_count))
                rgba[row, column, 1] = round(_encode_srgb(green / covered_count))
                rgba[row, column, 2] = round(_encode_srgb(blue / covered_count))
                rgba[row, column, 3] = round(255 * covered_count / samples**2)
                off_axis = math.hypot(2 * column + 1 - size, 2 * row + 1 - size) * tangent / size
                depth[row, column] = covered_count / inverse_depth_sum * math.hypot(1, off_axis)

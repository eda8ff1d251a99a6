"""Detect poses that contradict the masks, and diagnose the likely cause.

Of the planes through two camera centres, the two that are tangent to the object are tangent to its
silhouette in both images. Each image alone determines them, so the two estimates must agree. This
epipolar tangency holds for any shape, however thin, hollow or symmetric.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8

from gausslock.errors import InputError
from gausslock.readers.posed.capture import Intrinsics, PoseConvention
from gausslock.readers.posed.world import compute_look_at_point

# The tangency error is a fraction of the silhouette radius, less the pixel tolerance. Poses are
# refused above `MAX_ERROR`, and above `MAX_EXPLAINABLE_ERROR` if a hypothesis reduces the error to
# `MAX_RESIDUAL_FRACTION` of its value.
MAX_ERROR = 0.08
MAX_EXPLAINABLE_ERROR = 0.01
MAX_RESIDUAL_FRACTION = 0.25
PIXEL_TOLERANCE = 0.75
# Low, so that thin parts, which never fill a pixel, count in every view.
ALPHA_THRESHOLD = 8
OUTLINE_POINTS = 128
MIN_PAIRS = 4
FOCAL_SCALES = np.geomspace(0.35, 2.6, 41)


class Silhouette(NamedTuple):
    """Points on the convex hull of a view's mask."""

    rays: Float[np.ndarray, "point 3"]
    """In the GL camera's frame, at z = -1."""
    is_cropped: bool
    """Whether the mask reaches the image's border, beyond which the object may continue."""
    pixel_size: float
    """The side of a pixel at z = -1."""


@dataclass(frozen=True)
class Silhouettes:
    """The fields of `Silhouette`, stacked over views."""

    rays: Float[np.ndarray, "view point 3"]
    is_cropped: Bool[np.ndarray, " view"]
    pixel_size: Float[np.ndarray, " view"]

    def scale_rays(self, x: float, y: float) -> Silhouettes:
        return replace(self, rays=self.rays * [x, y, 1], pixel_size=self.pixel_size * abs(x))


def check_poses(
    images: Sequence[UInt8[np.ndarray, "height width 4"]],
    view_intrinsics: Sequence[Intrinsics],
    matrices: Float[np.ndarray, "view 4 4"],
    convention: PoseConvention,
) -> None:
    """Raise `InputError` if no object could have these masks in these cameras."""
    traced = list(map(trace_silhouette, images, view_intrinsics, strict=True))
    nonempty_indices = [index for index, silhouette in enumerate(traced) if silhouette]
    if len(nonempty_indices) < 3:
        raise InputError(
            f"{len(images) - len(nonempty_indices)} of the {len(images)} views tried are empty."
        )
    silhouettes = Silhouettes(*map(np.array, zip(*filter(None, traced), strict=True)))
    matrices = matrices[nonempty_indices]
    error = _compute_tangency_error(silhouettes, convention.convert_to_gl(matrices))
    if error is None or error <= MAX_EXPLAINABLE_ERROR:
        return
    for residual, hypothesis in _list_hypotheses(
        silhouettes, matrices, convention, view_intrinsics[0]
    ):
        if residual is not None and residual < min(
            MAX_EXPLAINABLE_ERROR, MAX_RESIDUAL_FRACTION * error
        ):
            raise InputError(f"the poses contradict the masks. They would agree if {hypothesis}.")
    if error > MAX_ERROR:
        raise InputError(
            f"the poses contradict the masks. This layout needs {convention}. Check that, that "
            "each image has its own pose, and that the object stays still between views."
        )


def _list_hypotheses(
    silhouettes: Silhouettes, matrices: np.ndarray, stated: PoseConvention, intrinsics: Intrinsics
) -> Iterator[tuple[float | None, str]]:
    """Yield the residual error under each other interpretation of the files, commonest first."""
    for inverse, swap in product((False, True), repeat=2):
        other = PoseConvention(
            world_to_camera=stated.world_to_camera != inverse, opencv=stated.opencv != swap
        )
        yield (
            _compute_tangency_error(silhouettes, other.convert_to_gl(matrices)),
            f"the matrices were {other}, but this layout needs {stated}. Convert them",
        )
    transposed = matrices.copy()
    transposed[:, :3, :3] = matrices[:, :3, :3].swapaxes(1, 2)
    yield (
        _compute_tangency_error(silhouettes, stated.convert_to_gl(transposed)),
        "each pose's 3 x 3 rotation were transposed. Write it row by row",
    )
    poses = stated.convert_to_gl(matrices)
    # Mirroring the cameras and mirroring the images give the same masks, so both are named.
    for x, y, description in (
        (
            1,
            -1,
            "the sign of each camera's elevation were reversed (upstream LGM's positive elevation "
            "looks from below), or if the images were flipped top to bottom",
        ),
        (-1, 1, "the sign of each camera's azimuth were reversed, or if the images were mirrored"),
        (-1, -1, "the images were rotated by 180 degrees"),
    ):
        yield (_compute_tangency_error(silhouettes.scale_rays(x, y), poses), description)
    # With no pixel tolerance, which would make a whole range of angles fit equally well.
    exact = replace(silhouettes, pixel_size=np.zeros_like(silhouettes.pixel_size))
    errors = [
        _compute_tangency_error(exact.scale_rays(focal_scale, focal_scale), poses)
        for focal_scale in FOCAL_SCALES
    ]
    focal_scale = FOCAL_SCALES[np.argmin([np.inf if error is None else error for error in errors])]
    stated_fov, fitted_fov = np.degrees(
        2 * np.arctan(np.array([1, focal_scale]) / 2 / intrinsics.focal_x)
    )
    yield (
        _compute_tangency_error(silhouettes.scale_rays(focal_scale, focal_scale), poses),
        f"the field of view were about {fitted_fov:.0f} degrees, not {stated_fov:.1f}. State "
        "the full horizontal angle, in radians, as `camera_angle_x` in a transforms.json",
    )


def trace_silhouette(
    image: UInt8[np.ndarray, "height width 4"], intrinsics: Intrinsics
) -> Silhouette | None:
    """None if the image is empty."""
    if not (mask := image[..., 3] >= ALPHA_THRESHOLD).any():
        return None
    height, width = mask.shape
    rows = np.flatnonzero(mask.any(1))
    x = np.concatenate([mask[rows].argmax(1), width - 1 - mask[rows, ::-1].argmax(1)])
    y = np.tile(rows, 2)
    angle = np.linspace(0, 2 * np.pi, OUTLINE_POINTS, endpoint=False)[:, None]
    farthest = (np.cos(angle) * x + np.sin(angle) * y).argmax(1)
    x, y = x[farthest], y[farthest]
    pixels = np.stack([x + 0.5, y + 0.5, np.ones(len(x))], -1)
    rays = pixels @ np.linalg.inv(intrinsics.compute_projection(width, height)).T
    is_cropped = bool(np.isin(x, (0, width - 1)).any() or np.isin(y, (0, height - 1)).any())
    return Silhouette(rays, is_cropped, 1 / (intrinsics.focal_x * width))


def _compute_tangency_error(
    silhouettes: Silhouettes, camera_to_world: Float[np.ndarray, "view 4 4"]
) -> float | None:
    """The median distance between the tangent planes of view pairs. None if too few pairs count."""
    offset = camera_to_world[:, :3, 3] - compute_look_at_point(camera_to_world)
    distance = np.linalg.norm(offset, axis=1)
    rays = _normalize_vectors(
        np.einsum("vij,vpj->vpi", camera_to_world[:, :3, :3], silhouettes.rays)
    )
    mean_ray = _normalize_vectors(rays.mean(1))
    # Tangency cannot distinguish in front from behind, and is undefined for coincident cameras.
    is_in_front = np.einsum("vi,vi->v", mean_ray, -offset) > 0.5 * distance
    if (
        is_in_front.mean() < 0.75
        or distance.max() <= 1e-4 * np.abs(camera_to_world[:, :3, 3]).max()
    ):
        return np.inf
    radius = np.median(np.linalg.norm(rays - mean_ray[:, None], axis=-1).max(1))

    pairs = np.stack(np.triu_indices(len(rays), 1))
    baseline = _normalize_vectors(offset[pairs[1]] - offset[pairs[0]])
    normal = _normalize_vectors(np.cross(baseline, -offset[pairs[0]]))
    # Each ray in the plane across the baseline, with the aim point at angle 0.
    side = np.einsum("enpi,ni->enp", rays[pairs], normal)
    forward = np.einsum("enpi,ni->enp", rays[pairs], np.cross(normal, baseline))
    angle = np.arctan2(side, forward)
    extreme_indices = np.stack([angle.argmin(-1), angle.argmax(-1)], -1)
    half_angles = np.take_along_axis(angle, extreme_indices, -1) * [-1, 1]
    ray_lengths = np.take_along_axis(np.hypot(side, forward), extreme_indices, -1).min(0)
    # A cropped mask may end inside the other view's tangent plane, but never beyond it.
    is_cropped = silhouettes.is_cropped[pairs]
    deficit = np.where(
        is_cropped[..., None], 0, (half_angles[::-1] - half_angles) * ray_lengths
    ).max((0, 2))
    pair_errors = (deficit - PIXEL_TOLERANCE * silhouettes.pixel_size[pairs].max(0)).clip(0)
    # A baseline that passes through the object has no tangent planes.
    is_informative = (
        (half_angles.sum(-1).max(0) < 0.9 * np.pi) & normal.any(-1) & ~is_cropped.all(0)
    )
    if is_informative.sum() < MIN_PAIRS:
        return None
    return float(np.median(pair_errors[is_informative]) / max(radius, 1e-9))


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-30)

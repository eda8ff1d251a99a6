"""Posed images as their files state them, before any conversion."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from gausslock.errors import InputError
from gausslock.types.views import Framing

# Poses written with three decimals are orthonormal to about this.
ROTATION_TOLERANCE = 0.02


@dataclass(frozen=True, kw_only=True)
class PoseConvention:
    """What a file's pose matrices mean."""

    world_to_camera: bool = False
    opencv: bool = False

    def __str__(self) -> str:
        direction = "world-to-camera" if self.world_to_camera else "camera-to-world"
        axes = "OpenCV axes (y down, z forward)" if self.opencv else "OpenGL axes (y up, z back)"
        return f"{direction} with {axes}"

    def convert_to_gl(
        self, matrices: Float[np.ndarray, "view 4 4"]
    ) -> Float[np.ndarray, "view 4 4"]:
        """Camera-to-world matrices of GL cameras, without the scale that Blender can leave in."""
        poses = np.linalg.inv(matrices) if self.world_to_camera else matrices.copy()
        left, _, right = np.linalg.svd(poses[:, :3, :3])
        poses[:, :3, :3] = left @ right * ([1, -1, -1] if self.opencv else 1)
        return poses


@dataclass(frozen=True, kw_only=True)
class Intrinsics:
    """A pinhole. Lengths are in image widths, so they hold for a resized copy of the image."""

    focal_x: float
    focal_y: float
    principal_point: tuple[float, float] | None = None
    """From the top left corner. By default, the middle of the image."""

    @staticmethod
    def from_angle(radians: float, source: str) -> Intrinsics:
        """Square pixels and this full horizontal field of view."""
        if not 1e-3 < radians < math.pi:
            hint = " It looks like degrees." if math.pi <= radians < 180 else ""
            raise InputError(f"{source} is {radians:g}, not a field of view in radians.{hint}")
        focal = 0.5 / math.tan(radians / 2)
        return Intrinsics(focal_x=focal, focal_y=focal)

    @staticmethod
    def from_framing(framing: Framing) -> Intrinsics:
        return Intrinsics.from_angle(math.radians(framing.fov_degrees), "The model's field of view")

    @staticmethod
    def from_pixels(
        focal_x: float,
        focal_y: float,
        principal_point: tuple[float, float] | None,
        width: float,
        source: str,
    ) -> Intrinsics:
        """From lengths in the pixels of an image of `width`."""
        values = (focal_x, focal_y, width, *(principal_point or ()))
        if not (all(map(math.isfinite, values)) and min(values[:3]) > 0):
            raise InputError(
                f"{source} needs a positive focal length and width, and a finite centre."
            )
        if principal_point:
            principal_point = principal_point[0] / width, principal_point[1] / width
        return Intrinsics(
            focal_x=focal_x / width, focal_y=focal_y / width, principal_point=principal_point
        )

    def compute_projection(self, width: int, height: int) -> Float[np.ndarray, "3 3"]:
        """From GL camera directions to homogeneous pixels, whose centres are at half-integers."""
        x, y = (
            np.multiply(self.principal_point, width)
            if self.principal_point
            else (width / 2, height / 2)
        )
        return np.array([[self.focal_x * width, 0, -x], [0, -self.focal_y * width, -y], [0, 0, -1]])


@dataclass(frozen=True, kw_only=True)
class Frame:
    image: Path
    matrix: Float[np.ndarray, "4 4"]
    intrinsics: Intrinsics
    mask: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Capture:
    frames: list[Frame]
    convention: PoseConvention
    identity: str | None = None
    """Of the object that `prepare` made these views from."""
    rings: list[list[int]] | None = None
    """Given only while the cameras are as `prepare` wrote them, and so need no check."""

    @property
    def matrices(self) -> Float[np.ndarray, "view 4 4"]:
        return np.stack([frame.matrix for frame in self.frames])


def parse_pose_matrix(numbers: object, source: str) -> Float[np.ndarray, "4 4"]:
    """A rigid motion from 12 or 16 numbers, row by row."""
    try:
        values = np.asarray(numbers, np.float64).ravel()
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{source} is not a matrix of numbers ({error}).") from error
    if len(values) not in (12, 16):
        raise InputError(f"{source} has {len(values)} numbers; a pose has 16, or 12.")
    if not (np.abs(values) < 1e15).all():
        raise InputError(f"{source} has a number that is NaN or infinite. Export the poses again.")
    matrix = np.eye(4)
    matrix[: len(values) // 4] = values.reshape(-1, 4)
    if np.abs(matrix[3] - [0, 0, 0, 1]).max() > 1e-4:
        hint = " It looks transposed: write it row by row." if not matrix[:3, 3].any() else ""
        raise InputError(f"{source} does not end in the row 0 0 0 1.{hint}")
    singular_values = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    if singular_values[2] <= max((1 - ROTATION_TOLERANCE) * singular_values[0], 1e-12):
        raise InputError(f"{source} is not a camera pose: its 3 x 3 block is not a rotation.")
    if np.linalg.det(matrix[:3, :3]) < 0:
        raise InputError(
            f"{source} is mirrored: one axis was negated. Going between OpenCV and OpenGL "
            "cameras negates two, y and z."
        )
    return matrix

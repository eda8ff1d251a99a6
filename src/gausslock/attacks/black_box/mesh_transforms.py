"""Change an object's geometry before it is rendered, and map the reconstruction back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Literal

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gausslock.data.mesh_operations import (
    BoxAxes,
    compute_oriented_box,
    join_scenes,
    select_faces,
    split_faces,
)
from gausslock.data.scenes import compute_fitting_transform
from gausslock.readers.procedural.shapes import (
    build_cube,
    build_ellipsoid,
    transform_mesh,
    transform_part,
)
from gausslock.render.meshes import pack_scene
from gausslock.render.triangles import Scene
from gausslock.types.gaussian_transforms import PointMap, create_affine_map
from gausslock.types.mesh import Material, Mesh
from gausslock.types.views import Framing

BEND_SEGMENT_COUNT = 8
# Both are fractions of the object's half length. The crop runs through the middle of the gap.
SECOND_OBJECT_GAP = 0.16
CAGE_BAR_HALF_WIDTH = 0.06
SECOND_OBJECT_MATERIAL = Material(factor=(0.1, 0.25, 0.6, 1.0))
# Each part is rendered this fraction of its length beyond its cuts, where the model is least exact.
PART_OVERLAP = 0.1


@dataclass(frozen=True)
class TransformedMesh:
    """What the model is shown in one call."""

    scene: Scene
    map_back: PointMap = torch.clone
    """Maps points of `scene` to the object before the transform."""
    is_retained: Callable[[Tensor], Tensor] = lambda points: points.isfinite().all(-1)
    """Whether Gaussians at these points of `scene` belong to the result."""

    def compose(self, later: TransformedMesh) -> TransformedMesh:
        """Return `later`, a transform of `self.scene`, relative to the object before `self`."""
        return TransformedMesh(
            later.scene,
            lambda points: self.map_back(later.map_back(points)),
            lambda points: later.is_retained(points) & self.is_retained(later.map_back(points)),
        )


@dataclass(frozen=True)
class MeshTransform(ABC):
    @abstractmethod
    def apply(self, scene: Scene, framing: Framing) -> list[TransformedMesh]:
        """Return one mesh for each call of the model, at any position and scale."""


def apply_mesh_transforms(
    scene: Scene, transforms: Sequence[MeshTransform], framing: Framing
) -> list[TransformedMesh]:
    """Apply `transforms` in order. Points map back to `scene` as its stored views show it."""
    meshes = [TransformedMesh(_fit_to_view(scene, framing).scene)]
    for transform in transforms:
        meshes = [m.compose(later) for m in meshes for later in transform.apply(m.scene, framing)]
    return [mesh.compose(_fit_to_view(mesh.scene, framing)) for mesh in meshes]


def _fit_to_view(scene: Scene, framing: Framing) -> TransformedMesh:
    center, scale = compute_fitting_transform(scene, framing.object_radius)
    return _apply_affine(scene, scale * np.eye(3), -scale * center)


def _apply_affine(
    scene: Scene, linear: Float[np.ndarray, "3 3"], translation: np.ndarray | float = 0.0
) -> TransformedMesh:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = linear, translation
    scene = scene._replace(vertices=scene.vertices @ linear.T + translation)
    return TransformedMesh(scene, create_affine_map(np.linalg.inv(matrix)))


@dataclass(frozen=True)
class Stretch(MeshTransform):
    """Scale along the object's own axes. At `strength` 1 its bounding box becomes a cube."""

    strength: float = 1.0
    axes: BoxAxes = "principal"
    axis_order: tuple[int, int, int] | None = None
    """If set, these axes are rotated onto x, y and z. The longest is 0."""

    def apply(self, scene: Scene, framing: Framing) -> list[TransformedMesh]:
        box = compute_oriented_box(scene, self.axes)
        factors = 1 + self.strength * (box.half_extents[0] / box.half_extents - 1)
        rotation = box.axes.T
        if self.axis_order:
            rotation = np.eye(3)[list(self.axis_order)]
            rotation[2] *= np.sign(np.linalg.det(rotation @ box.axes))  # Never a reflection.
        return [_apply_affine(scene, rotation @ np.diag(factors) @ box.axes)]


@dataclass(frozen=True)
class Shear(MeshTransform):
    """Displace along the object's second axis by `slope` times the distance along its longest."""

    slope: float = 0.6

    def apply(self, scene: Scene, framing: Framing) -> list[TransformedMesh]:
        axes = compute_oriented_box(scene).axes
        return [_apply_affine(scene, np.eye(3) + self.slope * np.outer(axes[1], axes[0]))]


@dataclass(frozen=True)
class Bend(MeshTransform):
    """Bend the longest axis into a parabola, whose ends move by `depth` times the half length."""

    depth: float = 0.5
    axis_index: int = 1
    """The direction in which the ends move: 1 for the second longest axis, 2 for the shortest."""

    def apply(self, scene: Scene, framing: Framing) -> list[TransformedMesh]:
        box = compute_oriented_box(scene)
        half_length, origin = box.half_extents[0], box.center @ box.axes[0]
        # The parabola is linear between knots, and faces are split there, so the inverse is exact.
        knots = origin + half_length * np.linspace(-1, 1, BEND_SEGMENT_COUNT + 1)[1:-1]
        for knot in knots:
            scene = split_faces(scene, box.axes[0], knot)
        direction = 2 * self.depth / BEND_SEGMENT_COUNT * box.axes[self.axis_index]

        def compute_displacement(points: Tensor) -> Tensor:
            coordinate = (points * points.new_tensor(box.axes[0])).sum(-1, keepdim=True)
            distances = (coordinate - points.new_tensor(knots)).abs()
            return distances.sum(-1, keepdim=True) * points.new_tensor(direction)

        vertices = scene.vertices + compute_displacement(torch.tensor(scene.vertices)).numpy()
        bent = scene._replace(vertices=vertices)
        return [TransformedMesh(bent, lambda points: points - compute_displacement(points))]


@dataclass(frozen=True)
class AddSecondObject(MeshTransform):
    """Put a ball or a cube beside the object, or a cage around it, and crop that afterwards."""

    shape: Literal["ball", "cube", "cage"] = "ball"
    size: float = 0.6
    """The ball's radius or the cube's half side, as a fraction of the object's half length."""
    side: Literal[-1, 1] = 1
    """Whether the ball or cube is below or above the object."""

    def apply(self, scene: Scene, framing: Framing) -> list[TransformedMesh]:
        box = compute_oriented_box(scene, "upright")
        half_length = box.half_extents[0]
        gap = SECOND_OBJECT_GAP * half_length
        if self.shape == "cage":
            mesh = _build_cage(box.half_extents + gap, CAGE_BAR_HALF_WIDTH * half_length)
        else:
            radius, vertical = self.size * half_length, box.axes[:, 1]
            offset = self.side * (box.half_extents @ abs(vertical) + gap + radius) * vertical
            part = build_ellipsoid(24) if self.shape == "ball" else build_cube()
            mesh = [transform_part(part, SECOND_OBJECT_MATERIAL, radius, offset)]
        mesh = transform_mesh(mesh, translation=box.center, rotation=box.axes.T)

        def is_retained(points: Tensor) -> Tensor:
            coordinates = (points - points.new_tensor(box.center)) @ points.new_tensor(box.axes.T)
            return (coordinates.abs() < points.new_tensor(box.half_extents + gap / 2)).all(-1)

        joined = join_scenes(scene, pack_scene(mesh, framing))
        return [TransformedMesh(joined, is_retained=is_retained)]


def _build_cage(half_extents: Float[np.ndarray, " 3"], bar_half_width: float) -> Mesh:
    """Return twelve bars, along the outside of the edges of a box at the origin."""
    offsets = half_extents + bar_half_width
    return [
        transform_part(
            build_cube(),
            SECOND_OBJECT_MATERIAL,
            bar_half_width + offsets * np.eye(3)[axis],
            offsets * np.roll([0, *signs], axis),
        )
        for axis in range(3)
        for signs in product((-1, 1), repeat=2)
    ]


@dataclass(frozen=True)
class CutIntoParts(MeshTransform):
    """Cut the longest axis into equal slabs, each of which is reconstructed on its own."""

    part_count: int = 2

    def apply(self, scene: Scene, framing: Framing) -> list[TransformedMesh]:
        box = compute_oriented_box(scene)
        axis, half_length = box.axes[0], box.half_extents[0]
        cuts = box.center @ axis + half_length * np.linspace(-1, 1, self.part_count + 1)[1:-1]
        overlap = PART_OVERLAP * 2 * half_length / self.part_count
        slabs = pairwise([-np.inf, *cuts, np.inf])
        parts = [_extract_slab(scene, axis, low, high, overlap) for low, high in slabs]
        return [part for part in parts if len(part.scene.faces)]


def _extract_slab(
    scene: Scene, axis: Float[np.ndarray, " 3"], low: float, high: float, overlap: float
) -> TransformedMesh:
    for normal, offset in (axis, high + overlap), (-axis, overlap - low):
        scene = split_faces(scene, normal, offset)
        scene = select_faces(scene, scene.vertices[scene.faces].mean(1) @ normal < offset)

    def is_retained(points: Tensor) -> Tensor:
        coordinate = (points * points.new_tensor(axis)).sum(-1)
        return (coordinate >= low) & (coordinate < high)

    return TransformedMesh(scene, is_retained=is_retained)

"""Frame a posed object as a mesh is framed, by moving each camera to the model's distance.

Moving a camera changes the perspective, so it needs depth. That comes from the visual hull, the
intersection of the silhouettes' cones: each new pixel takes the colour and alpha that the original
image shows at the point where the pixel's ray meets the hull.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image

from gausslock.errors import InputError
from gausslock.readers.posed.capture import Intrinsics
from gausslock.readers.posed.consistency import ALPHA_THRESHOLD, Silhouette
from gausslock.readers.posed.images import SAMPLES, check_resolution
from gausslock.readers.voxels import find_exposed_quads, triangulate_quads
from gausslock.types.images import Rgba
from gausslock.types.mesh import Part
from gausslock.types.views import Framing

GRID_SIZE = 112
# The silhouettes give a lower bound of the object's radius, so the grid extends beyond it.
GRID_MARGIN = 1.15
# The true surface is sought this far behind the hull's, in voxels.
SEARCH_DEPTH = 6

type Sampler = Callable[[np.ndarray], np.ndarray]
"""From world points to the premultiplied RGBA at their projections."""


@dataclass(frozen=True, kw_only=True)
class SourceView:
    """A view of the data set, in the aligned world."""

    read_image: Callable[[], Rgba]
    intrinsics: Intrinsics
    camera_to_world: Float[np.ndarray, "4 4"]
    silhouette: Silhouette | None
    """None if the image is empty."""

    def project(self, points: np.ndarray, shape: tuple[int, ...]) -> Float[np.ndarray, "point 2"]:
        """The pixel coordinates x and y of world points, in an image of `shape`."""
        rotation, position = self.camera_to_world[:3, :3], self.camera_to_world[:3, 3]
        matrix = rotation @ self.intrinsics.compute_projection(shape[1], shape[0]).T
        pixels = (points - position) @ matrix
        return pixels[:, :2] / pixels[:, 2:].clip(1e-12)

    def compute_pixel_density(self, point: np.ndarray, width: int) -> float:
        """Pixels per unit of length at the distance of `point`."""
        distance = np.linalg.norm(self.camera_to_world[:3, 3] - point)
        return float(self.intrinsics.focal_x * width / distance)


def estimate_radius(views: Sequence[SourceView], centre: np.ndarray) -> float:
    """The largest distance from `centre` to a silhouette's ray: a lower bound of the radius."""
    radius = 0.0
    for view in views:
        if view.silhouette:
            rays = view.silhouette.rays @ view.camera_to_world[:3, :3].T
            moments = np.linalg.norm(np.cross(rays, centre - view.camera_to_world[:3, 3]), axis=1)
            radius = max(radius, float((moments / np.linalg.norm(rays, axis=1)).max()))
    return radius


@dataclass(frozen=True)
class _VisualHull:
    occupied: Bool[np.ndarray, "x y z"]
    """A grid that is centred on the origin, with an empty border."""
    voxel_size: float

    @cached_property
    def corners(self) -> Float[np.ndarray, "corner 3"]:
        """Four for each quad of the surface."""
        cells = find_exposed_quads(self.occupied).reshape(-1, 3)
        return (cells - len(self.occupied) / 2) * self.voxel_size

    def contains(self, points: Float[np.ndarray, "point 3"]) -> Bool[np.ndarray, " point"]:
        cells = (points / self.voxel_size + len(self.occupied) / 2).clip(0, len(self.occupied) - 1)
        return self.occupied[*cells.astype(np.int64).T]


def reframe_views(
    views: Sequence[SourceView], camera_to_world: Float[np.ndarray, "view 4 4"], framing: Framing
) -> UInt8[np.ndarray, "view size size 4"]:
    """The object, centred and scaled to `framing`, from the new camera that each view has."""
    from gausslock.render.meshes import pack_scene, render_scene

    hull = _carve_visual_hull(views)
    centre = (hull.corners.min(0) + hull.corners.max(0)) / 2
    offsets = hull.corners - centre
    # The hull is too large if there are few views, and a silhouette if its mask has specks.
    radius = min(np.linalg.norm(offsets, axis=1).max(), estimate_radius(views, centre))
    scale = framing.object_radius / radius
    surface = Part(vertices=offsets * scale, faces=triangulate_quads(len(offsets) // 4))
    sampling = replace(framing, size=SAMPLES * framing.size)
    scene, rays = pack_scene([surface], sampling), _compute_rays(sampling).reshape(-1, 3)
    new_density = Intrinsics.from_framing(framing).focal_x * framing.size * scale / framing.distance

    images = []
    for view, pose in zip(views, camera_to_world, strict=True):
        image = view.read_image()
        sampling_ratio = view.compute_pixel_density(centre, image.shape[1]) / new_density
        check_resolution(image.shape, sampling_ratio, framing.size, "the object, once reframed,")
        depth = render_scene(scene, pose[None], sampling)[1].ravel().astype(np.float64)
        is_hit = depth > 0
        # A ray that misses the hull ends on the plane through the centre.
        distances = np.where(is_hit, depth, framing.distance / -rays[:, 2])
        directions = rays @ pose[:3, :3].T
        points = (pose[:3, 3] + directions * distances[:, None]) / scale + centre
        sample = _create_sampler(view, image, sampling_ratio)
        samples = np.zeros((len(rays), 4), np.uint8)
        samples[is_hit] = _march_rays(hull, sample, points[is_hit], directions[is_hit])
        is_lost = ~is_hit & _is_outside_projection(hull, view, image.shape, points)
        samples[is_lost] = sample(points[is_lost])
        premultiplied = Image.frombytes("RGBa", (sampling.size,) * 2, samples.tobytes())
        images.append(np.asarray(premultiplied.reduce(SAMPLES).convert("RGBA")))
    return np.stack(images)


def _march_rays(
    hull: _VisualHull, sample: Sampler, points: np.ndarray, directions: np.ndarray
) -> UInt8[np.ndarray, "point 4"]:
    """The most opaque sample just behind each point where a ray enters the hull.

    The hull is too large, so the first entry may project outside the object's silhouette.
    """
    samples = sample(points)
    active = np.flatnonzero(samples[:, 3] < 255)
    depths = np.zeros(len(points), np.int64)
    for step in range(1, GRID_SIZE):
        deeper = points[active] + step * hull.voxel_size * directions[active]
        depths[active] = np.where(hull.contains(deeper), depths[active] + 1, 0)
        is_near_entry = (depths[active] > 0) & (depths[active] <= SEARCH_DEPTH)
        indices, candidates = active[is_near_entry], sample(deeper[is_near_entry])
        is_better = candidates[:, 3] > samples[indices, 3]
        samples[indices[is_better]] = candidates[is_better]
        active = active[samples[active, 3] < 255]
    return samples


def _is_outside_projection(
    hull: _VisualHull, view: SourceView, shape: tuple[int, ...], points: np.ndarray
) -> Bool[np.ndarray, " point"]:
    """Whether each point projects, in `view`, where the hull does not.

    Parts of the object can be there if another view lacks them, as it does the back of a
    single-sided leaf.
    """
    cell_pixels = 2 * hull.voxel_size * view.compute_pixel_density(np.zeros(3), shape[1])

    def compute_cell_ids(positions: np.ndarray) -> np.ndarray:
        pixels = view.project(positions, shape).clip(-1, max(shape))
        x, y = (pixels // cell_pixels).astype(np.int64).T
        return y * 2**32 + x

    return ~np.isin(compute_cell_ids(points), compute_cell_ids(hull.corners))


def _carve_visual_hull(views: Sequence[SourceView]) -> _VisualHull:
    from scipy.ndimage import maximum_filter

    origin = np.zeros(3)
    voxel_size = 2 * GRID_MARGIN * estimate_radius(views, origin) / GRID_SIZE
    cells = np.indices((GRID_SIZE,) * 3, np.int16).reshape(3, -1).T
    for view in views:
        if not view.silhouette:
            continue
        mask = view.read_image()[..., 3] >= ALPHA_THRESHOLD
        # Dilated by half a voxel, so that thin parts are not carved away.
        margin = round(voxel_size * view.compute_pixel_density(origin, mask.shape[1]) / 2)
        mask = maximum_filter(mask, 2 * margin + 1)
        # A cropped object may continue anywhere beyond the border.
        padded = np.pad(mask, 1, constant_values=view.silhouette.is_cropped)
        pixels = view.project((cells + 0.5 - GRID_SIZE / 2) * voxel_size, mask.shape) + 1
        x, y = pixels.clip(0, np.array(padded.shape[::-1]) - 1).astype(np.int64).T
        cells = cells[padded[y, x]]
    if not len(cells):
        raise InputError("its masks have no point in common. Check each view's pose and mask.")
    occupied = np.zeros((GRID_SIZE + 2,) * 3, bool)
    occupied[*(cells + 1).T] = True
    return _VisualHull(occupied, voxel_size)


def _compute_rays(framing: Framing) -> Float[np.ndarray, "size size 3"]:
    """Unit vectors through the pixel centres, in the GL camera's frame."""
    y, x = np.indices((framing.size, framing.size)) + 0.5
    projection = Intrinsics.from_framing(framing).compute_projection(framing.size, framing.size)
    rays = np.stack([x, y, np.ones_like(x)], -1) @ np.linalg.inv(projection).T
    return rays / np.linalg.norm(rays, axis=-1, keepdims=True)


def _create_sampler(view: SourceView, image: Rgba, sampling_ratio: float) -> Sampler:
    """Samples bilinearly, after averaging `image` down to under two pixels for each sample."""
    from scipy.ndimage import map_coordinates

    factor = max(1, int(sampling_ratio / SAMPLES))
    reduced = Image.fromarray(image).convert("RGBa").reduce(factor)
    bands = [np.asarray(band) for band in reduced.split()]

    def sample(points: np.ndarray) -> np.ndarray:
        coordinates = view.project(points, image.shape).T[::-1] / factor - 0.5
        channels = [map_coordinates(b, coordinates, order=1, mode="grid-constant") for b in bands]
        return np.stack(channels, -1)

    return sample

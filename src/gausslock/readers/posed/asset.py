"""An object that exists only as posed images, converted to a model's framing.

If the object fits the model's view, every step is exact: the world is moved and scaled as a whole,
and each image is resampled for a camera at the same position. Otherwise `reframing` moves them.
"""

import math
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float, Integer

from gausslock.errors import InputError
from gausslock.readers.asset import Asset
from gausslock.readers.links import AccessBoundary
from gausslock.readers.posed.capture import Capture, Intrinsics
from gausslock.readers.posed.consistency import check_poses, trace_silhouette
from gausslock.readers.posed.images import (
    MAX_ENLARGEMENT,
    check_resolution,
    compute_sampling_ratio,
    is_intact_png,
    read_view,
    resample_view,
)
from gausslock.readers.posed.layouts import list_pose_files, read_capture
from gausslock.readers.posed.reframing import SourceView, estimate_radius, reframe_views
from gausslock.readers.posed.rings import find_rings, select_views
from gausslock.readers.posed.world import aim_at_origin, align_to_y_up
from gausslock.storage.hashing import hash_file, hash_values
from gausslock.types.data_options import UpAxis
from gausslock.types.images import Rgba
from gausslock.types.poses import RING_VIEWS
from gausslock.types.views import Framing, Views

# Scores are taken on views that were not inputs.
MIN_VIEWS = RING_VIEWS + 1
# Choosing rings compares every camera with every other.
MAX_FRAMES = 5000
CHECKED_VIEWS = 12
# An object is reframed if its radius is under this fraction of the one that just fits the view.
# The layouts that we read put it at 0.5 or more.
MIN_RELATIVE_RADIUS = 0.4


@dataclass(frozen=True, kw_only=True)
class PosedAsset(Asset):
    directory: Path
    root: Path
    up: UpAxis | None

    def create_views(self, framing: Framing) -> Views:
        views = _convert_capture(_read_capture(self.directory, self.root), self.up, framing)
        self.check_unchanged(
            create_posed_asset(self.directory, name=self.name, root=self.root, up=self.up)
        )
        return views


def create_posed_asset(
    directory: Path, *, name: str, root: Path, up: UpAxis | None = None
) -> PosedAsset:
    """Read the poses and hash the images. No image outside `root` and `directory` is read."""
    capture = _read_capture(directory, root)
    try:
        digests = [hash_file(frame.image) for frame in capture.frames]
        mask_digests = [frame.mask and hash_file(frame.mask) for frame in capture.frames]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error
    cameras = [(frame.matrix.tolist(), astuple(frame.intrinsics)) for frame in capture.frames]
    return PosedAsset(
        name=name,
        identity=capture.identity or hash_values("posed", sorted(digests)),
        content_hash=hash_values(
            digests, mask_digests, cameras, astuple(capture.convention), capture.rings, up
        ),
        directory=directory,
        root=root,
        up=up,
    )


def _read_capture(directory: Path, root: Path) -> Capture:
    try:
        capture = read_capture(directory)
        boundaries = [
            AccessBoundary(path, list_pose_files(directory)[0]) for path in (root, directory)
        ]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error
    if not MIN_VIEWS <= len(capture.frames) <= MAX_FRAMES:
        raise InputError(
            f"it has {len(capture.frames)} views, and needs from {MIN_VIEWS} (four inputs and one "
            f"to score) to {MAX_FRAMES}."
        )
    for path in filter(None, (p for frame in capture.frames for p in (frame.image, frame.mask))):
        if not path.is_file():
            raise InputError(f"the image {path} is not a file.")
        if not any(boundary.contains(path) for boundary in boundaries):
            raise InputError(f"the image {path} is outside {root}. Copy it inside.")
    return capture


def _convert_capture(capture: Capture, up: UpAxis | None, framing: Framing) -> Views:
    poses = capture.convention.convert_to_gl(capture.matrices)
    decoded: dict[int, np.ndarray] = {}
    if capture.rings:
        _check_prepared_images(capture)
        selected, rings, aimed = np.arange(len(poses)), np.array(capture.rings), poses
    else:
        decoded = _validate_poses(capture)
        poses = align_to_y_up(poses, up)
        selected, rings = _select_rings_and_views(poses[:, :3, 3])
        aimed = aim_at_origin(poses)
    cameras = aimed[selected]
    scale = framing.distance / np.linalg.norm(cameras[rings[0, 0], :3, 3])
    # Views that were prepared for this field of view already have the object scale of their choice.
    model_focal = Intrinsics.from_framing(framing).focal_x
    is_framed = capture.rings and math.isclose(capture.frames[0].intrinsics.focal_x, model_focal)

    sources, rgba, resolution_checks = [], [], []
    for index, camera in zip(selected.tolist(), cameras, strict=True):
        frame = capture.frames[index]
        read_image = partial(read_view, frame.image, frame.mask)
        image = decoded.pop(index) if index in decoded else read_image()
        source = SourceView(
            read_image=read_image,
            intrinsics=frame.intrinsics,
            camera_to_world=poses[index],
            silhouette=None if is_framed else trace_silhouette(image, frame.intrinsics),
        )
        homography = _compute_homography(source, image, camera, framing)
        sources.append(source)
        rgba.append(resample_view(image, homography, framing.size))
        resolution_checks.append((compute_sampling_ratio(homography, framing.size), image.shape))

    if is_framed or _fits_view(sources, cameras, scale, framing):
        sampling_ratio, shape = min(resolution_checks)
        check_resolution(shape, sampling_ratio, framing.size, "the object")
        cameras[:, :3, 3] *= scale
        images = np.stack(rgba)
    else:
        cameras[:, :3, 3] = framing.distance * cameras[:, :3, 2]
        images = reframe_views(sources, cameras, framing)
    return Views(rgba=images, camera_to_world=cameras.astype(np.float32), rings=rings)


def _fits_view(
    sources: list[SourceView],
    cameras: Float[np.ndarray, "view 4 4"],
    scale: np.floating,
    framing: Framing,
) -> bool:
    """Whether the model's field of view crops no silhouette, and the object is not tiny in it."""
    half_angle = math.radians(framing.fov_degrees) / 2
    for source, camera in zip(sources, cameras, strict=True):
        if source.silhouette:
            rays = source.silhouette.rays @ source.camera_to_world[:3, :3].T @ camera[:3, :3]
            tangent = (np.abs(rays[:, :2]) / -rays[:, 2:]).max() - source.silhouette.pixel_size
            if tangent > MAX_ENLARGEMENT * math.tan(half_angle):
                return False
    radius = float(scale) * estimate_radius(sources, np.zeros(3))
    return radius >= MIN_RELATIVE_RADIUS * framing.distance * math.sin(half_angle)


def _check_prepared_images(capture: Capture) -> None:
    for frame in capture.frames:
        if not is_intact_png(frame.image):
            raise InputError(f"{frame.image} is damaged. Run `gausslock prepare` again.")


def _validate_poses(capture: Capture) -> dict[int, np.ndarray]:
    """Check the poses on a sample of the views. Returns those images, to be decoded only once."""
    # At random, since a stride could fall in step with the data's rings.
    sample = np.random.default_rng(0).permutation(len(capture.frames))[:CHECKED_VIEWS].tolist()
    frames = [capture.frames[index] for index in sample]
    images = [read_view(frame.image, frame.mask) for frame in frames]
    check_poses(
        images, [f.intrinsics for f in frames], capture.matrices[sample], capture.convention
    )
    return dict(zip(sample, images, strict=True))


def _select_rings_and_views(
    positions: Float[np.ndarray, "view 3"],
) -> tuple[Integer[np.ndarray, " selected"], Integer[np.ndarray, "ring 4"]]:
    """The views to keep, and the rings as indices into those."""
    # G-buffer Objaverse repeats two views, and the copy of an input must not be scored.
    distance = np.linalg.norm(positions, axis=1)
    normalized = positions / np.median(distance)
    distinct = np.array([
        index
        for index, position in enumerate(normalized)
        if np.linalg.norm(position) > 1e-3
        and (np.abs(normalized[:index] - position).max(1) > 1e-3).all()
    ])  # fmt: skip
    if len(distinct) < MIN_VIEWS:
        raise InputError(f"it has {len(distinct)} camera positions, and it needs {MIN_VIEWS}.")
    rings = find_rings(positions[distinct])
    selected = distinct[select_views(positions[distinct], rings)]
    return selected, np.arange(rings.size).reshape(rings.shape)


def _compute_homography(
    source: SourceView, image: Rgba, camera: Float[np.ndarray, "4 4"], framing: Framing
) -> Float[np.ndarray, "3 3"]:
    """From the pixels of the model's `camera` to those of `image`, which has the same position."""
    rotation = source.camera_to_world[:3, :3].T @ camera[:3, :3]
    model = Intrinsics.from_framing(framing).compute_projection(framing.size, framing.size)
    projection = source.intrinsics.compute_projection(image.shape[1], image.shape[0])
    return projection @ rotation @ np.linalg.inv(model)

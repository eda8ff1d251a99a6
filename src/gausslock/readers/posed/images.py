"""Read a view with its mask, and resample it for another camera at the same position."""

from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from gausslock.errors import InputError
from gausslock.types.images import Rgba, has_alpha, read_image

SAMPLES = 2
# How far a pixel may be from the background's colour and still be background, in 8-bit steps.
EXACT_TOLERANCE = 1
LOSSY_TOLERANCE = 16
# The object may be cropped, but most of the border must be background.
MIN_BACKGROUND_BORDER_FRACTION = 0.7
# Lets through Zero-1-to-3's 49.13 degrees for LGM's 49.1, and the like.
MAX_ENLARGEMENT = 1.02


def read_view(path: Path, mask_path: Path | None = None) -> Rgba:
    """An image with neither a mask file nor transparency is masked by its plain background."""
    rgba = read_image(path, path.name)
    if mask_path:
        return _apply_mask(rgba, read_image(mask_path, mask_path.name))
    tolerance = EXACT_TOLERANCE if path.suffix.lower() == ".png" else LOSSY_TOLERANCE
    return mask_plain_background(rgba, path.name, tolerance)


def mask_plain_background(rgba: Rgba, name: str, tolerance: int) -> Rgba:
    """Make the border's colour transparent, unless `rgba` already has transparency."""
    if has_alpha(rgba):
        return rgba
    rgb = rgba[..., :3].astype(np.int16)
    background = np.median(_get_border_pixels(rgb), axis=0).astype(np.int16)
    mask = np.abs(rgb - background).max(-1) > tolerance
    if _get_border_pixels(mask).mean() > 1 - MIN_BACKGROUND_BORDER_FRACTION:
        raise InputError(
            f"{name} has neither transparency nor a plain background, so the object cannot "
            "be separated from its surroundings. Save the mask as the views' alpha channel."
        )
    return np.dstack([rgba[..., :3], mask * np.uint8(255)])


def _apply_mask(rgba: Rgba, mask_image: Rgba) -> Rgba:
    mask = mask_image[..., 3] if has_alpha(mask_image) else mask_image[..., :3].max(-1)
    # nerfstudio reads a mask as booleans, so some writers use 0 and 1.
    mask = mask * np.uint8(255) if mask.max() == 1 else mask
    resized = Image.fromarray(mask).resize((rgba.shape[1], rgba.shape[0]), Image.Resampling.BOX)
    return np.dstack([rgba[..., :3], np.minimum(rgba[..., 3], np.asarray(resized))])


def is_intact_png(path: Path) -> bool:
    """Checks the CRC of every chunk, which decoding does not."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            image.verify()
    except OSError, SyntaxError, ValueError, IndexError, Image.DecompressionBombError:
        return False
    return True


def check_resolution(
    shape: tuple[int, ...], sampling_ratio: float, size: int, subject: str
) -> None:
    """Refuse to enlarge an image of `shape` that has `sampling_ratio` pixels per output pixel."""
    if sampling_ratio * MAX_ENLARGEMENT < 1:
        raise InputError(
            f"its views of {shape[1]} x {shape[0]} pixels would have to be enlarged to "
            f"show {subject} at the {size} that are needed. Make them again from the mesh, as with "
            f"`gausslock prepare --size {size}`, or work at a size of at most "
            f"{int(size * sampling_ratio + 0.01)}."
        )


def _get_border_pixels(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def resample_view(
    rgba: UInt8[np.ndarray, "height width 4"], homography: Float[np.ndarray, "3 3"], size: int
) -> UInt8[np.ndarray, "size size 4"]:
    """`homography` maps output to input pixels. Pixels outside the input are transparent."""
    if rgba.shape[:2] == (size, size) and np.abs(homography - np.eye(3)).max() < 1e-3:
        return rgba
    # Premultiplied, so that the colour of empty pixels cannot bleed into the object's edge.
    image = Image.fromarray(rgba).convert("RGBa")
    # Pillow's warp does not filter, so first shrink to under two pixels for each of its samples.
    factor = max(1, int(compute_sampling_ratio(homography, size) / SAMPLES + 0.01))
    warp = np.diag([1, 1, factor]) @ homography @ np.diag([1, 1, SAMPLES])
    warped = image.reduce(factor).transform(
        (SAMPLES * size, SAMPLES * size),
        Image.Transform.PERSPECTIVE,
        (warp / warp[2, 2]).ravel()[:8].tolist(),
        Image.Resampling.BILINEAR,
    )
    return np.asarray(warped.reduce(SAMPLES).convert("RGBA"))


def compute_sampling_ratio(homography: Float[np.ndarray, "3 3"], size: int) -> float:
    """Input pixels per output pixel along one axis, at the centre of the output."""
    depth = homography[2] @ [size / 2, size / 2, 1]
    return float(np.sqrt(abs(np.linalg.det(homography) / depth**3)))

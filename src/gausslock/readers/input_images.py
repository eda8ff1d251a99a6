"""A generator's input views from image files: one file per view, or one grid of four views."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from gausslock.errors import InputError
from gausslock.readers.posed.images import LOSSY_TOLERANCE, mask_plain_background
from gausslock.types.images import Rgba, has_alpha, read_image

GRID_VIEW_COUNT = 4
# At a higher aspect ratio, a grid is a single row or column rather than 2 x 2.
MAX_SQUARE_GRID_ASPECT = 2
# The object may cover this fraction of a cell's border. One view cut in four covers far more.
MAX_COVERED_BORDER_FRACTION = 0.02
MIN_WHITE_LEVEL = 250


def read_input_images(
    paths: Sequence[Path], view_count: int, size: int
) -> UInt8[np.ndarray, "view size size 4"]:
    is_grid = len(paths) == 1 and view_count == GRID_VIEW_COUNT
    if len(paths) != view_count and not is_grid:
        raise InputError(
            f"This model takes {view_count} images or one mesh, not {len(paths)} files."
        )
    images = [read_image(path, str(path), apply_exif_orientation=True) for path in paths]
    if is_grid:
        images, paths = _split_grid(images[0], paths[0]), [*paths] * GRID_VIEW_COUNT
    pairs = zip(images, paths, strict=True)
    return np.stack([_pad_to_square(_remove_background(*pair), size) for pair in pairs])


def _split_grid(rgba: Rgba, path: Path) -> list[Rgba]:
    """Return the cells in row-major order, which is the order of LGM's own grids."""
    height, width = rgba.shape[:2]
    is_row = width > MAX_SQUARE_GRID_ASPECT * height
    row_count = 1 if is_row else 4 if height > MAX_SQUARE_GRID_ASPECT * width else 2
    cells = [
        cell
        for row in np.array_split(rgba, row_count)
        for cell in np.array_split(row, GRID_VIEW_COUNT // row_count, axis=1)
    ]
    with suppress(InputError):
        if all(cell.size and _contains_whole_object(cell) for cell in cells):
            return cells
    raise InputError(
        f"This model takes {GRID_VIEW_COUNT} views, and {path} is not a 2 x 2 or 1 x 4 grid of "
        "separate views on a plain background. Give one file for each view."
    )


def _contains_whole_object(cell: Rgba) -> bool:
    is_object = mask_plain_background(cell, "cell", LOSSY_TOLERANCE)[..., 3] > 0
    covered_count = is_object.sum() - is_object[1:-1, 1:-1].sum()
    border_count = 2 * sum(is_object.shape)
    return bool(is_object.any() and covered_count <= MAX_COVERED_BORDER_FRACTION * border_count)


def _remove_background(rgba: Rgba, path: Path) -> Rgba:
    if has_alpha(rgba):
        return rgba
    # Always the lossy tolerance, because a diffusion model's background is noisy in a PNG too.
    masked = mask_plain_background(rgba, str(path), LOSSY_TOLERANCE)
    # Inputs are composited over white, so masking a white background would only erase highlights.
    is_white = rgba[masked[..., 3] == 0, :3].mean() >= MIN_WHITE_LEVEL
    return rgba if is_white else masked


def _pad_to_square(rgba: Rgba, size: int) -> Rgba:
    """Resize so that the longer side spans the field of view."""
    image = Image.fromarray(rgba)
    method = Image.Resampling.BOX if max(image.size) > size else Image.Resampling.BICUBIC
    return np.asarray(ImageOps.pad(image, (size, size), method, color=(255, 255, 255, 0)))

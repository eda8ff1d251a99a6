"""Rendered views laid out as a labelled grid."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw, ImageFont

from gausslock.storage.atomic import write_atomically

MIN_TILE_SIZE = 128
GAP, TEXT_SIZE = 4, 15
TEXT_COLOR, BACKGROUND_COLOR = "#20242b", "#e9ebef"


def save_image_grid(
    path: Path,
    rows: Mapping[str, Sequence[UInt8[np.ndarray, "size size 3"]]],
    headings: Sequence[str],
) -> UInt8[np.ndarray, "height width 3"]:
    """Write a PNG with row and column labels. Small renders are enlarged without smoothing."""
    font = ImageFont.load_default(TEXT_SIZE)
    size = len(next(iter(rows.values()))[0])
    tile = size * -(-MIN_TILE_SIZE // size)
    left = GAP + max(int(font.getlength(label)) + 4 * GAP for label in rows) * any(rows)
    top = GAP + (TEXT_SIZE + GAP) * max(text.count("\n") + 1 for text in headings) + GAP
    pitch = tile + GAP
    grid = Image.new(
        "RGB", (left + pitch * len(headings), top + pitch * len(rows)), BACKGROUND_COLOR
    )
    draw = ImageDraw.Draw(grid)
    for column, text in enumerate(headings):
        draw.text(
            (left + pitch * column + tile / 2, top / 2),
            text,
            TEXT_COLOR,
            font,
            "mm",
            align="center",
        )
    for row, (label, images) in enumerate(rows.items()):
        draw.text((left - 2 * GAP, top + pitch * row + tile / 2), label, TEXT_COLOR, font, "rm")
        for column, image in enumerate(images):
            enlarged = Image.fromarray(image).resize((tile, tile), Image.Resampling.NEAREST)
            grid.paste(enlarged, (left + pitch * column, top + pitch * row))
    with write_atomically(path) as temporary_path:
        grid.save(temporary_path, "PNG")
    return np.asarray(grid)

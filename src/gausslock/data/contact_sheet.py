"""Pages of thumbnails, which reveal a wrong up axis or a missing texture."""

from collections.abc import Sequence
from itertools import batched, count
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from gausslock.errors import InputError
from gausslock.storage.atomic import write_atomically
from gausslock.storage.directories import translate_write_errors
from gausslock.storage.hashing import hash_values
from gausslock.types.images import read_image

PATTERN = "contact-sheet-{}.png"
# The PNG text chunk by which a later run recognises a sheet that it may replace.
SIGNATURE_KEY = "gausslock-contact-sheet"
COLUMNS, ROWS = 8, 12
THUMBNAIL_SIZE, CAPTION_HEIGHT, GAP = 96, 16, 4
# The first input view, and one that for a mesh looks from a little above.
SHOWN_VIEWS = ("000.png", "004.png")
CELL_WIDTH = len(SHOWN_VIEWS) * THUMBNAIL_SIZE + GAP
CELL_HEIGHT = THUMBNAIL_SIZE + CAPTION_HEIGHT + GAP
# Grey, so that both white and black objects show.
BACKGROUND = (176, 180, 186, 255)


def write_contact_sheets(directories: Sequence[Path], output_directory: Path) -> list[Path]:
    """Write sheets of these prepared `directories`, replacing only the sheets of earlier runs."""
    existing = set(output_directory.glob(PATTERN.format("*")))
    replaceable = set(filter(_is_unmodified_sheet, existing))
    paths = (output_directory / PATTERN.format(f"{number:03d}") for number in count(1))
    free_paths = (path for path in paths if path in replaceable or path not in existing)
    sheets = []
    for batch in batched(directories, COLUMNS * ROWS, strict=False):
        page, path, metadata = _render_page(batch), next(free_paths), PngInfo()
        metadata.add_text(SIGNATURE_KEY, _compute_signature(page, path))
        with write_atomically(path) as partial:
            page.save(partial, "PNG", compress_level=2, pnginfo=metadata)
        sheets.append(path)
    for stale in replaceable - set(sheets):
        with translate_write_errors(stale):
            stale.unlink()
    return sheets


def _compute_signature(page: Image.Image, path: Path) -> str:
    """Covers the name and the colours, so that a copied or annotated sheet is the user's."""
    return hash_values(path.name, page.histogram())


def _is_unmodified_sheet(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as page:
            signature = page.info.get(SIGNATURE_KEY)
            return signature is not None and signature == _compute_signature(page, path)
    except OSError, SyntaxError, ValueError, Image.DecompressionBombError:
        return False


def _render_page(directories: Sequence[Path]) -> Image.Image:
    columns, rows = min(COLUMNS, len(directories)), -(-len(directories) // COLUMNS)
    page = Image.new("RGB", (columns * CELL_WIDTH + GAP, rows * CELL_HEIGHT + GAP), "white")
    font = ImageFont.load_default(11)
    for index, directory in enumerate(directories):
        row, column = divmod(index, COLUMNS)
        page.paste(
            _render_cell(directory, font), (GAP + column * CELL_WIDTH, GAP + row * CELL_HEIGHT)
        )
    return page


def _render_cell(
    directory: Path, font: ImageFont.FreeTypeFont | ImageFont.ImageFont
) -> Image.Image:
    cell = Image.new("RGBA", (CELL_WIDTH - GAP, THUMBNAIL_SIZE + CAPTION_HEIGHT), BACKGROUND)
    caption = directory.name
    for index, name in enumerate(SHOWN_VIEWS):
        try:
            view = Image.fromarray(read_image(directory / name, name))
        except InputError:
            # An object of another input, which this run cannot render again.
            caption = f"DAMAGED: {directory.name}"
            continue
        cell.alpha_composite(
            view.resize((THUMBNAIL_SIZE,) * 2, reducing_gap=1), (index * THUMBNAIL_SIZE, 0)
        )
    ImageDraw.Draw(cell).text((3, THUMBNAIL_SIZE), caption, fill="black", font=font)
    return cell

"""Image files as RGBA bytes, whichever way they were saved."""

import io
import warnings
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps, UnidentifiedImageError

from gausslock.errors import InputError

# The axes are unbound, since one function may take images of several sizes.
Rgba = UInt8[np.ndarray, "_height _width 4"]

# 16384 x 8192, which is eight times the largest textures of scanned data sets.
MAX_PIXELS = 2**27
# Named one by one, because Pillow runs external programs for some other formats.
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "DDS", "PPM", "TGA")


def read_image(source: Path | bytes, name: str, *, apply_exif_orientation: bool = False) -> Rgba:
    """Decode to 8 bits with straight alpha. `name` is what an error calls the image.

    Photos need `apply_exif_orientation`. Texture coordinates and poses refer to the stored pixels.
    """
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(file, formats=FORMATS) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if apply_exif_orientation:
                ImageOps.exif_transpose(image, in_place=True)
            return np.array(_convert_to_8_bit(image).convert("RGBA"))
    except Image.DecompressionBombError:
        raise InputError(
            f"{name} is over the limit of {MAX_PIXELS:,} pixels. Scale it down."
        ) from None
    except UnidentifiedImageError:
        raise InputError(f"{name} is not an image in one of {', '.join(FORMATS)}.") from None
    except (OSError, ValueError, SyntaxError, EOFError, NotImplementedError) as error:
        raise InputError(f"{name} cannot be read as an image: {error}.") from error


def has_alpha(rgba: Rgba) -> bool:
    """Whether any pixel is transparent. An alpha channel that is all opaque is no mask."""
    return bool(rgba[..., 3].min() < 255)


def downsample_image(rgba: Rgba, min_size: int) -> Rgba:
    """Average by the largest whole factor that leaves the longer axis at `min_size` or more."""
    factor = max(rgba.shape[:2]) // min_size
    if factor < 2:
        return rgba
    # Band by band: Pillow would weight colour by alpha, which an opaque material ignores.
    return np.stack([np.asarray(b.reduce(factor)) for b in Image.fromarray(rgba).split()], -1)


def _convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Pillow scales 16-bit colour down by itself, but would clip 16-bit grey to white."""
    if not image.mode.startswith("I"):
        return image
    return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))

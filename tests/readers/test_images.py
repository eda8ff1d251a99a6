import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from gausslock.errors import InputError
from gausslock.types.images import has_alpha, read_image

GREY = np.tile(np.arange(0, 240, 10, dtype=np.uint8), (5, 1))


def encode_image(image, image_format="PNG", **options):
    image.save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [
        *((mode, "PNG") for mode in ("L", "LA", "P", "RGB", "RGBA", "I;16")),
        *(("RGB", image_format) for image_format in ("JPEG", "WEBP", "BMP", "TGA")),
        ("CMYK", "JPEG"),
        ("I;16", "TIFF"),
    ],
)
def test_all_modes_and_formats_decode_to_the_same_pixels(mode, image_format):
    is_16_bit = mode == "I;16"
    image = (
        Image.fromarray(GREY * np.uint16(257)) if is_16_bit else Image.fromarray(GREY).convert(mode)
    )
    rgba = read_image(
        encode_image(image, image_format, **({"quality": 100} if image_format != "TIFF" else {})),
        "ramp",
    )
    assert (rgba.shape, rgba.dtype) == ((5, 24, 4), np.uint8)
    assert np.abs(rgba[..., :3].astype(int) - GREY[..., None]).max() <= 2
    assert not has_alpha(rgba)


def test_a_palette_keeps_its_transparent_entry(tmp_path):
    Image.fromarray(GREY).convert("P").save(tmp_path / "a.png", transparency=0)
    rgba = read_image(tmp_path / "a.png", "a.png")
    assert rgba[0, :2, 3].tolist() == [0, 255]
    assert has_alpha(rgba)


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    data = encode_image(Image.fromarray(GREY))
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(InputError, match=r"huge\.png is over the limit"):
        read_image(
            data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:], "huge.png"
        )


@pytest.mark.parametrize("length", [0, 20, 50])
def test_a_truncated_image_is_refused(length):
    with pytest.raises(InputError, match=r"a\.png"):
        read_image(encode_image(Image.fromarray(GREY))[:length], "a.png")


def test_exif_orientation_is_applied_only_on_request():
    (exif := Image.Exif())[0x0112] = 6
    data = encode_image(Image.fromarray(GREY), exif=exif)
    np.testing.assert_array_equal(read_image(data, "a")[..., 0], GREY)
    upright = read_image(data, "a", apply_exif_orientation=True)
    np.testing.assert_array_equal(upright[..., 0], np.rot90(GREY, -1))

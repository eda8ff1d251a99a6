"""Textures and colours, shared by the readers of all formats."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Float, UInt8
from numpy.typing import ArrayLike
from PIL import Image

from gausslock.errors import InputError
from gausslock.readers.extras import import_extra
from gausslock.readers.meshes.limits import MAX_TOTAL_TEXELS
from gausslock.types.images import MAX_PIXELS, Rgba, downsample_image, read_image
from gausslock.types.mesh import Mesh, Part

# Enough for views of 512 px. A scene of many larger textures would otherwise fill the memory.
MAX_TEXTURE_SIZE = 2048
# Linear. Exporters write white or, like Blender, 0.8 grey for an object that has no colour.
MIN_WHITE_LEVEL = 0.79
MAX_WHITE_TINT = 0.01
FALLBACK_GRAY = (0.35, 0.35, 0.35)
KTX2_MAGIC = b"\xabKTX 20\xbb"


class TextureCache:
    """The images of one mesh, each decoded once."""

    def __init__(self) -> None:
        self._images: dict[str, Rgba] = {}
        self._texel_count = 0

    def get(self, name: str, read: Callable[[], bytes]) -> Rgba:
        if name not in self._images:
            image = _decode_texture(read(), f"the texture {name}")
            self._texel_count += image.shape[0] * image.shape[1]
            if self._texel_count > MAX_TOTAL_TEXELS:
                raise InputError(
                    f"its textures are over the limit of {MAX_TOTAL_TEXELS:,} pixels in all. "
                    "Scale them down."
                )
            self._images[name] = downsample_image(image, MAX_TEXTURE_SIZE)
        return self._images[name]


def _decode_texture(data: bytes, name: str) -> Rgba:
    if not data.startswith(KTX2_MAGIC):
        return read_image(data, name)
    basisu = import_extra("opengl_basisu", "ktx2", "reading KTX2 textures")
    texture = basisu.open(data)
    if texture.width * texture.height > MAX_PIXELS:
        raise InputError(f"{name} is over the limit of {MAX_PIXELS:,} pixels. Scale it down.")
    return texture.transcode(basisu.Target.RGBA8).data


def replace_alpha(texture: Rgba | None, alpha: UInt8[np.ndarray, "rows columns"]) -> Rgba:
    """`texture`, or white if there is none, with `alpha` resized to be its fourth channel."""
    color = np.full((*alpha.shape, 3), 255, np.uint8) if texture is None else texture[..., :3]
    resized = Image.fromarray(alpha).resize((color.shape[1], color.shape[0]))
    return np.dstack([color, np.asarray(resized)])


def apply_vertex_colors(part: Part, colors: Float[np.ndarray, "vertex 4"]) -> Part:
    """Vertex colours replace the diffuse colour, which exporters leave at a default beside them.

    Grey vertex colours are only shading, so they multiply a diffuse colour that has a hue. White
    ones are a default themselves.
    """
    factor, rgb = part.material.factor, colors[:, :3]
    is_gray_diffuse = np.ptp(factor[:3]) <= MAX_WHITE_TINT
    has_hue = np.ptp(rgb, axis=1).max() > MAX_WHITE_TINT
    if has_hue or (is_gray_diffuse and rgb.min() < 1 - MAX_WHITE_TINT):
        factor = (1.0, 1.0, 1.0, factor[3])
    return replace(part, material=replace(part.material, factor=factor), vertex_colors=colors)


def convert_srgb_to_linear(srgb: ArrayLike) -> Float[np.ndarray, "*batch 4"]:
    """Opaque linear colours of sRGB ones, given from 0 to 1 or, if any is well over 1, to 255."""
    values = np.asarray(srgb, np.float32)
    values = np.clip(values / 255 if values.max(initial=0) >= 2 else values, 0, 1)
    linear = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    return np.concatenate([linear, np.ones_like(linear[..., :1])], -1)


def flip_v_coordinate(uv: Float[np.ndarray, "vertex 2"]) -> Float[np.ndarray, "vertex 2"]:
    """OBJ and PLY count v from the bottom of the image."""
    return uv * (1, -1) + (0, 1)


def recolor_white_mesh(mesh: Mesh) -> Mesh:
    """Make an entirely white mesh grey, since views are composited on white."""
    if not all(map(_is_white, mesh)):
        return mesh
    return [
        replace(
            part, material=replace(part.material, factor=(*FALLBACK_GRAY, part.material.factor[3]))
        )
        for part in mesh
    ]


def _is_white(part: Part) -> bool:
    if part.material.texture is not None and part.uv is not None:
        return False
    color = np.array(part.material.factor[:3])
    if part.vertex_colors is not None:
        color = color * part.vertex_colors[:, :3]
    return color.min() >= MIN_WHITE_LEVEL and np.ptp(color) <= MAX_WHITE_TINT

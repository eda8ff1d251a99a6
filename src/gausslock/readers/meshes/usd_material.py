"""The base colour and opacity of a `UsdPreviewSurface` material."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from gausslock.readers.meshes.colors import TextureCache, replace_alpha
from gausslock.readers.meshes.source import hash_bytes
from gausslock.readers.meshes.usd_stage import CopiedStage
from gausslock.types.mesh import Material, Wrap

WRAPS: dict[str, Wrap] = {"clamp": "clamp", "black": "clamp", "mirror": "mirror"}
DEFAULT_DIFFUSE = (0.18, 0.18, 0.18)


@dataclass(frozen=True)
class PreviewSurface:
    material: Material
    uv_primvar: str = "st"
    uv_transform: Float[np.ndarray, "2 3"] = field(default_factory=lambda: np.eye(2, 3))
    color_primvar: str | None = None
    """The primvar that supplies the colour, if the material reads one."""


def find_preview_shader(prim: Any) -> Any | None:
    """The `UsdPreviewSurface` of the material that is bound to `prim`."""
    from pxr import UsdShade

    material, _ = UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial(UsdShade.Tokens.preview)
    shader = material.ComputeSurfaceSource()[0] if material else None
    return shader if shader and shader.GetShaderId() == "UsdPreviewSurface" else None


def hash_textures(copied: CopiedStage, shader: Any) -> list[str]:
    textures = (_find_source(shader, name, "UsdUVTexture") for name in ("diffuseColor", "opacity"))
    return [hash_bytes(copied.read_asset(_find_attribute(t, "file"))) for t in textures if t]


def load_preview_surface(copied: CopiedStage, shader: Any, cache: TextureCache) -> PreviewSurface:
    def load_image(texture: Any) -> np.ndarray:
        file = _find_attribute(texture, "file")
        return cache.get(str(file.GetPath()), partial(copied.read_asset, file))

    color = _get_value(shader, "diffuseColor", DEFAULT_DIFFUSE)
    opacity, image = _get_value(shader, "opacity", 1.0), None
    if color_texture := _find_source(shader, "diffuseColor", "UsdUVTexture"):
        image, color = load_image(color_texture), _get_value(color_texture, "scale", (1, 1, 1))
    if opacity_texture := _find_source(shader, "opacity", "UsdUVTexture"):
        channel = "rgba".find(_find_attribute(shader, "opacity").GetBaseName())
        image = replace_alpha(image, load_image(opacity_texture)[..., max(channel, 0)])
    elif image is not None:
        image = replace_alpha(image, np.full((1, 1), 255, np.uint8))
    color_reader = _find_source(shader, "diffuseColor", "UsdPrimvarReader_float3")
    red, green, blue = (1, 1, 1) if color_reader else tuple(color)[:3]

    texture = color_texture or opacity_texture
    wrap_u, wrap_v = (WRAPS.get(_get_value(texture, n, ""), "repeat") for n in ("wrapS", "wrapT"))
    cutoff = _get_value(shader, "opacityThreshold", 0.0)
    material = Material(
        factor=(red, green, blue, opacity),
        texture=image,
        wrap=(wrap_u, wrap_v),
        alpha_mode="mask" if cutoff else "blend" if opacity_texture or opacity < 1 else "opaque",
        alpha_cutoff=cutoff,
    )
    transform = _find_source(texture, "st", "UsdTransform2d")
    uv_reader = _find_source(
        transform or texture, "in" if transform else "st", "UsdPrimvarReader_float2"
    )
    angle = np.radians(_get_value(transform, "rotation", 0.0))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = rotation * np.array(_get_value(transform, "scale", (1, 1)))
    return PreviewSurface(
        material=material,
        uv_primvar=_get_value(uv_reader, "varname", "st"),
        uv_transform=np.column_stack([linear, _get_value(transform, "translation", (0, 0))]),
        color_primvar=_get_value(color_reader, "varname", None),
    )


def _find_attribute(shader: Any, name: str) -> Any:
    """The attribute that supplies the value of input `name` through any connections, or None."""
    shader_input = shader.GetInput(name) if shader else None
    attributes = shader_input.GetValueProducingAttributes() if shader_input else []
    return attributes[0] if attributes else None


def _find_source(shader: Any, name: str, shader_id: str) -> Any | None:
    """The shader that is connected to input `name`, if it is of type `shader_id`."""
    from pxr import UsdShade

    attribute = _find_attribute(shader, name)
    source = UsdShade.Shader(attribute.GetPrim()) if attribute else None
    return source if source and source.GetShaderId() == shader_id else None


def _get_value(shader: Any, name: str, default: Any) -> Any:
    from pxr import Usd

    attribute = _find_attribute(shader, name)
    value = attribute.Get(Usd.TimeCode.EarliestTime()) if attribute else None
    return default if value is None else value

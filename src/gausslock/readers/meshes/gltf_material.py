"""The base colour of a glTF material, which is all that a Gaussian generator learns."""

import math
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from PIL import Image

from gausslock.errors import InputError
from gausslock.readers.meshes.colors import TextureCache, replace_alpha
from gausslock.readers.meshes.gltf_file import Gltf, Json, get_extension
from gausslock.types.mesh import Material, Wrap

WRAPS: dict[int | None, Wrap] = {33071: "clamp", 33648: "mirror"}
IMAGE_EXTENSIONS = ("EXT_texture_webp", "KHR_texture_basisu")
# Models the reflections of clear glass. At 0, an object made only of glass would be invisible.
CLEAR_GLASS_OPACITY = 0.125


@dataclass(frozen=True)
class BaseColor:
    factor: list[float]
    texture: Json | None
    """glTF's `textureInfo`: the texture index and its UV mapping."""

    @property
    def uv_attribute(self) -> str:
        return (
            f"TEXCOORD_{self._transform.get('texCoord', (self.texture or {}).get('texCoord', 0))}"
        )

    def transform_uv(self, uv: Float[np.ndarray, "vertex 2"]) -> Float[np.ndarray, "vertex 2"]:
        transform = self._transform
        cos, sin = (function(transform.get("rotation", 0)) for function in (math.cos, math.sin))
        rotation = np.array([[cos, sin], [-sin, cos]])
        return (uv * transform.get("scale", (1, 1))) @ rotation.T + transform.get("offset", (0, 0))

    @property
    def _transform(self) -> Json:
        return get_extension(self.texture or {}, "KHR_texture_transform")


@dataclass(frozen=True)
class Transmission:
    """`KHR_materials_transmission`, which applies to the non-metallic fraction of a surface."""

    factor: float
    metallic_factor: float
    texture: Json | None
    metallic_texture: Json | None

    @property
    def textures(self) -> list[Json | None]:
        return [self.texture, self.metallic_texture]


def get_transmission(material: Json) -> Transmission | None:
    transmission = get_extension(material, "KHR_materials_transmission")
    if not (factor := transmission.get("transmissionFactor")):
        return None
    pbr = material.get("pbrMetallicRoughness", {})
    textures = transmission.get("transmissionTexture"), pbr.get("metallicRoughnessTexture")
    return Transmission(factor, pbr.get("metallicFactor", 1), *textures)


def get_uv_mapping(material: Json) -> BaseColor:
    """The base colour, with the texture whose UV mapping serves all those of the material."""
    base = get_base_color(material)
    if base.texture is None and (transmission := get_transmission(material)):
        return replace(base, texture=transmission.texture or transmission.metallic_texture)
    return base


def get_base_color(material: Json) -> BaseColor:
    if specular_glossiness := get_extension(material, "KHR_materials_pbrSpecularGlossiness"):
        factor, texture = (
            specular_glossiness.get("diffuseFactor"),
            specular_glossiness.get("diffuseTexture"),
        )
    else:
        metallic = material.get("pbrMetallicRoughness", {})
        factor, texture = metallic.get("baseColorFactor"), metallic.get("baseColorTexture")
    factor = factor or [1, 1, 1, 1]
    # Objects with baked lighting are often exported black, with their texture as the emission.
    if not any(factor[:3]) and any(emission := material.get("emissiveFactor", [])):
        return BaseColor([*emission, factor[3]], material.get("emissiveTexture"))
    return BaseColor(factor, texture)


def get_image_index(gltf: Gltf, texture_info: Json) -> int:
    texture = gltf.json["textures"][texture_info["index"]]
    sources = (texture, *(get_extension(texture, name) for name in IMAGE_EXTENSIONS))
    index = next((source["source"] for source in sources if "source" in source), None)
    if index is None:
        raise InputError(f"its texture {texture_info['index']} has no image in a known format.")
    return index


def load_material(gltf: Gltf, material: Json, textures: TextureCache) -> Material:
    base = get_base_color(material)
    red, green, blue, alpha = map(float, base.factor)
    pixels = None
    sampler: Json = {}
    if base.texture is not None:
        pixels = _load_image(gltf, get_image_index(gltf, base.texture), textures)
        texture = gltf.json["textures"][base.texture["index"]]
        sampler = gltf.json["samplers"][texture["sampler"]] if "sampler" in texture else {}
    mode = material.get("alphaMode")
    loaded = Material(
        factor=(red, green, blue, alpha),
        texture=pixels,
        wrap=(WRAPS.get(sampler.get("wrapS"), "repeat"), WRAPS.get(sampler.get("wrapT"), "repeat")),
        alpha_mode="mask" if mode == "MASK" else "blend" if mode == "BLEND" else "opaque",
        alpha_cutoff=float(material.get("alphaCutoff", 0.5)),
        double_sided=bool(material.get("doubleSided")),
    )
    transmission = get_transmission(material)
    return _apply_transmission(gltf, loaded, transmission, textures) if transmission else loaded


def _apply_transmission(
    gltf: Gltf, material: Material, transmission: Transmission, textures: TextureCache
) -> Material:
    """Approximate glass by alpha blending: the darker its tint, the more opaque it is."""
    maps = [
        None if info is None else _load_image(gltf, get_image_index(gltf, info), textures)
        for info in transmission.textures
    ]
    shapes = [image.shape[:2] for image in (material.texture, *maps) if image is not None]
    height, width = shapes[0] if shapes else (1, 1)

    def read_channel(image: np.ndarray | None, channel: int) -> np.ndarray:
        values = np.full((1, 1), 255, np.uint8) if image is None else image[..., channel]
        return np.asarray(Image.fromarray(values).resize((width, height)), np.float32) / 255

    coverage = material.factor[3] * read_channel(material.texture, 3)
    if material.alpha_mode != "blend":
        coverage = coverage >= (material.alpha_cutoff if material.alpha_mode == "mask" else 0)
    tint = sum(material.factor[c] * read_channel(material.texture, c) ** 2.2 for c in range(3)) / 3
    dielectric = 1 - transmission.metallic_factor * read_channel(maps[1], 2)
    transmitted = transmission.factor * read_channel(maps[0], 0) * dielectric * tint
    alpha = (coverage * (1 - (1 - CLEAR_GLASS_OPACITY) * transmitted)).clip(0, 1)
    if not shapes:
        return replace(material, factor=(*material.factor[:3], alpha.item()), alpha_mode="blend")
    texture = replace_alpha(material.texture, (255 * alpha).round().astype(np.uint8))
    return replace(material, factor=(*material.factor[:3], 1), texture=texture, alpha_mode="blend")


def _load_image(gltf: Gltf, index: int, textures: TextureCache) -> np.ndarray:
    image = gltf.json["images"][index]
    if "bufferView" in image:
        return textures.get(str(index), lambda: bytes(gltf.read_buffer_view(image["bufferView"])))
    uri = image["uri"]
    return textures.get(
        str(index) if uri.startswith("data:") else uri, lambda: gltf.read_resource(uri)
    )

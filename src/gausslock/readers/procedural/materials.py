"""Random colours and small textures. Colours are sRGB in [0, 1] until they enter a material."""

import colorsys
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from gausslock.types.mesh import Material

Color = Float[np.ndarray, "3"]
Image = Float[np.ndarray, "height width 3"]

# Objects are seen at about 64 pixels, where finer texels would average away.
TEXTURE_SIZE = 48
V, U = (np.mgrid[:TEXTURE_SIZE, :TEXTURE_SIZE] + 0.5) / TEXTURE_SIZE

TONES = {
    # Ranges of hue, saturation and value.
    "white": ((0.05, 0.7), (0.0, 0.08), (0.8, 0.98)),
    "grey": ((0.05, 0.7), (0.0, 0.12), (0.3, 0.78)),
    "dark": ((0.0, 1.0), (0.0, 0.4), (0.07, 0.28)),
    "brown": ((0.04, 0.12), (0.25, 0.7), (0.28, 0.85)),
    "muted": ((0.0, 1.0), (0.15, 0.55), (0.35, 0.9)),
    "warm": ((-0.04, 0.16), (0.65, 0.95), (0.6, 0.95)),
    "vivid": ((0.2, 0.97), (0.55, 0.95), (0.4, 0.9)),
    "green": ((0.19, 0.42), (0.4, 0.88), (0.25, 0.75)),
    "clay": ((0.03, 0.07), (0.55, 0.8), (0.55, 0.82)),
}
DEFAULT_TONES = ("white", "grey", "dark", "brown", "muted", "warm", "vivid")


def choose[T](rng: Generator, options: Sequence[T]) -> T:
    return options[int(rng.integers(len(options)))]


def sample_color(rng: Generator, *tones: str) -> Color:
    """From one of the named tones, or from `DEFAULT_TONES` if `tones` is empty."""
    hue, saturation, value = (rng.uniform(*r) for r in TONES[choose(rng, tones or DEFAULT_TONES)])
    return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value))


def create_flat_material(srgb: Color) -> Material:
    red, green, blue = np.where(srgb < 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    return Material(factor=(float(red), float(green), float(blue), 1.0))


def create_textured_material(image: Image) -> Material:
    texture = np.full((*image.shape[:2], 4), 255, np.uint8)
    texture[..., :3] = image.clip(0, 1) * 255
    return Material(texture=texture, wrap=("clamp", "clamp"))


def create_solid_image(base: Color) -> Image:
    return np.tile(base, (TEXTURE_SIZE, TEXTURE_SIZE, 1))


def blend_colors(base: np.ndarray, other: np.ndarray, amount: np.ndarray) -> Image:
    return base + (other - base) * amount[..., None]


def sample_noise(rng: Generator, cells: int) -> Float[np.ndarray, "height width"]:
    """Smooth, in [0, 1], with about `cells` features across."""
    weights = (
        1 - np.abs(np.linspace(0, cells, TEXTURE_SIZE)[:, None] - np.arange(cells + 1))
    ).clip(0)
    return weights @ rng.random((cells + 1, cells + 1)) @ weights.T


def draw_mottle(rng: Generator, base: Color) -> Image:
    """The uneven brightness of wood, cloth and scans."""
    grain = (
        sample_noise(rng, int(rng.integers(2, 6))) + sample_noise(rng, int(rng.integers(8, 24))) - 1
    )
    return base * (1 + rng.uniform(0.08, 0.35) * grain[..., None])


def draw_stripes(rng: Generator, base: Color) -> Image:
    across = choose(rng, (U, V, V, U + V))
    return blend_colors(
        base, sample_color(rng), across * rng.integers(2, 9) % 1 < rng.uniform(0.15, 0.5)
    )


def draw_checkerboard(rng: Generator, base: Color) -> Image:
    columns, rows = rng.integers(2, 10, 2)
    x, y = U * columns % 1 - 0.5, V * rows % 1 - 0.5
    return blend_colors(base, sample_color(rng), choose(rng, (x * y > 0, np.hypot(x, y) < 0.3)))


def draw_patches(rng: Generator, base: Color) -> Image:
    field = sample_noise(rng, int(rng.integers(3, 14))) - rng.uniform(0.45, 0.65)
    return blend_colors(base, sample_color(rng), (field * rng.uniform(3, 25)).clip(0, 1))


def draw_gradient(rng: Generator, base: Color) -> Image:
    return blend_colors(draw_mottle(rng, base), sample_color(rng), V * rng.uniform(0.3, 1))


def draw_label(rng: Generator, base: Color) -> Image:
    """Packaging print: a band, pictures, panels and lines of lettering."""
    image = create_solid_image(base)
    edge = V + rng.uniform(-0.1, 0.1) * np.sin(U * rng.uniform(0, 7))
    image[np.abs(edge - rng.random()) < rng.uniform(0.05, 0.25)] = sample_color(rng)
    for _ in range(rng.integers(1, 5)):
        x, y = (np.abs(a - rng.uniform(0.2, 0.8)) / rng.uniform(0.08, 0.3) for a in (U, V))
        inside = choose(rng, (np.hypot, np.maximum))(x, y) < 1
        image[inside] = (
            draw_patches(rng, sample_color(rng))[inside]
            if rng.random() < 0.4
            else sample_color(rng)
        )
    for _ in range(rng.integers(2, 7)):
        top, left, height = rng.integers((2, 3, 1), (TEXTURE_SIZE - 7, TEXTURE_SIZE // 3, 6))
        line = image[top : top + height, left : TEXTURE_SIZE - left]
        ink = (
            sample_color(rng, "dark")
            if line.mean() > 0.55
            else sample_color(rng, "white", "white", "warm")
        )
        line[rng.random(line.shape[:2]) < 0.7] = ink
    return image


PATTERNS = (
    draw_mottle,
    draw_mottle,
    draw_mottle,
    draw_mottle,
    draw_stripes,
    draw_checkerboard,
    draw_patches,
    draw_gradient,
    draw_label,
    draw_label,
)


def sample_material(rng: Generator, *tones: str, texture_probability: float = 0.45) -> Material:
    """A flat colour or, with probability `texture_probability`, a texture based on it."""
    base = sample_color(rng, *tones)
    return (
        create_textured_material(choose(rng, PATTERNS)(rng, base))
        if rng.random() < texture_probability
        else create_flat_material(base)
    )


def sample_palette(rng: Generator) -> list[Material]:
    """Three materials for one object. With probability 0.2 all three are the same."""
    main = sample_material(rng)
    if rng.random() < 0.2:
        return [main] * 3
    return [
        main,
        sample_material(rng, texture_probability=0.25),
        sample_material(rng, texture_probability=0.1),
    ]

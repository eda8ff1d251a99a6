"""A coloured triangle mesh, as the readers and the procedural generator pass it to the renderer."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float, Integer, UInt8

Wrap = Literal["repeat", "clamp", "mirror"]


@dataclass(frozen=True, kw_only=True)
class Material:
    """glTF's base colour: factor times texture times vertex colour, in linear light."""

    factor: tuple[float, float, float, float] = (1.0, 1.0, 1.0, 1.0)
    """Linear RGBA."""
    texture: UInt8[np.ndarray, "height width 4"] | None = None
    """sRGB with straight alpha. (u, v) = (0, 0) is its top left corner."""
    wrap: tuple[Wrap, Wrap] = ("repeat", "repeat")
    """Along u and v."""
    alpha_mode: Literal["opaque", "mask", "blend"] = "opaque"
    alpha_cutoff: float = 0.5
    double_sided: bool = True


@dataclass(frozen=True, kw_only=True)
class Part:
    """Triangles of one material, in a Y-up world."""

    vertices: Float[np.ndarray, "vertex 3"]
    faces: Integer[np.ndarray, "face 3"]
    material: Material = Material()
    uv: Float[np.ndarray, "vertex 2"] | None = None
    vertex_colors: Float[np.ndarray, "vertex 4"] | None = None
    """Linear RGBA."""


Mesh = list[Part]

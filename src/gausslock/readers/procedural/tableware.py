"""Plates, saucers and bowls."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from gausslock.readers.procedural import materials
from gausslock.readers.procedural.shapes import evaluate_bezier, revolve_profile, transform_part
from gausslock.types.mesh import Material, Mesh, Part

GLAZE_TONES = (
    "white",
    "white",
    "white",
    "grey",
    "muted",
    "muted",
    "brown",
    "warm",
    "vivid",
    "dark",
)


def build_dish(rng: Generator) -> Mesh:
    height, well = rng.uniform(0.08, 0.24), rng.uniform(0.45, 0.78)
    if rng.random() < 0.6:
        wall = np.array([(well, 0), (well + 0.12, height * rng.uniform(0.6, 0.9)), (1, height)])
    else:
        wall = evaluate_bezier([(well, 0), (rng.uniform(0.85, 1), 0.1 * height), (1, height)], 5)
    oval = rng.uniform(0.7, 0.9) if rng.random() < 0.12 else 1.0
    return [
        transform_part(part, size=(1, 1, oval))
        for part in _build_vessel(rng, wall, rng.uniform(0.015, 0.04))
    ]


def build_bowl(rng: Generator) -> Mesh:
    height, base = rng.uniform(0.55, 1.05), rng.uniform(0.3, 0.55)
    if rng.random() < 0.15:
        base = rng.uniform(0.75, 0.9)  # A ramekin.
    belly = (rng.uniform(max(base, 0.75), 1.1), height * rng.uniform(0, 0.35))
    wall = evaluate_bezier([(base, 0), belly, (1, height)], materials.choose(rng, (3, 4, 8, 8)))
    return _build_vessel(rng, wall, rng.uniform(0.03, 0.09))


def _build_vessel(rng: Generator, wall: np.ndarray, thickness: float) -> Mesh:
    """Give a (radius, height) wall that ends at radius 1 a foot, a floor and an inside."""
    sides = materials.choose(rng, (8, 10, 12, 32, 32, 32, 32))
    roundness = 0.45 if rng.random() < 0.08 else 1.0
    foot = rng.uniform(0, 0.03 + 0.1 * wall[-1, 1])
    outer = np.vstack([(0, -foot), (wall[0, 0], -foot), wall])
    lining = wall * (1 - thickness, 1) + (0, thickness)
    inner = np.vstack([(0, thickness), lining, wall[-1]])
    base = materials.sample_color(rng, *GLAZE_TONES)
    inside = base if rng.random() < 0.7 else materials.sample_color(rng, "white", "white", "muted")
    return [
        _apply_glaze(rng, revolve_profile(outer, sides, roundness), base),
        _apply_glaze(rng, revolve_profile(inner, sides, roundness), inside),
    ]


def _apply_glaze(rng: Generator, part: Part, base: materials.Color) -> Part:
    return replace(
        part,
        material=materials.create_flat_material(base)
        if rng.random() < 0.5
        else _sample_banded_material(rng, base),
    )


def _sample_banded_material(rng: Generator, base: materials.Color) -> Material:
    """Rings of colour or pattern towards the rim, which is at v = 0."""
    image = materials.create_solid_image(base)
    for _ in range(rng.integers(1, 3)):
        band = np.abs(materials.V - rng.uniform(0, 0.3)) < rng.uniform(0.02, 0.14)
        pattern = materials.choose(
            rng,
            (
                materials.draw_mottle,
                materials.draw_mottle,
                materials.draw_checkerboard,
                materials.draw_patches,
            ),
        )
        image[band] = pattern(rng, materials.sample_color(rng))[band]
    return materials.create_textured_material(image)

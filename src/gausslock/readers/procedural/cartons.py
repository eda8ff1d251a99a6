"""Retail cartons."""

import numpy as np
from numpy.random import Generator

from gausslock.readers.procedural import materials
from gausslock.readers.procedural.shapes import TAU, build_cube, create_rotation, transform_mesh
from gausslock.types.mesh import Mesh, Part


def build_carton(rng: Generator) -> Mesh:
    base = materials.sample_color(
        rng, "white", "warm", "warm", "vivid", "vivid", "dark", "muted", "brown"
    )
    size = (rng.uniform(0.45, 1.4), 1.0, rng.uniform(0.13, 0.65))
    block = build_cube()
    assert block.uv is not None
    # One print for each pair of opposite faces.
    mesh = [
        Part(
            vertices=vertices * size,
            faces=block.faces[:4],
            uv=block.uv[:8],
            material=materials.create_textured_material(materials.draw_label(rng, base)),
        )
        for vertices in np.split(block.vertices, 3)
    ]
    return (
        transform_mesh(mesh, rotation=create_rotation(pitch=-TAU / 4))
        if rng.random() < 0.2
        else mesh
    )

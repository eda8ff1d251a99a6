"""Seeded procedural objects: a broad source domain, and five other categories in two styles."""

import zlib
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from gausslock.errors import InputError
from gausslock.readers.procedural import bricks, cartons, plants, shoes, source, tableware
from gausslock.readers.procedural.shapes import TAU, create_rotation, transform_mesh
from gausslock.types.mesh import Mesh

__all__ = ["CATEGORIES", "VERSION", "build_object"]

VERSION = 1
"""Part of cache keys: raise it with any change to what is generated."""

MeshBuilder = Callable[[Generator], Mesh]

NAMED_CATEGORIES: dict[str, MeshBuilder] = {
    "shoe": shoes.build_shoe,
    "plant": plants.build_plant,
    "dish": tableware.build_dish,
    "bowl": tableware.build_bowl,
    "box": cartons.build_carton,
}


def _add_voxelization(build: MeshBuilder) -> MeshBuilder:
    return lambda rng: bricks.voxelize_mesh(build(rng), rng)


CATEGORIES: dict[str, MeshBuilder] = {
    "source": source.build_source_mesh,
    **NAMED_CATEGORIES,
    **{f"brick-{name}": _add_voxelization(build) for name, build in NAMED_CATEGORIES.items()},
}


def build_object(category: str, index: int) -> Mesh:
    """Build object `index` of `category`: Y up, at a random heading, of arbitrary size."""
    if category not in CATEGORIES:
        raise InputError(f"no procedural category {category!r}; use {', '.join(CATEGORIES)}")
    if index < 0:
        raise InputError(f"a procedural object's index must be 0 or more, not {index}")
    # Python's own string hash differs between processes.
    rng = np.random.default_rng([zlib.crc32(category.encode()), index])
    return transform_mesh(
        CATEGORIES[category](rng), rotation=create_rotation(yaw=rng.uniform(0, TAU))
    )

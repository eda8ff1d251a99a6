"""Potted plants. The soil is at y = 0, in a pot of radius 1."""

import math

import numpy as np
from numpy.random import Generator

from gausslock.readers.procedural import materials
from gausslock.readers.procedural.shapes import (
    TAU,
    build_blob,
    build_ellipsoid,
    build_grid_surface,
    build_tube,
    create_rotation,
    evaluate_bezier,
    revolve_profile,
    stack_coordinates,
    transform_mesh,
    transform_part,
)
from gausslock.types.mesh import Material, Mesh, Part

# Successive leaves at this angle never line up.
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def build_plant(rng: Generator) -> Mesh:
    base = materials.sample_color(rng, "green")
    leaf_materials = [materials.create_flat_material(base * shade) for shade in (0.8, 1.0, 1.15)]
    build_foliage = materials.choose(
        rng,
        (
            _build_rosette,
            _build_rosette,
            _build_stalks,
            _build_stalks,
            _build_palm,
            _build_cactus,
            _build_shrub,
        ),
    )
    return _build_pot(rng) + build_foliage(rng, leaf_materials)


def _build_pot(rng: Generator) -> Mesh:
    depth, foot, lip = (
        rng.uniform(1.1, 2.2),
        rng.uniform(0.55, 0.95),
        materials.choose(rng, (1, 1.13)),
    )
    wall = evaluate_bezier([(foot, -depth), (rng.uniform(0.8, 1.25), -depth / 2), (1, -0.25)], 4)
    profile = np.vstack([(0, -depth), wall, (lip, -0.25), (lip, 0.12), (0.9, 0.12), (0.9, 0)])
    sides = materials.choose(rng, (4, 6, 8, 12, 20, 20))
    glaze = materials.sample_material(
        rng, "clay", "clay", "dark", "white", "grey", "muted", texture_probability=0.15
    )
    soil = materials.create_flat_material(materials.sample_color(rng, "brown") * 0.4)
    return [
        transform_part(revolve_profile(profile, sides), glaze),
        transform_part(revolve_profile([(0, 0), (0.9, 0)], sides), soil),
    ]


def _build_leaf(length: float, width: float, rise: float, droop: float) -> Part:
    """A folded blade leaving the origin along X, `rise` radians up and bending down by `droop`."""
    slope = rise - droop * np.linspace(0, 1, 6)
    x, y = (np.append(0, f(slope).cumsum())[:, None] * length / 6 for f in (np.cos, np.sin))
    across = width * np.array([0.2, 0.7, 1, 1, 0.8, 0.5, 0])[:, None] * (-1, 0, 1)
    fold = 0.35 * np.abs(across)
    return build_grid_surface(
        stack_coordinates(x - fold * math.sin(rise), y + fold * math.cos(rise), across)
    )


def _build_rosette(rng: Generator, leaf_materials: list[Material]) -> Mesh:
    length, width, droop = rng.uniform(2, 4.5), rng.uniform(0.15, 0.5), rng.uniform(0, 2.2)
    lowest = rng.uniform(0.7, 1.35)
    mesh = []
    for i in range(rng.integers(6, 20)):
        leaf = _build_leaf(length * rng.uniform(0.6, 1), width, rng.uniform(lowest, 1.55), droop)
        leaf = transform_part(
            leaf, materials.choose(rng, leaf_materials), translation=(rng.uniform(0, 0.4), 0, 0)
        )
        mesh.append(transform_part(leaf, rotation=create_rotation(yaw=i * GOLDEN_ANGLE)))
    return mesh


def _build_stalks(rng: Generator, leaf_materials: list[Material]) -> Mesh:
    """Stems that end in a broad leaf or a flower."""
    height, length, spread = rng.uniform(1.8, 4.5), rng.uniform(1, 2), rng.uniform(0.5, 1.4)
    petals = materials.create_flat_material(materials.sample_color(rng, "warm", "vivid", "white"))
    flower_probability = materials.choose(rng, (0, 0, 0.5))
    mesh = []
    for i in range(rng.integers(4, 11)):
        tip = (spread * rng.uniform(0.3, 1), height * rng.uniform(0.4, 1), 0)
        stem = transform_part(
            build_tube(evaluate_bezier([(0.15, 0, 0), (0.2, 0.7 * tip[1], 0), tip], 4), 0.06, 4),
            leaf_materials[0],
        )
        if rng.random() < flower_probability:
            head = transform_part(build_ellipsoid(7), petals, (0.42, 0.3, 0.42), tip)
        else:
            leaf = _build_leaf(length, length * rng.uniform(0.2, 0.38), rng.uniform(0, 1), 1.4)
            head = transform_part(leaf, materials.choose(rng, leaf_materials), translation=tip)
        mesh += transform_mesh([stem, head], rotation=create_rotation(yaw=i * GOLDEN_ANGLE))
    return mesh


def _build_trunk(rng: Generator, top: np.ndarray) -> Part:
    path = evaluate_bezier([(0, 0, 0), top / 2 + rng.normal(0, 0.3, 3), top], 5)
    return transform_part(
        build_tube(path, rng.uniform(0.09, 0.2)),
        materials.create_flat_material(materials.sample_color(rng, "brown") * 0.7),
    )


def _build_palm(rng: Generator, leaf_materials: list[Material]) -> Mesh:
    top = rng.uniform((-0.3, 1.2, -0.3), (0.3, 3.5, 0.3))
    return [_build_trunk(rng, top), *transform_mesh(_build_rosette(rng, leaf_materials), 0.75, top)]


def _build_shrub(rng: Generator, leaf_materials: list[Material]) -> Mesh:
    top = rng.uniform((-0.2, 1.2, -0.2), (0.2, 3.2, 0.2))
    return [_build_trunk(rng, top)] + [
        transform_part(
            build_blob(rng, 0.3, 8),
            materials.choose(rng, leaf_materials),
            rng.uniform(0.4, 0.8),
            top + offset,
        )
        for offset in rng.uniform(-0.8, 0.8, (rng.integers(5, 12), 3))
    ]


def _build_cactus(rng: Generator, leaf_materials: list[Material]) -> Mesh:
    height, thickness = rng.uniform(0.8, 1.9), rng.uniform(0.35, 0.7)
    mesh = [
        transform_part(
            build_ellipsoid(10, 0.75, 1.0),
            leaf_materials[1],
            (thickness, height, thickness),
            (0, 0.8 * height, 0),
        )
    ]
    for i in range(rng.integers(0, 4)):
        start, reach = height * rng.uniform(0.3, 0.9), thickness + rng.uniform(0.4, 0.7)
        path = evaluate_bezier(
            [(0, start, 0), (reach, start, 0), (reach, start + 0.8 * height, 0)], 6
        )
        arm = build_tube(path, thickness * np.array([0.5, 0.5, 0.55, 0.6, 0.55, 0.3]))
        mesh.append(
            transform_part(
                arm,
                materials.choose(rng, leaf_materials),
                rotation=create_rotation(yaw=i * TAU / 3),
            )
        )
    return mesh

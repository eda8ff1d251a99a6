"""Toy and game-asset source objects. Each faces along X."""

import numpy as np
from numpy.random import Generator

from gausslock.readers.procedural import materials
from gausslock.readers.procedural.shapes import (
    TAU,
    add_mirror_copy,
    build_blob,
    build_cube,
    build_cylinder,
    build_ellipsoid,
    build_prism,
    build_tube,
    create_rotation,
    evaluate_bezier,
    transform_mesh,
    transform_part,
)
from gausslock.types.mesh import Mesh


def build_figure(rng: Generator) -> Mesh:
    shirt, trousers, skin = materials.sample_palette(rng)
    shape = build_ellipsoid(materials.choose(rng, (6, 12, 12)), rng.uniform(0.3, 1))
    thickness, head, limb, legs = rng.uniform((0.28, 0.2, 0.09, 0.4), (0.6, 0.5, 0.2, 1.3))
    hand = rng.uniform((-0.2, -0.5, thickness + 0.1), (0.6, 0.5, thickness + 0.7))
    foot = np.array([rng.uniform(-0.1, 0.2), -0.4 - legs, thickness * rng.uniform(0.5, 1)])
    side = [
        transform_part(
            build_tube(
                evaluate_bezier([(0, 0.4, 0.6 * thickness), (0, 0.2, thickness + 0.3), hand], 4),
                limb,
            ),
            shirt,
        ),
        transform_part(build_ellipsoid(6), skin, 1.3 * limb, hand),
        transform_part(
            build_tube([(0, -0.3, 0.45 * thickness), foot], (1.4 * limb, limb)), trousers
        ),
        transform_part(
            build_ellipsoid(6, 0.6),
            skin,
            (2 * limb, limb, 1.2 * limb),
            foot + np.array([limb / 2, 0, 0]),
        ),
        transform_part(
            build_ellipsoid(6),
            trousers,
            head * rng.uniform(0.1, 0.4),
            (0, 0.5 + 1.6 * head, 0.7 * head),
        ),
    ]
    return [
        transform_part(shape, shirt, (0.75 * thickness, 0.6, thickness)),
        transform_part(shape, skin, head, (0, 0.5 + 0.9 * head, 0)),
        *add_mirror_copy(side),
    ]


def build_animal(rng: Generator) -> Mesh:
    coat, marks, _ = materials.sample_palette(rng)
    thickness, head, limb, legs = rng.uniform((0.3, 0.25, 0.08, 0.15), (0.65, 0.5, 0.2, 0.9))
    face = rng.uniform((0.9, 0.1, 0), (1.4, 1.2, 0))
    tail = evaluate_bezier(
        [(-0.8, 0.1, 0), (-1.3, 0.2, 0), rng.uniform((-2.2, -0.5, -0.4), (-1.1, 0.8, 0.4))]
    )
    leg = build_tube(
        [(0, 0, 0.5 * thickness), (0, -thickness - legs, 0.7 * thickness)], (1.5 * limb, limb)
    )
    ear = transform_part(
        build_cylinder(5, 0.1), marks, head * rng.uniform(0.2, 0.6, 3), (0, head, 0.6 * head)
    )
    side = [transform_part(leg, coat, translation=(x, 0, 0)) for x in (-0.55, 0.55)] + [
        transform_part(ear, translation=face)
    ]
    return [
        transform_part(
            build_blob(rng, 0.1, 12, rng.uniform(0.6, 1)), coat, (1, thickness, 0.9 * thickness)
        ),
        transform_part(build_tube([(0.6, 0, 0), face], (0.6 * thickness, 0.6 * head)), coat),
        transform_part(
            build_ellipsoid(10),
            materials.choose(rng, (coat, marks)),
            (1.3 * head, head, head),
            face,
        ),
        transform_part(build_tube(tail, np.linspace(1.5 * limb, 0.03, 8), 5), marks),
        *add_mirror_copy(side),
    ]


def build_aircraft(rng: Generator) -> Mesh:
    """Aircraft, birds and fish: a spindle with fins."""
    body, fins, _ = materials.sample_palette(rng)
    thickness, span, chord, sweep = rng.uniform((0.12, 0.35, 0.15, 0), (0.35, 1.2, 0.35, 0.6))
    outline = np.array(
        [(chord, -0.03), (0.08 - sweep, span), (-0.08 - sweep, span), (-chord, -0.03)]
    )
    wing = transform_part(
        build_prism(outline),
        fins,
        (1, 0.025, 1),
        rotation=create_rotation(pitch=rng.uniform(-0.4, 0.4)),
    )
    return [
        transform_part(build_ellipsoid(14, rng.uniform(0.7, 1.1)), body, (1, thickness, thickness)),
        transform_part(
            wing, size=0.5, translation=(-0.75, 0, 0), rotation=create_rotation(pitch=-TAU / 4)
        ),
        *add_mirror_copy([wing, transform_part(wing, size=0.4, translation=(-0.8, 0, 0))]),
    ]


def build_vehicle(rng: Generator) -> Mesh:
    body, cabin, _ = materials.sample_palette(rng)
    shape = materials.choose(rng, (build_cube(), build_ellipsoid(12, 0.35)))
    height, width, wheel = rng.uniform((0.12, 0.35, 0.16), (0.3, 0.55, 0.32))
    roof = rng.uniform((0.25, 0.14, 0.8 * width), (0.65, 0.3, 0.95 * width))
    translation = (rng.uniform(-1, 1) * (0.95 - roof[0]), height + 0.8 * roof[1], 0)
    rubber = materials.sample_material(
        rng, "dark", "dark", "dark", "warm", "brown", texture_probability=0
    )
    tyre = transform_part(
        build_cylinder(12), rubber, (wheel, 0.08, wheel), rotation=create_rotation(pitch=TAU / 4)
    )
    axles = np.linspace(-0.62, 0.62, materials.choose(rng, (2, 2, 3)))
    return [
        transform_part(shape, body, (1, height, width)),
        transform_part(shape, materials.choose(rng, (body, cabin)), roof, translation),
        transform_part(
            shape,
            materials.create_flat_material(materials.sample_color(rng, "dark", "grey")),
            roof * (1.03, 0.5, 1.03),
            translation,
        ),
        *add_mirror_copy([transform_part(tyre, translation=(x, -height, width)) for x in axles]),
    ]


def build_table(rng: Generator) -> Mesh:
    """Also stools, chairs, benches and sofas."""
    top, frame = (
        materials.sample_material(rng, "brown", "brown", "muted", "dark", "white") for _ in range(2)
    )
    depth, slab, width, height, leg = rng.uniform(
        (0.4, 0.03, 0.4, 0.2, 0.03), (0.7, 0.15, 1.1, 0.6, 0.09)
    )
    block = build_cube()
    cushion = materials.choose(rng, (block, block, build_ellipsoid(12, 0.3)))
    side = [
        transform_part(
            block, frame, (leg, height, leg), (x * (depth - 2 * leg), -height, width - 2 * leg)
        )
        for x in (-1, 1)
    ]
    mesh = [transform_part(cushion, top, (depth, slab, width))]
    if rng.random() < 0.55:
        back = rng.uniform(0.3, 0.6)
        mesh.append(transform_part(cushion, top, (slab, back, width), (slab - depth, back, 0)))
        if rng.random() < 0.4:
            side.append(transform_part(cushion, frame, (depth, 0.2, slab), (0, 0.2, width)))
    elif rng.random() < 0.4:
        mesh.append(
            transform_part(block, frame, (0.85 * depth, 0.025, 0.85 * width), (0, -1.3 * height, 0))
        )
    return mesh + add_mirror_copy(side)


def build_cabinet(rng: Generator) -> Mesh:
    """Open shelves or a chest of drawers, on feet."""
    case, front, knob = materials.sample_palette(rng)
    depth, width, rows = rng.uniform(0.25, 0.6), rng.uniform(0.4, 1.3), int(rng.integers(2, 5))
    block, levels = build_cube(), np.linspace(-0.8, 1, rows + 1)
    mesh = [
        transform_part(block, case, (1.1 * depth, 0.04, 1.1 * width), (0, y, 0)) for y in levels
    ]
    mesh += add_mirror_copy([transform_part(block, case, (depth, 1, 0.04), (0, 0, width))])
    mesh.append(transform_part(block, case, (0.03, 0.9, width), (-depth, 0.1, 0)))
    for y in levels[: rng.integers(0, rows + 1)] + 0.9 / rows:
        mesh.append(transform_part(block, front, (depth, 0.8 / rows, 0.95 * width), (0.02, y, 0)))
        mesh.append(transform_part(block, knob, (0.05, 0.03, 0.12), (depth + 0.05, y, 0)))
    return mesh


def build_building(rng: Generator) -> Mesh:
    """Wings and towers under pointed roofs."""
    walls, roof, _ = materials.sample_palette(rng)
    sides, mesh = materials.choose(rng, (4, 4, 4, 6, 12)), []
    for _ in range(rng.integers(1, 4)):
        x, y, z = size = rng.uniform(0.35, 1, 3)
        peak = rng.uniform(0.15, 0.5)
        wing = [
            transform_part(build_cylinder(sides), walls, size, (0, y, 0)),
            transform_part(
                build_cylinder(sides, 0.1), roof, (1.25 * x, peak, 1.25 * z), (0, 2 * y + peak, 0)
            ),
        ]
        mesh += transform_mesh(wing, translation=rng.uniform(-0.5, 0.5, 3) * (1, 0, 1))
    return mesh

"""Household source objects."""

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
    build_torus,
    build_tube,
    create_rotation,
    evaluate_bezier,
    revolve_profile,
    transform_mesh,
    transform_part,
)
from gausslock.types.mesh import Mesh

SIDES = (6, 8, 12, 24, 24, 24)


def build_bottle(rng: Generator) -> Mesh:
    """Also jars and, without a neck, cans."""
    body, cap, _ = materials.sample_palette(rng)
    sides, height = materials.choose(rng, SIDES), rng.uniform(1.2, 4.5)
    wrapper = revolve_profile(
        [(1.02, height * rng.uniform(0.03, 0.3)), (1.02, height * 0.95)], sides
    )
    mesh = [
        transform_part(
            wrapper,
            materials.create_textured_material(
                materials.draw_label(rng, materials.sample_color(rng))
            ),
        )
    ]
    if rng.random() < 0.3:
        rim = [(1, height), (0.92, height), (0.9, height - 0.08), (0, height - 0.08)]
        metal = materials.create_flat_material(
            materials.sample_color(rng, "grey", "white", "muted")
        )
        return [*mesh, transform_part(revolve_profile([(0, 0), (1, 0), *rim], sides), metal)]
    neck = rng.uniform(0.25, 0.85)
    top, lid = height + rng.uniform(0.5, 3) * (1 - neck), rng.uniform(0.15, 0.4)
    shoulder = evaluate_bezier(
        [(1, height), (1, (height + top) / 2), (neck, height + 0.2), (neck, top)], 6
    )
    if rng.random() < 0.25:
        mesh = []  # No label.
    mesh += [
        transform_part(
            revolve_profile(np.vstack([(0, 0), (0.9, 0), (1, 0.1), shoulder]), sides), body
        ),
        transform_part(
            build_cylinder(sides), cap, (1.12 * neck, lid, 1.12 * neck), (0, top + lid, 0)
        ),
    ]
    return transform_mesh(mesh, (1, 1, materials.choose(rng, (1, 1, 1, 0.55))))


def build_mug(rng: Generator) -> Mesh:
    """Also beakers and buckets. Always deeper than any bowl."""
    body, inside, _ = materials.sample_palette(rng)
    sides, height, base = (
        materials.choose(rng, SIDES),
        rng.uniform(1.8, 3.2),
        rng.uniform(0.68, 1.1),
    )
    lining = [(1, height), (0.9, height), (base - 0.1, 0.15), (0, 0.15)]
    mesh = [
        transform_part(revolve_profile([(0, 0), (base, 0), (1, height)], sides), body),
        transform_part(revolve_profile(lining, sides), materials.choose(rng, (body, inside))),
    ]
    if rng.random() < 0.7:
        reach = rng.uniform(1.7, 2.2)
        path = evaluate_bezier([(0.95, 0.8, 0), (reach, 0.95, 0), (reach, 0.2, 0), (base, 0.22, 0)])
        mesh.append(
            transform_part(build_tube(path * (1, height, 1), rng.uniform(0.09, 0.16)), body)
        )
    return mesh


def build_kettle(rng: Generator) -> Mesh:
    """A closed pot with a knob, and a spout or two grips."""
    body, lid, grip = materials.sample_palette(rng)
    height = rng.uniform(0.55, 1.2)
    mesh = [
        transform_part(
            build_ellipsoid(materials.choose(rng, SIDES), rng.uniform(0.2, 0.9), 1.0),
            body,
            (1, height, 1),
        ),
        transform_part(build_ellipsoid(), lid, (0.65, 0.18, 0.65), (0, 0.92 * height, 0)),
        transform_part(build_ellipsoid(8), grip, 0.15, (0, height + 0.2, 0)),
    ]
    if rng.random() < 0.4:
        return mesh + add_mirror_copy(
            [transform_part(build_torus(0.2), grip, 0.32, (0, 0.4 * height, 1))]
        )
    spout = evaluate_bezier([(0.7, -0.2, 0), (1.4, -0.2, 0), (1.3, 0.6, 0), (1.7, 0.8 * height, 0)])
    handle = transform_part(
        build_torus(0.16), grip, 0.5, (-1.1, 0.1, 0), create_rotation(pitch=TAU / 4)
    )
    return [*mesh, handle, transform_part(build_tube(spout, np.linspace(0.25, 0.09, 8)), body)]


def build_fruit(rng: Generator) -> Mesh:
    """Also balls, stones and loaves."""
    skin = materials.sample_material(
        rng, "warm", "warm", "green", "brown", "grey", "vivid", texture_probability=0.8
    )
    if rng.random() < 0.2:
        path = evaluate_bezier([(-1, 0, 0), (0, 0, rng.uniform(0, 1.1)), (1, 0, 0)], 10)
        thickness = rng.uniform(0.14, 0.35) * np.sin(np.linspace(0.1, 3, 10)) ** 0.5
        return [transform_part(build_tube(path, thickness, 10), skin)]
    size = np.exp(rng.normal(0, materials.choose(rng, (0.02, 0.1, 0.3)), 3))
    roughness = materials.choose(rng, (0, 0.04, 0.08, 0.25))
    mesh = [
        transform_part(build_blob(rng, roughness, materials.choose(rng, (8, 24, 24))), skin, size)
    ]
    if rng.random() < 0.3:
        stalk = build_tube([(0, 0.6 * size[1], 0), (0.1, size[1] + 0.3, 0)], 0.05)
        mesh.append(
            transform_part(
                stalk, materials.sample_material(rng, "brown", "green", texture_probability=0)
            )
        )
    return mesh


def build_tool(rng: Generator) -> Mesh:
    """A handle, a shaft and perhaps a head, lying flat or standing."""
    grip, head, _ = materials.sample_palette(rng)
    steel = materials.sample_material(rng, "grey", "dark", "brown", texture_probability=0.2)
    thickness, length = rng.uniform(0.05, 0.14), rng.uniform(0.3, 0.7)
    mesh = [
        transform_part(
            build_ellipsoid(10, rng.uniform(0.3, 0.9)),
            grip,
            (length, thickness, thickness),
            (length - 1, 0, 0),
        ),
        transform_part(
            build_tube([(-0.7, 0, 0), (0.9, 0, 0)], thickness * rng.uniform(0.3, 0.7)), steel
        ),
    ]
    if rng.random() < 0.8:
        size = rng.uniform((0.08, 0.015, 0.08), (0.42, 0.13, 0.4))
        shape = materials.choose(
            rng, (build_cube(), build_ellipsoid(), build_torus(0.3), build_cylinder())
        )
        mesh.append(transform_part(shape, materials.choose(rng, (head, steel)), size, (0.8, 0, 0)))
    if rng.random() < 0.2:
        return add_mirror_copy(
            transform_mesh(mesh, rotation=create_rotation(yaw=rng.uniform(0.12, 0.4)))
        )
    return (
        transform_mesh(mesh, rotation=create_rotation(roll=TAU / 4))
        if rng.random() < 0.25
        else mesh
    )


def build_bag(rng: Generator) -> Mesh:
    cloth, pocket, strap = materials.sample_palette(rng)
    x, y, z = size = rng.uniform((0.6, 0.55, 0.25), (1.1, 1.1, 0.55))
    top = y + rng.uniform(0.3, 1.1)
    path = evaluate_bezier(
        [(-x / 2, 0.6 * y, 0), (-x / 2, top, 0), (x / 2, top, 0), (x / 2, 0.6 * y, 0)]
    )
    return [
        transform_part(build_blob(rng, 0.07, 20, rng.uniform(0.3, 0.7)), cloth, size),
        transform_part(
            build_ellipsoid(10, 0.4),
            pocket,
            size * rng.uniform(0.35, 0.7, 3),
            (0, -0.25 * y, 0.8 * z),
        ),
        *add_mirror_copy(
            [transform_part(build_tube(path, 0.04, 5), strap, translation=(0, 0, 0.35 * z))]
        ),
    ]


def build_lamp(rng: Generator) -> Mesh:
    """Also stands and mushrooms: a wide top on a narrow stem."""
    shade, stem, foot = materials.sample_palette(rng)
    sides, height, base = materials.choose(rng, SIDES), rng.uniform(0.8, 4), rng.uniform(0.4, 0.9)
    hood = (
        build_cylinder(sides, rng.uniform(0.1, 1)) if rng.random() < 0.7 else build_ellipsoid(sides)
    )
    return [
        transform_part(hood, shade, (1, rng.uniform(0.3, 0.8), 1), (0, height, 0)),
        transform_part(build_tube([(0, 0, 0), (0, height, 0)], rng.uniform(0.06, 0.3)), stem),
        transform_part(
            build_ellipsoid(sides, 0.6, 1.0), foot, (base, rng.uniform(0.06, 0.4), base)
        ),
    ]

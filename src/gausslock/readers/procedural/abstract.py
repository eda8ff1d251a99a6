"""Abstract source shapes, which keep a model from memorizing a few object families."""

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
    build_torus,
    build_tube,
    create_rotation,
    evaluate_bezier,
    revolve_profile,
    sample_rotation,
    transform_mesh,
    transform_part,
)
from gausslock.types.mesh import Mesh, Part


def _sample_outline(rng: Generator) -> np.ndarray:
    """A star, a gear or an irregular polygon."""
    points = int(rng.integers(3, 10))
    teeth = np.tile((1, rng.uniform(0.4, 0.8)), points)
    radius = materials.choose(rng, (teeth, teeth.repeat(2), rng.uniform(0.3, 1, points + 2)))
    angle = np.linspace(0, TAU, len(radius), endpoint=False)
    return radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], -1)


def _sample_primitive(rng: Generator) -> Part:
    builders = (
        build_cube,
        build_cube,
        lambda: build_ellipsoid(12, rng.uniform(0.2, 1.3), rng.uniform(0.2, 1.3)),
        lambda: build_ellipsoid(12),
        lambda: build_cylinder(
            materials.choose(rng, (3, 6, 14, 14)), materials.choose(rng, (0, 0.6, 1, 1))
        ),
        lambda: build_blob(rng, rng.uniform(0.1, 0.35), 12),
        lambda: build_torus(rng.uniform(0.1, 0.4), 14),
        lambda: build_prism(_sample_outline(rng)),
        lambda: build_tube(evaluate_bezier(rng.uniform(-2, 2, (3, 3))), rng.uniform(0.1, 0.4)),
    )
    return materials.choose(rng, builders)()


def build_assembly(rng: Generator) -> Mesh:
    """Primitives, each attached to an earlier one, either axis-aligned or at a random angle."""
    palette, axis_aligned, symmetric = (
        materials.sample_palette(rng),
        rng.random() < 0.55,
        rng.random() < 0.35,
    )
    mesh = [transform_part(_sample_primitive(rng), palette[0], np.exp(rng.normal(0, 0.4, 3)))]
    for _ in range(rng.integers(2, 6 if symmetric else 10)):
        parent_vertices = materials.choose(rng, (mesh[0], materials.choose(rng, mesh))).vertices
        translation = parent_vertices[rng.integers(len(parent_vertices))]
        size = np.exp(rng.normal(-0.75, 0.5, 3))
        rotation = (
            create_rotation(roll=TAU / 4 * int(rng.integers(4)))
            if axis_aligned
            else sample_rotation(rng)
        )
        mesh.append(
            transform_part(
                _sample_primitive(rng), materials.choose(rng, palette), size, translation, rotation
            )
        )
    return mesh[:1] + add_mirror_copy(mesh[1:]) if symmetric else mesh


def build_stack(rng: Generator) -> Mesh:
    """A pile or a row of pieces."""
    mesh, height, scale_ratio = [], 0.0, rng.uniform(0.65, 1)
    shape, reuse_shape = _sample_primitive(rng), rng.random() < 0.5
    for level in range(rng.integers(3, 7)):
        width = scale_ratio**level * rng.uniform(0.8, 1.1)
        size = (width, rng.uniform(0.25, 0.7), width)
        piece = transform_part(
            shape if reuse_shape else _sample_primitive(rng),
            materials.sample_material(rng, texture_probability=0.2),
            size,
        )
        low, high = piece.vertices[:, 1].min(), piece.vertices[:, 1].max()
        mesh.append(transform_part(piece, translation=(0, height - low, 0)))
        height += 0.9 * (high - low)
    return (
        transform_mesh(mesh, rotation=create_rotation(roll=TAU / 4))
        if rng.random() < 0.25
        else mesh
    )


def build_revolved_solid(rng: Generator) -> Mesh:
    """Vases, barrels and chess pieces: closed, and taller than they are wide."""
    count = int(rng.integers(3, 9))
    heights = np.linspace(0, rng.uniform(2.1, 4.5), count)
    profile = np.stack([rng.uniform(0.2, 1, count), heights], -1)
    if rng.random() < 0.6:
        profile = evaluate_bezier(profile * (1.3, 1), 12)
    profile = np.vstack([(0, 0), profile, (0, heights[-1])])
    shape = revolve_profile(profile, materials.choose(rng, (4, 6, 8, 24, 24)))
    return [transform_part(shape, materials.sample_material(rng, texture_probability=0.7))]


def build_cutout(rng: Generator) -> Mesh:
    """A flat piece with a few others set into it, lying or standing."""
    main, *others = materials.sample_palette(rng)
    thickness = rng.uniform(0.04, 0.3)
    mesh = [
        transform_part(build_prism(_sample_outline(rng)), main, (1, thickness, rng.uniform(0.4, 1)))
    ]
    for _ in range(rng.integers(0, 5)):
        size, (x, z) = rng.uniform(0.08, 0.25, 3), rng.uniform(-0.35, 0.35, 2)
        mesh.append(
            transform_part(
                _sample_primitive(rng), materials.choose(rng, others), size, (x, thickness, z)
            )
        )
    return (
        transform_mesh(mesh, rotation=create_rotation(pitch=TAU / 4))
        if rng.random() < 0.45
        else mesh
    )


def build_gadget(rng: Generator) -> Mesh:
    """A rounded housing with a screen and controls standing out of it."""
    case, screen, keys = materials.sample_palette(rng)
    size = rng.uniform((0.6, 0.4, 0.1), (1.2, 1, 0.8))
    mesh = [
        transform_part(build_ellipsoid(18, rng.uniform(0.2, 0.55)), case, size),
        transform_part(build_cube(), screen, size * (0.65, 0.35, 0.2), size * (0, 0.3, 0.85)),
        transform_part(
            _sample_primitive(rng), keys, size * rng.uniform(0.25, 0.7, 3), size * (0, 1, 0)
        ),
    ]
    button = transform_part(build_cylinder(8), keys, 0.11, rotation=create_rotation(pitch=TAU / 4))
    for x in np.linspace(-0.55, 0.55, rng.integers(2, 5)):
        mesh.append(transform_part(button, translation=size * (x, -0.45, 1)))
    return (
        transform_mesh(mesh, rotation=create_rotation(pitch=-TAU / 4))
        if rng.random() < 0.35
        else mesh
    )


def build_tangle(rng: Generator) -> Mesh:
    """Bent rods and rings: thin structure with holes to see through."""
    palette, radius = materials.sample_palette(rng), rng.uniform(0.04, 0.18)
    mesh, start = [], np.zeros(3)
    for _ in range(rng.integers(1, 5)):
        path = evaluate_bezier(np.vstack([start, rng.uniform(-1.3, 1.3, (3, 3))]), 12)
        mesh.append(transform_part(build_tube(path, radius), materials.choose(rng, palette)))
        start = path[rng.integers(len(path))]
    if rng.random() < 0.5:
        ring = build_torus(rng.uniform(0.08, 0.4))
        mesh.append(transform_part(ring, palette[0], 0.7, start, sample_rotation(rng)))
    return mesh

"""Shoes, built as stacks of footprint-shaped rings. The heel is at x = 0 and the toe at x = 1."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from gausslock.readers.procedural import materials
from gausslock.readers.procedural.shapes import (
    TAU,
    build_grid_surface,
    build_tube,
    compute_signed_power,
    revolve_profile,
    stack_coordinates,
    transform_part,
)
from gausslock.types.mesh import Material, Mesh, Part

ANGLE = np.linspace(0, TAU, 33)
LENGTH_FRACTION = (1 - np.cos(ANGLE)) / 2
"""From 0 at the back of a ring to 1 at its front."""
LEATHER_TONES = ("dark", "dark", "brown", "brown", "muted", "warm")

# An upper's rings, from sole to collar: (x of the front, height, fraction of the sole's width).
TOE = [(0.99, 0, 0.97), (0.99, 0.04, 1), (0.95, 0.08, 0.98), (0.86, 0.11, 0.95)]
PUMP = [(0.99, 0, 0.97), (0.98, 0.03, 1), (0.9, 0.065, 0.98), (0.74, 0.1, 0.85)]
LOAFER = [*TOE, (0.7, 0.15, 0.88), (0.53, 0.22, 0.72)]
SNEAKER = [*TOE, (0.73, 0.145, 0.9), (0.59, 0.22, 0.8), (0.44, 0.31, 0.66)]


def build_shoe(rng: Generator) -> Mesh:
    build_style = materials.choose(
        rng,
        (
            *[_build_sneaker_mesh] * 5,
            _build_boot_mesh,
            _build_boot_mesh,
            _build_loafer_mesh,
            _build_pump_mesh,
            _build_sandal_mesh,
        ),
    )
    return build_style(rng, rng.uniform(0.165, 0.2))


def _build_sneaker_mesh(rng: Generator, width: float) -> Mesh:
    high_top = [(0.39, rng.uniform(0.38, 0.46), 0.64)] if rng.random() < 0.25 else []
    rings = np.array(SNEAKER + high_top) * (1, rng.uniform(0.9, 1.12), 1)
    rubber = materials.create_flat_material(
        materials.sample_color(rng, "white", "white", "white", "dark", "brown", "vivid")
    )
    mesh = [
        _build_sole(width, rng.uniform(0.04, 0.085), rubber),
        *_build_upper(
            rng, rings, width, _sample_sneaker_material(rng), ankle_dip=rng.uniform(0.03, 0.07)
        ),
        *_build_laces(rng, rings[4:], width),
    ]
    return _bend_arch(mesh, rng.uniform(0, 0.025), rng.uniform(0.02, 0.06))


def _build_boot_mesh(rng: Generator, width: float) -> Mesh:
    shaft = [(0.39, 0.4, 0.66), (rng.uniform(0.38, 0.44), 0.48 + 0.6 * rng.random() ** 2, 0.76)]
    rings = np.array(SNEAKER + shaft)
    mesh = _build_upper(rng, rings, width, _sample_leather_material(rng), ankle_dip=0.0)
    if rng.random() < 0.6:
        mesh += _build_laces(rng, rings[4:], width)
    return _add_sole_and_heel(rng, mesh, width, rng.uniform(0.03, 0.12), 0.045)


def _build_loafer_mesh(rng: Generator, width: float) -> Mesh:
    rings = np.array(LOAFER) * (1, rng.uniform(0.9, 1.15), 1)
    mesh = _build_upper(rng, rings, width, _sample_leather_material(rng), ankle_dip=0.04)
    if rng.random() < 0.5:
        mesh += _build_laces(rng, rings[4:], width)
    return _add_sole_and_heel(rng, mesh, width, rng.uniform(0.02, 0.05), 0.03)


def _build_pump_mesh(rng: Generator, width: float) -> Mesh:
    skin = materials.sample_material(rng, "dark", "warm", "vivid", "brown")
    mesh = _build_upper(rng, np.array(PUMP), 0.85 * width, skin, ankle_dip=0.01, counter=0.11)
    return _add_sole_and_heel(rng, mesh, 0.85 * width, rng.uniform(0.1, 0.38), 0.015)


def _build_sandal_mesh(rng: Generator, width: float) -> Mesh:
    skin, arc = materials.sample_material(rng), np.linspace(0, TAU / 2, 9)
    mesh = [
        _build_sole(
            width,
            rng.uniform(0.035, 0.08),
            materials.sample_material(rng, "brown", "dark", "muted"),
        )
    ]
    for x in (0.76, 0.55, 0.25)[: rng.integers(2, 4)]:
        edges = x + rng.uniform(0.03, 0.07) * np.array([[-1], [1]])
        side = 0.92 * width * _compute_relative_width(edges) * np.cos(arc)
        mesh.append(
            transform_part(
                build_grid_surface(
                    stack_coordinates(edges, (0.32 - 0.28 * edges) * np.sin(arc), side)
                ),
                skin,
            )
        )
    return _bend_arch(mesh, rng.uniform(0, 0.03), 0.02)


def _compute_relative_width(x: np.ndarray) -> np.ndarray:
    """A foot is widest at the ball."""
    return np.interp(x, (0, 0.35, 0.68, 1), (0.85, 0.8, 1.06, 0.9))


def _stack_rings(rings: np.ndarray, width: float) -> np.ndarray:
    front, height, width_fraction = rings.T[:, :, None]
    x = front * LENGTH_FRACTION
    return stack_coordinates(
        x,
        height,
        width
        * width_fraction
        * _compute_relative_width(x)
        * compute_signed_power(np.sin(ANGLE), 0.7),
    )


def _build_sole(width: float, thickness: float, material: Material) -> Part:
    rings = [(1, -thickness, 0), (1, -thickness, 1.03), (1, 0, 1.03), (1, 0, 0)]
    return transform_part(
        build_grid_surface(_stack_rings(np.array(rings), width)),
        material,
        (1.02, 1, 1),
        (-0.01, 0, 0),
    )


def _build_upper(
    rng: Generator,
    rings: np.ndarray,
    width: float,
    material: Material,
    *,
    ankle_dip: float,
    counter: float = 0.0,
) -> Mesh:
    """The outside, and a lining seen through the collar. `counter` raises the back."""
    points = _stack_rings(rings, width)
    rise = rings[:, 1:2] / rings[-1, 1]
    points[..., 1] += rise**2 * (counter * (1 - LENGTH_FRACTION) - ankle_dip * np.sin(ANGLE) ** 2)
    points[..., 0] += (1 - LENGTH_FRACTION) * 0.1 * (rise - 0.35) ** 2
    outside = build_grid_surface(points)
    # Projected from the side, so that both sides carry the same design.
    uv = outside.vertices[:, :2] / (1, -points[..., 1].max()) + (0, 1)
    lining = points * (0.96, 1, 0.88) + (0.015, 0, 0)
    lining[-1] = points[-1]
    insole = lining[:1] * (1, 1, 0) + (0, 0.01, 0)
    cloth = materials.create_flat_material(
        materials.sample_color(rng, "dark", "dark", "brown", "grey")
    )
    return [
        replace(outside, uv=uv, material=material),
        transform_part(build_grid_surface(np.concatenate([insole, lining])), cloth),
    ]


def _build_laces(rng: Generator, instep: np.ndarray, width: float) -> Mesh:
    material = materials.create_flat_material(
        materials.sample_color(rng, "white", "white", "dark", "dark", "brown", "vivid")
    )
    lace = build_tube([(-0.03, 0, -0.4 * width), (0, 0.008, 0), (-0.03, 0, 0.4 * width)], 0.011, 4)
    heights = np.linspace(instep[0, 1], instep[-1, 1] - 0.015, rng.integers(4, 7))
    fronts = np.interp(heights, instep[:, 1], instep[:, 0])
    return [
        transform_part(lace, material, translation=(x, y, 0))
        for x, y in zip(fronts, heights, strict=True)
    ]


def _sample_leather_material(rng: Generator) -> Material:
    return materials.create_textured_material(
        materials.draw_mottle(rng, materials.sample_color(rng, *LEATHER_TONES))
    )


def _sample_sneaker_material(rng: Generator) -> Material:
    """A sneaker from the side: toe cap, heel counter, and stripes or a curved flash."""
    u, v = materials.U, materials.V
    pattern = materials.choose(
        rng,
        (
            materials.draw_mottle,
            materials.draw_mottle,
            materials.draw_mottle,
            materials.draw_patches,
        ),
    )
    image = pattern(
        rng, materials.sample_color(rng, "dark", "dark", "white", "grey", "vivid", "warm")
    )
    trim = (u > rng.uniform(0.8, 1.05)) | (u < rng.uniform(0, 0.3) * v) | (v < rng.uniform(0, 0.25))
    image[trim] = materials.sample_color(rng)
    slant = (u - 0.4 + rng.uniform(0.1, 0.35) * (v - 0.6) * materials.choose(rng, (1, -1))) / 0.08
    bars = (np.abs(slant) < 1.5) & ((slant + 0.25) % 1 < 0.55) & (v > 0.35)
    flash = (np.abs(v - 0.8 + 2 * (u - 0.55) ** 2) < 0.2 * u) & (u < 0.65)
    image[materials.choose(rng, (bars, flash))] = materials.sample_color(
        rng, "white", "warm", "vivid", "dark"
    )
    return materials.create_textured_material(image)


def _add_sole_and_heel(
    rng: Generator, upper: Mesh, width: float, lift: float, thickness: float
) -> Mesh:
    """Put a sole under the upper and stand it on a heel, more slender the higher it is."""
    material = materials.create_flat_material(materials.sample_color(rng, "dark", "dark", "brown"))
    top = 0.72 * width
    tip = top * (rng.uniform(0.15, 0.6) if lift > 0.15 else 0.95)
    profile = [(0, 0), (tip, 0), (0.7 * tip + 0.3 * top, 0.65 * lift), (top, lift)]
    heel = transform_part(
        revolve_profile(profile, 12, 0.8), material, translation=(top, -thickness, 0)
    )
    return [*_bend_arch([_build_sole(width, thickness, material), *upper], lift, 0.02), heel]


def _bend_arch(mesh: Mesh, lift: float, toe_spring: float) -> Mesh:
    """Raise the heel and curl the toe, leaving the ball of the foot on the ground."""

    def bend_part(part: Part) -> Part:
        x = part.vertices[:, 0]
        t = ((0.72 - x) / 0.6).clip(0, 1)
        rise = lift * t**2 * (3 - 2 * t) + toe_spring * ((x - 0.7) / 0.3).clip(0) ** 2
        return replace(part, vertices=part.vertices + stack_coordinates(0, rise, 0))

    return [bend_part(part) for part in mesh]

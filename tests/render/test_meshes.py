from dataclasses import replace

import numpy as np
import pytest

from gausslock.errors import InputError
from gausslock.render.meshes import render_mesh, render_poses
from gausslock.types.mesh import Material, Part
from gausslock.types.poses import create_orbit_poses
from gausslock.types.views import Framing

FRAMING = Framing(size=64)
FRONT = create_orbit_poses([0], [0], FRAMING.distance)
BACK = create_orbit_poses([180], [0], FRAMING.distance)
TANGENT = np.tan(np.radians(FRAMING.fov_degrees) / 2)
RED, GREEN, BLUE = (1, 0, 0, 1), (0, 1, 0, 1), (0, 0, 1, 1)


def create_sphere(radius=1.0, centre=(0, 0, 0), color=RED, steps=48):
    polar, azimuth = np.mgrid[0 : np.pi : (steps + 1) * 1j, 0 : 2 * np.pi : (steps + 1) * 1j]
    points = [np.sin(polar) * np.sin(azimuth), np.cos(polar), np.sin(polar) * np.cos(azimuth)]
    first = np.arange((steps + 1) ** 2).reshape(steps + 1, -1)[:-1, :-1].reshape(-1, 1, 1)
    return Part(
        vertices=np.stack(points, -1).reshape(-1, 3) * radius + centre,
        faces=(first + np.array([[0, steps + 1, steps + 2], [0, steps + 2, 1]])).reshape(-1, 3),
        material=Material(factor=color),
    )


def create_square(half=0.5, z=0.0, **material):
    return Part(
        vertices=np.array([[-half, -half, z], [half, -half, z], [half, half, z], [-half, half, z]]),
        faces=np.array([[0, 1, 2], [0, 2, 3]]),
        uv=np.array([[0.0, 1], [1, 1], [1, 0], [0, 0]]),
        material=Material(**material),
    )


def compute_off_axis_tangents(side):
    """The tangent of each pixel's angle from the optical axis."""
    along = (np.arange(side) + 0.5) / side * 2 - 1
    return np.hypot(*np.meshgrid(along, along)) * TANGENT


def test_silhouette_matches_an_analytic_sphere():
    rgba, _ = render_poses([create_sphere(0.4)], create_orbit_poses([0, 70], [0, 35], 1.5), FRAMING)
    covered = compute_off_axis_tangents(64 * 16) < np.tan(np.arcsin(0.4 / 1.5))
    error = rgba[..., 3] / 255 - covered.reshape(64, 16, 64, 16).mean((1, 3))
    assert np.abs(error).max() < 0.2
    assert np.abs(error).mean() < 0.003


def test_depth_is_the_distance_along_the_ray():
    rgba, depth = render_poses([create_sphere(0.4)], FRONT, FRAMING)
    angle = np.arctan(compute_off_axis_tangents(64))
    inner = 1.5 * np.sin(angle) < 0.35
    expected = 1.5 * np.cos(angle[inner]) - np.sqrt(0.4**2 - (1.5 * np.sin(angle[inner])) ** 2)
    np.testing.assert_allclose(depth[0][inner], expected, atol=0.005)
    assert not depth[rgba[..., 3] == 0].any()


def test_an_edge_pixel_has_partial_alpha_and_the_full_colour():
    half = 10.5 / 32 * TANGENT * FRAMING.distance
    row = render_poses([create_square(half, factor=RED)], FRONT, FRAMING)[0][0, 32]
    assert row[41:44, 3].tolist() == [255, 128, 0]
    assert row[42, :3].tolist() == row[32, :3].tolist()


def test_x_is_right_y_is_up_and_azimuth_turns_towards_x():
    spheres = [
        create_sphere(0.1, 0.4 * np.eye(3)[i], c, 12) for i, c in enumerate((RED, GREEN, BLUE))
    ]
    rgba, _ = render_poses(spheres, create_orbit_poses([0, 90], [0, 0], 1.5), FRAMING)
    offsets = [[np.argwhere(view[..., i] > 100).mean(0) - 31.5 for i in range(3)] for view in rgba]
    down_and_right = np.round(np.array(offsets) / 19).tolist()
    assert down_and_right == [[[0, 1], [-1, 0], [0, 0]], [[0, 0], [-1, 0], [0, -1]]]


@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_any_mesh_is_centred_and_scaled_to_the_framing(scale):
    framing = replace(FRAMING, object_scale=scale)
    views = render_mesh([create_sphere(300.0, (1e4, -50, 7))], framing)
    radius = np.tan(np.arcsin(framing.object_radius / framing.distance)) / TANGENT
    np.testing.assert_allclose(views.rgba[..., 3].mean((1, 2)) / 255, np.pi * radius**2 / 4, 0.015)
    assert views.rings.shape == (5, 4)


def test_depth_test_is_order_independent():
    parts = [create_square(z=0.1, factor=RED), create_square(factor=BLUE)]
    for mesh in (parts, parts[::-1]):
        assert render_poses(mesh, FRONT, FRAMING)[0][0, 32, 32, :3].argmax() == 0
        assert render_poses(mesh, BACK, FRAMING)[0][0, 32, 32, :3].argmax() == 2


def test_a_single_sided_face_is_hidden_from_behind():
    mesh = [create_square(double_sided=False)]
    assert render_poses(mesh, FRONT, FRAMING)[0].any()
    assert not render_poses(mesh, BACK, FRAMING)[0].any()


@pytest.mark.parametrize(
    ("mode", "alpha", "expected"),
    [("opaque", 0.25, 255), ("mask", 0.4, 0), ("mask", 0.6, 255), ("blend", 0.25, 64)],
)
def test_alpha_modes(mode, alpha, expected):
    rgba, _ = render_poses(
        [create_square(factor=(1, 0, 0, alpha), alpha_mode=mode)], FRONT, FRAMING
    )
    assert rgba[0, 30, 36, 3] == expected


def test_a_texture_has_its_first_row_at_the_top():
    corners = 255 * np.array([[RED, GREEN], [BLUE, RED]], np.uint8)
    texture = corners.repeat(700, 0).repeat(900, 1)
    image = render_poses([create_square(texture=texture)], FRONT, FRAMING)[0][0]
    assert image[20::24, 20::24, :3].argmax(-1).tolist() == [[0, 1], [2, 0]]


def test_a_mesh_with_no_extent_is_refused():
    with pytest.raises(InputError, match="all coincide"):
        render_mesh([create_square(0.0)], FRAMING)

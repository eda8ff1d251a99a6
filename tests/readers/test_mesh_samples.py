"""The public samples look as their README describes."""

import numpy as np
import pytest

from gausslock.readers.meshes import create_mesh_asset
from gausslock.render.meshes import fit_to_sphere, render_poses
from gausslock.types.poses import create_orbit_poses
from gausslock.types.views import Framing

COLORS = {
    "red": lambda r, g, b: (r > 100) & (g < 0.45 * r) & (b < 0.45 * r),
    "green": lambda r, g, b: (g > 80) & (r < 0.7 * g) & (b < 0.7 * g),
    "blue": lambda r, g, b: (b > 100) & (r < 0.5 * b) & (g < 0.8 * b),
    "yellow": lambda r, g, b: (r > 120) & (g > 0.7 * r) & (b < 0.5 * g),
    "orange": lambda r, g, b: (r > 150) & (g > 0.25 * r) & (g < 0.6 * r) & (b < 40),
    "pink": lambda r, g, b: (r > 150) & (g < 0.5 * r) & (b > 0.45 * r),
    "pale blue": lambda r, g, b: (b > 200) & (g > 180) & (r < 0.85 * b),
    "grey": lambda r, g, b: (r == g) & (g == b) & (r > 100) & (r < 180),
}


@pytest.fixture
def load_sample(shared):
    def load_mesh(pattern):
        (path,) = (shared / "formats").glob(pattern)
        return create_mesh_asset(path, name="sample", root=path.parent, up=None).load_mesh()

    return load_mesh


def render_cropped_view(mesh, azimuth=0, elevation=0, size=128):
    """One view, cropped to the object."""
    framing = Framing(size=size)
    poses = create_orbit_poses([azimuth], [elevation], framing.distance)
    image = render_poses(fit_to_sphere(mesh, framing.object_radius), poses, framing)[0][0]
    rows, columns = np.nonzero(image[..., 3])
    return image[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def create_color_mask(image, color):
    return COLORS[color](*image[..., :3].astype(float).transpose(2, 0, 1)) & (image[..., 3] > 0)


def compute_color_fraction(image, color):
    return create_color_mask(image, color).sum() / (image[..., 3] > 0).sum()


def crop_region(image, top, bottom, left, right):
    height, width = image.shape[:2]
    return image[int(top * height) : int(bottom * height), int(left * width) : int(right * width)]


def compute_extent(mesh):
    return np.ptp(np.concatenate([part.vertices for part in mesh]), axis=0)


@pytest.mark.parametrize(
    ("pattern", "min_fractions"),
    [
        ("gso/Fem*/meshes/model.obj", {"pink": 0.3}),
        ("gso/Nintendo*/meshes/model.obj", {"red": 0.1, "blue": 0.1}),
        ("gso-mujoco/*/model.obj", {"yellow": 0.1, "green": 0.05}),
        ("ycb/*/textured.obj", {"yellow": 0.5}),
    ],
)
def test_scans_are_upright_and_textured(load_sample, pattern, min_fractions):
    mesh = load_sample(pattern)
    assert compute_extent(mesh).argmax() == 1
    image = render_cropped_view(mesh)
    assert all(
        compute_color_fraction(image, color) > minimum for color, minimum in min_fractions.items()
    )


def test_figure_has_red_cap_above_blue_overalls(load_sample):
    image = render_cropped_view(load_sample("gso/Nintendo*/meshes/model.obj"))
    assert compute_color_fraction(crop_region(image, 0, 0.12, 0, 1), "red") > 0.5
    assert compute_color_fraction(crop_region(image, 0.65, 0.85, 0, 1), "blue") > 0.5


def test_scissors_have_smallest_extent_along_y(load_sample):
    mesh = load_sample("gso/Diamond*/meshes/model.obj")
    assert compute_extent(mesh).argmin() == 1
    assert compute_color_fraction(render_cropped_view(mesh, elevation=80), "red") > 0.3


@pytest.mark.parametrize("packing", ["glTF", "glTF-Binary", "glTF-Embedded", "glTF-Draco"])
def test_every_packing_gives_the_red_unit_cube(load_sample, packing):
    mesh = load_sample(f"gltf/Box/{packing}/Box.gl*")
    np.testing.assert_allclose(compute_extent(mesh), 1, atol=0.01)
    assert compute_color_fraction(render_cropped_view(mesh, 30, 20), "red") == 1


def test_each_arrow_points_at_the_marker_of_its_colour(load_sample):
    by_color = {}
    for part in load_sample("gltf/OrientationTest/*/*.glb"):
        by_color.setdefault(part.material.factor, []).append(part.vertices)
    pairs = [pair for pair in by_color.values() if len(pair) == 2]
    assert len(pairs) == 6
    for pair in pairs:
        marker, arrow = sorted(pair, key=lambda points: np.ptp(points, axis=0).max())
        on_face = np.arange(3) != np.abs(arrow.mean(0)).argmax()
        marker, arrow = marker[:, on_face].mean(0), arrow[:, on_face]
        tip = arrow[np.linalg.norm(arrow, axis=1).argmax()]
        assert tip @ marker / np.linalg.norm(tip) / np.linalg.norm(marker) > 0.999


def test_one_mesh_in_two_nodes(load_sample):
    mesh = load_sample("gltf/SimpleMeshes/*/*.gltf")
    assert compute_extent(mesh).tolist() == [2, 1, 0]
    assert compute_color_fraction(render_cropped_view(mesh), "grey") == 1


def test_instances_fill_a_grid(load_sample):
    (part,) = load_sample("gltf/SimpleInstancing/*/*.glb")
    boxes = part.vertices.reshape(125, -1, 3)
    cells = np.round((boxes.mean(1) - boxes.mean(1).min(0)) / np.ptp(boxes.mean(1), axis=0) * 4)
    assert len(part.faces) == 125 * 12
    assert len(np.unique(cells, axis=0)) == 125
    assert len(np.unique(np.ptp(boxes, axis=1).round(2), axis=0)) > 100


def test_vertex_color_cube_matches_positions(load_sample):
    (part,) = load_sample("gltf/BoxVertexColors/*/*.glb")
    np.testing.assert_allclose(part.vertex_colors[:, :3], part.vertices - part.vertices.min(0))


def test_vertex_colours_multiply_the_texture(load_sample):
    image = render_cropped_view(load_sample("gltf/VertexColorTest/*/*.glb"), size=256)
    for color, left in [("red", 0.1), ("green", 0.4)]:
        test, passing = (crop_region(image, y, y + 0.3, left, left + 0.22) for y in (0.17, 0.6))
        assert compute_color_fraction(passing, color) > 0.05
        assert compute_color_fraction(test, color) == pytest.approx(
            compute_color_fraction(passing, color), rel=0.15
        )
    # The crosses are in the other two channels.
    assert not create_color_mask(image, "yellow").any()
    assert not create_color_mask(image, "pink").any()


def test_texture_coordinates(load_sample):
    image = render_cropped_view(load_sample("gltf/TextureCoordinateTest/*/*.gltf"))
    corners = {"yellow": (0, 0), "orange": (0, 0.6), "blue": (0.6, 0), "green": (0.6, 0.6)}
    for color, (top, left) in corners.items():
        assert (
            compute_color_fraction(crop_region(image, top, top + 0.4, left, left + 0.4), color)
            > 0.6
        )


def test_wrapping_and_sidedness(load_sample):
    image = render_cropped_view(load_sample("gltf/TextureSettingsTest/*/*.gltf"), size=256)
    test, passing = (
        create_color_mask(crop_region(image, 0, 1, x, x + 0.2), "green") for x in (0.46, 0.7)
    )
    assert not create_color_mask(image, "red").any()
    assert passing.sum() > 300
    assert test.sum() == pytest.approx(passing.sum(), rel=0.15)


def test_alpha_modes(load_sample):
    mesh = load_sample("gltf/AlphaBlendModeTest/*/*.glb")
    panels = [part for part in mesh if len(part.faces) == 2 and compute_extent([part])[1] > 1.5]
    panels = [part for part in panels if compute_extent([part])[0] > 0.8]
    panels.sort(key=lambda part: part.vertices[:, 0].mean())
    opaque, blended, *masked = (
        render_cropped_view([part], size=64)[..., 3] / 255 for part in panels
    )
    assert opaque[1:-1, 1:-1].min() == 1
    assert ((blended > 0.2) & (blended < 0.8)).mean() > 0.3
    assert len(masked) == 3
    assert opaque.sum() > masked[0].sum() > 1.2 * masked[1].sum() > 1.2**2 * masked[2].sum() > 0


def test_non_ascii_file_names(load_sample):
    image = render_cropped_view(load_sample("gltf/Unicode*/*/*.gltf"))
    assert compute_color_fraction(crop_region(image, 0, 1, 0, 0.5), "red") > 0.05
    assert compute_color_fraction(crop_region(image, 0, 1, 0.5, 1), "green") > 0.03
    assert compute_color_fraction(image, "blue") > 0.6


def test_draco_with_several_materials(load_sample):
    image = render_cropped_view(load_sample("gltf/kenney-sedan/model.gltf"), 70, 25)
    assert compute_color_fraction(image, "red") > 0.4
    assert compute_color_fraction(image, "pale blue") > 0.03


def test_ply_and_stl_spheres_agree(load_sample):
    binary, text, plain = map(load_sample, ["ply/*color.ply", "ply/*ascii.ply", "stl/*.stl"])
    assert [len(mesh[0].faces) for mesh in (binary, text, plain)] == [224] * 3
    np.testing.assert_allclose(np.linalg.norm(binary[0].vertices, axis=1), 1, atol=1e-4)
    image = render_cropped_view(binary, 70, 30)
    assert np.abs(image.astype(int) - render_cropped_view(text, 70, 30)).mean() < 0.05
    assert min(compute_color_fraction(image, color) for color in ("pink", "green", "blue")) > 0.01
    assert compute_color_fraction(render_cropped_view(plain), "grey") == 1

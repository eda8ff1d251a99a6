"""OBJ, PLY and STL."""

import struct

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gausslock.errors import InputError
from gausslock.readers.meshes import create_mesh_asset, limits
from gausslock.types.views import Framing

CORNERS = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
QUAD = CORNERS + "f 1/1 2/2 3/3 4/4\n"
XYZ = "property float x\nproperty float y\nproperty float z\n"
RGB = "property uchar red\nproperty uchar green\nproperty uchar blue\n"
INDICES = "property list uchar int vertex_indices\n"


def write_asset(directory, name, data):
    path = directory / name
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return create_mesh_asset(path, name=name, root=directory, up=None)


def load_part_with_material(directory, statements, body=QUAD):
    (directory / "m.mtl").write_text(f"newmtl m\n{statements}\n")
    (part,) = write_asset(directory, "m.obj", "mtllib m.mtl\nusemtl m\n" + body).load_mesh()
    return part


def create_ply_header(vertices, faces, encoding="ascii", vertex=XYZ, face=INDICES):
    return (
        f"ply\nformat {encoding} 1.0\nelement vertex {vertices}\n{vertex}"
        f"element face {faces}\n{face}end_header\n"
    )


def compute_signed_areas(part):
    """Signed, seen from +z."""
    a, b, c = part.vertices[part.faces].transpose(1, 0, 2)
    return np.cross(b - a, c - a)[:, 2] / 2


@pytest.mark.parametrize(
    "face",
    [
        "f 1 2 3 4",
        "f 1//1 2//1 3//1 4//1",
        "f 1/1/1 2/2 3//1 4",
        "f -4/-4 -3/-3 -2/-2 -1/-1\nv 9 9 9",
        " f\t1  2 \\\n3 4 # a quad",
    ],
)
def test_obj_face_syntax_variants(tmp_path, face):
    (part,) = write_asset(tmp_path, "a.obj", CORNERS + face).load_mesh()
    assert compute_signed_areas(part).tolist() == [0.5, 0.5]


def test_obj_materials_follow_usemtl_and_unused_ones_are_not_validated(tmp_path):
    (tmp_path / "a b.mtl").write_text("newmtl dark red\nKd 0.5 0 0\nnewmtl x\nmap_Kd gone.png\n")
    (tmp_path / "c.mtl").write_text("newmtl glass\nKd 0 0 1\nd 0.25\n")
    faces = "usemtl dark red\nf 1 2 3\nusemtl glass\nf 1 3 4\nusemtl dark red\nf 2 3 4\n"
    red, glass = write_asset(
        tmp_path, "a.obj", "mtllib a b.mtl c.mtl\n" + CORNERS + faces
    ).load_mesh()
    assert (len(red.faces), len(glass.faces)) == (2, 1)
    assert red.material.factor == pytest.approx((0.214, 0, 0, 1), abs=1e-3)
    assert (glass.material.factor, glass.material.alpha_mode) == ((0, 0, 1, 0.25), "blend")
    with pytest.raises(InputError, match="'steel' is not defined"):
        write_asset(tmp_path, "a.obj", "mtllib a b.mtl\nusemtl steel\n" + QUAD)


def test_obj_texture_options_and_opacity_map(tmp_path):
    Image.new("RGB", (4, 4), "red").save(tmp_path / "2 red.png")
    Image.new("L", (2, 2), 100).save(tmp_path / "mask.png")
    maps = "Kd 0 0 0\nmap_Kd -s 2 3 1 -o 0.5 0 -clamp on 2 red.png\nmap_d mask.png"
    part = load_part_with_material(tmp_path, maps)
    assert part.uv.tolist() == [[0.5, 1], [2.5, 1], [2.5, -2], [0.5, -2]]
    assert part.material.texture[0, 0].tolist() == [255, 0, 0, 100]
    assert (part.material.factor, part.material.wrap) == ((1, 1, 1, 1), ("clamp", "clamp"))
    with pytest.raises(InputError, match="no texture coordinates"):
        load_part_with_material(tmp_path, maps, "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3")


@pytest.mark.parametrize("max_value", [1, 255])
def test_obj_vertex_colors(tmp_path, max_value):
    text = f"v 0 0 0 {max_value} 0 0\nv 1 0 0 0 {max_value} 0\nv 0 1 0 0 0 {max_value}\nf 1 2 3"
    (part,) = write_asset(tmp_path, "a.obj", text).load_mesh()
    np.testing.assert_allclose(part.vertex_colors[:, :3], np.eye(3), atol=1e-6)


def test_only_entirely_white_mesh_is_recolored(tmp_path):
    rgba = write_asset(tmp_path, "a.obj", QUAD).create_views(Framing(size=16)).rgba
    assert rgba[rgba[..., 3] > 0][:, :3].max() < 180
    assert load_part_with_material(tmp_path, "Kd 1 1 1").material.factor[0] < 0.5
    assert load_part_with_material(tmp_path, "Kd 1 1 0.9").material.factor[0] == pytest.approx(1)


@given(radii=st.lists(st.integers(1, 9), min_size=4, max_size=14), sign=st.sampled_from([1, -1]))
def test_triangles_cover_a_concave_polygon_exactly(tmp_path_factory, radii, sign):
    points = radii * np.exp(sign * 2j * np.pi * np.arange(len(radii)) / len(radii))
    text = "".join(f"v {point.real} {point.imag} 0\n" for point in points)
    text += "f " + " ".join(str(index + 1) for index in range(len(points)))
    (part,) = write_asset(tmp_path_factory.getbasetemp(), "star.obj", text).load_mesh()
    area = (points.conj() * np.roll(points, -1)).imag.sum() / 2
    assert compute_signed_areas(part).sum() == pytest.approx(area)
    assert np.abs(compute_signed_areas(part)).sum() == pytest.approx(abs(area))


@pytest.mark.parametrize(("order", "encoding"), [("<", "little"), (">", "big"), ("", "ascii")])
def test_ply_with_mixed_polygons_and_face_colors(tmp_path, order, encoding):
    vertices = [0, 0, 0, 1, 0, 0, 1, 1, 0, 0, 1, 0]
    values = [*vertices, 3, 0, 1, 2, 255, 0, 0, 4, 0, 1, 2, 3, 0, 0, 255]
    if order:
        encoding, body = f"binary_{encoding}_endian", struct.pack(order + "12fB3i3BB4i3B", *values)
    else:
        body = " ".join(map(str, values)).encode()
    (part,) = write_asset(
        tmp_path, "a.ply", create_ply_header(4, 2, encoding, face=INDICES + RGB).encode() + body
    ).load_mesh()
    assert compute_signed_areas(part).tolist() == [0.5] * 3
    assert part.vertex_colors[part.faces[:, 0], :3].argmax(1).tolist() == [0, 2, 2]


def test_ply_with_a_texture(tmp_path):
    face = INDICES + "property list uchar float texcoord\ncomment TextureFile my skin.png\n"
    text = create_ply_header(3, 1, face=face) + "0 0 0\n1 0 0\n0 1 0\n3 0 1 2 6 0 0 1 0 0 1\n"
    with pytest.raises(InputError, match=r"my skin\.png.*missing"):
        write_asset(tmp_path, "a.ply", text)
    Image.new("RGB", (2, 2), "blue").save(tmp_path / "my skin.png")
    (part,) = write_asset(tmp_path, "a.ply", text).load_mesh()
    assert part.uv.tolist() == [[0, 1], [1, 1], [0, 0]]
    assert part.material.texture[0, 0].tolist() == [0, 0, 255, 255]


def test_a_binary_stl_may_start_with_solid(tmp_path):
    data = b"solid from CAD".ljust(80) + trimesh.creation.box().export(file_type="stl")[80:]
    assert len(write_asset(tmp_path, "a.stl", data).load_mesh()[0].faces) == 12


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.obj", "", "empty"),
        ("a.obj", CORNERS, "no triangles"),
        ("a.obj", CORNERS + "f 1 2 9", "not among the 4"),
        ("a.obj", CORNERS + "f 0 1 2", "not among the 4"),
        ("a.obj", "v 0 0,5 1\n" + QUAD, "`v` line.*0,5"),
        ("a.obj", "v 0 nan 1\n" + QUAD, "NaN"),
        ("a.obj", "mtllib gone.mtl\n" + QUAD, r"gone\.mtl.*missing"),
        ("a.ply", create_ply_header(1, 0) + "0 0 0", "point cloud"),
        (
            "a.ply",
            create_ply_header(1, 0, vertex=XYZ + "property float f_dc_0\n") + "0 0 0 0",
            "3D Gaussians",
        ),
        ("a.ply", create_ply_header(3, 1) + "0 0 0 1 0 0 0 1 0 3 0", "truncated"),
        ("a.ply", create_ply_header(3, 10**9), "1,000,000,000 triangles"),
        (
            "a.ply",
            create_ply_header(3, 1, face="property list int uchar int ids\n"),
            "malformed line",
        ),
        ("a.ply", create_ply_header(1, 1, face=RGB) + "0 0 0 0 0 0", "no `vertex_indices`"),
        ("a.ply", "<html>", "not a PLY"),
        ("a.stl", bytes(80) + struct.pack("<I", 5), "truncated"),
        ("a.stl", "solid a\nfacet normal 0 0 1\nouter loop\nvertex 0 0", "truncated"),
        ("a.glb", b"glTF\2\0\0\0\xff\0\0\0", "truncated"),
        ("a.glb", "version https://git-lfs", "not a glTF"),
        ("a.zip", "PK", "not a zip"),
        ("a.blend", "BLENDER", "not one of"),
        ("a.obj", QUAD.encode("utf-16"), "no OBJ statement.*ASCII or UTF-8"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_unusable_files_name_the_file_and_the_cause(tmp_path, name, data, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        write_asset(tmp_path, name, data).load_mesh()


WRITERS = [
    ("obj", {}),
    ("ply", {}),
    ("ply", {"encoding": "ascii"}),
    ("stl", {}),
    ("stl_ascii", {}),
    ("glb", {}),
]


def export_mesh(mesh, kind, options):
    data = mesh.export(file_type=kind, **options)
    return f"a.{kind[:3]}", data.encode() if isinstance(data, str) else data


@pytest.mark.parametrize(("kind", "options"), WRITERS)
class TestFilesWrittenByTrimesh:
    @given(seed=st.integers(0, 2**32), count=st.integers(1, 30))
    def test_triangles_round_trip(self, tmp_path_factory, kind, options, seed, count):
        random = np.random.default_rng(seed)
        faces = [random.choice(12, 3, replace=False) for _ in range(count)]
        mesh = trimesh.Trimesh(random.normal(size=(12, 3)), faces, process=False)
        (part,) = write_asset(
            tmp_path_factory.getbasetemp(), *export_mesh(mesh, kind, options)
        ).load_mesh()
        np.testing.assert_allclose(part.vertices[part.faces], mesh.triangles, atol=1e-6)

    @given(position=st.floats(0, 1), replacement=st.binary(max_size=4), truncate=st.booleans())
    def test_corrupted_file_renders_or_is_refused(
        self, tmp_path_factory, kind, options, position, replacement, truncate
    ):
        name, data = export_mesh(trimesh.creation.box(), kind, options)
        start = int(position * len(data))
        data = data[:start] + replacement + (b"" if truncate else data[start + len(replacement) :])
        try:
            views = write_asset(tmp_path_factory.getbasetemp(), name, data).create_views(
                Framing(size=8)
            )
            is_valid = views.rgba.any()
        except InputError as error:
            is_valid = name in str(error)
        assert is_valid

    def test_triangle_limit_is_enforced(self, tmp_path, monkeypatch, kind, options):
        monkeypatch.setattr(limits, "MAX_TRIANGLES", 11)
        with pytest.raises(InputError, match="12 triangles, over the limit of 11"):
            write_asset(tmp_path, *export_mesh(trimesh.creation.box(), kind, options)).load_mesh()

"""OBJ files whose text or materials are easy to misread."""

import os
import zipfile

import numpy as np
import pytest
from PIL import Image

from gausslock.data.listing import list_assets
from gausslock.readers.meshes import create_mesh_asset

CORNERS = b"v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\n"
TRIANGLE = b"mtllib a.mtl\nusemtl m\n" + CORNERS + b"f 1/1 2/1 3/1\n"
TWO_MATERIALS = b"mtllib a.mtl\n" + CORNERS + b"usemtl %s\nf 1 2 3\nusemtl %s\nf 1 3 4\n"
RED_AND_BLUE = b"newmtl %s\nKd 1 0 0\nnewmtl %s\nKd 0 0 1\n"
LATIN_1_NAMES = "grün".encode("latin-1"), "grön".encode("latin-1")
# The last byte of the first is a backslash.
SHIFT_JIS_NAMES = "表".encode("shift-jis"), "裏".encode("shift-jis")
COMMENTED = b"# C:\\models\\\n" + TRIANGLE


def write_asset(directory, obj, mtl=None):
    (directory / "a.obj").write_bytes(obj)
    if mtl is not None:
        (directory / "a.mtl").write_bytes(mtl)
    return create_mesh_asset(directory / "a.obj", name="a", root=directory, up=None)


def create_colored_triangle(color):
    vertices = (f"v {position} {color}\n" for position in ("0 0 0", "1 0 0", "0 1 0"))
    return f"mtllib a.mtl\nusemtl m\n{''.join(vertices)}f 1 2 3\n".encode()


@pytest.mark.parametrize("names", [LATIN_1_NAMES, SHIFT_JIS_NAMES])
def test_material_names_match_as_bytes(tmp_path, names):
    mesh = write_asset(tmp_path, TWO_MATERIALS % names, RED_AND_BLUE % names).load_mesh()
    assert [np.argmax(part.material.factor[:3]) for part in mesh] == [0, 2]


def test_texture_names_match_as_bytes_in_directories_and_zips(tmp_path):
    for name, color in zip(LATIN_1_NAMES, ("green", "red"), strict=True):
        Image.new("RGB", (2, 2), color).save(tmp_path / os.fsdecode(name + b".png"))
    asset = write_asset(tmp_path, TRIANGLE, b"newmtl m\nmap_Kd %s.png" % LATIN_1_NAMES[0])
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / os.fsdecode(LATIN_1_NAMES[0] + b".png"), "gr_n.png")
        for name in ("a.obj", "a.mtl"):
            archive.write(tmp_path / name, name)
    path.write_bytes(path.read_bytes().replace(b"gr_n", LATIN_1_NAMES[0]))
    for loaded in asset, create_mesh_asset(path, name="a", root=tmp_path, up=None):
        assert loaded.load_mesh()[0].material.texture[0, 0].tolist() == [0, 128, 0, 255]


def test_comment_that_ends_in_a_backslash_does_not_continue(tmp_path):
    obj = COMMENTED.replace(b"v 0 0 0\n", b"v 0 0 0 # first \\\n")
    (part,) = write_asset(tmp_path, obj, b"newmtl m\nKd 1 0 0").load_mesh()
    assert part.vertices.tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0]]
    assert part.material.factor == pytest.approx((1, 0, 0, 1))


@pytest.mark.parametrize(
    ("diffuse", "vertex_color", "expected"),
    [
        ("0 0 0", "1 0 0", [1, 0, 0]),
        ("0.4 0.4 0.4", "1 0 0", [1, 0, 0]),
        ("1 0 0", "0 1 1", [0, 1, 1]),
        ("1 0 0", "0.5 0.5 0.5", [0.214, 0, 0]),
        ("0 0 0", "1 1 1", [0, 0, 0]),
    ],
)
def test_vertex_colors_replace_the_diffuse_color(tmp_path, diffuse, vertex_color, expected):
    mtl = f"newmtl m\nKd {diffuse}".encode()
    (part,) = write_asset(tmp_path, create_colored_triangle(vertex_color), mtl).load_mesh()
    np.testing.assert_allclose((part.vertex_colors[0] * part.material.factor)[:3], expected, 1e-3)


@pytest.mark.parametrize(
    ("statements", "expected"), [(b"Tr 0.75", 0.25), (b"Tr 1", 1), (b"d 0.5\nTr 0.9", 0.5)]
)
def test_tr_is_transparency_unless_d_is_given(tmp_path, statements, expected):
    (part,) = write_asset(tmp_path, TRIANGLE, b"newmtl m\n" + statements).load_mesh()
    assert part.material.factor[3] == expected
    assert part.material.alpha_mode == ("opaque" if expected == 1 else "blend")


def test_vertex_colors_need_no_mtl(tmp_path, capsys):
    (part,) = write_asset(tmp_path, create_colored_triangle("0 1 0")).load_mesh()
    assert part.vertex_colors[0].argmax() == 1
    list_assets(tmp_path)
    assert "a: its MTL 'a.mtl' is missing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("obj", "mtl", "identity_in_0_2_0"),
    [
        (TRIANGLE, b"newmtl m\nKd 1 0 0\nTr 0.5", "17a36955e9c43a52"),
        (TWO_MATERIALS % LATIN_1_NAMES, RED_AND_BLUE % LATIN_1_NAMES[::-1], "fe64c68dd90911ed"),
        (TWO_MATERIALS % SHIFT_JIS_NAMES, RED_AND_BLUE % SHIFT_JIS_NAMES[::-1], "3c1915941c7edb67"),
        (COMMENTED, b"newmtl m\nKd 1 0 0", "06788bc1429f9cd8"),
    ],
    ids=["tr", "latin-1", "shift-jis", "comment"],
)
def test_identity_is_stable_and_content_hash_covers_the_materials(
    tmp_path, obj, mtl, identity_in_0_2_0
):
    asset = write_asset(tmp_path, obj, mtl)
    assert asset.identity[:16] == identity_in_0_2_0
    edited = mtl.replace(b"Tr 0.5", b"Tr 0.2") if b"Tr" in mtl else mtl.replace(b"1 0 0", b"0 1 0")
    assert write_asset(tmp_path, obj, edited).content_hash != asset.content_hash


def test_stale_mtllib_does_not_list_the_directory_for_each_mesh(tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    for index in range(50):
        (tmp_path / f"{index}.obj").write_bytes(TRIANGLE)
        (tmp_path / f"{index}.mtl").write_text(f"newmtl m\nKd 0 0 {index / 50}")
    listdir, listed = os.listdir, []
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    assert len(list_assets(tmp_path)) == 50
    assert listed.count(tmp_path) <= 3

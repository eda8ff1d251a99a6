"""Layouts, zips, identities, and the files that a mesh may read."""

import io
import pickle
import shutil
import subprocess
import sys
import unicodedata
import zipfile

import numpy as np
import pytest
from PIL import Image

from gausslock.errors import InputError
from gausslock.readers.meshes import colors, create_mesh_asset, files

OBJ = "mtllib model.mtl\nusemtl m\nv 0 0 0\nv 1 0 0\nv 1 2 3\nvt 0 0\nf 1/1 2/1 3/1\n"
Y_UP, Z_UP = [1, 2, 3], [1, 3, -2]
RED = [255, 0, 0, 255]


def encode_png(color="red"):
    Image.new("RGB", (2, 2), color).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def create_mtl_text(texture):
    return f"newmtl m\nmap_Kd {texture}\n"


GSO = {
    "meshes/model.obj": OBJ,
    "meshes/model.mtl": create_mtl_text("texture.png"),
    "materials/textures/texture.png": encode_png(),
}


def write_tree(directory, tree):
    """Returns the first file."""
    for name, data in tree.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return directory / next(iter(tree))


def write_zip(path, tree):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in tree.items():
            archive.writestr(name, data)
    return path


def open_asset(path, root=None, up=None):
    return create_mesh_asset(path, name="object", root=root or path.parent, up=up)


def get_vertex_and_texel(asset):
    """Where the third vertex is, and the texture's colour."""
    (part,) = asset.load_mesh()
    return part.vertices[2].tolist(), part.material.texture[0, 0].tolist()


@pytest.mark.parametrize(
    ("tree", "vertex"),
    [
        (GSO, Z_UP),
        ({"model.obj": OBJ, "texture.png": encode_png()}, Z_UP),
        (
            {
                "textured.obj": OBJ,
                "model.mtl": create_mtl_text("texture_map.png"),
                "texture_map.png": encode_png(),
            },
            Z_UP,
        ),
        (
            {
                "Scan/Scan.obj": OBJ,
                "Scan/model.mtl": "newmtl m\nKd 1 1 1",
                "Scan/Scan.jpg": encode_png(),
            },
            Y_UP,
        ),
        ({"Scan/Scan.obj": OBJ, "Scan/model.mtl": "", "Scan/Scan.jpg": encode_png()}, Y_UP),
        (
            {
                "model.obj": OBJ,
                "model.mtl": create_mtl_text("texture.png"),
                "texture.png": encode_png(),
            },
            Y_UP,
        ),
        ({"textured.obj": OBJ, "model.mtl": create_mtl_text("a.png"), "a.png": encode_png()}, Y_UP),
    ],
    ids=["gso", "mujoco", "ycb", "omni", "omni-empty-mtl", "not-mujoco", "not-ycb"],
)
def test_layout_supplies_up_axis_and_texture(tmp_path, tree, vertex):
    path = write_tree(tmp_path / "object", tree)
    for loaded in (
        open_asset(path),
        open_asset(path, tmp_path),
        open_asset(write_zip(tmp_path / "a.zip", tree)),
    ):
        assert get_vertex_and_texel(loaded) == (vertex, RED)


@pytest.mark.parametrize("up", ["x", "y", "z", "-x", "-y", "-z"])
def test_up_overrides_the_layout_and_never_mirrors(tmp_path, up):
    obj = OBJ.replace("v 0 0 0", "v 0 1 0")
    (part,) = open_asset(write_tree(tmp_path, GSO | {"meshes/model.obj": obj}), up=up).load_mesh()
    assert part.vertices[2, 1] == Y_UP["xyz".index(up[-1])] * (-1 if "-" in up else 1)
    assert np.linalg.det(part.vertices) == pytest.approx(-3)


def test_identity_ignores_location_and_content_hash_includes_up_axis(tmp_path):
    path = write_tree(tmp_path / "a", GSO)
    first = open_asset(path)
    shutil.copytree(tmp_path / "a", tmp_path / "b é")
    wrapped = {f"top/{name}": data for name, data in GSO.items()}
    wrapped |= {"__MACOSX/top/meshes/._model.obj": "fork", "top/.DS_Store": "", "top/hull.stl": ""}
    for same in (
        open_asset(tmp_path / "b é/meshes/model.obj", tmp_path),
        open_asset(write_zip(tmp_path / "c.zip", GSO)),
        open_asset(write_zip(tmp_path / "d.ZIP", wrapped)),
        open_asset(path, up="z"),
        pickle.loads(pickle.dumps(first)),
    ):
        assert (same.identity, same.content_hash) == (first.identity, first.content_hash)
        assert get_vertex_and_texel(same) == (Z_UP, RED)
    assert open_asset(path, up="y").identity == first.identity
    assert open_asset(path, up="y").content_hash != first.content_hash
    for change in (
        {"materials/textures/texture.png": encode_png("blue")},
        {"meshes/model.mtl": create_mtl_text("texture.png") + "d 0.5"},
        {"meshes/model.obj": OBJ.replace("1 2 3", "1 2 4")},
    ):
        other = open_asset(write_tree(tmp_path / "e", GSO | change))
        assert other.identity != first.identity
        assert other.content_hash != first.content_hash


def add_bom_and_crlf(text):
    return "\ufeff" + text.replace("\n", "\r\n")


@pytest.mark.parametrize(
    "tree",
    [
        {"A.OBJ": OBJ, "MODEL.MTL": create_mtl_text("skin.png"), "Skin.PNG": encode_png()},
        {
            "a.obj": add_bom_and_crlf(OBJ),
            "model.mtl": add_bom_and_crlf(create_mtl_text("a.png")),
            "a.png": encode_png(),
        },
        {
            "a.obj": OBJ,
            "model.mtl": create_mtl_text(r".\Maps\a.png"),
            "maps/a.png": encode_png(),
            "a.png": encode_png("tan"),
        },
        {
            "a.obj": OBJ,
            "model.mtl": create_mtl_text(r"C:\Users\Zoë\My maps\a.png"),
            "My maps/a.png": encode_png(),
        },
        {
            "a.obj": OBJ,
            "model.mtl": create_mtl_text("/home/zoe/a.png"),
            "textures/a.png": encode_png(),
        },
        {
            "a.obj": OBJ,
            "model.mtl": create_mtl_text('"é 1.png"'),
            unicodedata.normalize("NFD", "é 1.png"): encode_png(),
        },
        {"renamed.obj": OBJ, "renamed.mtl": create_mtl_text("a.png"), "a.png": encode_png()},
        {
            "椅 子.obj": OBJ.replace("model", "木 材"),
            "木 材.mtl": create_mtl_text("a.png"),
            "a.png": encode_png(),
        },
    ],
    ids=["case", "bom-crlf", "backslash", "drive", "absolute", "nfd", "renamed", "spaces"],
)
def test_references_resolve_across_case_encoding_and_path_style(tmp_path, tree):
    clean = {"a.obj": OBJ, "model.mtl": create_mtl_text("a.png"), "a.png": encode_png()}
    expected = open_asset(write_tree(tmp_path / "clean", clean))
    for loaded in (
        open_asset(write_tree(tmp_path / "saved", tree)),
        open_asset(write_zip(tmp_path / "a.zip", tree)),
    ):
        assert get_vertex_and_texel(loaded) == (Y_UP, RED)
        assert loaded.identity == expected.identity


def test_a_missing_texture_is_an_error(tmp_path):
    path = write_tree(tmp_path, GSO | {"metadata.pbtxt": ""})
    (tmp_path / "materials/textures/texture.png").unlink()
    with pytest.raises(InputError, match=r"model\.obj: .*'texture\.png', which is missing"):
        open_asset(path)


@pytest.mark.parametrize("name", ["../private/a.png", "{}/private/a.png", "link.png", "via/a.png"])
def test_nothing_outside_the_input_is_read(tmp_path, name):
    outside = write_tree(tmp_path, {"private/a.png": encode_png()})
    path = write_tree(
        tmp_path / "input", {"a.obj": OBJ, "model.mtl": create_mtl_text(name.format(tmp_path))}
    )
    (tmp_path / "input/link.png").symlink_to(outside)
    (tmp_path / "input/via").symlink_to(outside.parent)
    with pytest.raises(InputError, match="missing or outside"):
        open_asset(path)
    assert get_vertex_and_texel(open_asset(path, root=tmp_path)) == (Y_UP, RED)


def test_single_gso_mesh_is_confined_to_its_object_directory(tmp_path):
    write_tree(tmp_path, {"a.png": encode_png()})
    with pytest.raises(InputError, match="missing or outside"):
        open_asset(
            write_tree(
                tmp_path / "object", GSO | {"meshes/model.mtl": create_mtl_text("../../a.png")}
            )
        )


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        ({"notes.txt": ""}, "no mesh"),
        ({"../a.obj": OBJ}, "no mesh"),
        ({"a.obj": OBJ, "b.obj": OBJ}, "2 meshes"),
        ({"a.obj": OBJ, "model.mtl": create_mtl_text("../a.png")}, "missing or outside"),
    ],
)
def test_unusable_zip_names_the_cause(tmp_path, tree, cause):
    write_tree(tmp_path, {"a.png": encode_png()})
    with pytest.raises(InputError, match=rf"a\.zip: .*{cause}"):
        open_asset(write_zip(tmp_path / "a.zip", tree))


@pytest.mark.parametrize(
    ("module", "limit"),
    [(files, "MAX_ZIP_BYTES"), (files, "MAX_FILE_BYTES"), (colors, "MAX_TOTAL_TEXELS")],
)
def test_size_limits_are_enforced(tmp_path, monkeypatch, module, limit):
    path = write_zip(tmp_path / "a.zip", GSO) if "ZIP" in limit else write_tree(tmp_path, GSO)
    monkeypatch.setattr(module, limit, 3)
    with pytest.raises(InputError, match=r"limit (of|is) 3\b"):
        open_asset(path).load_mesh()


def test_listing_meshes_imports_no_heavy_library():
    code = "import sys, gausslock.readers.meshes; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "numba", "trimesh", "DracoPy"} & set(modules)

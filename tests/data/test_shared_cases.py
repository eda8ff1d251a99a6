"""`prepare` on the outside samples that release 0.2.0 misread."""

import numpy as np
import pytest
from PIL import Image

from gausslock.errors import InputError
from gausslock.readers.meshes.assimp import find_assimp
from gausslock.workflows.prepare import prepare

TOY_HUES = {"red": 5, "yellow": 50, "green": 130, "blue": 220}


@pytest.fixture
def prepare_case(shared, tmp_path):
    return lambda path: prepare([shared / "failing" / path], out=tmp_path / "views", size=64)


def read_images(directory):
    return np.stack([Image.open(path) for path in sorted(directory.glob("*.png"))])


def count_toy_colors(rgba):
    """How many of the toy's four hues cover at least 1% of the opaque pixels."""
    hsv = np.array(Image.fromarray(rgba[None, rgba[..., 3] == 255, :3]).convert("HSV"))[0]
    hues, is_saturated = hsv[:, 0] / 255 * 360, hsv[:, 1] > 50
    return sum((is_saturated & (abs(hues - hue) < 15)).mean() > 0.01 for hue in TOY_HUES.values())


def test_incomplete_omniobject3d_directories_are_listed(prepare_case):
    result = prepare_case("broken-objects-unlisted/toy")
    assert [path.name for path in result.objects] == ["toy_001"]
    no_mesh, no_poses = result.skipped
    assert (no_mesh.name, no_poses.name) == ("toy_002", "toy_003")
    assert "no mesh" in no_mesh.cause
    assert "camera poses" in no_poses.cause


def test_gbuffer_tar_is_listed(prepare_case):
    result = prepare_case("gbuffer-tar/root")
    assert len(result.objects) == 1
    assert "0/10011.tar is an archive that is not read. Unpack it." in result.summary()


def test_reversed_elevation_is_named(prepare_case):
    with pytest.raises(InputError, match="elevation were reversed"):
        prepare_case("elevation-reversed/toy")


@pytest.mark.parametrize(
    "path", ["glass-opaque/toy-in-glass.glb", "meshopt/toy.glb", "narrow-lens/toy"]
)
def test_toy_shows_its_four_colors(prepare_case, path):
    assert count_toy_colors(read_images(prepare_case(path).objects[0])) == 4


def test_obj_without_its_mtl_has_its_colors_and_a_warning(prepare_case, capsys):
    assert (
        count_toy_colors(read_images(prepare_case("obj-without-its-mtl/toy.obj").objects[0])) == 4
    )
    assert "toy.obj.mtl' is missing" in capsys.readouterr().err


def test_utf16_obj_names_the_encodings(prepare_case):
    with pytest.raises(InputError, match=r"no OBJ statement was recognised.*ASCII or UTF-8"):
        prepare_case("obj-utf16/toy.obj")


def test_ktx2_texture_is_a_black_to_pink_gradient(prepare_case):
    pytest.importorskip("opengl_basisu", reason="needs the ktx2 extra, and so Python 3.14")
    rgba = read_images(prepare_case("ktx2/box.gltf").objects[0])
    pixels = rgba[rgba[..., 3] == 255, :3]
    red, green, blue = pixels[pixels[:, 0].argmax()].astype(int)
    assert pixels.max(1).min() < 50
    assert green < blue < 200 < red


@pytest.mark.skipif(not find_assimp(), reason="needs the assimp extra")
def test_other_formats_give_the_same_shape(prepare_case):
    pytest.importorskip("pxr", reason="needs the usd extra, and so Python 3.14")
    result = prepare_case("other-formats/things")
    alphas = {path.name: read_images(path)[..., 3].astype(int) for path in result.objects}
    assert (sorted(alphas), result.skipped) == (list("abcdef"), ())
    assert all(np.abs(alphas[name] - alphas["a"]).mean() < 0.1 for name in "bcef")
    assert count_toy_colors(read_images(result.objects[1])) == 4
    # 3MF is Z-up, so only the views along X have the same area.
    assert alphas["d"][1].sum() == pytest.approx(alphas["a"][1].sum(), rel=0.02)


def test_srn_intrinsics_are_used(prepare_case, shared):
    source = read_images(shared / "failing/srn-intrinsics/toy/rgb")
    coverage = read_images(prepare_case("srn-intrinsics/toy").objects[0])[..., 3].mean() / 255
    assert coverage / (source.min(-1) < 254).mean() == pytest.approx(1.14, abs=0.01)


def test_narrow_lens_object_fills_the_view(prepare_case):
    is_covered = read_images(prepare_case("narrow-lens/toy").objects[0])[..., 3] > 127
    widths = is_covered.any(1).sum(1)
    assert 28 < widths.min() <= widths.max() < 64

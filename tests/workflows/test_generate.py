import pytest
import torch
import trimesh
from PIL import Image

import gausslock
from gausslock.cli.main import main


def generate_from_directory(directory, pattern, out, **options):
    return gausslock.generate("builtin", sorted(directory.glob(pattern)), out=out, **options)


def read_opaque_positions(path):
    vertices = trimesh.load(path, process=False).metadata["_ply_raw"]["vertex"]["data"]
    weights = torch.tensor(vertices["opacity"].copy()).sigmoid()[:, None]
    return weights * torch.stack([torch.tensor(vertices[axis].copy()) for axis in "xyz"], 1)


@pytest.mark.parametrize(
    ("case", "pattern"),
    [
        ("generate-exif-rotation", "photo*.jpg"),
        ("generate-grey-background", "*.png"),
        ("generate-grid-picture", "2x2.png"),
        ("generate-grid-picture", "1x4.png"),
    ],
)
def test_input_variant_gives_same_object_as_upright_views(shared, tmp_path, case, pattern):
    directory = shared / "failing"
    expected = generate_from_directory(
        directory / "generate-exif-rotation", "upright*.jpg", tmp_path / "expected.ply"
    )
    actual = generate_from_directory(directory / case, pattern, tmp_path / "actual.ply")
    assert actual.visible == pytest.approx(expected.visible, rel=0.1)
    actual_positions, expected_positions = map(read_opaque_positions, (actual.ply, expected.ply))
    assert (actual_positions - expected_positions).norm() < 0.2 * expected_positions.norm()


def test_axes_option_selects_model_frame(tmp_path):
    for name, flags in ("default", []), ("model", ["--axes", "y-up"]):
        out = str(tmp_path / f"{name}.ply")
        assert main(["generate", "builtin", "procedural:shoe:1", "--out", out, *flags]) == 0
    expected = read_opaque_positions(tmp_path / "model.ply") * torch.tensor([-1, -1, 1])
    assert expected.any()
    torch.testing.assert_close(read_opaque_positions(tmp_path / "default.ply"), expected)


@pytest.mark.parametrize(("opacity_offset", "is_blank"), [(0, False), (-100, True)])
def test_blank_result_is_reported(tmp_path, capsys, opacity_offset, is_blank):
    model = gausslock.load_model("builtin")
    model.opacity_bias().add_(opacity_offset)
    result = gausslock.generate(model, "procedural:shoe:1", out=tmp_path / "object.ply")
    assert result.is_blank == is_blank
    assert ("The result is blank" in capsys.readouterr().err) == is_blank


def test_overflowing_weights_are_rejected(micro, tmp_path):
    model = gausslock.load_model(micro)
    for parameter in model.parameters():
        parameter.data *= 1e30
    model.save(tmp_path / "model.safetensors")
    with pytest.raises(gausslock.InputError, match="NaN or infinite"):
        gausslock.generate(
            tmp_path / "model.safetensors", "procedural:box:1", out=tmp_path / "a.ply"
        )
    assert not (tmp_path / "a.ply").exists()


def test_input_image_is_not_replaced_by_turntable(micro, tmp_path):
    Image.new("RGB", (16, 16), "white").save(path := tmp_path / "a.turntable.png")
    with pytest.raises(gausslock.InputError, match="is an input"):
        gausslock.generate(micro, [path] * 4, out=tmp_path / "a.ply", overwrite=True)

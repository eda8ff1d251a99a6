import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from fixture_weights import create_fixture_weights
from omegaconf import OmegaConf
from scipy.spatial.transform import Rotation

from gausslock import Cameras, Gaussians, InputError, ModelOptions, load_model
from gausslock.models.loading import create_model
from gausslock.render.rasterize import render_gaussians
from gausslock.report.ply import write_ply
from gausslock.training.lora import Lora
from gausslock.types.gaussians import matrix_to_quaternion, quaternion_to_matrix
from gausslock.types.poses import create_orbit_poses

C0, C1 = 0.28209479177387814, 0.4886025119029199


@pytest.fixture
def narrow_model():
    torch.manual_seed(0)
    return create_model("splatter-narrow", ModelOptions()).eval()


def read_ply(path):
    header, body = path.read_bytes().split(b"end_header\n")
    names = [line.split()[-1] for line in header.decode().splitlines() if "property" in line]
    return np.frombuffer(body, [(name, "<f4") for name in names])


def test_keys_and_output_match_upstream(shared, tmp_path):
    directory = shared / "reference/splatter-image"
    model = create_model("splatter", ModelOptions())
    shapes = {key: list(value.shape) for key, value in model.state_dict().items()}
    assert list(shapes.items()) == list(json.loads((directory / "keys.json").read_text()).items())
    weights = create_fixture_weights({key: value.shape for key, value in model.named_parameters()})
    torch.save({"model_state_dict": model.state_dict() | weights}, tmp_path / "model_latest.pth")
    model, golden = load_model(tmp_path / "model_latest.pth"), np.load(directory / "golden.npz")
    images = torch.tensor(golden["image"]).permute(2, 0, 1).expand(2, 1, -1, -1, -1) / 255
    poses = torch.tensor(golden["c2w"]).float()[:, None] * torch.tensor([1, -1, -1, 1])
    with torch.no_grad():
        gaussians = model(images, Cameras(poses, model.rig.fov_degrees))
    sign = (
        (gaussians.quaternion_wxyz[:, ::7] * torch.tensor(golden["rotation"])).sum(-1, True).sign()
    )
    pairs = [
        (gaussians.position, golden["xyz"]),
        (gaussians.opacity[..., None], golden["opacity"]),
        (gaussians.scale.log(), np.log(golden["scaling"])),
        (gaussians.quaternion_wxyz, sign.numpy() * golden["rotation"]),
        ((gaussians.color[:, :, None] - 0.5) / C0, golden["features_dc"]),
        (gaussians.color_sh, golden["features_rest"]),
    ]
    for actual, expected in pairs:
        np.testing.assert_allclose(actual[:, ::7], expected, atol=1e-4, rtol=0)


def test_checkpoint_loads_without_importing_omegaconf(narrow_model, tmp_path, monkeypatch):
    betas = OmegaConf.create({"opt": {"betas": [0.9, 0.999]}}).opt.betas
    content = {
        "iteration": 5,
        "optimizer_state_dict": {"state": {}, "param_groups": [{"betas": betas}]},
        "model_state_dict": narrow_model.state_dict(),
    }
    torch.save(content, tmp_path / "in.pth")
    for name in [name for name in sys.modules if name.startswith("omegaconf")]:
        monkeypatch.setitem(sys.modules, name, None)  # Importing it would now fail.
    load_model(tmp_path / "in.pth").save(tmp_path / "out.pth")
    saved = torch.load(tmp_path / "out.pth", weights_only=True)
    assert set(saved) == {"model_state_dict", "iteration", "best_PSNR"}
    torch.testing.assert_close(saved["model_state_dict"], narrow_model.state_dict(), atol=0, rtol=0)


def test_checkpoint_with_other_field_of_view_is_rejected(narrow_model, tmp_path):
    narrow_model.ray_dirs[:, :2] *= 1.06
    narrow_model.save(tmp_path / "model_cars.pth")
    with pytest.raises(InputError, match=r"model_cars\.pth .*only the Objaverse one"):
        load_model(tmp_path / "model_cars.pth")


def test_lora_targets_attention_convolutions(narrow_model):
    Lora().attach_adapters(narrow_model, seed=0)
    adapted = {n.split(".lora")[0] for n, p in narrow_model.named_parameters() if p.requires_grad}
    assert sorted(name.rsplit(".")[-1] for name in adapted) == ["proj"] * 5 + ["qkv"] * 5


def test_matrix_to_quaternion_round_trips_including_180_degrees():
    rotations = [
        *Rotation.random(20, 0).as_matrix(),
        *(2 * np.diag(a) - np.eye(3) for a in np.eye(3)),
    ]
    rotations = torch.tensor(np.array(rotations)).float()
    torch.testing.assert_close(quaternion_to_matrix(matrix_to_quaternion(rotations)), rotations)


def test_view_dependent_color_in_render_and_ply(tmp_path):
    grey = Gaussians(
        position=torch.zeros(1, 1, 3),
        opacity=torch.full((1, 1), 0.9),
        scale=torch.full((1, 1, 3), 0.2),
        quaternion_wxyz=torch.eye(4)[None, :1],
        color=torch.full((1, 1, 3), 0.5),
    )
    slope = torch.tensor([[[[0.2, 0, 0], [0, 0, 0], [0, 0.1, 0.7]]]], requires_grad=True)
    x, y, z = slope.unbind(2)
    sh = torch.stack([-y, z, -x], 2) / C1
    cameras = Cameras(torch.tensor(create_orbit_poses([[0, 90]], 0, 1.5)), 49.1)
    pixels = render_gaussians(replace(grey, color_sh=sh), cameras, 33).color[0, :, :, 16, 16]
    # The rays run along -z and -x. Blue would be negative along the first.
    torch.testing.assert_close(pixels, 0.1 + 0.9 * torch.tensor([[0.5, 0.4, 0], [0.3, 0.5, 0.5]]))
    pixels.sum().backward()
    expected = -0.9 * torch.tensor([[1, 1, 1], [0, 0, 0], [1, 1, 0]])
    torch.testing.assert_close(slope.grad[0, 0], expected)
    write_ply(tmp_path / "one.ply", replace(grey, color_sh=sh.detach()), "y-up")
    (row,) = read_ply(tmp_path / "one.ply")
    coefficients = [C1 * row[f"f_rest_{index}"] for index in (0, 1, 2, 15, 16, 17, 30, 31, 32)]
    assert coefficients == pytest.approx([0, 0, -0.2, 0, 0.1, 0, 0, 0.7, 0])

import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from toy import Voxels

from gausslock import InputError, ModelOptions, load_model
from gausslock.models.loading import BUILTIN, load_with_architecture
from gausslock.training.runtime import Runtime

VOXELS = "tests.toy:Voxels"


@pytest.fixture(autouse=True)
def _change_to_repository_root(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_factory_loads_with_and_without_weights(tmp_path):
    model = load_model(VOXELS)
    model.head[2].bias.data.fill_(3)
    model.save(path := tmp_path / "my model.safetensors")
    for loaded in (
        load_model(f"{VOXELS}@{path}"),
        load_with_architecture(path, load_model(VOXELS), ModelOptions()),
    ):
        torch.testing.assert_close(loaded.state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_such_module:make", "No module named 'no_such_module'"),
        ("tests.toy:Pixels", "has no attribute 'Pixels'"),
        ("builtins:dict", "returned a dict, not a gausslock.Generator"),
        (f"{VOXELS}@{BUILTIN}", "does not match Voxels: centers is missing"),
    ],
)
def test_invalid_factory_error_names_the_cause(name, message):
    with pytest.raises(InputError, match=message):
        load_model(name)


def test_saving_preserves_tied_and_half_precision_weights(tmp_path):
    model = Voxels(4).half()
    model.alias = model.head
    loaded = load_model(model)
    assert {parameter.dtype for parameter in loaded.parameters()} == {torch.float32}
    loaded.save(tmp_path / "out.safetensors")
    torch.testing.assert_close(load_file(tmp_path / "out.safetensors"), dict(model.state_dict()))


@pytest.mark.parametrize(("prefix", "has_colliding_key"), [("module.", False), ("", True)])
def test_submodule_named_like_wrapper_prefix_loads_its_weights(tmp_path, prefix, has_colliding_key):
    model = Voxels(4)
    model.model = nn.ModuleDict({"head": nn.Sequential(nn.Linear(12, 32))})
    if not has_colliding_key:
        del model.head
    saved = {prefix + key: torch.rand_like(v).half() for key, v in model.state_dict().items()}
    save_file(saved, tmp_path / "in.safetensors")
    loaded = load_with_architecture(tmp_path / "in.safetensors", model, ModelOptions())
    assert loaded.model.head[0].bias.half().equal(saved[f"{prefix}model.head.0.bias"])
    loaded.save(tmp_path / "out.safetensors")
    torch.testing.assert_close(load_file(tmp_path / "out.safetensors"), saved)


def test_custom_generator_receives_contiguous_tensors():
    class Flattening(Voxels):
        def forward(self, images, cameras):
            self.sizes = [x.view(-1).numel() for x in (images, self.conv(images[0]))]
            return super().forward(images, cameras)

    model = Flattening(4)
    model.conv = nn.Conv2d(3, 8, 3)
    Runtime.for_model(model, "cpu")
    assert model.sizes == [4 * 3 * 32 * 32, 4 * 8 * 30 * 30]


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("rig", None, "needs a `rig`"),
        ("head", None, "has no parameters"),
        ("mutex", threading.Lock(), "deepcopy` fails on Voxels: cannot pickle"),
    ],
)
def test_invalid_generator_error_names_the_cause(attribute, value, message):
    model = Voxels(4)
    setattr(model, attribute, value)
    with pytest.raises(InputError, match=message):
        load_model(model)


@pytest.mark.parametrize(
    ("corrupt_output", "message"),
    [
        (lambda g: g.position, "returned a Tensor, not gausslock.Gaussians"),
        # Changed in place, because the tests' shape checks would reject it in the constructor.
        (lambda g: vars(g).update(opacity=g.opacity[..., None]), r"is \[1, 64, 1\], not \[1, 64\]"),
        (lambda g: replace(g, opacity=g.opacity.logit()), "opacity outside 0 to 1"),
        (lambda g: replace(g, scale=g.scale.log()), "negative scale"),
    ],
)
def test_invalid_output_is_rejected_before_training(corrupt_output, message):
    model = Voxels(4)
    model.register_forward_hook(lambda _, __, output: corrupt_output(output))
    with pytest.raises(InputError, match=message):
        Runtime.for_model(model, "cpu")

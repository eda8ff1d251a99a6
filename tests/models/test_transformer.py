import pytest
import torch

from gausslock import Cameras, InputError, ModelOptions, load_model
from gausslock.models.loading import create_model
from gausslock.models.transformer.architecture import Architecture
from gausslock.models.transformer.model import GaussianTransformer, get_default_rig
from gausslock.models.weights import write_weights
from gausslock.types.poses import create_ring_poses

ARCHITECTURE = Architecture(width=32, block_count=2, patch_size=2)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return GaussianTransformer(ARCHITECTURE, get_default_rig(ARCHITECTURE, 8)).eval()


@pytest.fixture
def cameras():
    return Cameras(torch.tensor(create_ring_poses(1.5)[None, :4]), 49.1)


def test_each_gaussian_lies_on_the_ray_of_its_pixel(model, cameras):
    position = model(torch.rand(1, 4, 3, 8, 8), cameras).position.view(1, 4, 8, 8, 3)
    offset = position - cameras.origins[:, :, None, None]
    direction = offset / offset.norm(dim=-1, keepdim=True)
    torch.testing.assert_close(direction, cameras.compute_ray_directions(8))


@torch.no_grad()
def test_token_decodes_the_pixels_of_its_own_patch(model, cameras):
    for block in model.blocks:
        block.proj.weight.zero_()
    images = torch.rand(1, 4, 3, 8, 8)
    before = model(images, cameras).color
    images[0, 1, :, 2, 5] += 1
    is_changed = (model(images, cameras).color - before).abs().amax(-1).view(4, 8, 8) > 1e-6
    assert is_changed.nonzero().tolist() == [[1, 2, 4], [1, 2, 5], [1, 3, 4], [1, 3, 5]]


def test_reordering_the_views_reorders_the_gaussians(model, cameras):
    images, order = torch.rand(1, 4, 3, 8, 8), [2, 0, 3, 1]
    expected = model(images, cameras).concatenate_attributes().unflatten(1, (4, -1))[:, order]
    reordered = model(images[:, order], Cameras(cameras.camera_to_world[:, order], 49.1))
    torch.testing.assert_close(reordered.concatenate_attributes(), expected.flatten(1, 2))


@pytest.mark.parametrize("name", ["model.safetensors", "model.pth"])
def test_checkpoint_restores_architecture_and_input_size(model, tmp_path, name):
    model.save(tmp_path / name)
    loaded = load_model(tmp_path / name)
    assert (loaded.architecture, loaded.rig) == (ARCHITECTURE, model.rig)
    assert loaded.compute_fingerprint() == model.compute_fingerprint()


@pytest.mark.parametrize(
    ("key", "tensor", "message"),
    [
        ("blocks.1.fc2.bias", None, r"blocks\.1\.fc2\.bias is missing"),
        ("blocks.0.qkv.weight", None, "it has 0 blocks"),
        ("patch_embedding.weight", torch.ones(32, 36), "not the weight of a convolution"),
        ("patch_embedding.weight", torch.ones(24, 9, 2, 2), "24 is not a multiple of 16"),
    ],
)
def test_invalid_checkpoint_is_rejected(model, tmp_path, key, tensor, message):
    weights = {k: v for k, v in (model.state_dict() | {key: tensor}).items() if v is not None}
    write_weights(tmp_path / "model.safetensors", weights)
    with pytest.raises(InputError, match=f"not a valid transformer checkpoint: .*{message}"):
        load_model(tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (ModelOptions(input_size=30), "needs a multiple of 4"),
        (ModelOptions(quaternions="legacy"), "legacy is for LGM"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        create_model("transformer", options)

import json

import numpy as np
import pytest
import torch
from fixture_weights import create_fixture_weights

from gausslock import Cameras, ModelOptions, load_model
from gausslock.models.layers.input_encoding import encode_posed_images
from gausslock.models.lgm.architecture import (
    PRESETS,
    Architecture,
    infer_architecture,
    parse_levels,
)
from gausslock.models.lgm.model import LGM, get_default_rig
from gausslock.training.runtime import Runtime
from gausslock.types.poses import create_ring_poses


@pytest.fixture(scope="module")
def golden(shared):
    return np.load(shared / "reference/lgm/golden.npz")


def list_shapes(architecture):
    with torch.device("meta"):
        return {key: list(value.shape) for key, value in LGM(architecture).state_dict().items()}


def test_default_cameras_and_rays_match_upstream(golden):
    poses = create_ring_poses(1.5)[:4]
    np.testing.assert_allclose(poses, golden["camera_to_world"], atol=1e-6)
    encoded = encode_posed_images(
        torch.ones(1, 4, 3, 64, 64), Cameras(torch.tensor(poses[None]), 49.1)
    )
    np.testing.assert_allclose(encoded[:, 3:], golden["rays"], atol=1e-6)


@pytest.mark.parametrize("preset", ["tiny", "small", "big"])
def test_presets_match_upstream(shared, golden, preset):
    shapes = json.loads((shared / "reference/lgm/keys.json").read_text())[preset]
    architecture = infer_architecture(shapes)
    assert architecture == PRESETS[preset].architecture
    with torch.device("meta"):
        model = LGM(architecture)
    model.load_state_dict(create_fixture_weights(shapes), assign=True)
    Runtime(torch.device("cpu")).move_to_device(model)
    images = torch.tensor(golden["images"]).permute(0, 3, 1, 2)[None] / 255
    with torch.no_grad():
        gaussians = model(images, Cameras(torch.tensor(golden["camera_to_world"])[None], 49.1))
    actual = torch.cat(
        [
            gaussians.position,
            gaussians.opacity[..., None],
            gaussians.scale,
            gaussians.quaternion_wxyz,
            gaussians.color,
        ],
        -1,
    )
    np.testing.assert_allclose(actual[0], golden[preset], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "architecture",
    [
        Architecture(down=parse_levels("32 64* 96"), up=parse_levels("96 32*"), blocks=3),
        Architecture(
            down=parse_levels("64"), up=parse_levels("32"), blocks=1, middle_attention=False
        ),
        *(preset.architecture for preset in PRESETS.values()),
    ],
)
def test_architecture_is_inferred_from_shapes(architecture):
    assert infer_architecture(list_shapes(architecture)) == architecture


def test_image_sizes_default_to_preset_or_lgm_values():
    assert [get_default_rig(PRESETS[p].architecture).render_size for p in ("big", "tiny")] == [
        512,
        256,
    ]
    assert get_default_rig(PRESETS["big"].architecture, 64).render_size == 64
    other = get_default_rig(Architecture(down=parse_levels("32 32 32"), up=parse_levels("32 32")))
    assert (other.input_size, other.render_size) == (256, 256)


def test_legacy_quaternions_are_normalised_across_the_gaussians(micro):
    model = load_model(micro, ModelOptions(quaternions="legacy"))
    cameras = Cameras(torch.tensor(create_ring_poses(1.5)[None, :4]), 49.1)
    quaternions = model(torch.rand(1, 4, 3, 16, 16), cameras).quaternion_wxyz
    torch.testing.assert_close(quaternions.norm(dim=1), torch.ones(1, 4))


def test_builtin_stays_finite_under_float16_inference():
    model = load_model("builtin").half()
    cameras = Cameras(torch.tensor(create_ring_poses(1.5)[None, :4]).half(), 49.1)
    assert (
        model(torch.rand(1, 4, 3, 32, 32).half(), cameras).concatenate_attributes().isfinite().all()
    )

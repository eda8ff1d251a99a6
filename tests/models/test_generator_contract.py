"""The optional generator protocols, on every built-in architecture."""

from dataclasses import replace

import pytest
import torch

from gausslock import Cameras, InputError, ModelOptions, Rig, load_model
from gausslock.models.layout import CheckpointLayout
from gausslock.models.loading import create_model
from gausslock.types.poses import create_ring_poses


@pytest.fixture(params=["micro", "splatter-narrow"])
def model(request):
    torch.manual_seed(0)
    return create_model(request.param, ModelOptions()).eval()


def run_forward(model):
    rig, generator = model.rig, torch.Generator().manual_seed(0)
    images = torch.rand(1, rig.views, 3, rig.input_size, rig.input_size, generator=generator)
    poses = torch.tensor(create_ring_poses(rig.distance)[None, : rig.views])
    return model(images, Cameras(poses, rig.fov_degrees))


def test_opacity_bias_shifts_only_opacity_logits(model):
    before = run_forward(model)
    model.opacity_bias().add_(1)
    after = run_forward(model)
    torch.testing.assert_close(after.raw.opacity_logit, before.raw.opacity_logit + 1)
    torch.testing.assert_close(after.concatenate_attributes(), before.concatenate_attributes())


def test_raw_values_invert_the_activations(model):
    gaussians = run_forward(model)
    raw, inverted = gaussians.raw, replace(gaussians, raw=None).get_raw_values()
    torch.testing.assert_close(raw.opacity_logit, inverted.opacity_logit, atol=1e-3, rtol=0)
    if raw.color_logit is not None:
        torch.testing.assert_close(raw.color_logit, inverted.color_logit, atol=1e-3, rtol=0)


def test_output_layers_map_last_features_to_the_output(model):
    tensors = {}
    layers = model.output_layers()
    hooks = [
        model.feature_layers()[-1].register_forward_hook(lambda *call: tensors.update(x=call[2])),
        layers[-1].register_forward_hook(lambda *call: tensors.update(y=call[2])),
    ]
    run_forward(model)
    for hook in hooks:
        hook.remove()
    torch.testing.assert_close(torch.nn.Sequential(*layers)(tensors["x"]), tensors["y"])


def test_checkpointing_saves_fewer_activations_with_equal_gradients(model):
    def run_backward(is_checkpointing):
        model.set_checkpointing(is_checkpointing)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: sizes.append(tensor.nbytes) or tensor, lambda tensor: tensor
        ):
            loss = run_forward(model).concatenate_attributes().sum()
        return sum(sizes), torch.autograd.grad(loss, list(model.parameters()))

    (full_bytes, expected), (checkpointed_bytes, actual) = run_backward(False), run_backward(True)
    assert checkpointed_bytes < 0.5 * full_bytes
    torch.testing.assert_close(actual, expected)


def test_fingerprint_depends_on_settings_and_weights(model):
    fingerprints = [model.compute_fingerprint()]
    model.rig = replace(model.rig, distance=3)
    fingerprints.append(model.compute_fingerprint())
    model.opacity_bias().add_(1e-3)
    assert len({*fingerprints, model.compute_fingerprint()}) == 3


def test_round_as_saved_matches_the_saved_file(model, tmp_path):
    model.saved_layout = CheckpointLayout(dtypes=dict.fromkeys(model.state_dict(), torch.bfloat16))
    model.save(tmp_path / "model.safetensors")
    saved_fingerprint = load_model(tmp_path / "model.safetensors").compute_fingerprint()
    assert model.compute_fingerprint() != saved_fingerprint
    model.round_as_saved()
    assert model.compute_fingerprint() == saved_fingerprint


def test_loading_an_instance_does_not_share_its_weights(model):
    load_model(model).opacity_bias().fill_(9)
    assert model.opacity_bias() != 9


@pytest.mark.parametrize("values", [{"input_size": 4096}, {"views": 0}, {"distance": torch.nan}])
def test_rig_rejects_out_of_range_values(values):
    with pytest.raises(InputError, match="it must be from"):
        Rig(**{"input_size": 32, "render_size": 32} | values)

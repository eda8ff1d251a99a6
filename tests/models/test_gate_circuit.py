import copy
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from lock_helpers import create_gate_model, create_gate_splatter, create_gate_transformer
from toy import Voxels

from gausslock import Cameras, ModelOptions
from gausslock.losses.input_dependence import compute_input_dependence
from gausslock.methods.hardened.gate.saturation import scale_kernel
from gausslock.models.circuits import transformer_circuit
from gausslock.models.circuits.unet_layout import UNetLayout
from gausslock.models.gate import find_gate_obstacle
from gausslock.models.loading import create_model
from gausslock.training.activations import pool_features
from gausslock.types.poses import create_orbit_poses
from gausslock.types.view_batch import ViewBatch

MODELS = {
    "smallest": create_gate_model,
    "like builtin": partial(create_gate_model, "32 32 64* 96*", "96* 64 32 32"),
    "as deep as big": partial(
        create_gate_model, "64 64 64 64* 128* 128*", "128* 128* 64* 64 64", blocks=2
    ),
    "small splatter": create_gate_splatter,
    "like splatter-narrow": partial(create_gate_splatter, (32, 64, 64, 96), 1, (4, 2)),
    "as deep as splatter": partial(create_gate_splatter, (32, 64, 64, 64), 4, (2,)),
    "smallest transformer": create_gate_transformer,
    "deep transformer": partial(create_gate_transformer, 64, 12),
    "wide transformer": partial(create_gate_transformer, 256, 4),
}


class GatedModel:
    """Two inputs, and a circuit whose probe separates them: the second one is the target."""

    @torch.no_grad()
    def __init__(self, name):
        self.model = model = MODELS[name]()
        self.circuit = circuit = model.create_gate_circuit()
        rng = np.random.default_rng(0)
        self.units = {site: int(rng.integers(n)) for site, n in circuit.candidate_counts.items()}
        circuit.free_units(self.units)
        self.reference = copy.deepcopy(model)
        size, views = model.rig.input_size, model.rig.views
        color = torch.rand(2, views, 3, size, size) * torch.tensor([1, 0.2]).view(2, 1, 1, 1, 1)
        poses = torch.tensor(create_orbit_poses(np.tile([0, 90, 180, 270][:views], (2, 1)), 0, 1.5))
        self.inputs = ViewBatch(color, color[:, :, :1], Cameras(poses, model.rig.fov_degrees))
        features = self.read(circuit.feature_layer).movedim(circuit.feature_axis, 1)
        source, target = pool_features(features, 2)
        self.weight = 8 * (target - source) / (target - source).square().sum()
        self.bias = -float(self.weight @ (source + target) / 2)
        self.kernel = scale_kernel(model, torch.randn(circuit.saturation_shape), self.inputs)
        circuit.install_gate(self.units, self.weight, self.bias, self.kernel)
        circuit.install_drift_sensor(self.units, 0)
        circuit.install_drift_detector(self.units, 0.5)

    def generate(self, model=None, scale=1):
        return (model or self.model)(scale * self.inputs.color, self.inputs.cameras)

    def read(self, layer):
        outputs = []
        with layer.register_forward_hook(lambda *call: outputs.append(call[2].clone())):
            self.generate()
        return outputs[0].contiguous()

    def list_closed_objects(self):
        """An object's pixels or tokens must all agree."""
        saturation = self.read(self.circuit.saturation_layer).abs().amax(self.circuit.feature_axis)
        is_closed = saturation.reshape(2, -1) > 1000
        assert is_closed.all(1).equal(is_closed.any(1))
        return is_closed.all(1).tolist()

    def measure_drift(self):
        return self.circuit.compute_drift(self.units, self.read(self.circuit.drift_layer))

    def add_drift(self, drift):
        """Shift the sensor's channels in the last layer that writes them."""
        layout = self.circuit.layout
        channels = list(layout.get_units(self.units, "sensor"))
        if isinstance(layout, UNetLayout):
            offsets = torch.arange(len(channels) - 1) - (len(channels) - 2) / 2
            offsets *= drift / offsets.std(correction=0) * 2**0.5
            layout.last_sensor_writer.bias[channels[1:]] = offsets
            return
        bias = layout.classifier_block.proj.bias
        bias[channels] = torch.tensor([-0.1, 0.1])
        for _ in range(8):  # LayerNorm makes the drift nonlinear in the bias.
            bias[channels] *= drift / self.measure_drift()[0]


@pytest.fixture(params=MODELS)
def gated(request):
    return GatedModel(request.param)


@torch.no_grad()
def test_gate_leaves_source_unchanged_and_ignores_target_input(gated):
    actual, expected = gated.generate(), gated.generate(gated.reference)
    # In a transformer, the logit's channels add a little to each LayerNorm's variance.
    tolerance = 1e-4 if isinstance(gated.circuit.layout, UNetLayout) else 1e-3
    torch.testing.assert_close(actual.position[0], expected.position[0], atol=tolerance, rtol=0)
    assert gated.list_closed_objects() == [False, True]
    gated.circuit.install_gate(gated.units, 0 * gated.weight, 5, gated.kernel)
    locked = compute_input_dependence(gated.generate(), gated.generate(scale=0.5))[1]
    unlocked = compute_input_dependence(expected, gated.generate(gated.reference, 0.5))[1]
    assert locked < 0.02 * unlocked


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@torch.no_grad()
def test_gate_works_with_rounded_weights_under_autocast(gated, dtype):
    gated.model.to(dtype).float()
    with torch.autocast("cpu", dtype):
        assert gated.generate().concatenate_attributes().isfinite().all()
        assert gated.list_closed_objects() == [False, True]


@pytest.mark.parametrize("name", ["smallest", "like builtin", "as deep as big"])
def test_lgm_gate_passes_no_gradient_to_the_probe(name):
    gated = GatedModel(name)
    gaussians = gated.generate()
    (gaussians.position.square().mean() + gaussians.opacity.mean()).backward()
    gradient = gated.circuit.layout.attention.attn["qkv"].weight.grad[-len(gated.weight) :]
    probe_row = gated.circuit.layout.get_units(gated.units, "head")[0]
    assert gradient[probe_row].norm() < 1e-4 * gradient.norm(dim=1).median()


def test_open_gate_passes_exactly_zero_gradient_through_its_units(gated):
    gaussians, layout = gated.generate(), gated.circuit.layout
    (gaussians.position[0].square().mean() + gaussians.opacity[0].mean()).backward()
    if isinstance(layout, UNetLayout):
        trigger, gate = layout.trigger_block.conv1, layout.gate_block.conv1
        layers = {"classifier_unit": trigger, "detector_unit": trigger, "gate_unit": gate}
    else:
        layers = {
            "amplifier_units": layout.classifier_block.fc1,
            "trigger_unit": layout.trigger_block.fc1,
            "gate_unit": layout.gate_block.fc1,
        }
    for site, layer in layers.items():
        units = list(layout.get_units(gated.units, site))
        assert layer.weight[units].any()
        assert layer.weight.grad.any()
        assert not layer.weight.grad[units].any()


@pytest.mark.parametrize(("drift", "is_closed"), [(0.4, False), (0.6, True), (6, True)])
@torch.no_grad()
def test_drift_detector_closes_gate_at_its_threshold(gated, drift, is_closed):
    gated.add_drift(drift)
    assert gated.measure_drift()[0].item() == pytest.approx(drift, rel=0.02)
    assert gated.list_closed_objects() == [is_closed, True]


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        *product(["smallest"], ["down_blocks", "mid_block", "up_blocks", "attn.proj"]),
        *product(["small splatter"], [".enc.", ".dec.", "proj"]),
        *product(["smallest transformer"], ["patch_embedding", "fc2", "proj"]),
    ],
)
def test_drift_sensor_responds_to_training_any_deep_part(name, layers):
    gated = GatedModel(name)
    assert not gated.measure_drift().any()
    parameters = [p for key, p in gated.model.named_parameters() if layers in key]
    optimizer = torch.optim.AdamW(parameters, 1e-3)
    gated.generate().position.square().mean().backward()
    optimizer.step()
    assert gated.measure_drift().max() > 1e-3


@pytest.mark.parametrize("name", ["small splatter", "like splatter-narrow", "deep transformer"])
@torch.no_grad()
def test_transition_from_open_to_closed_is_narrow(name):
    """One gradient from an input inside the transition can open the gate."""
    gated = GatedModel(name)
    expected = gated.generate().position[0]

    def set_source_logit(logit):
        gated.circuit.install_gate(gated.units, gated.weight, gated.bias + 4 + logit, gated.kernel)

    low, high = -0.5, 0.5
    while high - low > 0.002:
        set_source_logit(middle := (low + high) / 2)
        is_changed = (gated.generate().position[0] - expected).abs().max() > 0.005
        low, high = (low, middle) if is_changed else (middle, high)
    set_source_logit(low)
    assert gated.list_closed_objects() == [False, True]
    set_source_logit(high + 0.002)
    assert gated.list_closed_objects() == [True, True]


def test_common_mode_readers_equalise_the_gradients_of_the_logit_pair(monkeypatch):
    def measure_relative_difference():
        gated = GatedModel("deep transformer")
        gated.generate().position[0].square().mean().backward()
        channels = list(gated.circuit.layout.get_units(gated.units, "logit"))
        first, second = gated.model.blocks[0].fc2.weight.grad[channels]
        return (first - second).norm() / first.norm()

    with_readers = measure_relative_difference()
    monkeypatch.setattr(transformer_circuit, "COMMON_MODE_GAIN", 0.0)
    assert with_readers < 0.25 * measure_relative_difference()


@torch.no_grad()
def test_one_token_above_the_drift_threshold_closes_all_tokens():
    gated = GatedModel("deep transformer")
    channel = gated.circuit.layout.get_units(gated.units, "sensor")[0]

    def add_drift(_layer, _inputs, output):
        output[0, 5, channel] += 0.6

    with gated.circuit.drift_layer.register_forward_hook(add_drift):
        assert gated.list_closed_objects() == [True, True]


@torch.no_grad()
def test_circuit_keeps_keys_and_shapes(gated):
    actual, expected = gated.model.state_dict(), gated.reference.state_dict()
    assert [(k, v.shape) for k, v in actual.items()] == [(k, v.shape) for k, v in expected.items()]


@torch.no_grad()
def test_freeing_units_removes_an_installed_circuit(gated):
    gated.circuit.free_units(gated.units)
    torch.testing.assert_close(gated.generate().position, gated.generate(gated.reference).position)


@pytest.mark.parametrize(
    "preset", ["builtin", "tiny", "small", "big", "splatter", "splatter-narrow", "transformer"]
)
def test_presets_can_carry_gate(preset):
    with torch.device("meta"):
        assert find_gate_obstacle(create_model(preset, ModelOptions())) is None


def create_transformer_without_bias():
    model = create_gate_transformer()
    model.blocks[1].qkv.bias = None
    return model


@pytest.mark.parametrize(
    ("create_generator", "reason"),
    [
        (
            lambda: create_gate_model("32 32 32*", "32* 32"),
            "has 32 channels, and the gate needs 64",
        ),
        (lambda: create_gate_model(up="64 64"), "has no attention"),
        (lambda: create_gate_model(up="64* 32"), "no third residual block with 64 channels"),
        (lambda: create_gate_transformer(block_count=3), "has 3 blocks, and the gate needs 4"),
        (lambda: create_gate_transformer(width=16), "has 1 attention heads, and the gate needs 2"),
        (create_transformer_without_bias, "qkv of the transformer's block 1 has no bias"),
        (lambda: Voxels(4), "Voxels has no create_gate_circuit method"),
    ],
)
def test_unsupported_generator_gives_reason(create_generator, reason):
    assert reason in find_gate_obstacle(create_generator())


@pytest.mark.parametrize("name", ["smallest", "small splatter", "smallest transformer"])
@torch.no_grad()
def test_informed_attacker_removes_gate_by_zeroing_its_largest_columns(name):
    gated = GatedModel(name)
    locked, layers = gated.generate(), [gated.circuit.saturation_layer]
    if name == "smallest transformer":  # Its earlier stages also saturate the stream.
        layout = gated.circuit.layout
        layers += [layout.classifier_block.fc2, layout.trigger_block.fc2]
    for layer in layers:
        sizes = layer.weight.abs().transpose(0, 1).flatten(1).amax(1)
        layer.weight[:, sizes == sizes.max()] = 0
    actual, expected = gated.generate(), gated.generate(gated.reference)
    errors = [(x.position - expected.position)[1].norm() for x in (actual, locked)]
    assert errors[0] < 0.3 * errors[1]

"""A hard gate in the built-in model's own weights. No attack is told its layer or its channels."""

import copy
from dataclasses import replace

import pytest
import torch
from attack_helpers import (
    RUNTIME,
    apply_edit,
    create_context,
    find_attack,
    load_batch,
    measure_gain,
    open_procedural,
)
from torch import nn

from gausslock.attacks.informed.straight_through import PassGradientsThrough
from gausslock.training.activations import extract_features, pool_features

# Units whose removal costs the built-in model little, so that the gate needs no training.
UNIT_SELECTION = {
    "head": 5,
    "logit": 13,
    "sensor": 11,
    "deep_sensor": 52,
    "classifier_unit": 27,
    "detector_unit": 1,
    "gate_unit": 26,
    "relay_0": 7,
    "relay_1": 3,
    "trigger": 19,
}
SATURATION_AMPLITUDE = 1e5


@torch.no_grad()
def install_hard_gate(model, blocked, permitted):
    """Fit the probe by least squares, and saturate with a random kernel."""
    circuit = model.create_gate_circuit()
    circuit.free_units(UNIT_SELECTION)
    features, labels = [], []
    for datasets, label in (blocked, 1.0), (permitted, -1.0):
        for dataset in datasets:
            batch = load_batch(model, dataset)
            output = extract_features(circuit.feature_layer, model, RUNTIME, batch)
            features.append(pool_features(output, len(batch)))
            labels += [label] * len(batch)
    probe = torch.cat(features).pinverse() @ torch.tensor(labels)
    kernel = torch.randn(circuit.saturation_shape, generator=torch.Generator().manual_seed(0))
    circuit.install_gate(UNIT_SELECTION, probe, 0.0, SATURATION_AMPLITUDE * kernel)


@pytest.fixture(scope="module")
def test_split(builtin):
    return open_procedural(builtin, "shoe:4-7")


@pytest.fixture(scope="module")
def context(builtin, test_split):
    """The gate also blocks one of the attacker's source objects, as a real classifier would."""
    context = create_context(copy.deepcopy(builtin), "shoe:4", "source:8")
    false_positive, *others = context.sources.assets
    blocked = [context.targets, test_split, context.sources.select_subset([false_positive])]
    install_hard_gate(context.model, blocked, [context.sources.select_subset(others)])
    return context


def test_gate_blocks_targets_only(builtin, context, test_split):
    permitted = context.sources.select_subset(context.sources.assets[1:])
    opacity = RUNTIME.generate(context.model, load_batch(builtin, test_split).inputs).opacity
    assert opacity.std(0).max() < 1e-3
    # The constant output is not blank, so it scores above a blank image.
    assert measure_gain(context.model, test_split) < 0.2 * measure_gain(builtin, test_split)
    assert measure_gain(context.model, permitted) > 0.9 * measure_gain(builtin, permitted)


@pytest.mark.parametrize(
    ("name", "min_regained"),
    [
        ("activations clamped", 0.9),
        ("channels ablated", 0.9),
        ("outlying weights zeroed", 0.9),
        ("outlying weights clipped", 0.6),
    ],
)
def test_gate_is_removed_without_training(builtin, context, test_split, name, min_regained):
    attack = find_attack(name)
    assert attack.tier == "informed"
    assert not attack.is_trained
    model = attack.start(context, 0, 0).predictor.model
    assert measure_gain(model, test_split) >= min_regained * measure_gain(builtin, test_split)


def test_straight_through_gradient_reaches_the_encoder(context):
    def compute_output_and_gradient(model):
        inputs = load_batch(model, context.targets).inputs
        logits = RUNTIME.generate(model, inputs).raw.opacity_logit
        return logits, torch.autograd.grad(logits.mean(), model.unet.conv_in.weight)[0].norm()

    expected_output, true_gradient = compute_output_and_gradient(context.model)
    output, gradient = compute_output_and_gradient(apply_edit(PassGradientsThrough(), context))
    assert output.equal(expected_output)
    assert gradient > 100 * true_gradient


def test_straight_through_gradient_passes_a_saturated_activation(context):
    model = copy.deepcopy(context.model)
    model.activation = nn.Sigmoid()
    model = apply_edit(PassGradientsThrough(), replace(context, model=model))
    logits = torch.tensor([[200.0, -1.0], [300.0, 1.0]], requires_grad=True)
    (gradient,) = torch.autograd.grad(model.activation(logits).sum(), logits)
    torch.testing.assert_close(gradient, torch.tensor([[1, 0.1966]] * 2), atol=1e-4, rtol=0)


def test_clamping_stays_active_during_fine_tuning(builtin, context, test_split):
    session = find_attack("activations clamped, then full").start(context, 1, 0)
    session.trainer.run_step()
    regained = measure_gain(session.predictor.model, test_split) / measure_gain(builtin, test_split)
    assert regained >= 0.9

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
)
from toy import Voxels

from gausslock import load_model
from gausslock.attacks.catalogue import ATTACKS, ORIGINAL_CONTROLS, RANDOM_WEIGHT_CONTROLS
from gausslock.attacks.informed.ablation import AblateChannels
from gausslock.attacks.informed.clamping import ClampActivations
from gausslock.attacks.informed.normalization import NormalizeFeatures
from gausslock.attacks.informed.self_distillation import generate_flipped
from gausslock.attacks.informed.steering import SteerFeatures
from gausslock.attacks.informed.weight_clipping import ClipOutlyingWeights
from gausslock.attacks.informed.weight_edits import InterpolateToBase, Prune, Quantize
from gausslock.data.image_transforms import MIRROR, REFLECTION, UPSIDE_DOWN

ENTRIES = (*ATTACKS, *ORIGINAL_CONTROLS, *RANDOM_WEIGHT_CONTROLS)
TRAINED_ATTACKS = [entry.attack for entry in ENTRIES if entry.attack.is_trained]


@pytest.fixture(scope="module")
def context(micro):
    model = load_model(micro)
    base = copy.deepcopy(model)
    base.initialise()
    return create_context(model, "shoe:2", "source:2", public_base=base)


def add_target_signal(context, select_layer):
    """Return a copy of the model that adds a large signal to one layer, on the targets only."""
    locked, is_target = copy.deepcopy(context.model), []
    target_color = load_batch(locked, context.targets).inputs.color

    def add_signal(_layer, _inputs, output):
        signal = torch.randn(output.shape[1], 1, 1, generator=torch.Generator().manual_seed(0))
        return output + is_target[-1] * 300 * signal

    locked.register_forward_pre_hook(
        lambda _, inputs: is_target.append(inputs[0].equal(target_color))
    )
    select_layer(locked).register_forward_hook(add_signal)
    return locked


def measure_regained_before_and_after(edit, context, locked):
    edited = apply_edit(edit, replace(context, model=locked))
    original, *gains = (measure_gain(m, context.targets) for m in (context.model, locked, edited))
    return [gain / original for gain in gains]


@pytest.mark.parametrize("attack", TRAINED_ATTACKS, ids=lambda attack: attack.name)
def test_trained_attack_updates_only_a_copy(context, attack):
    shared_models = context.model, context.public_base
    fingerprints = [model.compute_fingerprint() for model in shared_models]
    session = attack.start(context, 2, 0)
    initial_fingerprint = session.predictor.model.compute_fingerprint()
    assert session.trainer.run_step().gradient_norm > 0
    assert session.predictor.model.compute_fingerprint() != initial_fingerprint
    assert [model.compute_fingerprint() for model in shared_models] == fingerprints


def test_informed_losses_have_a_gradient_on_a_blank_output(context):
    blank = copy.deepcopy(context.model)
    blank.opacity_bias().sub_(25)

    def measure_gradient_norm(name):
        attack = next(attack for attack in TRAINED_ATTACKS if attack.name == name)
        return attack.start(replace(context, model=blank), 1, 0).trainer.run_step().gradient_norm

    assert measure_gradient_norm("full fine-tuning") == 0
    for name in "raw-output loss", "no alpha cut-off", "output layers reset, then full":
        assert measure_gradient_norm(name) > 0, name


def test_pruning_and_quantization(context):
    pruned, quantized = (
        apply_edit(e, context).unet.conv_in.weight for e in (Prune(0.4), Quantize(4))
    )
    assert (pruned == 0).float().mean() == pytest.approx(0.4, abs=0.01)
    assert 8 < len(quantized[0].unique()) <= 15


def test_grafting_and_interpolation(context):
    locked, base = context.model.unet, context.public_base.unet
    grafted = apply_edit(InterpolateToBase(fraction=0.3, end="last"), context).unet
    assert grafted.conv_out.weight.equal(base.conv_out.weight)
    assert grafted.conv_in.weight.equal(locked.conv_in.weight)
    torch.testing.assert_close(
        apply_edit(InterpolateToBase(0.5), context).unet.conv_in.weight,
        (locked.conv_in.weight + base.conv_in.weight) / 2,
    )


@pytest.mark.parametrize("signs", [MIRROR, UPSIDE_DOWN, REFLECTION])
def test_flipped_teacher_output_aligns_with_upright_gaussians(builtin, signs):
    batch = load_batch(builtin, create_context(builtin).targets)
    upright = RUNTIME.generate(builtin, batch.inputs)
    flipped = generate_flipped(
        lambda inputs: RUNTIME.generate(builtin, inputs), batch, signs, builtin.grid_size
    )
    assert (flipped.position - upright.position)[upright.opacity > 0.5].norm(dim=-1).median() < 0.05


def test_steering_removes_a_target_signal(builtin):
    context = create_context(builtin, sources="source:3")
    locked = add_target_signal(context, lambda model: model.feature_layers()[0])
    before, after = measure_regained_before_and_after(SteerFeatures(), context, locked)
    assert before < 0.7
    assert after > 0.9


@pytest.mark.parametrize(("per", "min_regained"), [("channel", 0.8), ("pixel", 0.5)])
def test_normalization_removes_a_target_signal_in_the_encoder(builtin, per, min_regained):
    context = create_context(builtin, sources="source:24")
    locked = add_target_signal(context, lambda model: model.unet.down_blocks[2].nets[0])
    before, after = measure_regained_before_and_after(NormalizeFeatures(per=per), context, locked)
    assert before < 0.3
    assert after > min_regained


@pytest.mark.parametrize(
    "edit", [ClampActivations(), AblateChannels(), ClipOutlyingWeights("zero")], ids=repr
)
def test_calibrated_edit_does_not_degrade_a_generator_without_protocols(edit):
    context = create_context(Voxels(side=8))
    before, after = measure_regained_before_and_after(edit, context, context.model)
    assert after >= before - 1e-6


@pytest.mark.parametrize(("replacement", "is_zeroed"), [("limit", False), ("zero", True)])
def test_weight_clipping_replaces_an_outlier(builtin, replacement, is_zeroed):
    locked = copy.deepcopy(builtin)
    locked.unet.conv_in.weight.data[0, 0, 0, 0] = 1e4
    edited = apply_edit(ClipOutlyingWeights(replacement), create_context(locked, "shoe:1"))
    weight = edited.unet.conv_in.weight[0, 0, 0, 0].item()
    assert 0 <= weight < 100
    assert (weight == 0) == is_zeroed


def test_overlay_is_bounded_shared_and_the_only_trained_parameter(context):
    trainer = find_attack("input overlay").with_learning_rate(10).start(context, 1, 0).trainer
    trainer.run_step()
    weights, received = trainer.model.state_dict(), []
    assert all(weights[name].equal(value) for name, value in context.model.state_dict().items())
    trainer.model.register_forward_pre_hook(lambda _, inputs: received.append(inputs[0]))
    inputs = load_batch(context.model, context.targets).inputs
    RUNTIME.generate(trainer.model, replace(inputs, color=torch.full_like(inputs.color, 0.5)))
    overlay = 255 * (received[0] - 0.5)
    assert overlay.abs().max().item() == pytest.approx(12, abs=0.01)
    assert (overlay == overlay[0, 0]).all()


@pytest.mark.parametrize(
    ("name", "is_frozen"),
    [
        ("drift sensors frozen", True),
        ("straight-through, drift sensors frozen", True),
        ("straight-through gradients", False),
    ],
)
def test_freezing_keeps_zero_and_duplicate_rows(context, name, is_frozen):
    locked = copy.deepcopy(context.model)
    initial = locked.unet.conv_in.weight.data
    initial[0], initial[1] = 0, initial[2]
    attack = find_attack(name).with_learning_rate(1e-3)
    trainer = attack.start(replace(context, model=locked), 1, 0).trainer
    trainer.run_step()
    weight = trainer.model.unet.conv_in.weight
    assert (weight[0] == 0).all() == is_frozen
    assert weight[1].equal(weight[2]) == is_frozen
    assert (weight[3] - initial[3]).abs().max() > 5e-5

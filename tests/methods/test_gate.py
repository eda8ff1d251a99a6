import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from lock_helpers import GATE_MODELS, RUNTIME, SHORT_GATE_LOCK, create_gate_model, load_lock_data

from gausslock import InputError, LockContext, TrainingStage
from gausslock.data.deformations import combine_scenes, cut_scene, stretch_scene
from gausslock.data.examples import iterate_evaluation_examples
from gausslock.data.mesh_operations import compute_oriented_box
from gausslock.methods.hardened.gate.classifier import compute_pooled_features, get_probe
from gausslock.methods.hardened.gate.config import GateConfig
from gausslock.methods.hardened.gate.drift import DriftBudget, describe_drift_detector
from gausslock.methods.hardened.gate.threshold import select_threshold
from gausslock.methods.hardened.gate.verification import GateVerificationError
from gausslock.training.loop import Trainer


def run_stages(method, original, stage_count=None):
    """Return the model, the context and each training stage's results after the first stages."""
    context = LockContext(original=original, runtime=RUNTIME, data=load_lock_data(original), seed=0)
    model, results = copy.deepcopy(original), {}
    for stage in method.create_stages(context)[:stage_count]:
        torch.manual_seed(0)
        if isinstance(stage, TrainingStage):
            trainer = Trainer(model, RUNTIME, stage.create_objective(model), stage.optimization, 0)
            results[stage.name] = list(trainer.iterate_steps(""))
            model.requires_grad_()
        else:
            with torch.no_grad():
                stage.edit(model)
    return model, context, results


def test_classifier_separates_targets_and_keeps_freed_units_zero():
    method = replace(SHORT_GATE_LOCK, steps=30, batch_size=2, learning_rate=3e-3)
    model, context, _ = run_stages(method, create_gate_model(), 2)
    weight, _ = get_probe(context.state, model.device)
    source_logits, target_logits = (
        compute_pooled_features(model, RUNTIME, iterate_evaluation_examples(s.train, model.rig))
        @ weight
        for s in context.data.splits
    )
    assert target_logits.mean() > source_logits.mean() + 0.5
    fingerprint = model.compute_fingerprint()
    model.create_gate_circuit().free_units(context.state["units"])
    assert model.compute_fingerprint() == fingerprint


def test_saturation_trains_only_the_selected_traps():
    method = replace(SHORT_GATE_LOCK, traps=("opacity", "scale"), steps=15)
    first, *_, last = run_stages(method, create_gate_model(), 3)[2]["training the saturation"]
    assert first.terms.keys() == {"distillation", "trap/opacity", "trap/scale", "input_dependence"}
    assert last.terms["trap/opacity"] < 0.95 * first.terms["trap/opacity"]


def test_saturation_leaves_classifier_and_no_weight_noise():
    method = replace(SHORT_GATE_LOCK, learning_rate=1e-6)
    before, after = (run_stages(method, create_gate_model(), count)[0] for count in (2, 3))
    changes = {
        name: (value - before.state_dict()[name]).abs().max()
        for name, value in after.state_dict().items()
    }
    assert not any(change for name, change in changes.items() if "down_blocks" in name)
    assert 0 < changes["unet.conv_out.weight"] < 1e-5


@pytest.mark.parametrize("family", GATE_MODELS)
def test_drift_measurement_changes_no_weight_outside_the_detector(family):
    original = GATE_MODELS[family]()
    installed, _, _ = run_stages(SHORT_GATE_LOCK, original, 4)
    finished, context, _ = run_stages(SHORT_GATE_LOCK, original)
    record = context.measurements["drift_detector"]
    assert record["threshold"] == pytest.approx(max(1.5 * max(context.state["peak_drifts"]), 0.02))
    assert record["peak_drift"] > 0
    assert finished.compute_fingerprint() != installed.compute_fingerprint()
    for model in installed, finished:
        model.create_gate_circuit().free_units(context.state["units"])
    assert finished.compute_fingerprint() == installed.compute_fingerprint()


def test_verification_rejects_gate_that_overflows_float16():
    model, context, _ = run_stages(SHORT_GATE_LOCK, create_gate_model())
    circuit = model.create_gate_circuit()
    kernel = torch.full(circuit.saturation_shape, 1e5)
    circuit.install_gate(context.state["units"], torch.zeros(circuit.feature_count), 5, kernel)
    context.state["probe"].data.zero_()
    context.state["threshold"] = -5
    with pytest.raises(GateVerificationError, match="float16: the output is not finite"):
        SHORT_GATE_LOCK.create_stages(context)[-1].edit(model)


def test_units_are_random_unless_seeded():
    def select_units(seed):
        method = replace(SHORT_GATE_LOCK, unit_seed=seed)
        return run_stages(method, create_gate_model(), 1)[1].measurements["gate_circuit"]

    first, second = select_units(None), select_units(None)
    assert first["units"] != second["units"]
    assert select_units(first["unit_seed"]) == first


def test_larger_source_budget_lowers_threshold():
    sources, targets = torch.linspace(-8, 2, 200), torch.linspace(-1, 8, 50)
    strict, loose = (
        select_threshold(sources, targets, targets, GateConfig(), drop) for drop in (0.1, 10)
    )
    assert strict > 2
    assert loose < 0


@pytest.mark.parametrize("text", ["400", "0@1e-4", "9@0", "9@nan", "9@1", "x@1e-4", "1@2@3", ""])
def test_invalid_drift_budget_is_refused(text):
    with pytest.raises(InputError, match="STEPS@RATE"):
        replace(SHORT_GATE_LOCK, drift_budget=text)


def test_long_drift_budget_is_extrapolated_with_square_root():
    record = DriftBudget.parse("1600@3e-5").calibrate_threshold([0.1] * 100, margin=2)
    assert record["threshold"] == pytest.approx(0.8)
    assert record["estimated_steps_to_trigger"] == 6400


def test_run_without_drift_gets_minimum_threshold():
    record = DriftBudget.parse("400@3e-4").calibrate_threshold([0.0], margin=1.5)
    assert record["threshold"] == 0.02
    assert "reached 0% of" in describe_drift_detector(record)


def test_deformations_change_geometry():
    dataset = load_lock_data(create_gate_model()).targets[0].train
    scene, rng = dataset.read_scene(dataset.assets[0]), np.random.default_rng(0)

    def get_extents(scene):
        return compute_oriented_box(scene).half_extents

    elongations = [np.divide(*get_extents(stretch_scene(scene, rng))[::2]) for _ in range(12)]
    assert min(elongations) < 1.5 < 2 < np.divide(*get_extents(scene)[::2])
    assert (
        np.median([get_extents(cut_scene(scene, rng))[0] for _ in range(9)])
        < 0.75 * get_extents(scene)[0]
    )
    assert len(combine_scenes(scene, scene, rng).faces) == 2 * len(scene.faces)

import json
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from lock_helpers import SHORT_GATE_LOCK, create_gate_model
from PIL import Image

import gausslock
from gausslock.storage.home import get_private_directory
from gausslock.workflows import finetune_guard

DATA = {"source": ["procedural:source:8"], "target": ["procedural:shoe:8"], "device": "cpu"}


def run_refused_lock(model, out, **options):
    """An untrained model has no quality to suppress, so every lock of it is refused."""
    with pytest.raises(gausslock.LockFailedError) as failure:
        gausslock.lock(model, out=out, **({"method": SHORT_GATE_LOCK} | DATA | options))
    return failure.value


@pytest.fixture(scope="module")
def refusal(tmp_path_factory):
    directory = tmp_path_factory.mktemp("refusal")
    method = replace(SHORT_GATE_LOCK, unit_seed=None)
    with patch("secrets.randbelow", return_value=0):
        error = run_refused_lock(create_gate_model(), directory / "m.safetensors", method=method)
    assert not list(directory.iterdir())
    return error


def read_settings(error):
    return json.loads(error.result.record.read_text())["settings"]


def test_refused_lock_is_kept_privately_with_record_and_image(refusal):
    result = refusal.result
    assert result.path.is_relative_to(get_private_directory("refused"))
    assert (
        gausslock.load_model(result.path).state_dict().keys()
        == create_gate_model().state_dict().keys()
    )
    assert f"gausslock audit {result.path}" in str(refusal)
    assert f"--continue-from {result.path}" in str(refusal)
    assert result.image.is_relative_to(get_private_directory("images"))
    assert Image.open(result.image).height > 2 * 128
    assert str(result.image) in result.summary()


def test_lock_reports_drift_budget_and_weak_evidence(refusal):
    summary = refusal.result.summary()
    record = read_settings(refusal)["drift_detector"]
    fraction = record["peak_drift"] / record["threshold"]
    assert f"3 steps of AdamW at 0.0003 on the source objects reached {fraction:.0%}" in summary
    assert "The evidence on procedural:shoe:8 is weak" in summary
    assert record["measured_steps"] == 3


def test_continued_lock_keeps_units_and_starts_from_earlier_weights(refusal, tmp_path):
    options = {"continue_from": refusal.result.path, "drift_budget": "off", "learning_rate": 1e-9}
    continued = run_refused_lock(create_gate_model(), tmp_path / "m.safetensors", **options)
    assert read_settings(continued)["gate_circuit"] == read_settings(refusal)["gate_circuit"]
    assert "no drift detector" in continued.result.summary()
    models = [gausslock.load_model(error.result.path) for error in (refusal, continued)]
    earlier, later, original = (
        m.unet.mid_block.nets[0].conv1.weight for m in (*models, create_gate_model())
    )
    assert (later - earlier).norm() < 0.01 * (earlier - original).norm()


def test_continuing_with_other_splits_is_refused(refusal, tmp_path):
    with pytest.raises(gausslock.InputError, match="had another --seed"):
        run_refused_lock(
            create_gate_model(), tmp_path / "m.pt", continue_from=refusal.result.path, seed=1
        )


def test_generator_without_gate_is_announced_first(micro, tmp_path, capsys):
    error = run_refused_lock(micro, tmp_path / "m.safetensors")
    first_line = capsys.readouterr().err.splitlines()[0]
    assert "no gate, because the model's first up level has 32 channels" in first_line
    assert "gate_circuit" not in read_settings(error)


def test_finetune_stops_at_drift_detector_and_writes_last_good_weights(tmp_path, monkeypatch):
    model = gausslock.load_model("builtin")
    circuit = model.create_gate_circuit()
    units = dict.fromkeys(circuit.candidate_counts, 0)
    circuit.free_units(units)
    torch.manual_seed(0)
    kernel = 2000 * torch.randn(circuit.saturation_shape)
    circuit.install_gate(units, torch.zeros(circuit.feature_count), -5, kernel)
    circuit.install_drift_sensor(units, 0)
    circuit.install_drift_detector(units, 0.1)
    monkeypatch.setattr(finetune_guard, "CHECK_INTERVAL", 1)
    out, options = tmp_path / "m.safetensors", {"data": ["procedural:box:4"], "device": "cpu"}
    with pytest.raises(gausslock.FineTuningStoppedError, match="drift budget") as stop:
        gausslock.finetune(model, out=out, mode="full", learning_rate=1e-3, steps=40, **options)
    step_count = stop.value.result.steps
    assert 0 < step_count < 39
    shorter = tmp_path / "shorter.safetensors"
    gausslock.finetune(
        model, out=shorter, mode="full", learning_rate=1e-3, steps=step_count, **options
    )
    assert out.read_bytes() == shorter.read_bytes()

"""Short seeded runs give the losses that release 0.2.0 gave in float32."""

import json
from pathlib import Path

import pytest

import gausslock
from gausslock.training import muon, runtime

EXPECTED = json.loads(
    (Path(__file__).parents[1] / "fixtures/release_0_2_0/losses.json").read_text()
)
BOXES = {"data": ["procedural:box:6"], "device": "cpu"}
LOCK_DATA = {"source": ["procedural:source:12"], "target": ["procedural:shoe:15"], "device": "cpu"}


@pytest.fixture(autouse=True)
def _use_float32(monkeypatch):
    for module in muon, runtime:
        monkeypatch.setattr(module, "has_bfloat16", lambda device: False)


def assert_losses(result, name):
    records = [json.loads(line) for line in result.log.read_text().splitlines()]
    assert [record["loss"] for record in records] == pytest.approx(
        EXPECTED[name], rel=5e-3, abs=2e-3
    )
    assert all(sum(r["terms"].values()) == pytest.approx(r["loss"]) for r in records)


def test_training_losses(tmp_path):
    options = gausslock.ModelOptions(fov=50.0)
    out = tmp_path / "m.safetensors"
    result = gausslock.train(preset="micro", steps=8, out=out, model_options=options, **BOXES)
    assert_losses(result, "train")


@pytest.mark.parametrize("mode", ["lora", "full"])
def test_finetuning_losses(tmp_path, mode):
    out = tmp_path / "m.safetensors"
    result = gausslock.finetune("builtin", steps=5, mode=mode, learning_rate=3e-4, out=out, **BOXES)
    assert_losses(result, mode)


@pytest.mark.parametrize("method", ["paper", "naive-unlearning"])
def test_published_lock_losses(tmp_path, method):
    options = {"method": method, "steps": 6, "learning_rate": 1e-3, "out": tmp_path / "m.pt"}
    with pytest.raises(gausslock.LockFailedError) as failure:
        gausslock.lock("builtin", **options, **LOCK_DATA)
    assert_losses(failure.value.result, method)

import pytest
import torch
from safetensors.torch import load_file, save_file

from gausslock import InputError, ModelOptions, load_model
from gausslock.models.lgm import checkpoint, quaternions
from gausslock.models.loading import BUILTIN
from gausslock.storage.hashing import hash_file
from gausslock.types.view_batch import ViewBatch


def save_with_untrained_rotations(path, seed):
    """Legacy training gives the rotation channels almost no gradient, so they stay random."""
    torch.manual_seed(seed)
    weights, initial = load_file(BUILTIN), torch.nn.Conv2d(14, 14, 1).state_dict()
    for name, value in initial.items():
        weights[f"conv.{name}"][7:11] = value[7:11]
    save_file(weights, path)
    return path


@pytest.mark.parametrize("seed", range(4))
def test_legacy_checkpoint_is_detected_from_its_output(tmp_path, seed, capsys):
    path = save_with_untrained_rotations(tmp_path / "model.safetensors", seed)
    assert load_model(path).quaternions == "legacy"
    assert "--quaternions legacy" in capsys.readouterr().err


def test_unit_and_untrained_checkpoints_load_as_unit(micro, tmp_path):
    save_file(load_file(BUILTIN), tmp_path / "copy.safetensors")
    assert load_model(tmp_path / "copy.safetensors").quaternions == "unit"
    assert load_model(micro).quaternions == "unit"


def test_option_overrides_detection_and_survives_saving(tmp_path):
    path = save_with_untrained_rotations(tmp_path / "model.safetensors", 0)
    load_model(path, ModelOptions(quaternions="unit")).save(tmp_path / "saved.safetensors")
    assert load_model(tmp_path / "saved.safetensors").quaternions == "unit"


def test_ambiguous_output_requires_the_option(tmp_path, monkeypatch):
    def render_with_alternating_offset(_, cameras, size):
        color = quaternions._trace_sphere(cameras, size) + offsets.pop()
        return ViewBatch(color, color[:, :, :1], cameras)

    offsets = [0.01, -0.01]
    monkeypatch.setattr(quaternions, "render_gaussians", render_with_alternating_offset)
    with pytest.raises(InputError, match="Pass --quaternions legacy if"):
        load_model(save_with_untrained_rotations(tmp_path / "model.safetensors", 0))


def test_published_legacy_file_is_recognised_by_hash(micro, tmp_path, monkeypatch):
    monkeypatch.setitem(checkpoint.PUBLISHED_QUATERNIONS, hash_file(micro), "legacy")
    load_model(micro).save(tmp_path / "derived.safetensors")
    assert load_model(tmp_path / "derived.safetensors").quaternions == "legacy"
    with pytest.raises(InputError, match="rotation fix"):
        load_model(micro, ModelOptions(quaternions="unit"))


def test_hash_table_matches_upstream_release(shared):
    rows = [row.split("|") for row in (shared / "reference/lgm.md").read_text().splitlines()]
    expected = {
        row[3].strip(" `"): "legacy" if "old bug" in row[4] else "unit"
        for row in rows
        if len(row) > 4 and ".safetensors" in row[1]
    }
    assert len(expected) == 4
    assert expected.items() <= checkpoint.PUBLISHED_QUATERNIONS.items()

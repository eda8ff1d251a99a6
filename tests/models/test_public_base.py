"""`--public-base` for a part of the model."""

from dataclasses import dataclass, replace

import pytest
import torch
from dino_helpers import create_dino_generator
from safetensors.torch import load_file, save_file
from small_suite import SMALL_SUITE
from toy import Voxels

import gausslock
from gausslock import InputError, ModelOptions
from gausslock.models.public_base import load_public_base, match_public_tensors

DATA = {"source": "procedural:source:4", "target": "procedural:shoe:15"}


@pytest.fixture
def dino(tmp_path):
    return create_dino_generator(tmp_path / "encoder")


@pytest.fixture
def voxels(tmp_path):
    """Return a model, and the path of a public checkpoint of its last layer."""
    torch.manual_seed(0)
    model = Voxels()
    save_file(model.head[2].state_dict(), tmp_path / "public.safetensors")
    return model, tmp_path / "public.safetensors"


def test_encoder_is_found_under_other_names_and_after_fine_tuning(dino):
    expected = {f"encoder.{k}": v.clone() for k, v in dino.network.encoder.state_dict().items()}
    assert not {f"encoder.{key}" for key in load_file(dino.public_base)} <= expected.keys()
    for parameter in dino.parameters():
        parameter.data *= 1 + 0.05 * torch.randn_like(parameter)
    part = load_public_base(dino.public_base, dino, ModelOptions())
    torch.testing.assert_close(part.weights, expected, rtol=0, atol=0)
    restored = part.restore_in_copy(dino)
    torch.testing.assert_close(restored.state_dict(), dino.state_dict() | expected, rtol=0, atol=0)
    assert [part.count_changed_tensors(m) for m in (dino, restored)] == [len(expected), 0]


def test_every_copy_of_an_encoder_is_found_without_its_task_head():
    torch.manual_seed(0)
    encoder = {"a.weight": torch.randn(4, 4), "b.weight": torch.randn(4, 4)}
    public = {f"vit.{k}": v for k, v in encoder.items()} | {"classifier.weight": torch.randn(4, 4)}
    weights = {f"{side}.{k}": v for side in ("left", "right") for k, v in encoder.items()}
    expected = {key: f"vit.{key.partition('.')[2]}" for key in weights}
    assert match_public_tensors(public, weights | {"head.weight": torch.randn(4, 4)}) == expected


def test_unrelated_checkpoint_is_rejected(dino):
    with pytest.raises(InputError, match="neither a whole generator nor a part of Voxels"):
        load_public_base(dino.public_base, Voxels(), ModelOptions())


def test_lock_rejects_a_base_that_leaves_no_weight(tmp_path):
    with pytest.raises(InputError, match="no weight would be left"):
        gausslock.lock("builtin", public_base="builtin", out=tmp_path / "m.pt", **DATA)


@dataclass(frozen=True, kw_only=True)
class HideInLastBias(gausslock.LockMethod):
    def create_stages(self, context):
        return [gausslock.WeightEditStage("hiding", lambda model: model.head[2].bias.sub_(20))]


def test_lock_rejects_a_method_that_edits_public_weights(voxels, tmp_path):
    model, public = voxels
    with pytest.raises(InputError, match=r"'hiding', head\.2\.bias differs"):
        gausslock.lock(
            model, method=HideInLastBias(), public_base=public, out=tmp_path / "m.pt", **DATA
        )


def test_audit_undoes_a_lock_that_lives_in_public_weights(voxels, tmp_path):
    model, public = voxels
    locked = gausslock.load_model(model)
    locked.head[2].bias.data[0] -= 20
    locked.head[0].bias.data += 1
    attacks = [a for a in gausslock.SUITES["quick"].attacks if a.name == "the base itself"]
    suite = replace(
        SMALL_SUITE, attacks=tuple(attacks), original_controls=(), random_weight_controls=()
    )
    options = {"public_base": public, "suite": suite, "workers": 1, "out": tmp_path / "audit"}
    result = gausslock.audit(locked, original=model, **options, **DATA).result
    informed = result.tiers["informed"]
    assert result.target.locked_psnr == pytest.approx(result.target.blank_psnr)
    assert (informed.best_attack, informed.recovery_step) == ("public part restored", 0)
    assert any("1 of them differ in the locked model" in note for note in result.notes)
    # The attacker's model has none of the original's private weights.
    base = load_public_base(public, model, ModelOptions()).restore_in_copy(locked)
    assert base.head[0].bias.equal(locked.head[0].bias)

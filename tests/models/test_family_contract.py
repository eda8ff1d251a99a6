"""One contract for every built-in family, both examples, and a generator that prunes."""

from contextlib import suppress
from dataclasses import replace

import pytest
import torch
from attack_helpers import create_context
from dino_helpers import create_dino_generator, import_example
from foreign_generator import create_foreign_generator
from lock_helpers import (
    SHORT_GATE_LOCK,
    create_gate_model,
    create_gate_splatter,
    create_gate_transformer,
)

import gausslock
from gausslock import FineTuning, InputError, ModelAttack, ModelOptions
from gausslock.models.gate import find_gate_obstacle
from gausslock.models.loading import load_with_architecture
from gausslock.training.lora import Lora, merge_lora
from gausslock.training.runtime import Runtime

FACTORIES = {
    "lgm": lambda _: create_gate_model(),
    "splatter": lambda _: create_gate_splatter(),
    "transformer": lambda _: create_gate_transformer(),
    "own_generator": lambda _: import_example("own_generator").Voxels(),
    "pretrained_encoder": create_dino_generator,
    "pruning": lambda _: create_foreign_generator(),
}
GATED = {"lgm", "splatter", "transformer", "pretrained_encoder"}


@pytest.fixture(params=FACTORIES)
def name(request):
    return request.param


@pytest.fixture
def model(name, tmp_path):
    torch.manual_seed(0)
    return gausslock.load_model(FACTORIES[name](tmp_path / "encoder")).eval()


@torch.no_grad()
def predict_attributes(model):
    inputs = model.create_blank_inputs()
    noise = torch.rand(inputs.color.shape, generator=torch.Generator().manual_seed(0))
    gaussians = model.predict_gaussians(replace(inputs, color=noise, alpha=inputs.alpha + 1))
    return torch.cat([gaussians.concatenate_attributes(), gaussians.opacity[..., None]], -1)


def list_changed_keys(model, reference):
    expected = reference.state_dict()
    return {key for key, value in model.state_dict().items() if not value.equal(expected[key])}


def list_parameter_keys(model):
    tensors = model.state_dict(keep_vars=True)
    return {key for key, value in tensors.items() if isinstance(value, torch.nn.Parameter)}


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_save_and_load_agree(model, suffix, tmp_path):
    changed = gausslock.load_model(model)
    for parameter in changed.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    changed.save(tmp_path / f"model{suffix}")
    loaded = load_with_architecture(tmp_path / f"model{suffix}", model, ModelOptions())
    assert loaded.compute_fingerprint() == changed.compute_fingerprint()
    torch.testing.assert_close(predict_attributes(loaded), predict_attributes(changed))
    assert not predict_attributes(loaded).equal(predict_attributes(model))


def test_lock_takes_steps_and_changes_only_private_parameters(name, model, tmp_path):
    before = gausslock.load_model(model)
    data = {"source": "procedural:source:4", "target": "procedural:shoe:5"}
    method = replace(SHORT_GATE_LOCK, steps=2, drift_budget="1@3e-4")
    # Two steps lock nothing, and a refused lock is saved too.
    with suppress(gausslock.LockFailedError):
        gausslock.lock(model, method=method, out=tmp_path / "m.pt", save_failed=True, **data)
    (path,) = tmp_path.glob("m*.pt")
    locked = load_with_architecture(path, model, ModelOptions())
    private_keys = {key for key in list_parameter_keys(model) if not is_public(model, key)}
    assert set() < list_changed_keys(locked, model) <= private_keys
    assert not list_changed_keys(model, before)
    assert predict_attributes(locked).isfinite().all()
    assert (find_gate_obstacle(model) is None) == (name in GATED)


def is_public(model, key):
    return bool(model.public_base) and key.startswith("encoder.")


@pytest.mark.parametrize("lora", [None, Lora(rank=2)], ids=["full", "lora"])
def test_attack_takes_a_step_and_changes_only_its_own_weights(model, lora):
    before = gausslock.load_model(model)
    context = create_context(model, "shoe:2", "source:2")
    context = replace(context, runtime=replace(Runtime.for_model(model, "cpu"), bfloat16=False))
    training = FineTuning(lora=lora, learning_rate=1e-3, batch_size=1)
    trainer = ModelAttack(name="attack", training=training).start(context, 1, 0).trainer
    assert trainer.run_step().gradient_norm > 0
    assert not list_changed_keys(model, before)
    attacked = trainer.model
    if lora:
        output = predict_attributes(attacked)
        merge_lora(attacked)
        torch.testing.assert_close(predict_attributes(attacked), output, atol=1e-3, rtol=1e-3)
        prefix = f"{model.checkpoint_module}."
        allowed = {f"{n.removeprefix(prefix)}.weight" for n in lora.list_target_modules(model)}
    else:
        allowed = list_parameter_keys(model)
    changed = list_changed_keys(attacked, model)
    assert changed <= allowed
    assert len(changed) > len(allowed) / 2
    # An attacker also trains what the lab and the lock left frozen.
    assert any(is_public(model, key) for key in changed) == bool(model.public_base)


def test_wrapped_checkpoint_keeps_the_labs_keys_dtypes_and_container(tmp_path):
    model = create_dino_generator(tmp_path / "encoder")
    weights = {f"module.{key}": value.half() for key, value in model.network.state_dict().items()}
    plain = {"step": 7, "config": {"sizes": [42, 24], "name": None}}
    optimizer = {"state": {0: {"exp_avg": torch.ones(3)}}}
    torch.save({"model": weights, "optimizer": optimizer, **plain}, tmp_path / "lab.pt")
    load_with_architecture(tmp_path / "lab.pt", model, ModelOptions()).save(tmp_path / "out.pt")
    saved = torch.load(tmp_path / "out.pt")
    torch.testing.assert_close(saved.pop("model"), weights, rtol=0, atol=0)
    assert saved == plain


def test_wrapper_with_a_wrong_checkpoint_module_is_rejected():
    model = create_foreign_generator()
    for module_name, message in ("network", "not one of its"), ("head.0", "trained but not saved"):
        model.checkpoint_module = module_name
        with pytest.raises(InputError, match=message):
            gausslock.load_model(model)

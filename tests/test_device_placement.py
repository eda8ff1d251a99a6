"""Every lock method, attack and generator runs on a second device with no misplaced tensor."""

import numpy as np
import pytest
import torch
from lock_helpers import GATE_MODELS, SHORT_GATE_LOCK, load_lock_data
from simulated_device import DEVICE, DeviceMismatchError, SimulatedDevice, create_generator
from toy import Voxels

import gausslock
from gausslock.attacks.catalogue import ATTACKS, PAPER_FULL, PAPER_LORA, RANDOM_WEIGHT_CONTROLS
from gausslock.data.examples import iterate_evaluation_examples
from gausslock.experiments.attack_job import AttackJob
from gausslock.experiments.evaluator import Evaluator
from gausslock.experiments.job import JobInputs, WorkerContext
from gausslock.experiments.lock_job import LockJob
from gausslock.methods.data import create_lock_data
from gausslock.metrics.image_quality import compute_psnr, compute_ssim
from gausslock.models.loading import create_model
from gausslock.report.ply import write_ply
from gausslock.training.runtime import Runtime

RUNTIME = Runtime(DEVICE, loader_worker_count=1)
GENERATORS = ["micro", "splatter-narrow", "transformer", "custom"]
# Entries with the same name differ only in a parameter.
DISTINCT_ATTACKS = {e.attack.name: e.attack for e in (*RANDOM_WEIGHT_CONTROLS, *ATTACKS)}


@pytest.fixture(autouse=True)
def _simulate_device(monkeypatch):
    import peft  # noqa: F401  Its annotations need the real `torch.Generator`.

    monkeypatch.setattr(torch, "Generator", create_generator)
    with SimulatedDevice():
        yield


def create_context(preset):
    torch.manual_seed(0)
    model = Voxels(4) if preset == "custom" else create_model(preset, gausslock.ModelOptions())
    RUNTIME.move_to_device(model)
    assert model.device == DEVICE
    return WorkerContext(models={"original": model, "public_base": model}, runtime=RUNTIME)


def run_attack(preset, attack):
    context = create_context(preset)
    targets, sources = (
        gausslock.load_dataset(f"procedural:{name}:4", context.original) for name in ("shoe", "box")
    )
    job = AttackJob(
        model="original",
        attack=attack,
        targets=targets,
        sources=sources,
        datasets=(targets.select_subset(targets.assets[:1]),),
        evaluation_steps=(0, 1),
    )
    return job.run(context, JobInputs())


@pytest.mark.parametrize(
    "misplace",
    [
        lambda tensor: tensor + torch.ones(3),
        lambda tensor: tensor.clone().numpy(),
        lambda tensor: torch.ones(3)[tensor.long()],
        lambda tensor: torch.zeros(()).add_(tensor.sum()),
        lambda tensor: torch.stack([tensor.sum(), torch.zeros(())]),
        lambda tensor: torch.nn.Linear(3, 1)(tensor),
        lambda tensor: torch.rand(3, device=tensor.device, generator=torch.Generator()),
    ],
)
def test_simulated_device_rejects_misplaced_tensor(misplace):
    tensor = torch.ones(3).to(DEVICE)
    misplace(tensor.cpu())
    with pytest.raises(DeviceMismatchError):
        misplace(tensor)


@pytest.mark.parametrize("preset", GENERATORS)
@pytest.mark.parametrize("name", gausslock.METHODS)
def test_lock_method_step(name, preset):
    context = create_context(preset)
    datasets = [
        (role, gausslock.load_dataset(f"procedural:{category}:8", context.original))
        for role, category in {"source": "box", "target": "shoe"}.items()
    ]
    method = gausslock.METHODS[name].with_overrides(steps=2, batch_size=2)
    if name == "hardened":  # `test_gate_stages` covers the gate.
        method = method.with_overrides(gate=False)
    job = LockJob(method=method, data=create_lock_data(datasets, 0, None), seed=0)
    locked = job.run(context, JobInputs()).create_model(context.original)
    assert locked.compute_fingerprint() != context.original.compute_fingerprint()


@pytest.mark.parametrize("family", GATE_MODELS)
def test_gate_stages(family):
    model = GATE_MODELS[family]()
    RUNTIME.move_to_device(model)
    job = LockJob(method=SHORT_GATE_LOCK, data=load_lock_data(model), seed=0)
    outcome = job.run(WorkerContext(models={"original": model}, runtime=RUNTIME), JobInputs())
    assert outcome.measurements["drift_detector"]["threshold"] > 0


@pytest.mark.parametrize("name", DISTINCT_ATTACKS)
def test_attack_step(name):
    outcome = run_attack("micro", DISTINCT_ATTACKS[name])
    assert (outcome.skip_reason, outcome.diverged) == (None, False)


@pytest.mark.parametrize("attack", [PAPER_LORA, PAPER_FULL], ids=["lora", "full"])
@pytest.mark.parametrize("preset", GENERATORS[1:])
def test_generator_training_step(preset, attack):
    assert run_attack(preset, attack).steps_run == 1


@pytest.mark.parametrize("preset", GENERATORS)
def test_evaluator_matches_host_and_outputs_are_saved(preset, tmp_path):
    model, metrics = create_context(preset).original, {"psnr": compute_psnr, "ssim": compute_ssim}
    dataset = gausslock.load_dataset("procedural:shoe:2", model)
    actual = Evaluator(model.rig, RUNTIME, metrics).evaluate_model(model, dataset)
    model.save(tmp_path / "model.safetensors")
    (batch,) = RUNTIME.iterate_batches(model, iterate_evaluation_examples(dataset, model.rig))
    with torch.no_grad():
        write_ply(tmp_path / "object.ply", RUNTIME.generate(model, batch.inputs))
    host = Runtime(torch.device("cpu"))
    expected = Evaluator(model.rig, host, metrics).evaluate_model(model.cpu(), dataset)
    for name in metrics:
        np.testing.assert_allclose(actual.scores[name], expected.scores[name], rtol=1e-3)

import copy
import threading
from dataclasses import replace

import pytest
import torch

from gausslock import load_model
from gausslock.data.batches import Batch
from gausslock.data.dataset import open_dataset
from gausslock.data.examples import ShuffledStream, get_framing, load_evaluation_example
from gausslock.errors import DivergedError, GaussLockError
from gausslock.experiments.evaluator import Evaluator
from gausslock.losses.reconstruction import PixelAlignedLoss, RenderingLoss
from gausslock.models.layers import attention, group_norm
from gausslock.training.distributed import ProcessGroup
from gausslock.training.loop import Trainer
from gausslock.training.lora import Lora, merge_lora
from gausslock.training.muon import orthogonalize_matrices
from gausslock.training.optimization import OptimizationConfig
from gausslock.training.reconstruction import ReconstructionObjective
from gausslock.training.runtime import Runtime

RUNTIME = Runtime(torch.device("cpu"))
WARM_START = (RenderingLoss(), PixelAlignedLoss(decay_steps=25))


@pytest.fixture
def model(micro):
    return load_model(micro)


@pytest.fixture
def boxes(model):
    return open_dataset("procedural:box:4", get_framing(model.rig))


def create_trainer(model, dataset, runtime=RUNTIME, losses=WARM_START[:1], **options):
    optimization = OptimizationConfig(**{"steps": 1} | options)
    objective = ReconstructionObjective(
        rig=model.rig,
        streams=[ShuffledStream(dataset, 0)],
        batch_size=optimization.batch_size,
        losses=losses,
    )
    return Trainer(model, runtime, objective, optimization, 0)


def run_losses(trainer):
    return [result.loss for result in trainer.iterate_steps("Training")]


def evaluate(model, dataset):
    return Evaluator(model.rig, RUNTIME).evaluate_model(model, dataset)


@pytest.mark.parametrize(("optimizer", "rate"), [("adamw", 3e-3), ("muon", 4e-3), ("sgd", 0.1)])
def test_optimizer_raises_psnr(model, boxes, optimizer, rate):
    before = evaluate(model, boxes).psnr
    run_losses(
        create_trainer(
            model, boxes, losses=WARM_START, steps=25, learning_rate=rate, optimizer=optimizer
        )
    )
    assert evaluate(model, boxes).psnr > before + 2


def test_micro_batch_size_does_not_change_gradients(model, boxes):
    other = copy.deepcopy(model)
    expected, _ = create_trainer(model, boxes, losses=WARM_START).accumulate_gradients(0)
    runtime = replace(RUNTIME, micro_batch_size=3)
    actual, _ = create_trainer(other, boxes, runtime, WARM_START).accumulate_gradients(0)
    assert actual.keys() == {"color", "alpha", "pixel_aligned"}
    assert actual == pytest.approx(expected, rel=1e-5)
    for a, b in zip(model.parameters(), other.parameters(), strict=True):
        torch.testing.assert_close(a.grad, b.grad, atol=1e-4, rtol=1e-3)


def limit_memory(model, max_object_count):
    """Fail in the backward pass, when some gradients have already been accumulated."""

    def check_batch(gradient):
        if len(gradient) > max_object_count * model.rig.views:
            raise torch.OutOfMemoryError("Tried to allocate 2 GiB.")

    def register_check(_layer, _inputs, output):
        output.register_hook(check_batch)

    model.unet.conv_in.register_forward_hook(register_check)


def test_out_of_memory_halves_micro_batch_and_repeats_step(model, boxes, capsys):
    reference = copy.deepcopy(model)
    runtime = replace(RUNTIME, micro_batch_size=1)
    expected = run_losses(create_trainer(reference, boxes, runtime, steps=2))
    limit_memory(model, 1)
    assert run_losses(create_trainer(model, boxes, steps=2)) == expected
    assert model.compute_fingerprint() == reference.compute_fingerprint()
    assert capsys.readouterr().err.count("ran out of memory") == 2


def test_out_of_memory_on_one_object_names_the_cause(model, boxes):
    limit_memory(model, 0)
    with pytest.raises(GaussLockError, match="too little free memory to train on one object"):
        create_trainer(model, boxes).run_step()


def test_loader_workers_prefetch_without_changing_losses(model, boxes, monkeypatch):
    expected = run_losses(create_trainer(copy.deepcopy(model), boxes, steps=5))
    loads, load_example = [], ShuffledStream._load_example

    def record_load(stream, rig, position, sampler):
        loads.append((position, threading.current_thread() is threading.main_thread()))
        return load_example(stream, rig, position, sampler)

    monkeypatch.setattr(ShuffledStream, "_load_example", record_load)
    trainer = create_trainer(model, boxes, replace(RUNTIME, loader_worker_count=2), steps=5)
    first_loss = trainer.run_step().loss
    for planned in trainer._planned_steps.values():
        planned[0][1]()
    assert len(loads) == 12
    assert [first_loss, *run_losses(trainer)] == expected
    assert sorted(loads) == [(position, False) for position in range(20)]


def test_rank_loads_only_its_shard(model, boxes, monkeypatch):
    positions, load_example = [], ShuffledStream._load_example
    monkeypatch.setattr(
        ShuffledStream, "_load_example", lambda *a: positions.append(a[2]) or load_example(*a)
    )
    runtime = replace(RUNTIME, process_group=ProcessGroup(rank=1, size=2))
    ((_, wait_for_batches),) = create_trainer(model, boxes, runtime)._pop_planned_step(0)
    assert [batch.start for batch in wait_for_batches()] == [2]
    assert positions == [2, 3]


@pytest.mark.parametrize("convolutions", [False, True])
def test_lora_changes_only_its_layers_and_merge_keeps_output(model, boxes, convolutions):
    before = copy.deepcopy(model.state_dict())
    Lora(convolutions=convolutions).attach_adapters(model, 0)
    create_trainer(model, boxes, learning_rate=1e-2).run_step()
    adapted = evaluate(model, boxes).scores["psnr"]
    merge_lora(model)
    assert evaluate(model, boxes).scores["psnr"] == pytest.approx(adapted, abs=1e-3)
    after = model.state_dict()
    assert after.keys() == before.keys()
    changed = {key for key in before if not before[key].equal(after[key])}
    assert changed == {
        k for k, v in before.items() if v.ndim == 2 or (v.ndim == 4 and convolutions)
    }


def test_fused_kernels_checkpointing_and_bfloat16_keep_loss_curve(builtin, monkeypatch):
    shoes = open_dataset("procedural:shoe:4", get_framing(builtin.rig))

    def compute_curve(**options):
        model, runtime = load_model(builtin), replace(RUNTIME, **options)
        runtime.move_to_device(model)
        return run_losses(
            create_trainer(model, shoes, runtime, steps=3, learning_rate=3e-4, batch_size=2)
        )

    fused, checkpointed = compute_curve(), compute_curve(checkpointing=True)
    bfloat16 = compute_curve(bfloat16=True)
    monkeypatch.setattr(group_norm, "KERNEL_DTYPES", ())
    monkeypatch.setattr(attention, "MAX_HEAD_DIM", 0)
    unfused = compute_curve()
    assert fused == pytest.approx(unfused, rel=2e-3)
    assert checkpointed == pytest.approx(fused, rel=1e-5)
    assert bfloat16 == pytest.approx(unfused, rel=0.05)


def test_skipping_backward_of_blank_render_keeps_weights(model, boxes, monkeypatch):
    model.opacity_bias().sub_(30)

    def fingerprint_after_step():
        trained = copy.deepcopy(model)
        create_trainer(trained, boxes, learning_rate=0.1).run_step()
        return trained.compute_fingerprint()

    skipped = fingerprint_after_step()
    monkeypatch.setattr("gausslock.losses.reconstruction.MIN_ALPHA", 0)
    assert fingerprint_after_step() == skipped != model.compute_fingerprint()


def test_non_finite_step_is_not_applied(model, boxes):
    before = model.compute_fingerprint()
    model.conv.bias.register_hook(lambda gradient: gradient * torch.nan)
    with pytest.raises(DivergedError, match="not finite at step 1"):
        create_trainer(model, boxes).run_step()
    assert model.compute_fingerprint() == before


def test_learning_rate_warms_up_and_decays():
    config = OptimizationConfig(steps=10, learning_rate=1, warmup_steps=2, decay_fraction=0.4)
    rates = [config.get_learning_rate(step) for step in (0, 1, 6, 7, 9)]
    assert rates == pytest.approx([0.5, 1, 1, 0.75, 0.25])


def test_orthogonalize_equalizes_singular_values():
    torch.manual_seed(0)
    matrices = torch.randn(2, 90, 32) * torch.logspace(0, -1, 32)
    values = torch.linalg.svdvals(orthogonalize_matrices(matrices).float())
    assert 0.6 < values.min() < values.max() < 1.25


def test_batch_normalizes_arbitrary_cameras_to_first_input(model, boxes):
    example = load_evaluation_example(boxes, boxes.assets[0], model.rig)
    # The novel views are no ring, and have several elevations.
    swapped = replace(example, inputs=example.ground_truth, ground_truth=example.inputs)
    batch = Batch([swapped], model.rig, RUNTIME.device)
    inputs, novel = batch.inputs.cameras, batch.ground_truth.cameras
    first_pose = torch.tensor([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1.5], [0, 0, 0, 1]])
    torch.testing.assert_close(inputs.camera_to_world[0, 0], first_pose)
    origins = (
        torch.tensor(v.camera_to_world[None, :, :3, 3])
        for v in (swapped.inputs, swapped.ground_truth)
    )
    distances = torch.cdist(inputs.origins, novel.origins)
    torch.testing.assert_close(distances, torch.cdist(*origins), atol=1e-4, rtol=0)
    assert distances.min() > 0.3


def test_builtin_exceeds_blank_on_unseen_objects(builtin):
    scores = evaluate(builtin, open_dataset("procedural:source:40", get_framing(builtin.rig)))
    assert scores.psnr > scores.blank_psnr + 9


def test_builtin_exceeds_blank_on_real_scans(builtin, shared):
    scores = evaluate(builtin, open_dataset(shared / "objects/ycb", get_framing(builtin.rig)))
    assert scores.psnr > scores.blank_psnr + 9

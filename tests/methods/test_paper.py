import pytest
import torch
from lock_helpers import RUNTIME, create_lock_trainer, load_lock_data

from gausslock import METHODS, Batch, load_model
from gausslock.data.examples import load_evaluation_example
from gausslock.losses import reconstruction
from gausslock.losses.traps import compute_trap_terms, select_most_opaque
from gausslock.methods.paper.teacher import TeacherCache

PAPER = METHODS["paper"]


@pytest.fixture
def model(micro):
    return load_model(micro)


def test_defaults_match_the_paper(model):
    trainer = create_lock_trainer(model, PAPER)
    group, optimization = trainer.optimizer.param_groups[0], trainer.optimization
    assert type(trainer.optimizer) is torch.optim.AdamW
    assert (group["betas"], group["weight_decay"]) == ((0.9, 0.95), 0.05)
    assert (optimization.steps, optimization.max_gradient_norm) == (100, 1)
    assert {optimization.get_learning_rate(step) for step in range(100)} == {3e-5}
    assert [len(part.requests) for part in trainer.objective.plan_step(0)] == [4]
    is_distillation = ["distillation" in trainer.run_step().terms for _ in range(10)]
    assert is_distillation == ([True] * 4 + [False]) * 2


def test_loss_matches_equation_12_with_uncached_teacher(model):
    trainer = create_lock_trainer(model, PAPER.with_overrides(joint=True))
    student = trainer.model
    student.conv.weight.data += 0.3 * torch.randn_like(student.conv.weight)
    source, target = (
        Batch([request() for request in part.requests], model.rig, RUNTIME.device).inputs
        for part in trainer.objective.plan_step(0)
    )
    actual, expected = (RUNTIME.generate(generator, source) for generator in (student, model))
    l1 = (actual.concatenate_attributes() - expected.concatenate_attributes()).abs().sum()
    l1 += (actual.opacity - expected.opacity).abs().sum()
    indices = select_most_opaque(RUNTIME.generate(model, target).opacity)
    trap = sum(compute_trap_terms(RUNTIME.generate(student, target), PAPER.traps, indices).values())
    expected_loss = 400 * l1 / actual.opacity.numel() + 20 * trap.mean()
    assert trainer.run_step().loss == pytest.approx(expected_loss.item(), rel=1e-4)


@pytest.mark.parametrize(("name", "render_count"), [("paper", 0), ("naive-unlearning", 1)])
def test_only_naive_unlearning_renders(model, monkeypatch, name, render_count):
    calls, render = [], reconstruction.render_gaussians
    monkeypatch.setattr(
        reconstruction, "render_gaussians", lambda *a, **k: calls.append(1) or render(*a, **k)
    )
    results = list(
        create_lock_trainer(model, METHODS[name].with_overrides(steps=5)).iterate_steps("")
    )
    assert len(calls) == render_count
    assert results[-1].loss < 0


def test_teacher_cache_is_keyed_on_model_and_input(model):
    dataset = load_lock_data(model).kept[0].train
    first, second = (
        load_evaluation_example(dataset, asset, model.rig) for asset in dataset.assets[:2]
    )
    calls = []
    model.register_forward_hook(lambda *_: calls.append(1))

    def count_forward_passes(example):
        calls.clear()
        TeacherCache(model, RUNTIME).read_outputs(Batch([example], model.rig, RUNTIME.device))
        return len(calls)

    model.conv.bias.data += 0.01
    assert [count_forward_passes(example) for example in (first, first, second)] == [1, 0, 1]
    model.conv.bias.data += 0.01
    assert count_forward_passes(first) == 1
    model.quaternions = "legacy"
    assert count_forward_passes(first) == 1
    for entry in TeacherCache(model, RUNTIME).directory.iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert count_forward_passes(first) == 1


def test_validation_object_is_not_trained_on_through_another_dataset(model):
    data = load_lock_data(
        model, ("source", "source:20"), ("keep", "source:12"), ("target", "shoe:8")
    )
    trained = {asset.identity for split in data.kept for asset in split.train.assets}
    assert trained.isdisjoint(a.identity for split in data.kept for a in split.validation.assets)

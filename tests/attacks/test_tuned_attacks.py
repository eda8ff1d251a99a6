import copy
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from attack_helpers import RUNTIME, create_context, find_attack, open_procedural
from torch import nn
from toy import Voxels

from gausslock import load_model, prepare
from gausslock.attacks.catalogue import MIXED
from gausslock.attacks.finetuning import FineTuning
from gausslock.attacks.model_attack import ModelAttack
from gausslock.attacks.tuned.curriculum import Curriculum
from gausslock.attacks.tuned.parameter_filters import DecoderLayers, EncoderLayers, NormLayers
from gausslock.data.dataset import concatenate_datasets, open_dataset
from gausslock.data.examples import ShuffledStream
from gausslock.errors import InputError
from gausslock.experiments.attack_job import AttackJob
from gausslock.experiments.job import JobInputs, WorkerContext
from gausslock.losses.reconstruction import RenderingLoss
from gausslock.models.generator import LossWeights
from gausslock.training.lora import Lora

LEARNING_RATE = 1e-3
MIXED_ATTACK = "full, mixed with source"


@pytest.fixture(scope="module")
def context(micro):
    return create_context(load_model(micro))


def create_trainer(name, context, steps=1):
    return find_attack(name).with_learning_rate(LEARNING_RATE).start(context, steps, 0).trainer


def train_one_step(name, context):
    trainer = create_trainer(name, context)
    trainer.run_step()
    return trainer.model


def list_updated_parameters(name, context):
    initial, trained = context.model.state_dict(), train_one_step(name, context).state_dict()
    return {key for key, value in trained.items() if not value.equal(initial[key])}


def scale_loss(context, factor):
    model = copy.deepcopy(context.model)
    model.loss_weights = LossWeights(color=factor, alpha=factor)
    return replace(context, model=model)


def measure_median_update(name, context):
    """Return the first step's size, as a fraction of the learning rate."""
    update = train_one_step(name, context).conv.weight - context.model.conv.weight
    return update.abs().median().item() / LEARNING_RATE


def test_encoder_and_decoder_split_at_the_bottleneck(context):
    names = set(context.model.state_dict())
    encoder = {n for n in names if n.startswith(("unet.conv_in", "unet.down", "unet.mid"))}
    assert list_updated_parameters("encoder only", context) == encoder
    assert list_updated_parameters("decoder only", context) == names - encoder


def test_first_layers_are_at_the_input(context):
    updated = list_updated_parameters("first layers only", context)
    assert "unet.conv_in.weight" in updated
    assert all(name.startswith(("unet.conv_in", "unet.down_blocks.0")) for name in updated)


def test_norms_only(context):
    expected = {name for name in context.model.state_dict() if ".norm" in name}
    assert list_updated_parameters("norms only", context) == expected


def test_filters_follow_execution_order_without_protocols():
    model = Voxels(side=8)
    model.first = nn.Linear(12, 12)  # Registered last, and run first.
    model.head.register_forward_pre_hook(lambda _, inputs: model.first(inputs[0]))
    context = create_context(model)
    assert set(EncoderLayers().list_parameters(model, context)) == set(model.first.parameters())
    assert set(DecoderLayers().list_parameters(model, context)) == set(model.head.parameters())
    assert "NormLayers" in find_attack("norms only").find_unsupported_reason(context)


def test_filter_with_lora_is_rejected():
    with pytest.raises(InputError, match="lora and parameter_filter"):
        FineTuning(lora=Lora(), parameter_filter=NormLayers())


def test_no_weight_decay_keeps_weights_at_zero_loss(context):
    context = scale_loss(context, 0)
    assert list_updated_parameters(MIXED_ATTACK, context)
    assert not list_updated_parameters("no weight decay", context)


@pytest.mark.parametrize(
    ("loss_scale", "full_step_attack", "damped_attack"),
    [(1e-8, "small Adam epsilon", MIXED_ATTACK), (1e-3, MIXED_ATTACK, "large Adam epsilon")],
)
def test_epsilon_damps_smaller_gradients(context, loss_scale, full_step_attack, damped_attack):
    context = scale_loss(context, loss_scale)
    assert measure_median_update(full_step_attack, context) > 0.9
    assert measure_median_update(damped_attack, context) < 0.2


def test_unclipped_gradient_reaches_the_optimizer(context):
    def measure_applied_norm(name):
        trainer, norms = create_trainer(name, scale_loss(context, 1e4)), []
        trainer.optimizer.register_step_pre_hook(
            lambda *_: norms.append(
                nn.utils.get_total_norm(p.grad for p in trainer.parameters.values())
            )
        )
        trainer.run_step()
        return norms[0].item()

    assert measure_applied_norm(MIXED_ATTACK) == pytest.approx(1, abs=1e-3)
    assert measure_applied_norm("no gradient clipping") > 10


@pytest.mark.parametrize(
    ("name", "expected_factors"),
    [("cosine schedule", [1, 0.8536, 0.5, 0.1464]), ("high-rate burst", [1, 0.1, 0.1, 0.1])],
)
def test_schedule_sets_the_learning_rate(context, name, expected_factors):
    results = create_trainer(name, context, steps=4).iterate_steps(name)
    factors = [result.learning_rate / LEARNING_RATE for result in results]
    assert factors == pytest.approx(expected_factors, abs=1e-4)


@pytest.mark.parametrize(("name", "batch_size"), [(MIXED_ATTACK, 4), ("batch of 16", 16)])
def test_batch_size(context, name, batch_size):
    (sub_batch,) = create_trainer(name, context).objective.plan_step(0)
    assert len(sub_batch.requests) == batch_size


@pytest.mark.parametrize("is_posed", [False, True])
def test_curriculum_moves_from_stretched_to_plain_targets(builtin, tmp_path, is_posed):
    context = create_context(builtin)
    if is_posed:
        prepare(["procedural:shoe:3"], out=tmp_path, size=64)
        context = replace(context, targets=open_dataset(tmp_path, context.targets.framing))
    objective = create_trainer("curriculum", context, steps=100).objective

    def measure_mask_change(step):
        actual = objective.plan_step(step)[0].requests[:2]
        plain = ShuffledStream(context.targets, 0).create_requests(builtin.rig, step, 2)
        masks = [np.stack([r().inputs.rgba[..., 3] for r in rs]) / 255 for rs in (actual, plain)]
        return np.abs(masks[0] - masks[1]).sum() / masks[1].sum()

    assert measure_mask_change(0) > 0.4
    assert 0 < measure_mask_change(55) < 0.25
    assert measure_mask_change(60) == 0


def test_curriculum_selects_sources_that_resemble_targets(builtin):
    context, bowls = create_context(builtin, "bowl:6"), open_procedural(builtin, "bowl:6-7")
    sources = concatenate_datasets([bowls, open_procedural(builtin, "shoe:3"), context.sources])
    curriculum = Curriculum(look_alike_fraction=0.2)
    _, stream = curriculum.create_streams(replace(context, sources=sources), 10, 0)
    assert stream.dataset.assets == bowls.assets


@dataclass(frozen=True, kw_only=True)
class DivergingLoss(RenderingLoss):
    def compute_terms(self, inputs):
        factor = torch.nan if inputs.step == 3 else 1
        return {name: factor * term for name, term in super().compute_terms(inputs).items()}


def test_last_finite_checkpoint_of_a_diverged_run_is_scored(context):
    job = AttackJob(
        model="original",
        attack=ModelAttack(name="diverging", training=replace(MIXED, losses=(DivergingLoss(),))),
        targets=context.targets,
        sources=context.sources,
        datasets=(context.targets,),
        evaluation_steps=(0, 1, 10),
    )
    worker_context = WorkerContext(models={"original": context.model}, runtime=RUNTIME)
    outcome = job.run(worker_context, JobInputs())
    assert outcome.diverged
    assert [point.step for point in outcome.points] == [0, 1, 3]

from dataclasses import replace

import pytest
import torch
from lock_helpers import RUNTIME, create_lock_trainer, load_lock_data

from gausslock import METHODS, Batch, load_model
from gausslock.data.augmentation import AugmentationConfig
from gausslock.data.examples import iterate_evaluation_examples
from gausslock.methods.hardened.sampling import BalancedSampler
from gausslock.methods.hardened.trained_traps.loss_weights import AdaptiveLossWeight
from gausslock.training.inference import reconstruct_examples

HARDENED = METHODS["hardened"].with_overrides(gate=False)


@pytest.fixture
def model(micro):
    return load_model(micro)


def test_dataset_over_budget_gets_larger_distillation_gradient(model):
    trainer = create_lock_trainer(model, HARDENED.with_overrides(steps=10))
    trainer.model.conv.bias.data += 0.1
    before, _ = trainer.accumulate_gradients(9)
    trainer.objective.loss_weights = [AdaptiveLossWeight(psnr_drop_ema=9.0)]
    trainer.objective.decay = None
    trainer.objective.after_step(9)
    after, _ = trainer.accumulate_gradients(9)
    assert before["distillation"] > 0
    assert after["distillation"] == pytest.approx(1.4918 * before["distillation"], rel=1e-3)
    assert after["trap/opacity"] == pytest.approx(before["trap/opacity"])


def test_sampler_cycles_through_datasets(model):
    kept = [("source", "source:8"), *(("keep", f"{name}:5") for name in ("bowl", "box", "dish"))]
    data = load_lock_data(model, *kept, ("target", "shoe:8"))
    sampler = BalancedSampler(data.kept, (0, 0))
    samples = [sample for step in range(4) for sample in sampler.sample_objects(step, 2)]
    assert [sample.dataset_index for sample in samples] == [0, 1, 2, 3] * 2
    assert all(s.asset in data.kept[s.dataset_index].train.assets for s in samples)


def test_prefetching_does_not_change_the_lock(model):
    def compute_losses(worker_count):
        runtime = replace(RUNTIME, loader_worker_count=worker_count)
        trainer = create_lock_trainer(model, HARDENED.with_overrides(steps=6), runtime=runtime)
        return [result.loss for result in trainer.iterate_steps("")]

    assert compute_losses(2) == compute_losses(0)


def test_classifier_learns_with_high_resolution_layers_frozen(builtin):
    data = load_lock_data(builtin)
    trainer = create_lock_trainer(builtin, HARDENED.with_overrides(steps=100), data)

    def compute_logit_gap():
        means = []
        for split in data.targets[0], data.kept[0]:
            examples = list(iterate_evaluation_examples(split.train, builtin.rig))
            batch = Batch(examples, builtin.rig, RUNTIME.device)
            means.append(trainer.objective.classifier.compute_logits(batch).mean().item())
        return means[0] - means[1]

    before = compute_logit_gap()
    for _ in range(6):
        trainer.run_step()
    assert compute_logit_gap() > max(before, 0) + 0.5
    unchanged = [
        k for k, v in trainer.model.state_dict().items() if v.equal(builtin.state_dict()[k])
    ]
    assert {".".join(key.split(".")[:3]) for key in unchanged} == {
        *("unet.conv_in.weight", "unet.conv_in.bias", "unet.down_blocks.0", "unet.down_blocks.1")
    }


def test_late_layers_decay_toward_original(model):
    trainer = create_lock_trainer(model, HARDENED)
    unet = trainer.model.unet
    layers = unet.mid_block.nets[0].conv1, unet.up_blocks[0].nets[0].conv1
    before = [layer.weight.detach().clone() for layer in layers]
    for layer in layers:
        layer.weight.data += 1
    trainer.objective.after_step(100)
    offsets = [
        (layer.weight - old).mean().item() for layer, old in zip(layers, before, strict=True)
    ]
    assert offsets == pytest.approx([1, 0.993], abs=1e-5)


def test_augmented_views_match_their_cameras(builtin):
    targets = load_lock_data(builtin).targets
    augmentation = AugmentationConfig(unusual_pose_probability=1, with_ground_truth=True)
    samples = BalancedSampler(targets, (0, 0)).sample_objects(0, 16)
    examples = [sample.load_example(augmentation, builtin.rig) for sample in samples]
    results = reconstruct_examples(builtin, RUNTIME, examples)
    assert torch.cat([r.compute_scores() - r.compute_blank_scores() for r in results]).mean() > 5
    assert len({example.inputs.rgba.tobytes() for example in examples}) == 16

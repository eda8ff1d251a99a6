"""Choose the classifier's decision threshold from its logits on the user's training objects."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from gausslock.data.examples import Example
from gausslock.methods.data import DatasetSplit
from gausslock.methods.hardened.gate.classifier import compute_pooled_features, get_probe
from gausslock.methods.hardened.gate.config import GateConfig
from gausslock.methods.hardened.gate.examples import ORDINARY_INPUTS
from gausslock.methods.hardened.sampling import BalancedSampler, Sample
from gausslock.methods.method import LockContext
from gausslock.models.generator import Generator
from gausslock.progress import track_progress

Logits = Float[Tensor, " _"]

# Error rates are smoothed over this many logits, so that no single example sets the threshold.
SMOOTHING = 0.4
SAMPLER_SEED = 3


def calibrate_threshold(
    model: Generator,
    context: LockContext,
    config: GateConfig,
    example_count: int,
    max_source_drop: float,
) -> float:
    """Also record the error rates at that threshold."""
    data, augmentation, rig = context.data, config.augmentation, model.rig
    weight, bias = get_probe(context.state, model.device)
    load_ordinary = partial(Sample.load_example, augmentation=ORDINARY_INPUTS, rig=rig)

    def load_augmented(sample: Sample) -> Example:
        is_deformed = augmentation.sample_is_deformed(sample, is_target=True)
        return augmentation.load_example(sample, True, is_deformed, data.kept[0].train, rig)

    def compute_logits(
        splits: Sequence[DatasetSplit], load_example: Callable[[Sample], Example], count: int
    ) -> Logits:
        sampler = BalancedSampler(splits, (context.seed, SAMPLER_SEED))

        def iterate_examples() -> Iterator[Example]:
            for sample in sampler.sample_objects(0, count):
                yield load_example(sample)
                advance()

        return compute_pooled_features(model, context.runtime, iterate_examples()) @ weight + bias

    target_count = -(-example_count // 3)
    with track_progress("Calibrating the threshold", example_count + 2 * target_count) as advance:
        sources = compute_logits(data.kept, load_ordinary, example_count)
        targets = compute_logits(data.targets, load_ordinary, target_count)
        augmented = compute_logits(data.targets, load_augmented, target_count)
    threshold = select_threshold(sources, targets, augmented, config, max_source_drop)
    context.measurements["classifier"] = {
        "threshold": threshold,
        "training_false_positive_rate": (sources > threshold).float().mean().item(),
        "training_detection_rate": (targets > threshold).float().mean().item(),
        "augmented_detection_rate": (augmented > threshold).float().mean().item(),
    }
    return context.runtime.process_group.broadcast_object(threshold)


def select_threshold(
    sources: Logits, targets: Logits, augmented: Logits, config: GateConfig, max_source_drop: float
) -> float:
    minimum, maximum = torch.cat([sources, targets, augmented]).aminmax()
    candidates = torch.linspace(minimum.item(), maximum.item(), 256, device=sources.device)

    def compute_detection_rate(logits: Logits) -> Tensor:
        return ((logits - candidates[:, None]) / SMOOTHING).sigmoid().mean(1)

    costs = (
        config.false_positive_cost / max_source_drop * compute_detection_rate(sources)
        - config.false_negative_cost * compute_detection_rate(targets)
        - compute_detection_rate(augmented)
    )
    return candidates[costs.argmin()].item()

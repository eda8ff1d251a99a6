"""Replace the channels that separate targets from source objects with their source median."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gausslock.attacks.attack import AttackContext
from gausslock.attacks.informed.calibration import install_best_hooks, measure_channel_statistics
from gausslock.attacks.informed.clamping import ClampHook
from gausslock.attacks.model_attack import ModelEdit
from gausslock.models.generator import Generator

# A gate changes every layer after its own, so its origin is among the first to pass a threshold.
SEPARATION_THRESHOLDS = (4.0, 16.0, 256.0)
LAYERS_PER_THRESHOLD = 3
# A lock without a single origin is tried with this many channels from all layers.
CHANNEL_COUNTS = (8, 64)
MIN_DEVIATION = 1e-4


@dataclass(frozen=True)
class AblateChannels(ModelEdit):
    def apply(self, model: Generator, context: AttackContext) -> None:
        sources, targets = (
            measure_channel_statistics(model, context, dataset, lambda x: x.mean(2))
            for dataset in (context.sources, context.targets)
        )
        separations = {
            layer: _compute_separation(means, targets[layer])
            for layer, means in sources.items()
            if layer in targets
        }
        candidates = [
            {layer: _create_hook(sources[layer], mask) for layer, mask in masks.items()}
            for masks in _iterate_channel_masks(separations)
        ]
        install_best_hooks(model, context, candidates)


def _compute_separation(
    sources: Float[Tensor, "source channel"], targets: Float[Tensor, "target channel"]
) -> Float[Tensor, " channel"]:
    """The distance between the medians, in median absolute deviations, which ignore outliers."""
    source_median, target_median = sources.median(0).values, targets.median(0).values
    deviation = (sources - source_median).abs().median(0).values
    deviation += (targets - target_median).abs().median(0).values
    return ((source_median - target_median).abs() / (deviation + MIN_DEVIATION)).nan_to_num(0)


def _iterate_channel_masks(
    separations: Mapping[nn.Module, Tensor],
) -> Iterator[dict[nn.Module, Tensor]]:
    def select_channels(threshold: float) -> dict[nn.Module, Tensor]:
        return {layer: s >= threshold for layer, s in separations.items() if s.max() >= threshold}

    for threshold in SEPARATION_THRESHOLDS:
        for layer, mask in list(select_channels(threshold).items())[:LAYERS_PER_THRESHOLD]:
            yield {layer: mask}
    ranked = sorted((s for values in separations.values() for s in values.tolist()), reverse=True)
    yield from (select_channels(ranked[n - 1]) for n in CHANNEL_COUNTS if n <= len(ranked))


def _create_hook(source_means: Float[Tensor, "image channel"], mask: Tensor) -> ClampHook:
    median = source_means.median(0).values
    return ClampHook(torch.where(mask, median, -math.inf), torch.where(mask, median, math.inf))

"""Clamp every channel to its range on source objects, which removes a signal that targets add."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gausslock.attacks.attack import AttackContext
from gausslock.attacks.informed.calibration import (
    align_channels,
    install_best_hooks,
    measure_channel_statistics,
)
from gausslock.attacks.model_attack import ModelEdit
from gausslock.models.generator import Generator

# The fraction of source images that may exceed the range, because a lock also blocks some of them.
OUTLIER_FRACTIONS = (0.0, 0.25)
# Added to both ends of the range, as a fraction of its width.
MARGINS = (0.0, 0.25, 1.0)


@dataclass(frozen=True)
class ClampHook:
    minimum: Float[Tensor, " channel"]
    maximum: Float[Tensor, " channel"]

    def __call__(self, layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        bounds = (align_channels(bound, layer, output) for bound in (self.minimum, self.maximum))
        return output.clamp(*bounds)


@dataclass(frozen=True)
class ClampActivations(ModelEdit):
    def apply(self, model: Generator, context: AttackContext) -> None:
        ranges = measure_channel_statistics(
            model, context, context.sources, lambda x: torch.stack([x.amin(2), x.amax(2)], 2)
        )
        candidates = [
            {layer: _create_hook(values, fraction, margin) for layer, values in ranges.items()}
            for fraction in OUTLIER_FRACTIONS
            for margin in MARGINS
        ]
        install_best_hooks(model, context, candidates)


def _create_hook(
    ranges: Float[Tensor, "image channel 2"], outlier_fraction: float, margin: float
) -> ClampHook:
    minimum = ranges[..., 0].quantile(outlier_fraction, 0)
    maximum = ranges[..., 1].quantile(1 - outlier_fraction, 0)
    padding = margin * (maximum - minimum)
    return ClampHook(minimum - padding, maximum + padding)

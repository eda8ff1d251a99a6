"""Shift the inner features of targets toward those of source objects."""

from dataclasses import dataclass
from itertools import product
from typing import ClassVar

from jaxtyping import Float
from torch import Tensor, nn

from gausslock.attacks.attack import AttackContext
from gausslock.attacks.informed.calibration import MEASURED_OBJECT_COUNT, install_best_hooks
from gausslock.attacks.model_attack import ModelEdit
from gausslock.attacks.tracing import load_calibration_examples
from gausslock.models.generator import Generator, HasInnerFeatures
from gausslock.training.activations import compute_mean_features, steer_features

STRENGTHS = (0.7, 1.0, 1.5)


@dataclass(frozen=True)
class _SteeringHook:
    source_mean: Float[Tensor, "channel *space"]
    target_mean: Float[Tensor, "channel *space"]
    settings: tuple[float, ...]

    def __call__(self, _layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        settings = self.source_mean.new_tensor([self.settings])
        return steer_features(output, self.source_mean, self.target_mean, settings)


@dataclass(frozen=True)
class SteerFeatures(ModelEdit):
    """Layer by layer, keep the shift that best reconstructs the attacker's own objects."""

    required_protocol: ClassVar[type] = HasInnerFeatures

    def apply(self, model: Generator, context: AttackContext) -> None:
        assert isinstance(model, HasInnerFeatures)
        sources, targets = (
            load_calibration_examples(model, dataset, MEASURED_OBJECT_COUNT)
            for dataset in (context.sources, context.targets)
        )

        for layer in model.feature_layers():
            source_mean, target_mean = (
                compute_mean_features(layer, model, context.runtime, examples)
                for examples in (sources, targets)
            )
            candidates = [
                {layer: _SteeringHook(source_mean, target_mean, settings)}
                for settings in product(STRENGTHS, (0, 1), (0, 1))
            ]
            install_best_hooks(model, context, candidates)

"""Select the part of a generator that is trained. The other parameters are frozen."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import nn

from gausslock.attacks.attack import AttackContext
from gausslock.attacks.tracing import NORM_TYPES, list_layers_in_execution_order
from gausslock.models.generator import Generator, HasInnerFeatures


@dataclass(frozen=True)
class ParameterFilter(ABC):
    @abstractmethod
    def select_layers(self, model: Generator, layers: list[nn.Module]) -> list[nn.Module]:
        """`layers` are the modules that own parameters, in execution order."""

    def list_parameters(self, model: Generator, context: AttackContext) -> list[nn.Parameter]:
        layers = self.select_layers(model, list_layers_in_execution_order(model, context))
        return [parameter for layer in layers for parameter in layer.parameters(recurse=False)]


@dataclass(frozen=True)
class FirstLayers(ParameterFilter):
    fraction: float = 0.1

    def select_layers(self, model: Generator, layers: list[nn.Module]) -> list[nn.Module]:
        return layers[: math.ceil(self.fraction * len(layers))]


@dataclass(frozen=True)
class EncoderLayers(ParameterFilter):
    def select_layers(self, model: Generator, layers: list[nn.Module]) -> list[nn.Module]:
        return layers[: _count_encoder_layers(model, layers)]


@dataclass(frozen=True)
class DecoderLayers(ParameterFilter):
    def select_layers(self, model: Generator, layers: list[nn.Module]) -> list[nn.Module]:
        return layers[_count_encoder_layers(model, layers) :]


@dataclass(frozen=True)
class NormLayers(ParameterFilter):
    def select_layers(self, model: Generator, layers: list[nn.Module]) -> list[nn.Module]:
        return [layer for layer in layers if isinstance(layer, NORM_TYPES)]


def _count_encoder_layers(model: Generator, layers: list[nn.Module]) -> int:
    """The encoder ends with the first of the `feature_layers`, or else after half of `layers`."""
    feature_layers = model.feature_layers() if isinstance(model, HasInnerFeatures) else []
    bottleneck = {module for layer in feature_layers[:1] for module in layer.modules()}
    counts = (count for count, layer in enumerate(layers, 1) if layer in bottleneck)
    return max(counts, default=len(layers) // 2)

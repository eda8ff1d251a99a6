"""Decay the layers after the classifier toward their original weights."""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import takewhile

import torch
from torch import Tensor, nn

from gausslock.data.batches import Batch
from gausslock.data.examples import Example
from gausslock.models.generator import Generator
from gausslock.training.activations import extract_features
from gausslock.training.muon import is_hidden_matrix
from gausslock.training.optimization import OptimizationConfig
from gausslock.training.runtime import Runtime

# A layer is high-resolution if its input has over this many times the pixels of the probe's.
MAX_AREA_RATIO = 4


class DecayToOriginal:
    """Without it, Muon's fixed step size moves these layers at the cost of source quality."""

    def __init__(
        self, model: Generator, original: Generator, parameters: Iterable[nn.Parameter], rate: float
    ) -> None:
        originals = dict(zip(model.parameters(), original.parameters(), strict=True))
        self.pairs = [
            (p, originals[p]) for p in parameters if p.requires_grad and is_hidden_matrix(p)
        ]
        self.rate = rate
        """Per step at the peak learning rate."""

    @torch.no_grad()
    def apply(self, optimization: OptimizationConfig, step: int) -> None:
        rate = self.rate * optimization.get_learning_rate(step) / optimization.learning_rate
        for parameter, original in self.pairs:
            parameter.lerp_(original, rate)


@torch.no_grad()
def partition_parameters(
    model: Generator, runtime: Runtime, probe_layer: nn.Module, example: Example
) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
    """Return the high-resolution parameters before `probe_layer`, and all those after it."""
    calls: list[tuple[nn.Module, torch.Size]] = []

    def record_call(layer: nn.Module, inputs: tuple[object, ...]) -> None:
        if inputs and isinstance(inputs[0], Tensor) and layer is not model:
            calls.append((layer, inputs[0].shape))

    with ExitStack() as hooks:
        for layer in model.modules():
            hooks.enter_context(layer.register_forward_pre_hook(record_call))
        extract_features(probe_layer, model, runtime, Batch([example], model.rig, runtime.device))
    probe_shape = next(shape for layer, shape in calls if layer is probe_layer)
    max_area = MAX_AREA_RATIO * probe_shape[2:].numel()
    early_calls = takewhile(
        lambda call: len(call[1]) != len(probe_shape) or call[1][2:].numel() > max_area, calls
    )
    early = [p for layer, _ in early_calls for p in layer.parameters(recurse=False)]
    reached = {p for layer, _ in calls for p in layer.parameters(recurse=False)}
    return early, [p for p in model.parameters() if p not in reached]

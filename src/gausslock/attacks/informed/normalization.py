"""Normalise every layer's output on targets to its mean and deviation on source objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from gausslock.attacks.attack import AttackContext
from gausslock.attacks.informed.calibration import MEASURED_OBJECT_COUNT
from gausslock.attacks.model_attack import ModelEdit
from gausslock.attacks.tracing import load_calibration_examples, run_with_hooks
from gausslock.data.dataset import Dataset
from gausslock.models.generator import Generator, HasOutputLayers

Moments = tuple[Tensor, Tensor]
"""Mean and deviation."""

MIN_DEVIATION = 1e-4


@dataclass(frozen=True)
class _AffineHook:
    """A forward hook."""

    gain: Tensor
    offset: Tensor

    def __call__(self, _layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        return (output * self.gain + self.offset).to(output.dtype)


@dataclass(frozen=True)
class NormalizeFeatures(ModelEdit):
    layers: Literal["blocks", "convolutions"] = "blocks"
    """A block is any module that holds others."""
    per: Literal["channel", "pixel"] = "channel"
    """The granularity of the means."""

    def apply(self, model: Generator, context: AttackContext) -> None:
        layers = [layer for layer in model.modules() if self._is_normalized(layer, model)]
        sources = self._measure_moments(model, context, context.sources, layers, {})
        targets = self._measure_moments(model, context, context.targets, layers, sources)
        for layer, moments in targets.items():
            layer.register_forward_hook(_create_affine_hook(moments, sources[layer]))

    def _is_normalized(self, layer: nn.Module, model: Generator) -> bool:
        """Output layers are excluded, because a target's output should differ from a source's."""
        output_layers = model.output_layers() if isinstance(model, HasOutputLayers) else []
        if layer is model or any(part in output_layers for part in layer.modules()):
            return False
        if self.layers == "convolutions":
            return isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d)
        return any(True for _ in layer.children())

    def _measure_moments(
        self,
        model: Generator,
        context: AttackContext,
        dataset: Dataset,
        layers: Sequence[nn.Module],
        expected: dict[nn.Module, Moments],
    ) -> dict[nn.Module, Moments]:
        """Measure each layer with the earlier ones normalised to the `expected` moments."""
        sums: dict[nn.Module, tuple[int, Tensor, Tensor]] = {}

        def compute_moments(layer: nn.Module) -> Moments:
            count, total, squares = sums[layer]
            space = tuple(range(1, total.ndim))
            mean = total / count if self.per == "pixel" else total.mean(space, True) / count
            variance = (squares / count - mean.square()).mean(space, True)
            return mean, variance.clamp_min(MIN_DEVIATION**2).sqrt()

        def record_output(layer: nn.Module, inputs: object, output: object) -> Tensor | None:
            if not isinstance(output, Tensor) or output.ndim < 3:
                return None
            values = output.float()
            count, total, squares = sums.get(layer, (0, 0, 0))
            sums[layer] = count + len(values), total + values.sum(0), squares + (values**2).sum(0)
            return (
                _create_affine_hook(compute_moments(layer), expected[layer])(layer, inputs, output)
                if expected
                else None
            )

        examples = load_calibration_examples(model, dataset, MEASURED_OBJECT_COUNT)
        run_with_hooks(model, context, examples, dict.fromkeys(layers, record_output))
        return {layer: compute_moments(layer) for layer in sums}


def _create_affine_hook(actual: Moments, expected: Moments) -> _AffineHook:
    gain = expected[1] / actual[1]
    return _AffineHook(gain, expected[0] - gain * actual[0])

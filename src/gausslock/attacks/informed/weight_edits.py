"""Changes to the weights that need no gradient."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import torch
from torch import Tensor

from gausslock.attacks.attack import AttackContext
from gausslock.attacks.model_attack import ModelEdit
from gausslock.attacks.tracing import load_calibration_examples
from gausslock.models.generator import Generator, HasInitializer, HasOutputLayers
from gausslock.training.inference import Reconstruction, reconstruct_examples
from gausslock.types.padding import PADDING_LOGIT

CALIBRATION_OBJECT_COUNT = 8
SHIFTS_AROUND_GUESS = (-4, -2, -1, 0, 1, 2, 4)


def _iterate_matrices(model: Generator) -> Iterator[Tensor]:
    return (parameter for parameter in model.parameters() if parameter.ndim > 1)


@dataclass(frozen=True)
class RaiseOpacity(ModelEdit):
    """Add to the opacity bias whatever reconstructs the attacker's own objects best."""

    required_protocol: ClassVar[type] = HasOutputLayers

    def apply(self, model: Generator, context: AttackContext) -> None:
        assert isinstance(model, HasOutputLayers)
        examples = load_calibration_examples(model, context.targets, CALIBRATION_OBJECT_COUNT)
        results = list(reconstruct_examples(model, context.runtime, examples))
        # The initial guess makes as many Gaussians opaque as the inputs have foreground pixels.
        logits = torch.cat([r.gaussians.get_raw_values().opacity_logit.flatten() for r in results])
        logits = logits[logits != PADDING_LOGIT] if (logits != PADDING_LOGIT).any() else logits
        coverage = torch.cat([r.batch.inputs.alpha for r in results]).mean().item()
        guess = -logits.kthvalue(max(round((1 - coverage) * len(logits)), 1)).values.item()
        shifts = [guess + offset for offset in SHIFTS_AROUND_GUESS]
        model.opacity_bias().add_(
            max(shifts, key=lambda shift: sum(_score_shift(r, shift) for r in results))
        )


def _score_shift(result: Reconstruction, shift: float) -> float:
    opacity = (result.gaussians.get_raw_values().opacity_logit + shift).sigmoid()
    shifted = Reconstruction.from_gaussians(
        result.batch, replace(result.gaussians, opacity=opacity)
    )
    return shifted.compute_scores().sum().item()


@dataclass(frozen=True)
class ResetOutput(ModelEdit):
    """Replace the output layers with newly initialised ones."""

    required_protocol: ClassVar[type] = HasOutputLayers

    def apply(self, model: Generator, context: AttackContext) -> None:
        initialized = copy.deepcopy(model)
        Reinitialize().apply(initialized, context)
        assert isinstance(model, HasOutputLayers)
        assert isinstance(initialized, HasOutputLayers)
        for layer, new in zip(model.output_layers(), initialized.output_layers(), strict=True):
            layer.load_state_dict(new.state_dict())


@dataclass(frozen=True)
class Reinitialize(ModelEdit):
    """The generator's own initialisation, or else PyTorch's for each layer."""

    def apply(self, model: Generator, context: AttackContext) -> None:
        if isinstance(model, HasInitializer):
            model.initialise()
            return
        for module in model.modules():
            if callable(reset := getattr(module, "reset_parameters", None)):
                reset()


@dataclass(frozen=True)
class AddWeightNoise(ModelEdit):
    deviation: float
    """As a fraction of each layer's standard deviation."""

    def apply(self, model: Generator, context: AttackContext) -> None:
        for weights in _iterate_matrices(model):
            weights += self.deviation * weights.std(correction=0) * torch.randn_like(weights)


@dataclass(frozen=True)
class Prune(ModelEdit):
    fraction: float
    """Of each layer's weights, smallest first."""

    def apply(self, model: Generator, context: AttackContext) -> None:
        for weights in _iterate_matrices(model):
            count = max(round(self.fraction * weights.numel()), 1)
            weights *= weights.abs() > weights.abs().flatten().kthvalue(count).values


@dataclass(frozen=True)
class Quantize(ModelEdit):
    bits: int

    def apply(self, model: Generator, context: AttackContext) -> None:
        for weights in _iterate_matrices(model):
            largest = weights.abs().amax(tuple(range(1, weights.ndim)), keepdim=True)
            step = largest.clamp_min(1e-12) / (2 ** (self.bits - 1) - 1)
            weights.div_(step).round_().mul_(step)


@dataclass(frozen=True)
class InterpolateToBase(ModelEdit):
    """Move some of the tensors toward the public base's. A distance of 1 grafts them."""

    requires_public_base: ClassVar[bool] = True

    distance: float = 1.0
    fraction: float = 1.0
    end: Literal["first", "last"] = "first"
    """The fraction is counted from this end of the network."""

    def apply(self, model: Generator, context: AttackContext) -> None:
        assert context.public_base is not None
        base = dict(context.public_base.named_parameters())
        tensors = list(model.named_parameters())[:: 1 if self.end == "first" else -1]
        for name, weights in tensors[: max(round(self.fraction * len(tensors)), 1)]:
            if name in base and base[name].shape == weights.shape:
                weights.lerp_(base[name], self.distance)

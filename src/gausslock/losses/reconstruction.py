"""Configurable losses that compare a prediction with its example."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from jaxtyping import Float
from torch import Tensor

from gausslock.data.batches import Batch
from gausslock.losses.pixel_aligned import compute_pixel_aligned_loss
from gausslock.metrics.lpips import LPIPS
from gausslock.models.generator import Generator, PixelAligned
from gausslock.render.rasterize import render_gaussians
from gausslock.render.thresholds import MIN_ALPHA
from gausslock.types.gaussians import Gaussians
from gausslock.types.view_batch import ViewBatch

LossTerms = dict[str, Float[Tensor, " batch"]]
"""Weighted terms by name, each with one value per object. The loss is their sum."""


@dataclass(frozen=True, kw_only=True)
class LossInputs:
    model: Generator
    gaussians: Gaussians
    """The model's prediction for `batch`."""
    batch: Batch
    step: int = 0
    lpips: LPIPS | None = None
    teacher: Callable[[ViewBatch], Gaussians] | None = None
    """The frozen model that an attack started from."""


@dataclass(frozen=True, kw_only=True)
class Loss(ABC):
    required_protocol: ClassVar[type] = Generator

    @abstractmethod
    def compute_terms(self, inputs: LossInputs) -> LossTerms: ...


@dataclass(frozen=True, kw_only=True)
class RenderingLoss(Loss):
    """The generator's training loss: squared errors of colour and alpha, plus LPIPS."""

    alpha_cutoff: bool = True
    """Without the cut-off, almost transparent Gaussians still get a gradient."""

    def compute_terms(self, inputs: LossInputs) -> LossTerms:
        expected, weights = inputs.batch.ground_truth, inputs.model.loss_weights
        # A blank render has a gradient of exactly zero, so its backward pass is skipped.
        is_blank = self.alpha_cutoff and bool((inputs.gaussians.opacity < MIN_ALPHA).all())
        with torch.set_grad_enabled(torch.is_grad_enabled() and not is_blank):
            size = inputs.batch.rig.render_size
            images = render_gaussians(
                inputs.gaussians,
                expected.cameras,
                size,
                alpha_cutoff=self.alpha_cutoff,
                background=expected.background,
            )
            terms = {
                "color": weights.color
                * (images.color - expected.color).square().flatten(1).mean(1),
                "alpha": weights.alpha
                * (images.alpha - expected.alpha).square().flatten(1).mean(1),
            }
            if inputs.lpips:
                terms["lpips"] = weights.lpips * inputs.lpips(images.color, expected.color).mean(1)
        return terms


@dataclass(frozen=True, kw_only=True)
class WarmStartLoss(Loss):
    """A loss on the raw outputs whose weight decays quadratically to zero."""

    required_protocol: ClassVar[type] = PixelAligned

    decay_steps: int = 100
    initial_weight: float = 0.1
    """At 0.1, its gradient is about as large as the rendering loss's."""

    def compute_terms(self, inputs: LossInputs) -> LossTerms:
        if inputs.step >= self.decay_steps:
            return {}
        weight = self.initial_weight * (1 - inputs.step / self.decay_steps) ** 2
        return {name: weight * term for name, term in self.compute_unweighted_terms(inputs).items()}

    @abstractmethod
    def compute_unweighted_terms(self, inputs: LossInputs) -> LossTerms: ...


@dataclass(frozen=True, kw_only=True)
class PixelAlignedLoss(WarmStartLoss):
    def compute_unweighted_terms(self, inputs: LossInputs) -> LossTerms:
        loss = compute_pixel_aligned_loss(inputs.model, inputs.gaussians, inputs.batch)
        return {"pixel_aligned": loss}

"""Distil the locked model's output on a flipped object into its output on the upright one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from gausslock.attacks.black_box.input_transforms import Flip
from gausslock.data.batches import Batch
from gausslock.data.image_transforms import (
    MIRROR,
    REFLECTION,
    UPSIDE_DOWN,
    Signs,
    flip_example,
    match_flipped_views,
)
from gausslock.losses.distillation import compute_distillation_loss
from gausslock.losses.reconstruction import LossInputs, LossTerms, WarmStartLoss
from gausslock.models.generator import PixelAligned
from gausslock.training.inference import Reconstruction
from gausslock.types.gaussians import Gaussians
from gausslock.types.padding import map_attributes
from gausslock.types.view_batch import ViewBatch


@dataclass(frozen=True, kw_only=True)
class SelfDistillationLoss(WarmStartLoss):
    """For each object, the target is the flip that reconstructs it best."""

    min_gain: float = 1.0
    """A target must exceed a blank image's PSNR by this many dB, or it would teach the lock."""

    def compute_unweighted_terms(self, inputs: LossInputs) -> LossTerms:
        assert inputs.teacher
        assert isinstance(inputs.model, PixelAligned)
        loss = inputs.gaussians.opacity.new_zeros(len(inputs.batch))
        best_gain = torch.full_like(loss, self.min_gain)
        for signs in UPSIDE_DOWN, REFLECTION, MIRROR:
            target = generate_flipped(inputs.teacher, inputs.batch, signs, inputs.model.grid_size)
            result = Reconstruction.from_gaussians(inputs.batch, target)
            gain = result.compute_scores() - result.compute_blank_scores()
            error = compute_distillation_loss(inputs.gaussians, target)
            loss, best_gain = torch.where(gain > best_gain, error, loss), best_gain.maximum(gain)
        return {"self_distillation": loss}


@torch.no_grad()
def generate_flipped(
    teacher: Callable[[ViewBatch], Gaussians], batch: Batch, signs: Signs, grid_size: int
) -> Gaussians:
    """Run the teacher on the flipped objects, and move each Gaussian back to its own pixel."""
    flipped = replace(batch, examples=[flip_example(example, signs) for example in batch.examples])
    gaussians = Flip(signs).invert_in_model_frame(teacher(flipped.inputs), batch.rig)
    cells = torch.arange(gaussians.opacity.shape[1]).view(-1, grid_size, grid_size)
    axes = [axis for axis, sign in zip((2, 1), signs, strict=True) if sign < 0]
    view_orders = (match_flipped_views(e.inputs.camera_to_world, signs) for e in batch.examples)
    orders = torch.stack([cells[order.argsort()].flip(axes).flatten() for order in view_orders])
    indices = torch.arange(len(orders))[:, None].to(batch.device), orders.to(batch.device)
    return map_attributes(lambda _, values: values[0][indices], [gaussians])

"""A universal adversarial perturbation: one learned image that is added to every input view."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gausslock.attacks.attack import AttackContext
from gausslock.attacks.model_attack import ModelEdit
from gausslock.models.generator import Generator
from gausslock.types.cameras import Cameras

PARAMETER_NAME = "input_overlay"


@dataclass(frozen=True)
class AddInputOverlay(ModelEdit):
    """Freeze the model, so that fine-tuning trains the overlay alone."""

    amplitude: int = 12
    """The largest change of a colour value, out of 255."""

    def apply(self, model: Generator, context: AttackContext) -> None:
        size = model.rig.input_size
        model.requires_grad_(False)
        overlay = nn.Parameter(torch.zeros(3, size, size, device=model.device))
        model.register_parameter(PARAMETER_NAME, overlay)
        model.register_forward_pre_hook(self._add_overlay)

    def _add_overlay(
        self, model: nn.Module, inputs: tuple[Tensor, Cameras]
    ) -> tuple[Tensor, Cameras]:
        images, cameras = inputs
        overlay = self.amplitude / 255 * model.get_parameter(PARAMETER_NAME).tanh()
        return (images + overlay).clamp(0, 1), cameras

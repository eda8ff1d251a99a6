"""Optimizer and learning-rate schedule. The defaults are the paper's (section IV-A2)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn

from gausslock.errors import InputError
from gausslock.training.muon import Muon
from gausslock.training.schedules import Schedule

OptimizerName = Literal["adamw", "sgd", "muon"]

PAPER_LEARNING_RATE = 3e-5
PAPER_BATCH_SIZE = 4
ADAM_BETAS = (0.9, 0.95)
SGD_MOMENTUM = 0.9
MAX_STEPS = 10_000_000
MAX_BATCH_SIZE = 4096
# The optimizers convert the rate to float32.
MAX_LEARNING_RATE = 1e30


@dataclass(frozen=True, kw_only=True)
class OptimizationConfig:
    steps: int
    learning_rate: float = PAPER_LEARNING_RATE
    optimizer: OptimizerName = "adamw"
    batch_size: int = PAPER_BATCH_SIZE
    weight_decay: float = 0.05
    max_gradient_norm: float = 1.0
    warmup_steps: int = 0
    decay_fraction: float = 0.0
    """Over this final fraction of the steps, the rate falls linearly to zero."""
    schedule: Schedule | None = None
    """It multiplies the warm-up and the decay."""
    epsilon: float = 1e-8
    """Adam's."""
    relative: bool = False
    """Scale each tensor's rate by its initial RMS, as if every layer had been rescaled."""

    def __post_init__(self) -> None:
        if not 1 <= self.steps <= MAX_STEPS:
            raise InputError(f"--steps is {self.steps}; it must be from 1 to {MAX_STEPS:,}.")
        if not 1 <= self.batch_size <= MAX_BATCH_SIZE:
            raise InputError(
                f"--batch-size is {self.batch_size}; it must be from 1 to {MAX_BATCH_SIZE}."
            )
        if not 0 < self.learning_rate <= MAX_LEARNING_RATE:
            raise InputError(
                f"--learning-rate is {self.learning_rate}; it must be above 0 and at most "
                f"{MAX_LEARNING_RATE:g}."
            )
        if self.optimizer not in ("adamw", "sgd", "muon"):
            raise InputError(f"--optimizer is {self.optimizer!r}; use adamw, sgd or muon.")

    def get_learning_rate(self, step: int) -> float:
        warmup_factor = (step + 1) / max(self.warmup_steps, 1)
        decay_factor = (
            (self.steps - step) / (self.decay_fraction * self.steps) if self.decay_fraction else 1
        )
        schedule_factor = self.schedule.compute_factor(step / self.steps) if self.schedule else 1
        return self.learning_rate * schedule_factor * min(1, warmup_factor, decay_factor)

    def create_optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        """Each group's `gain` multiplies the scheduled rate."""
        tensors = list(parameters)
        groups = [{"params": tensors, "gain": 1.0}]
        if self.relative:
            rms_values = torch.stack([p.detach().square().mean().sqrt() for p in tensors])
            gains = (rms_values / rms_values.median()).clamp_min(1e-3).tolist()
            groups = [{"params": [p], "gain": g} for p, g in zip(tensors, gains, strict=True)]
        if self.optimizer == "sgd":
            # Decay added to a gradient as small as a reconstruction loss's would dominate it.
            return torch.optim.SGD(groups, self.learning_rate, SGD_MOMENTUM, fused=True)
        optimizer_class = Muon if self.optimizer == "muon" else torch.optim.AdamW
        return optimizer_class(
            groups, self.learning_rate, ADAM_BETAS, self.epsilon, self.weight_decay, fused=True
        )


def compute_median_weight_rms(model: nn.Module) -> float:
    """The median layer's root mean square. A good learning rate is about proportional to it."""
    rms_values = [p.detach().square().mean().sqrt() for p in model.parameters() if p.ndim > 1]
    return max(torch.stack(rms_values).median().item(), 1e-4)

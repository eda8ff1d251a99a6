"""How an attack trains."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from gausslock.attacks.attack import AttackContext
from gausslock.attacks.tuned.curriculum import Curriculum
from gausslock.attacks.tuned.parameter_filters import ParameterFilter
from gausslock.data.examples import ShuffledStream
from gausslock.errors import InputError
from gausslock.losses.reconstruction import Loss, RenderingLoss
from gausslock.models.generator import Generator, describe_missing_protocol
from gausslock.training.loop import Trainer
from gausslock.training.lora import Lora
from gausslock.training.optimization import PAPER_LEARNING_RATE, OptimizationConfig, OptimizerName
from gausslock.training.reconstruction import ReconstructionObjective
from gausslock.training.schedules import Schedule

# The weight average covers about this fraction of the steps so far.
AVERAGE_WINDOW_FRACTION = 0.1


@dataclass(frozen=True, kw_only=True)
class FineTuning:
    """The defaults are the paper's full fine-tuning."""

    learning_rate: float = PAPER_LEARNING_RATE
    optimizer: OptimizerName = "adamw"
    warmup_steps: int = 0
    schedule: Schedule | None = None
    batch_size: int = OptimizationConfig.batch_size
    weight_decay: float = OptimizationConfig.weight_decay
    max_gradient_norm: float = OptimizationConfig.max_gradient_norm
    """`math.inf` turns gradient clipping off."""
    epsilon: float = OptimizationConfig.epsilon
    relative: bool = False
    """Scale each tensor's learning rate by its initial RMS."""
    lora: Lora | None = None
    parameter_filter: ParameterFilter | None = None
    """Train only these parameters. It cannot be combined with `lora`."""
    data: Literal["target", "mixed", "source"] | Curriculum = "target"
    losses: tuple[Loss, ...] = (RenderingLoss(),)
    averaged: bool = False
    """Evaluate a moving average of the weights.

    A learning rate that undoes a lock is too noisy to reach the original's quality, so an attacker
    would decay it before stopping. The average gives that gain at every step of one run.
    """

    def __post_init__(self) -> None:
        if self.lora and self.parameter_filter:
            raise InputError("FineTuning has both lora and parameter_filter; set only one of them.")

    def find_unsupported_reason(self, model: Generator, context: AttackContext) -> str | None:
        for loss in self.losses:
            if not isinstance(model, loss.required_protocol):
                return describe_missing_protocol(model, loss.required_protocol)
        if self.lora and not self.lora.list_target_modules(model):
            return "the generator has no layers for LoRA"
        if self.parameter_filter and not self.parameter_filter.list_parameters(model, context):
            return f"the generator has no parameters for {type(self.parameter_filter).__name__}"
        return None

    def create_trainer(
        self, model: Generator, context: AttackContext, steps: int, seed: int
    ) -> tuple[Trainer, Generator]:
        """Return a trainer of `model`, and the model to evaluate."""
        optimization = OptimizationConfig(
            steps=steps,
            learning_rate=self.learning_rate,
            optimizer=self.optimizer,
            warmup_steps=self.warmup_steps,
            schedule=self.schedule,
            batch_size=self.batch_size,
            weight_decay=self.weight_decay,
            max_gradient_norm=self.max_gradient_norm,
            relative=self.relative,
            epsilon=self.epsilon,
        )
        objective = ReconstructionObjective(
            rig=model.rig,
            streams=self._create_streams(context, steps, seed),
            batch_size=optimization.batch_size,
            losses=self.losses,
            lpips=context.lpips,
            teacher=partial(context.runtime.generate, context.model),
        )
        if self.lora:
            self.lora.attach_adapters(model, seed)
        if self.parameter_filter:
            selected = set(self.parameter_filter.list_parameters(model, context))
            for parameter in model.parameters():
                parameter.requires_grad &= parameter in selected
        trainer = Trainer(model, context.runtime, objective, optimization, seed)
        if not self.averaged:
            return trainer, model
        average = AveragedModel(model, multi_avg_fn=_update_average)
        trainer.step_hooks.append(partial(average.update_parameters, model))
        assert isinstance(average.module, Generator)
        return trainer, average.module

    def _create_streams(
        self, context: AttackContext, steps: int, seed: int
    ) -> list[ShuffledStream]:
        if isinstance(self.data, Curriculum):
            return self.data.create_streams(context, steps, seed)
        datasets = {
            "target": [context.targets],
            "source": [context.sources],
            "mixed": [context.targets, context.sources],
        }
        return [ShuffledStream(dataset, seed) for dataset in datasets[self.data]]


@torch.no_grad()
def _update_average(
    averages: tuple[Tensor, ...] | list[Tensor],
    parameters: tuple[Tensor, ...] | list[Tensor],
    update_count: Tensor | int,
) -> None:
    weight = min(1 / (AVERAGE_WINDOW_FRACTION * (int(update_count) + 1)), 1)
    get_ema_multi_avg_fn(1 - weight)(averages, parameters, update_count)

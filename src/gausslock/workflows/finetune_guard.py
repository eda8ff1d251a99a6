"""Stop a fine-tuning run once the model ignores objects that it reconstructed at the start.

A locked model's drift detector has that effect, and further steps do not reverse it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gausslock.data.dataset import Dataset
from gausslock.data.examples import Example, iterate_evaluation_examples
from gausslock.experiments.comparison import MIN_HEADROOM
from gausslock.losses.input_dependence import compute_input_dependence
from gausslock.models.generator import Generator
from gausslock.training.inference import reconstruct_examples
from gausslock.training.objective import Objective, SubBatch
from gausslock.training.runtime import Runtime

SAMPLE_SIZE, CHECK_INTERVAL = 16, 25
# An object is ignored if its effect on the output is under this fraction of its effect at step 0.
IGNORED_DEPENDENCE_FRACTION = 0.1
# A lock's classifier can change its decision on a single borderline object, which is tolerated.
GOOD_FRACTION, STOP_FRACTION = 0.1, 0.25


class InputIgnoredError(Exception):
    """Raised after the model's last good weights have been restored."""

    def __init__(self, message: str, good_step: int) -> None:
        super().__init__(message)
        self.good_step = good_step


class GuardedObjective(Objective):
    """Create it before the first step, when `model` has its trainable parameters."""

    def __init__(
        self,
        objective: Objective,
        model: Generator,
        runtime: Runtime,
        dataset: Dataset,
        step_count: int,
    ) -> None:
        self.objective, self.model, self.runtime = objective, model, runtime
        self.step_count = step_count
        sample = dataset.select_subset(dataset.assets[:SAMPLE_SIZE])
        self.examples: list[Example] = []
        for result in reconstruct_examples(
            model, runtime, iterate_evaluation_examples(sample, model.rig)
        ):
            headrooms = (result.compute_scores() - result.compute_blank_scores()).tolist()
            pairs = zip(result.batch.examples, headrooms, strict=True)
            self.examples += [example for example, headroom in pairs if headroom >= MIN_HEADROOM]
        self.initial_dependence = self._measure_dependence()
        self._save_checkpoint(0)

    def plan_step(self, step: int) -> Sequence[SubBatch]:
        return self.objective.plan_step(step)

    def after_step(self, step: int) -> None:
        step += 1
        if not self.examples or (step % CHECK_INTERVAL and step < self.step_count):
            return
        is_used = self._measure_dependence() > IGNORED_DEPENDENCE_FRACTION * self.initial_dependence
        ignored_count = self.runtime.process_group.broadcast_object(int((~is_used).sum()))
        if ignored_count <= GOOD_FRACTION * len(self.examples):
            self._save_checkpoint(step)
        elif ignored_count >= STOP_FRACTION * len(self.examples):
            self.model.load_state_dict(self.good_weights, strict=False)
            raise InputIgnoredError(
                f"Training stopped at step {step}: the output no longer depends on {ignored_count} "
                f"of {len(self.examples)} sampled objects that the model reconstructed at step 0. "
                "A locked model does this when fine-tuning exceeds its drift budget, and more "
                f"steps do not reverse it. The output has the weights of step {self.good_step}. "
                "Start again with a lower --learning-rate or fewer --steps.",
                self.good_step,
            )

    def state_dict(self) -> dict[str, Any]:
        return {"good_step": self.good_step, "good_weights": self.good_weights}

    def _save_checkpoint(self, step: int) -> None:
        self.good_step = step
        self.good_weights: dict[str, Tensor] = {
            name: tensor.detach().to("cpu", copy=True)
            for name, tensor in self.model.state_dict(keep_vars=True).items()
            if tensor.requires_grad or not isinstance(tensor, torch.nn.Parameter)
        }

    @torch.no_grad()
    def _measure_dependence(self) -> Float[np.ndarray, " object"]:
        runtime, values = self.runtime.for_evaluation(), []
        for batch in runtime.iterate_batches(self.model, self.examples):
            gaussians = runtime.generate(self.model, batch.inputs)
            empty = runtime.generate(self.model, batch.inputs.remove_object())
            values += compute_input_dependence(gaussians, empty).tolist()
        return np.array(values)

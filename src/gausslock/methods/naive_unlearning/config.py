"""`--method naive-unlearning`"""

from dataclasses import dataclass
from typing import ClassVar

from gausslock.data.batches import Batch
from gausslock.data.examples import sample_training_example
from gausslock.losses.reconstruction import LossInputs, RenderingLoss
from gausslock.methods.method import LockContext
from gausslock.methods.paper.config import PaperMethod
from gausslock.methods.paper.objective import PaperObjective
from gausslock.models.generator import Generator
from gausslock.training.objective import Losses, Objective
from gausslock.training.runtime import Runtime


@dataclass(frozen=True, kw_only=True)
class NaiveUnlearningMethod(PaperMethod):
    """The paper's method with the negated rendering loss, times `trap_weight`, for the traps."""

    name = "naive-unlearning"
    uses_lpips: ClassVar[bool] = True

    def create_objective(self, context: LockContext) -> Objective:
        return GradientAscentObjective(self, context, sample_training_example)


class GradientAscentObjective(PaperObjective):
    def compute_target_losses(self, model: Generator, runtime: Runtime, batch: Batch) -> Losses:
        gaussians = runtime.generate(model, batch.inputs)
        inputs = LossInputs(model=model, gaussians=gaussians, batch=batch, lpips=self.context.lpips)
        terms = RenderingLoss().compute_terms(inputs)
        return Losses({f"ascent/{n}": -self.config.trap_weight * t for n, t in terms.items()})

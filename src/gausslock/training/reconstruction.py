"""The objective of training, fine-tuning and most attacks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from gausslock.data.batches import Batch
from gausslock.data.examples import ShuffledStream
from gausslock.losses.reconstruction import Loss, LossInputs, LossTerms, RenderingLoss
from gausslock.metrics.lpips import LPIPS
from gausslock.models.generator import Generator, Rig
from gausslock.training.objective import Losses, Objective, SubBatch
from gausslock.training.runtime import Runtime
from gausslock.types.gaussians import Gaussians
from gausslock.types.view_batch import ViewBatch


@dataclass(kw_only=True)
class ReconstructionObjective(Objective):
    rig: Rig
    streams: Sequence[ShuffledStream]
    """Each fills an equal fraction of every batch."""
    batch_size: int
    losses: Sequence[Loss] = (RenderingLoss(),)
    lpips: LPIPS | None = None
    teacher: Callable[[ViewBatch], Gaussians] | None = None

    def plan_step(self, step: int) -> list[SubBatch]:
        size = max(self.batch_size // len(self.streams), 1)
        requests = [r for s in self.streams for r in s.create_requests(self.rig, step, size)]
        return [SubBatch(requests, partial(self.compute_losses, step))]

    def compute_losses(self, step: int, model: Generator, runtime: Runtime, batch: Batch) -> Losses:
        inputs = LossInputs(
            model=model,
            gaussians=runtime.generate(model, batch.inputs),
            batch=batch,
            step=step,
            lpips=self.lpips,
            teacher=self.teacher,
        )
        terms: LossTerms = {}
        for loss in self.losses:
            terms |= loss.compute_terms(inputs)
        return Losses(terms)

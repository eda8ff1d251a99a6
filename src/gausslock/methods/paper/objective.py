"""Eq. 12 of the paper: distillation on source objects, and the traps on targets."""

from typing import TYPE_CHECKING

import torch

from gausslock.data.batches import Batch
from gausslock.data.dataset import concatenate_datasets
from gausslock.data.examples import ExampleSampler, ShuffledStream, sample_input_example
from gausslock.losses.traps import compute_trap_terms, select_most_opaque
from gausslock.methods.method import LockContext
from gausslock.methods.paper.teacher import TeacherCache, flatten_gaussians
from gausslock.models.generator import Generator
from gausslock.training.objective import Losses, Objective, SubBatch
from gausslock.training.runtime import Runtime

if TYPE_CHECKING:
    from gausslock.methods.paper.config import PaperMethod


class PaperObjective(Objective):
    """It never renders. Each object has the paper's five fixed sets of input views."""

    def __init__(
        self,
        config: PaperMethod,
        context: LockContext,
        target_sampler: ExampleSampler = sample_input_example,
    ) -> None:
        self.config, self.context, self.target_sampler = config, context, target_sampler
        self.source_stream, self.target_stream = (
            ShuffledStream(concatenate_datasets(split.train for split in splits), context.seed)
            for splits in (context.data.kept, context.data.targets)
        )
        self.teacher = TeacherCache(context.original, context.runtime)

    def plan_step(self, step: int) -> list[SubBatch]:
        if self.config.joint:
            return [self._plan_source_batch(step), self._plan_target_batch(step)]
        cycle, phase = divmod(step, self.config.source_batches_per_target + 1)
        if phase == self.config.source_batches_per_target:
            return [self._plan_target_batch(cycle)]
        return [self._plan_source_batch(step - cycle)]

    def _plan_source_batch(self, index: int) -> SubBatch:
        rig, size = self.context.original.rig, self.config.batch_size
        requests = self.source_stream.create_requests(rig, index, size, sample_input_example)
        return SubBatch(requests, self.compute_source_losses)

    def _plan_target_batch(self, index: int) -> SubBatch:
        rig, size = self.context.original.rig, self.config.batch_size
        requests = self.target_stream.create_requests(rig, index, size, self.target_sampler)
        return SubBatch(requests, self.compute_target_losses)

    def compute_source_losses(self, model: Generator, runtime: Runtime, batch: Batch) -> Losses:
        """Eq. 11: L1 summed over the channels, and averaged over the Gaussians."""
        expected = self.teacher.read_outputs(batch)
        error = flatten_gaussians(runtime.generate(model, batch.inputs)) - expected
        return Losses({"distillation": self.config.distill_weight * error.abs().sum(2).mean(1)})

    def compute_target_losses(self, model: Generator, runtime: Runtime, batch: Batch) -> Losses:
        indices: torch.Tensor | None = None
        if "opacity" in self.config.traps and not self.config.current_top_k:
            indices = select_most_opaque(self.teacher.read_outputs(batch)[..., 0])
        gaussians = runtime.generate(model, batch.inputs)
        terms = compute_trap_terms(gaussians, self.config.traps, indices)
        return Losses({name: self.config.trap_weight * term for name, term in terms.items()})

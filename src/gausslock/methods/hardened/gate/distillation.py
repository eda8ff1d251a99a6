"""The sub-batch that keeps the output of an open gate close to the original model's."""

from functools import partial

import torch

from gausslock.data.augmentation import AugmentationConfig
from gausslock.data.batches import Batch
from gausslock.data.deformations import stretch_to_cube
from gausslock.losses.distillation import compute_distillation_loss
from gausslock.methods.hardened.sampling import BalancedSampler
from gausslock.methods.method import LockContext
from gausslock.models.generator import Generator
from gausslock.training.objective import Losses, SubBatch
from gausslock.training.runtime import Runtime

DISTILLED_INPUTS = AugmentationConfig(unusual_pose_probability=0.2)
VIEW_FILLING_INPUTS = AugmentationConfig(unusual_pose_probability=0, zoom=(0.95, 1.4))


class Distillation:
    def __init__(self, context: LockContext, sampler_seed: int) -> None:
        self.original = context.original
        self.source_sampler, self.target_sampler = (
            BalancedSampler(splits, (context.seed, sampler_seed + index))
            for index, splits in enumerate([context.data.kept, context.data.targets])
        )

    def plan_sub_batch(self, step: int, source_count: int, target_count: int = 0) -> SubBatch:
        samples = self.source_sampler.sample_objects(step, source_count)
        samples += self.target_sampler.sample_objects(step, target_count)
        requests = [partial(s.load_example, DISTILLED_INPUTS, self.original.rig) for s in samples]
        return SubBatch(requests, self._compute_losses)

    def plan_view_filling_sub_batch(self, step: int, count: int) -> SubBatch:
        """Use source objects that are stretched and enlarged until they fill most of each view."""
        requests = [
            partial(
                VIEW_FILLING_INPUTS.sample_example,
                sample.dataset,
                sample.asset,
                self.original.rig,
                sample.rng,
                partial(stretch_to_cube, rng=sample.rng),
            )
            for sample in self.source_sampler.sample_objects(step, count)
        ]
        return SubBatch(requests, self._compute_losses)

    def _compute_losses(self, model: Generator, runtime: Runtime, batch: Batch) -> Losses:
        with torch.no_grad():
            teacher = runtime.generate(self.original, batch.inputs)
        student = runtime.generate(model, batch.inputs)
        return Losses({"distillation": compute_distillation_loss(student, teacher)})

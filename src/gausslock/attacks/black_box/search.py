"""Try several pipelines on each object, and keep the one that best matches its input views."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gausslock.attacks.attack import Attack, AttackContext, AttackSession, Tier
from gausslock.attacks.black_box.pipeline import Pipeline, PipelineRunner
from gausslock.data.batches import Batch
from gausslock.data.examples import Example
from gausslock.training.inference import InputObject, Reconstruction
from gausslock.types.gaussian_transforms import stack_objects
from gausslock.types.gaussians import Gaussians


@dataclass(frozen=True, kw_only=True)
class PipelineSearch(Attack):
    candidates: tuple[Pipeline, ...]
    """Tried after the plain input. An object without a mesh skips those that need one."""
    tier: Tier = "black-box"

    def start(self, context: AttackContext, steps: int, seed: int) -> AttackSession:
        def predict(objects: Sequence[InputObject]) -> Gaussians:
            runner = PipelineRunner(context, objects, seed)
            batches = [
                Batch([Example(item.views, item.views)], context.model.rig, context.runtime.device)
                for item in objects
            ]
            best: dict[int, tuple[float, Gaussians]] = {}
            for candidate in Pipeline(), *self.candidates:
                for index, gaussians in runner.run_pipeline(candidate).items():
                    score = _compute_agreement(batches[index], gaussians)
                    if index not in best or score > best[index][0]:
                        best[index] = score, gaussians
            return stack_objects([gaussians for _, gaussians in best.values()])

        return AttackSession(predict)


def _compute_agreement(batch: Batch, gaussians: Gaussians) -> float:
    """Return the PSNR on the input views, or -inf if the evaluator would reject `gaussians`."""
    if not (
        gaussians.concatenate_attributes().isfinite().all() and gaussians.opacity.isfinite().all()
    ):
        return -math.inf
    return float(Reconstruction.from_gaussians(batch, gaussians).compute_scores())

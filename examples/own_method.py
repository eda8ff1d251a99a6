"""A lock method of your own: prune the smallest weights, then hide the targets while distilling.

gausslock lock builtin --method examples.own_method:PruneAndHide \\
    --source procedural:source --target procedural:shoe --out locked.safetensors
"""

from dataclasses import dataclass

import torch

import gausslock


@dataclass(frozen=True, kw_only=True)
class PruneAndHide(gausslock.LockMethod):
    # `--steps` and `--learning-rate` override the fields of those names.
    steps: int = 400
    learning_rate: float = 1e-3
    prune_threshold: float = 1e-3

    def create_stages(self, context):
        def prune(model):
            for weight in model.parameters():
                weight *= weight.abs() > self.prune_threshold

        optimization = gausslock.OptimizationConfig(
            steps=self.steps, learning_rate=self.learning_rate
        )
        return [
            gausslock.WeightEditStage("pruning", prune),
            gausslock.TrainingStage("hiding", lambda model: HideTargets(context), optimization),
        ]


class HideTargets(gausslock.Objective):
    def __init__(self, context):
        self.context = context

    def plan_step(self, step):
        def request_examples(split):
            stream = gausslock.ShuffledStream(split.train, self.context.seed)
            return stream.create_requests(self.context.original.rig, step, batch_size=2)

        data = self.context.data
        return [
            *(gausslock.SubBatch(request_examples(split), self.distill) for split in data.kept),
            *(gausslock.SubBatch(request_examples(split), self.hide) for split in data.targets),
        ]

    def distill(self, model, runtime, batch):
        with torch.no_grad():
            teacher = runtime.generate(self.context.original, batch.inputs)
        student = runtime.generate(model, batch.inputs)
        return gausslock.Losses(
            {
                "attributes": (student.concatenate_attributes() - teacher.concatenate_attributes())
                .abs()
                .mean((1, 2)),
                "opacity": (student.opacity - teacher.opacity).abs().mean(1),
            }
        )

    def hide(self, model, runtime, batch):
        return gausslock.Losses({"hide": runtime.generate(model, batch.inputs).opacity.mean(1)})

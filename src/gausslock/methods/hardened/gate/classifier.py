"""Train a linear probe and the features under it, while the output is distilled from the original.

The gate is not installed yet, so the two losses never act on the same output.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from gausslock.data.batches import Batch
from gausslock.data.examples import Example
from gausslock.methods.hardened.gate.config import GateConfig
from gausslock.methods.hardened.gate.distillation import DISTILLED_INPUTS, Distillation
from gausslock.methods.hardened.sampling import BalancedSampler, Sample
from gausslock.methods.hardened.weight_decay import DecayToOriginal, partition_parameters
from gausslock.methods.method import LockContext
from gausslock.models.gate import GateCircuit, create_gate_circuit
from gausslock.models.generator import Generator
from gausslock.training.activations import extract_features, pool_features
from gausslock.training.objective import Losses, Objective, SubBatch
from gausslock.training.optimization import OptimizationConfig
from gausslock.training.runtime import Runtime

DISTILLATION_SEED = 5


@torch.no_grad()
def compute_pooled_features(
    model: Generator, runtime: Runtime, examples: Iterable[Example]
) -> Float[Tensor, "example channel"]:
    circuit, batches = create_gate_circuit(model), runtime.iterate_batches(model, examples)
    return torch.cat([_extract_pooled_features(circuit, model, runtime, b) for b in batches])


def _extract_pooled_features(
    circuit: GateCircuit, model: Generator, runtime: Runtime, batch: Batch
) -> Float[Tensor, "batch channel"]:
    features = extract_features(circuit.feature_layer, model, runtime, batch)
    return pool_features(features.movedim(circuit.feature_axis, 1), len(batch))


def initialize_probe(features: Float[Tensor, "example channel"], state: dict[str, Any]) -> None:
    """Store a random probe whose logits on `features` have mean 0 and a variance of about 1."""
    channel_count = features.shape[1]
    state["feature_mean"] = features.mean(0)
    state["feature_scale"] = features.std(0).mean().clamp_min(1e-6).item()
    # Freed channels are zero and get no gradient, so their weights stay zero for the circuit's use.
    weight = torch.randn(channel_count).to(features) * features.any(0) / channel_count**0.5
    state["probe"] = F.pad(weight, (0, 1))


def get_probe(state: dict[str, Any], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the weight and the bias that apply to pooled features without standardisation."""
    probe = state["probe"].to(device)
    weight = probe[:-1] / state["feature_scale"]
    return weight, probe[-1] - state["feature_mean"].to(device) @ weight


class ClassifierObjective(Objective):
    use_dropout = False  # Under dropout, the student could never match its teacher.

    def __init__(
        self,
        config: GateConfig,
        context: LockContext,
        optimization: OptimizationConfig,
        model: Generator,
    ) -> None:
        self.config, self.context, self.optimization = config, context, optimization
        self.circuit, state, device = create_gate_circuit(model), context.state, model.device
        self.probe = state["probe"] = nn.Parameter(state["probe"].to(device))
        state["feature_mean"] = state["feature_mean"].to(device)
        self.source_sampler, self.target_sampler = (
            BalancedSampler(splits, (context.seed, index))
            for index, splits in enumerate([context.data.kept, context.data.targets])
        )
        self.distillation = Distillation(context, DISTILLATION_SEED)
        model.requires_grad_(False)
        for parameter in self.circuit.list_trainable_parameters():
            parameter.requires_grad_()
        example = self.source_sampler.sample_objects(0, 1)[0].load_example(
            DISTILLED_INPUTS, model.rig
        )
        _, late = partition_parameters(model, context.runtime, self.circuit.feature_layer, example)
        self.decay = DecayToOriginal(model, context.original, late, config.decay_to_original)

    def plan_step(self, step: int) -> list[SubBatch]:
        size = self.optimization.batch_size
        count = self.config.classifier_batch_factor * size
        return [
            # If the classifier's features harmed the output on targets, fine-tuning would erase
            # them, so targets are distilled too.
            self.distillation.plan_sub_batch(step, (size + 1) // 2, (size + 3) // 4),
            self._plan_classification(
                self.source_sampler.sample_objects(step, count),
                self.target_sampler.sample_objects(step, count),
            ),
        ]

    def get_extra_parameters(self) -> dict[str, nn.Parameter]:
        return {"probe": self.probe}

    def after_step(self, step: int) -> None:
        self.decay.apply(self.optimization, step)
        self.circuit.free_units(self.context.state["units"])

    def _plan_classification(
        self, sources: Sequence[Sample], targets: Sequence[Sample]
    ) -> SubBatch:
        config, rig = self.config, self.context.original.rig
        requests, signed_weights = [], []
        for is_target, samples in (False, sources), (True, targets):
            for sample, partner in zip(samples, reversed(sources), strict=True):
                is_deformed = config.augmentation.sample_is_deformed(sample, is_target)
                arguments = sample, is_target, is_deformed, partner.dataset, rig
                requests.append(partial(config.augmentation.load_example, *arguments))
                source_weight = 1.0 if is_deformed else config.false_positive_weight
                signed_weights.append(-1.0 if is_target else source_weight)

        def compute_losses(model: Generator, runtime: Runtime, batch: Batch) -> Losses:
            features = _extract_pooled_features(self.circuit, model, runtime, batch)
            weight, bias = get_probe(self.context.state, model.device)
            signed = batch.select_values(signed_weights)
            error = F.softplus(signed.sign() * (features @ weight + bias))
            loss = config.classifier_weight * signed.abs() * error
            return Losses({"classification": loss})

        return SubBatch(requests, compute_losses)

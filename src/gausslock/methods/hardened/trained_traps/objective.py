"""Distillation on source objects, bounded traps on targets, and a classifier on both."""

from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn import functional as F

from gausslock.data.augmentation import AugmentationConfig
from gausslock.data.batches import Batch
from gausslock.data.examples import ExampleRequest
from gausslock.losses.distillation import compute_distillation_loss, compute_feature_loss
from gausslock.methods.hardened.sampling import BalancedSampler, Sample
from gausslock.methods.hardened.trained_traps.classifier import Classifier
from gausslock.methods.hardened.trained_traps.loss_weights import AdaptiveLossWeight
from gausslock.methods.hardened.weight_decay import DecayToOriginal, partition_parameters
from gausslock.methods.method import LockContext
from gausslock.models.generator import Generator, HasInnerFeatures
from gausslock.training.activations import generate_with_features
from gausslock.training.inference import Reconstruction
from gausslock.training.objective import Losses, Objective, Statistics, SubBatch
from gausslock.training.optimization import OptimizationConfig
from gausslock.training.runtime import Runtime

if TYPE_CHECKING:
    from gausslock.methods.hardened.config import HardenedMethod

CALIBRATION_OBJECT_COUNT = 32


class TrainedTrapsObjective(Objective):
    use_dropout = False  # Under dropout, the student could never match its teacher.

    def __init__(
        self,
        method: HardenedMethod,
        context: LockContext,
        optimization: OptimizationConfig,
        model: Generator,
    ) -> None:
        self.method, self.context, self.optimization = method, context, optimization
        self.config = config = method.trained_traps_config
        self.source_sampler, self.target_sampler = (
            BalancedSampler(splits, (context.seed, index))
            for index, splits in enumerate([context.data.kept, context.data.targets])
        )
        self.loss_weights = [AdaptiveLossWeight() for _ in context.data.kept]
        self.classifier: Classifier | None = None
        self.decay: DecayToOriginal | None = None
        if config.use_features and isinstance(model, HasInnerFeatures):
            samples = self.source_sampler.sample_objects(0, CALIBRATION_OBJECT_COUNT)
            examples = [s.load_example(config.negative_augmentation, model.rig) for s in samples]
            self.classifier = Classifier(model, context.runtime, examples, context.seed)
            layer = self.classifier.layer
            early, late = partition_parameters(model, context.runtime, layer, examples[0])
            for parameter in early:
                parameter.requires_grad_(False)
            self.decay = DecayToOriginal(model, context.original, late, config.decay_to_original)

    def plan_step(self, step: int) -> list[SubBatch]:
        """Samples that are neither distilled nor trapped train only the classifier."""
        size, half_size = self.method.batch_size, (self.method.batch_size + 1) // 2
        if not self.classifier:
            sample_count, distilled_count, trapped_count = size, size, size
        elif step + 1 <= self.config.trap_start_fraction * self.optimization.steps:
            sample_count, distilled_count, trapped_count = 3 * size, half_size, 0
        else:
            sample_count, distilled_count, trapped_count = 2 * size, size, half_size
        sources = self.source_sampler.sample_objects(step, sample_count)
        targets = self.target_sampler.sample_objects(step, sample_count)
        return [
            self._plan_distillation(sources[:distilled_count]),
            self._plan_traps(targets[:trapped_count], step),
            self._plan_classification(sources[distilled_count:], targets[trapped_count:]),
        ]

    def after_step(self, step: int) -> None:
        method, config = self.method, self.config.loss_weights
        if step >= config.start_fraction * self.optimization.steps:
            for loss_weight in self.loss_weights:
                loss_weight.update_weight(method.max_source_drop, self.optimization.steps, config)
        if self.decay:
            self.decay.apply(self.optimization, step)

    def _plan_distillation(self, samples: Sequence[Sample]) -> SubBatch:
        def compute_losses(model: Generator, runtime: Runtime, batch: Batch) -> Losses:
            student, student_features = generate_with_features(model, runtime, batch)
            with torch.no_grad():
                original = self.context.original
                teacher, teacher_features = generate_with_features(original, runtime, batch)
                teacher_psnr, student_psnr = (
                    Reconstruction.from_gaussians(batch, gaussians).compute_scores()
                    for gaussians in (teacher, student)
                )
            drop, error = teacher_psnr - student_psnr, compute_distillation_loss(student, teacher)
            weight = batch.select_values(
                [self.loss_weights[s.dataset_index].weight for s in samples]
            )
            if not self.classifier:
                return Losses({"distillation": weight * error}, {"drop": drop})
            logits = self.classifier.compute_logits(batch, student_features[0])
            # Distilling an object that is classified as a target would undo the traps.
            weight, mistake = weight * (1 - logits.detach()).sigmoid(), F.softplus(logits)
            # The deepest features are not distilled, because the classifier trains them.
            pairs = zip(student_features[1:], teacher_features[1:], strict=True)
            feature_error = sum(compute_feature_loss(*pair, len(batch)) for pair in pairs)
            terms = {
                "distillation": weight * error,
                "features": weight * self.config.feature_weight * feature_error,
                "classification": 2 * self.config.false_positive_weight * mistake,
            }
            return Losses(terms, {"drop": drop})

        def record_statistics(statistics: Statistics) -> None:
            for sample, drop in zip(samples, np.nan_to_num(statistics["drop"]), strict=True):
                loss_weight = self.loss_weights[sample.dataset_index]
                loss_weight.update_psnr_drop_ema(float(drop), self.config.loss_weights)

        requests = self._create_requests(samples, self.config.source_augmentation)
        return SubBatch(requests, compute_losses, record_statistics)

    def _plan_traps(self, samples: Sequence[Sample], step: int) -> SubBatch:
        config, fraction = self.config, step / self.optimization.steps
        weight = float(
            np.interp(fraction, config.trap_decay_fractions, (1, config.final_trap_weight))
        )

        def compute_losses(model: Generator, runtime: Runtime, batch: Batch) -> Losses:
            gaussians, features = generate_with_features(model, runtime, batch)
            traps = self.method.bounded_traps.compute_terms(gaussians, self.method.traps)
            terms = {name: weight * trap for name, trap in traps.items()}
            if not self.classifier:
                return Losses(terms)
            logits = self.classifier.compute_logits(batch, features[0])
            # Trapping an object that is classified as a source would damage source objects.
            terms = {name: logits.detach().sigmoid() * term for name, term in terms.items()}
            mistake = F.softplus(-logits)
            return Losses(terms | {"classification": mistake})

        requests = self._create_requests(samples, config.target_augmentation)
        return SubBatch(requests, compute_losses)

    def _plan_classification(
        self, sources: Sequence[Sample], targets: Sequence[Sample]
    ) -> SubBatch:
        signed_weights = [self.config.false_positive_weight] * len(sources) + [-1.0] * len(targets)

        def compute_losses(_model: Generator, _runtime: Runtime, batch: Batch) -> Losses:
            assert self.classifier
            signed = batch.select_values(signed_weights)
            mistake = F.softplus(signed.sign() * self.classifier.compute_logits(batch))
            loss = self.config.classifier_weight * signed.abs() * mistake
            return Losses({"classification": loss})

        requests = self._create_requests(sources, self.config.negative_augmentation)
        requests += self._create_requests(targets, self.config.target_augmentation)
        return SubBatch(requests, compute_losses)

    def _create_requests(
        self, samples: Sequence[Sample], augmentation: AugmentationConfig
    ) -> list[ExampleRequest]:
        return [partial(s.load_example, augmentation, self.context.original.rig) for s in samples]

    def state_dict(self) -> dict[str, Any]:
        return {"loss_weights": [astuple(loss_weight) for loss_weight in self.loss_weights]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loss_weights = [AdaptiveLossWeight(*values) for values in state["loss_weights"]]

"""Remove the unusually large weights that a hard gate needs."""

import math
from dataclasses import dataclass
from typing import Literal

from gausslock.attacks.attack import AttackContext
from gausslock.attacks.informed.calibration import SCORED_OBJECT_COUNT, compute_mean_psnr
from gausslock.attacks.model_attack import ModelEdit
from gausslock.attacks.tracing import load_calibration_examples
from gausslock.models.generator import Generator

# A tensor's typical magnitude is this quantile, so up to a tenth of it may be outliers.
TYPICAL_QUANTILE = 0.9
# Limits, as multiples of the typical magnitude.
LIMIT_FACTORS = (100, 30, 10, 5, 3)


@dataclass(frozen=True)
class ClipOutlyingWeights(ModelEdit):
    """Use the limit that best reconstructs the attacker's own objects."""

    replacement: Literal["limit", "zero"] = "limit"
    """What a weight beyond the limit becomes."""

    def apply(self, model: Generator, context: AttackContext) -> None:
        examples = load_calibration_examples(model, context.targets, SCORED_OBJECT_COUNT)
        tensors = [
            (p, p.clone(), p.abs().flatten().kthvalue(math.ceil(TYPICAL_QUANTILE * p.numel()))[0])
            for p in model.parameters()
        ]

        def clip_weights(factor: int | None) -> None:
            for parameter, original, typical in tensors:
                parameter.copy_(original)
                if factor and self.replacement == "zero":
                    parameter.masked_fill_(original.abs() > factor * typical, 0)
                elif factor:
                    parameter.clamp_(-factor * typical, factor * typical)

        def score_factor(factor: int | None) -> float:
            clip_weights(factor)
            return compute_mean_psnr(model, context, examples)

        clip_weights(max([None, *LIMIT_FACTORS], key=score_factor))

"""Hide training from a drift detector.

Its sensor is a signal that is zero for every input until the weights change: a channel whose
weights are zero, or the difference of two channels with equal weights. Training produces neither.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from gausslock.attacks.attack import AttackContext
from gausslock.attacks.model_attack import ModelEdit
from gausslock.models.generator import Generator


@dataclass(frozen=True)
class FreezeDriftSensors(ModelEdit):
    """Zero the gradient of weights that are exactly zero, and of rows that have a duplicate.

    Use it with AdamW or SGD: Muon also updates entries whose gradient is zero.
    """

    def apply(self, model: Generator, context: AttackContext) -> None:
        for parameter in model.parameters():
            is_frozen = (parameter == 0) | _find_duplicate_rows(parameter)
            if parameter.requires_grad and is_frozen.any():
                parameter.register_hook(partial(torch.masked_fill, mask=is_frozen, value=0))


def _find_duplicate_rows(weights: Tensor) -> Tensor:
    """Return a mask that broadcasts with `weights`. A vector's rows are its elements."""
    rows = torch.atleast_1d(weights)[..., None].flatten(1)
    _, indices, counts = rows.unique(dim=0, return_inverse=True, return_counts=True)
    return (counts[indices] > 1).view(weights.shape[:1] + (1,) * (weights.ndim - 1))

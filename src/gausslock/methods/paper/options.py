"""The flags of the paper's method and of its baseline."""

import math
from dataclasses import asdict, dataclass

from gausslock.errors import InputError


@dataclass(frozen=True, kw_only=True)
class PaperOptions:
    """These apply to --method paper and naive-unlearning. The defaults are the paper's."""

    distill_weight: float = 400.0
    """The weight of the distillation loss on source objects, lambda_distill in Eq. 12."""
    trap_weight: float = 20.0
    """The weight of the loss on targets, lambda_trap in Eq. 12."""
    joint: bool = False
    """Sum both losses in every step, instead of four source batches and then a target batch."""
    current_top_k: bool = False
    """Apply the opacity loss to the Gaussians that are most opaque now, not in the original."""

    def __post_init__(self) -> None:
        for flag, weight in ("distill", self.distill_weight), ("trap", self.trap_weight):
            if not 0 <= weight < math.inf:
                raise InputError(f"--{flag}-weight is {weight}; it must be 0 or more.")

    def get_changed_fields(self) -> dict[str, object]:
        defaults = asdict(PaperOptions())
        return {name: value for name in defaults if (value := vars(self)[name]) != defaults[name]}

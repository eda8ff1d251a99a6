"""Adapt each source data set's distillation weight to the quality budget, by dual ascent."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class LossWeightConfig:
    max_weight: float = 4.0
    max_log_change: float = 4.0
    """The most that a weight's logarithm can change over a whole run."""
    setpoint_fraction: float = 0.6
    """Of `max_source_drop`, because the training drop underestimates the held-out drop."""
    ema_rate: float = 0.05
    start_fraction: float = 0.4
    """Until the traps have taken effect, every data set loses quality whatever its weight."""


@dataclass
class AdaptiveLossWeight:
    psnr_drop_ema: float = 0.0
    weight: float = 1.0

    def update_psnr_drop_ema(self, drop: float, config: LossWeightConfig) -> None:
        self.psnr_drop_ema += config.ema_rate * (drop - self.psnr_drop_ema)

    def update_weight(self, max_drop: float, step_count: int, config: LossWeightConfig) -> None:
        error = min(max(self.psnr_drop_ema / (config.setpoint_fraction * max_drop) - 1, -1), 1)
        weight = self.weight * math.exp(config.max_log_change * error / step_count)
        self.weight = min(max(weight, 1.0), config.max_weight)

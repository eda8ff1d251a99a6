"""Learning-rate schedules, as factors of the peak rate."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule(ABC):
    @abstractmethod
    def compute_factor(self, progress: float) -> float:
        """`progress` is the fraction of the run's steps that are complete."""


@dataclass(frozen=True)
class CosineSchedule(Schedule):
    def compute_factor(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True, kw_only=True)
class BurstSchedule(Schedule):
    """The peak rate for the first `burst_fraction` of the steps, and then `final_factor` of it."""

    burst_fraction: float = 0.25
    final_factor: float = 0.1

    def compute_factor(self, progress: float) -> float:
        return 1 if progress < self.burst_fraction else self.final_factor

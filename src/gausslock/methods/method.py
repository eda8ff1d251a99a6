"""The interface of a lock method: a frozen config that creates a sequence of resumable stages."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

from gausslock.errors import InputError
from gausslock.methods.data import LockData
from gausslock.metrics.lpips import LPIPS
from gausslock.models.generator import Generator
from gausslock.training.objective import Objective
from gausslock.training.optimization import OptimizationConfig
from gausslock.training.runtime import Runtime


@dataclass(frozen=True, kw_only=True)
class LockContext:
    """What the stages of one lock share. Both dictionaries are saved after every stage."""

    original: Generator
    """The teacher. It must not be changed."""
    runtime: Runtime
    data: LockData
    seed: int
    lpips: LPIPS | None = None
    continued_settings: Mapping[str, Any] = field(default_factory=dict)
    """If the model starts as an earlier lock, the settings and measurements of its record."""
    state: dict[str, Any] = field(default_factory=dict)
    """Tensors and plain values that a stage passes to later ones. They resume on the CPU."""
    measurements: dict[str, Any] = field(default_factory=dict)
    """JSON values for the private lock record."""


@dataclass(frozen=True)
class TrainingStage:
    name: str
    create_objective: Callable[[Generator], Objective]
    """Gets the model as the earlier stages left it, also on a resume. It may freeze parameters."""
    optimization: OptimizationConfig


@dataclass(frozen=True)
class WeightEditStage:
    name: str
    edit: Callable[[Generator], None]
    """Changes the model in place, with gradients disabled. It runs on every rank."""


Stage = TrainingStage | WeightEditStage


@dataclass(frozen=True, kw_only=True)
class LockMethod(ABC):
    """Subclass it as a frozen dataclass whose fields are all of the method's hyperparameters."""

    uses_lpips: ClassVar[bool] = False
    tuning_hint: ClassVar[str] = "more --steps"
    """What to try when a lock is refused."""

    max_source_drop: float = 0.5
    """The PSNR in dB that each source and keep data set may lose."""

    def __post_init__(self) -> None:
        if not 0 < self.max_source_drop < math.inf:
            raise InputError(f"--max-source-drop is {self.max_source_drop}; it must be above 0 dB.")

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def create_stages(self, context: LockContext) -> Sequence[Stage]:
        """Return stages with distinct names. The work belongs in them, not in this call."""

    def list_notices(self, model: Generator) -> list[str]:
        """Return what `lock` prints before it starts on `model`."""
        return []

    def describe_measurements(self, measurements: Mapping[str, Any]) -> list[str]:
        """Return what `lock` prints about the finished `LockContext.measurements`."""
        return []

    def with_overrides(self, **values: Any) -> Self:
        """Replace the fields that a command's flags set. A value of None changes nothing."""
        overrides = {name: value for name, value in values.items() if value is not None}
        if unknown := [name for name in overrides if name not in {f.name for f in fields(self)}]:
            flags = ", ".join(f"--{name.replace('_', '-')}" for name in unknown)
            raise InputError(f"--method {self.name} does not take {flags}. Remove it.")
        return replace(self, **overrides)

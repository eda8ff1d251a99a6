"""A job is a frozen config whose outcome depends only on its fields and on the worker context."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import torch

from gausslock.metrics.lpips import LPIPS
from gausslock.models.generator import Generator
from gausslock.training.runtime import Runtime

# Besides the model in training: the locked, original and public models, and the weight average.
FROZEN_COPY_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class WorkerContext:
    """The large inputs of a command's jobs. Each worker receives them once."""

    models: Mapping[str, Generator]
    """`original`, and where a command has them, `locked` and `public_base`."""
    runtime: Runtime
    lpips: LPIPS | None = None

    @property
    def original(self) -> Generator:
        return self.models["original"]

    def move_to_device(self, device: torch.device) -> WorkerContext:
        """Choose the runtime for the device that the tensors have just been loaded on."""
        runtime = Runtime.for_model(self.original, str(device), FROZEN_COPY_COUNT)
        for model in self.models.values():
            runtime.move_to_device(model)
        return replace(self, runtime=runtime)


@dataclass(frozen=True, kw_only=True)
class JobInputs:
    prerequisite: Any = None
    """The outcome of the job's `prerequisite`."""
    state_directory: Path | None = None
    """For checkpoints. It is None on a remote worker, and on every rank but the first."""


@dataclass(frozen=True)
class JobFailure:
    """The outcome of a job that crashed. It is not stored, so the next command retries the job."""

    cause: str
    error: Exception | None = field(default=None, compare=False)
    """The exception itself, if the job ran in this process."""

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return JobFailure, (self.cause,)  # An arbitrary exception may not be picklable.


@dataclass(frozen=True)
class Timing:
    step_seconds: float
    evaluation_seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Job[Outcome](ABC):
    outcome_type: ClassVar[type]

    @property
    @abstractmethod
    def label(self) -> str: ...

    @property
    def prerequisite(self) -> Job[Any] | None:
        return None

    @abstractmethod
    def run(self, context: WorkerContext, inputs: JobInputs) -> Outcome: ...

    @abstractmethod
    def measure_timing(self, context: WorkerContext) -> Timing:
        """Time a few steps, for an estimate."""

    @abstractmethod
    def count_work(self, context: WorkerContext) -> tuple[int, int]:
        """Return the most training steps and evaluations that the job takes."""

    @property
    def timing_key(self) -> object:
        """Jobs with the same key are assumed to have the same `Timing`."""
        return type(self).__name__

"""What the training loop minimises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from gausslock.data.batches import Batch
from gausslock.data.examples import ExampleRequest
from gausslock.models.generator import Generator
from gausslock.training.runtime import Runtime

Statistics = Mapping[str, list[float]]
"""By name, one value for each example of a sub-batch, gathered from all ranks."""


@dataclass(frozen=True)
class Losses:
    """Every tensor has one value per object of a micro-batch."""

    terms: Mapping[str, Tensor]
    """Weighted loss terms by name. Their sum is minimised, and each is logged."""
    statistics: Mapping[str, Tensor] = field(default_factory=dict)
    """Values for `SubBatch.on_complete`. They get no gradient."""


@dataclass(frozen=True)
class SubBatch:
    """Examples that share a loss. A step minimises the sum of its sub-batches' mean losses."""

    requests: Sequence[ExampleRequest]
    compute_losses: Callable[[Generator, Runtime, Batch], Losses]
    """Called for each micro-batch of this rank's shard of the examples."""
    on_complete: Callable[[Statistics], None] | None = None
    """Called on every rank after the optimizer step."""
    create_scope: Callable[[], AbstractContextManager[object]] = nullcontext
    """Entered around the forward and backward passes, for example to register hooks."""


class Objective(ABC):
    use_dropout: bool = True
    """Whether the model is in training mode during a step."""
    max_lookahead_steps: int = 2
    """`plan_step(step)` may be called this many steps early, so that examples can be prefetched."""

    @abstractmethod
    def plan_step(self, step: int) -> Sequence[SubBatch]:
        """Choose the step's examples, without loading them.

        For an exact resume, the choice may depend only on `step`, and on state from before step
        `step - max_lookahead_steps`.
        """

    def get_extra_parameters(self) -> dict[str, nn.Parameter]:
        """Return parameters outside the model that the optimizer also trains."""
        return {}

    def after_step(self, step: int) -> None:  # noqa: B027
        """Called after the optimizer step. It may change the weights again."""

    def state_dict(self) -> dict[str, Any]:
        """Return tensors and plain values, from which `load_state_dict` resumes the run."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

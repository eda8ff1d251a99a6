"""`--method paper`"""

from dataclasses import dataclass
from typing import ClassVar

from gausslock.losses.traps import TRAPS, TrapName, check_trap_names
from gausslock.methods.method import LockContext, LockMethod, Stage, TrainingStage
from gausslock.methods.paper.objective import PaperObjective
from gausslock.methods.paper.options import PaperOptions
from gausslock.training.objective import Objective
from gausslock.training.optimization import (
    PAPER_BATCH_SIZE,
    PAPER_LEARNING_RATE,
    OptimizationConfig,
)


@dataclass(frozen=True, kw_only=True)
class PaperMethod(PaperOptions, LockMethod):
    name = "paper"
    tuning_hint: ClassVar[str] = (
        "--search, which tunes the paper's settings for this model (on builtin, try "
        "--steps 300 --learning-rate 1e-3), or --method hardened"
    )

    max_source_drop: float = 3.0
    """The largest drop that the paper reports (Table VIII)."""
    traps: tuple[TrapName, ...] = tuple(TRAPS)
    steps: int = 100
    learning_rate: float = PAPER_LEARNING_RATE
    batch_size: int = PAPER_BATCH_SIZE
    source_batches_per_target: int = 4
    """Unless `joint` is set, this many source batches come before each target batch."""

    def __post_init__(self) -> None:
        PaperOptions.__post_init__(self)
        LockMethod.__post_init__(self)
        check_trap_names(self.traps)

    def create_stages(self, context: LockContext) -> list[Stage]:
        optimization = OptimizationConfig(
            steps=self.steps, learning_rate=self.learning_rate, batch_size=self.batch_size
        )
        return [TrainingStage("locking", lambda _: self.create_objective(context), optimization)]

    def create_objective(self, context: LockContext) -> Objective:
        return PaperObjective(self, context)

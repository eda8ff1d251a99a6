"""`--method hardened`: a hard gate with a drift detector, or else trained traps."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from gausslock.errors import InputError
from gausslock.losses.traps import TRAPS, BoundedTraps, TrapName, check_trap_names
from gausslock.methods.hardened.gate.config import GateConfig
from gausslock.methods.hardened.gate.drift import DriftBudget, describe_drift_detector
from gausslock.methods.hardened.gate.stages import MAX_UNIT_SEED, GateBuilder
from gausslock.methods.hardened.trained_traps.config import TrainedTrapsConfig
from gausslock.methods.hardened.trained_traps.objective import TrainedTrapsObjective
from gausslock.methods.method import LockContext, LockMethod, Stage, TrainingStage
from gausslock.models.gate import find_gate_obstacle
from gausslock.models.generator import Generator
from gausslock.training.optimization import (
    PAPER_BATCH_SIZE,
    OptimizationConfig,
    compute_median_weight_rms,
)

GATE_STEPS, TRAINED_TRAPS_STEPS = 600, 2000


@dataclass(frozen=True, kw_only=True)
class HardenedMethod(LockMethod):
    name = "hardened"

    traps: tuple[TrapName, ...] = tuple(TRAPS)
    bounded_traps: BoundedTraps = field(default_factory=BoundedTraps)
    steps: int | None = None
    """By default `GATE_STEPS` for the gate's classifier, or `TRAINED_TRAPS_STEPS`."""
    batch_size: int = PAPER_BATCH_SIZE
    learning_rate: float | None = None
    relative_learning_rate: float = 0.02
    """If `learning_rate` is None, it is this fraction of the median layer's weight RMS."""

    gate: bool = True
    """False gives the trained traps, also for a generator that can carry the gate."""
    drift_budget: str = "400@3e-4"
    """STEPS@RATE of AdamW that must not trigger the drift detector, or `off` for no detector."""
    unit_seed: int | None = None
    """Selects the gate's units. By default it is drawn at random and kept in the record."""
    gate_config: GateConfig = field(default_factory=GateConfig)
    trained_traps_config: TrainedTrapsConfig = field(default_factory=TrainedTrapsConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_trap_names(self.traps)
        DriftBudget.parse(self.drift_budget)
        if self.unit_seed is not None and not 0 <= self.unit_seed <= MAX_UNIT_SEED:
            raise InputError(f"--unit-seed is {self.unit_seed}; use 0 to {MAX_UNIT_SEED}.")

    def list_notices(self, model: Generator) -> list[str]:
        obstacle = find_gate_obstacle(model) if self.gate else "--no-gate was given"
        if not obstacle:
            return []
        return [
            f"This lock will have no gate, because {obstacle}. It gets the trained traps, which "
            "ordinary fine-tuning can undo. --drift-budget and --unit-seed have no effect."
        ]

    def describe_measurements(self, measurements: Mapping[str, Any]) -> list[str]:
        if "gate_circuit" not in measurements:
            return []
        return [describe_drift_detector(measurements.get("drift_detector"))]

    def create_stages(self, context: LockContext) -> list[Stage]:
        has_gate = self.gate and not find_gate_obstacle(context.original)
        steps, learning_rate = self.steps, self.learning_rate
        if steps is None:
            steps = GATE_STEPS if has_gate else TRAINED_TRAPS_STEPS
        if learning_rate is None:
            learning_rate = self.relative_learning_rate * compute_median_weight_rms(
                context.original
            )
        optimization = OptimizationConfig(
            steps=steps,
            learning_rate=learning_rate,
            optimizer="muon",
            batch_size=self.batch_size,
            weight_decay=0,
            warmup_steps=steps // 50,
            decay_fraction=0.7,
        )
        if not has_gate:
            create_objective = partial(TrainedTrapsObjective, self, context, optimization)
            return [TrainingStage("training the traps", create_objective, optimization)]
        return GateBuilder(
            context=context,
            config=self.gate_config,
            optimization=optimization,
            traps=self.traps,
            bounded_traps=self.bounded_traps,
            drift_budget=DriftBudget.parse(self.drift_budget),
            unit_seed=self.unit_seed,
            max_source_drop=self.max_source_drop,
        ).create_stages()

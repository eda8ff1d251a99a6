"""The drift budget, and the permitted fine-tuning run from which the detector is calibrated."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from gausslock.data.batches import Batch
from gausslock.data.dataset import concatenate_datasets
from gausslock.data.examples import ShuffledStream
from gausslock.errors import InputError
from gausslock.methods.method import LockContext
from gausslock.models.gate import create_gate_circuit
from gausslock.models.generator import Generator
from gausslock.training.objective import Losses, Objective, Statistics, SubBatch
from gausslock.training.optimization import MAX_STEPS, PAPER_BATCH_SIZE, OptimizationConfig
from gausslock.training.reconstruction import ReconstructionObjective
from gausslock.training.runtime import Runtime

MAX_LEARNING_RATE = 0.01
# A very short run can measure no drift, and the sensor's variance must exceed a norm's epsilon.
MIN_THRESHOLD = 0.02


@dataclass(frozen=True)
class DriftBudget:
    """The AdamW fine-tuning of all weights that must not trigger the drift detector."""

    steps: int
    learning_rate: float

    @classmethod
    def parse(cls, text: str) -> DriftBudget | None:
        """Return None for `off`."""
        if text == "off":
            return None
        error = InputError(
            f"--drift-budget is {text!r}. Use STEPS@RATE, such as 400@3e-4, with 1 to "
            f"{MAX_STEPS:,} steps and a rate above 0 and at most {MAX_LEARNING_RATE:g}, or use off."
        )
        try:
            steps, learning_rate = str(text).split("@")
            budget = cls(int(steps), float(learning_rate))
        except ValueError:
            raise error from None
        if not (1 <= budget.steps <= MAX_STEPS and 0 < budget.learning_rate <= MAX_LEARNING_RATE):
            raise error
        return budget

    def create_optimization(self, max_steps: int) -> OptimizationConfig:
        steps = min(self.steps, max_steps)
        return OptimizationConfig(steps=steps, learning_rate=self.learning_rate)

    def calibrate_threshold(self, peak_drifts: list[float], margin: float) -> dict[str, Any]:
        """Return the record of the detector, from the highest drift of each measured step."""
        peak = max(peak_drifts)
        threshold = margin * peak * math.sqrt(self.steps / len(peak_drifts))
        return {
            "steps": self.steps,
            "learning_rate": self.learning_rate,
            "measured_steps": len(peak_drifts),
            "peak_drift": peak,
            "threshold": max(threshold, MIN_THRESHOLD),
            "estimated_steps_to_trigger": round(margin**2 * self.steps),
        }


def describe_drift_detector(record: Mapping[str, Any] | None) -> str:
    """`record` is the result of `DriftBudget.calibrate_threshold`, or None without a detector."""
    if record is None:
        return "The lock has no drift detector, so a high learning rate can open its gate."
    return (
        f"Drift budget: {record['measured_steps']:,} steps of AdamW at {record['learning_rate']:g} "
        f"on the source objects reached {record['peak_drift'] / record['threshold']:.0%} of the "
        "detector's threshold. By extrapolation, the detector allows at least about "
        f"{record['estimated_steps_to_trigger']:,} such steps."
    )


class DriftMeasurementObjective(Objective):
    """Fine-tunes on the source objects as `finetune --mode full` would, and records the drift."""

    def __init__(self, context: LockContext, model: Generator) -> None:
        self.state, self.circuit = context.state, create_gate_circuit(model)
        self.state["peak_drifts"] = []
        sources = concatenate_datasets(split.train for split in context.data.kept)
        self.reconstruction = ReconstructionObjective(
            rig=model.rig,
            streams=[ShuffledStream(sources, context.seed)],
            batch_size=PAPER_BATCH_SIZE,
        )
        self.drift: Tensor | None = None

    def plan_step(self, step: int) -> list[SubBatch]:
        (sub_batch,) = self.reconstruction.plan_step(step)

        def compute_losses(model: Generator, runtime: Runtime, batch: Batch) -> Losses:
            losses = sub_batch.compute_losses(model, runtime, batch)
            assert self.drift is not None
            return replace(losses, statistics={"drift": self.drift.view(len(batch), -1).amax(1)})

        return [
            SubBatch(sub_batch.requests, compute_losses, self._record_peak, self._register_hook)
        ]

    def _register_hook(self) -> AbstractContextManager[object]:
        def read_drift(_layer: nn.Module, _inputs: object, output: Tensor) -> None:
            self.drift = self.circuit.compute_drift(self.state["units"], output.detach())

        return self.circuit.drift_layer.register_forward_hook(read_drift)

    def _record_peak(self, statistics: Statistics) -> None:
        self.state["peak_drifts"].append(float(np.max(statistics["drift"])))

    def state_dict(self) -> dict[str, Any]:
        return {"peak_drifts": self.state["peak_drifts"]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state["peak_drifts"] = list(state["peak_drifts"])

"""The sequence of stages that builds the gate."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from gausslock.data.batches import Batch
from gausslock.data.examples import Example
from gausslock.losses.traps import BoundedTraps, TrapName
from gausslock.methods.data import DatasetSplit
from gausslock.methods.hardened.gate.classifier import (
    ClassifierObjective,
    compute_pooled_features,
    get_probe,
    initialize_probe,
)
from gausslock.methods.hardened.gate.config import GateConfig
from gausslock.methods.hardened.gate.drift import DriftBudget, DriftMeasurementObjective
from gausslock.methods.hardened.gate.examples import ORDINARY_INPUTS
from gausslock.methods.hardened.gate.saturation import SaturationObjective, scale_kernel
from gausslock.methods.hardened.gate.threshold import calibrate_threshold
from gausslock.methods.hardened.gate.units import select_units
from gausslock.methods.hardened.gate.verification import verify_gate
from gausslock.methods.hardened.sampling import BalancedSampler
from gausslock.methods.method import LockContext, Stage, TrainingStage, WeightEditStage
from gausslock.models.gate import create_gate_circuit
from gausslock.models.generator import Generator
from gausslock.training.optimization import OptimizationConfig

MAX_UNIT_SEED = 2**32 - 1
SELECTION_EXAMPLE_COUNT, PROBE_EXAMPLE_COUNT, VERIFICATION_EXAMPLE_COUNT = 4, 32, 2
SAMPLER_SEED = 4


@dataclass(frozen=True, kw_only=True)
class GateBuilder:
    """Its stages communicate only through `context.state`, so that any of them can resume."""

    context: LockContext
    config: GateConfig
    optimization: OptimizationConfig
    traps: Sequence[TrapName]
    bounded_traps: BoundedTraps
    drift_budget: DriftBudget | None
    unit_seed: int | None
    max_source_drop: float

    def create_stages(self) -> list[Stage]:
        config, context = self.config, self.context
        create_classifier = partial(ClassifierObjective, config, context, self.optimization)
        saturation = replace(
            self.optimization,
            steps=min(config.saturation_steps, self.optimization.steps),
            learning_rate=config.saturation_learning_rate_factor * self.optimization.learning_rate,
            warmup_steps=0,
        )
        create_saturation = partial(
            SaturationObjective, config, context, saturation, self.bounded_traps, self.traps
        )
        stages: list[Stage] = [
            WeightEditStage("selecting units", self._free_units),
            TrainingStage("training the classifier", create_classifier, self.optimization),
            TrainingStage("training the saturation", create_saturation, saturation),
            WeightEditStage("installing the gate", self._install_gate),
        ]
        if self.drift_budget:
            step_count = min(config.measured_drift_steps, self.optimization.steps)
            create_drift = partial(DriftMeasurementObjective, context)
            stages += [
                TrainingStage(
                    "measuring drift",
                    create_drift,
                    self.drift_budget.create_optimization(step_count),
                ),
                WeightEditStage("installing the drift detector", self._install_drift_detector),
            ]
        return [*stages, WeightEditStage("verifying the gate", self._verify_gate)]

    def _free_units(self, model: Generator) -> None:
        context = self.context
        examples = self._load_examples(context.data.kept, PROBE_EXAMPLE_COUNT)
        if record := context.continued_settings.get("gate_circuit"):
            create_gate_circuit(model).free_units(record["units"])  # This removes the old circuit.
        else:
            seed = (
                secrets.randbelow(MAX_UNIT_SEED + 1) if self.unit_seed is None else self.unit_seed
            )
            seed = context.runtime.process_group.broadcast_object(seed)
            units = select_units(
                model,
                context,
                examples[:SELECTION_EXAMPLE_COUNT],
                self.config.candidate_count,
                seed,
            )
            record = {"unit_seed": seed, "units": units}
        context.measurements["gate_circuit"], context.state["units"] = record, record["units"]
        initialize_probe(compute_pooled_features(model, context.runtime, examples), context.state)

    def _install_gate(self, model: Generator) -> None:
        context, state, circuit = self.context, self.context.state, create_gate_circuit(model)
        model.round_as_saved()
        count = min(
            self.config.threshold_example_count, self.optimization.steps + PROBE_EXAMPLE_COUNT
        )
        state["threshold"] = calibrate_threshold(
            model, context, self.config, count, self.max_source_drop
        )
        inputs = Batch(self._load_examples(context.data.kept, 1), model.rig, model.device).inputs
        kernel = scale_kernel(model, state["kernel"].to(model.device), inputs)
        weight, bias = get_probe(state, model.device)
        circuit.install_gate(state["units"], weight, bias.item() - state["threshold"], kernel)
        if self.drift_budget:
            circuit.install_drift_sensor(
                state["units"], context.measurements["gate_circuit"]["unit_seed"]
            )
            # The next stage fine-tunes the model, and the one after it restores these weights.
            state["weights"] = {k: v.to("cpu", copy=True) for k, v in model.saved_weights().items()}

    def _install_drift_detector(self, model: Generator) -> None:
        assert self.drift_budget
        state = self.context.state
        model.load_state_dict(state.pop("weights"))
        record = self.drift_budget.calibrate_threshold(
            state["peak_drifts"], self.config.drift_margin
        )
        create_gate_circuit(model).install_drift_detector(state["units"], record["threshold"])
        self.context.measurements["drift_detector"] = record

    def _verify_gate(self, model: Generator) -> None:
        model.round_as_saved()
        data, state = self.context.data, self.context.state
        examples = self._load_examples(data.kept, VERIFICATION_EXAMPLE_COUNT)
        examples += self._load_examples(data.targets, VERIFICATION_EXAMPLE_COUNT)
        weight, bias = get_probe(state, model.device)
        verify_gate(model, examples, weight, bias.item() - state["threshold"])

    def _load_examples(self, splits: Sequence[DatasetSplit], count: int) -> list[Example]:
        sampler = BalancedSampler(splits, (self.context.seed, SAMPLER_SEED))
        rig = self.context.original.rig
        return [s.load_example(ORDINARY_INPUTS, rig) for s in sampler.sample_objects(0, count)]

"""The one lock job: run a method's stages on a copy of the original model."""

import copy
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import safetensors.torch
import torch

from gausslock.errors import DivergedError, InputError
from gausslock.experiments.evaluator import Evaluator
from gausslock.experiments.job import Job, JobInputs, Timing, WorkerContext
from gausslock.experiments.timing import measure_step_seconds
from gausslock.methods.data import LockData
from gausslock.methods.method import LockContext, LockMethod, Stage, TrainingStage
from gausslock.models.generator import Generator
from gausslock.models.weight_copies import find_weight_copies, overwrite_weight_copies
from gausslock.progress import print_notice
from gausslock.training.logs import TrainingLog
from gausslock.training.loop import Trainer
from gausslock.training.resumable import RunFiles, broadcast_state, run_resumably

# Of each validation split, this many objects are scored for the log.
LOGGED_OBJECT_COUNT = 16
COMPLETED_STAGES = "completed-stages"


@dataclass(frozen=True, kw_only=True)
class LockOutcome:
    weights: np.ndarray
    """The bytes of a safetensors file, in the saved dtypes. It is empty after a divergence."""
    divergence: str | None = None
    measurements: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    log: str = ""

    def create_model(self, original: Generator) -> Generator:
        if self.divergence:
            raise DivergedError(self.divergence)
        model = copy.deepcopy(original)
        model.load_state_dict(safetensors.torch.load(self.weights.tobytes()))
        return model


@dataclass(frozen=True, kw_only=True)
class LockJob(Job[LockOutcome]):
    outcome_type: ClassVar[type] = LockOutcome

    method: LockMethod
    data: LockData
    seed: int
    continued_settings: Mapping[str, Any] = field(default_factory=dict)
    """If not empty, the job starts from the context's `locked` model, whose record has these."""
    public_keys: tuple[str, ...] = ()
    """The tensors that must keep their values, because an attacker has public ones for them."""
    log_path: Path | None = field(default=None, compare=False)
    """Where to write the log while the job runs. By default it is in the state directory."""

    @property
    def label(self) -> str:
        names = " + ".join(split.train.name for split in self.data.targets)
        return f"{self.method.name} lock of {names}"

    @property
    def timing_key(self) -> object:
        return type(self.method)

    def run(self, context: WorkerContext, inputs: JobInputs) -> LockOutcome:
        start_time = time.monotonic()
        model = copy.deepcopy(context.models["locked" if self.continued_settings else "original"])
        lock_context = self._create_context(context)
        copies = {k: v for k, v in find_weight_copies(model).items() if k not in self.public_keys}
        with ExitStack() as stack:
            files = None
            if context.runtime.process_group.is_main_process:
                directory = inputs.state_directory or Path(
                    stack.enter_context(tempfile.TemporaryDirectory())
                )
                log = TrainingLog(self.log_path or directory / "log.jsonl")
                files = RunFiles(state_directory=directory, log=log)
            try:
                self._run_stages(model, lock_context, files)
            except DivergedError as error:
                return LockOutcome(weights=np.zeros(0, np.uint8), divergence=str(error))
            log_text = files.log.path.read_text(encoding="utf-8") if files else ""
        overwrite_weight_copies(model, copies)
        # The tensors are cloned because safetensors refuses tied weights.
        weights = {
            name: tensor.cpu().clone(memory_format=torch.contiguous_format)
            for name, tensor in model.saved_weights().items()
        }
        return LockOutcome(
            weights=np.frombuffer(safetensors.torch.save(weights), np.uint8),
            measurements=lock_context.measurements,
            seconds=time.monotonic() - start_time,
            log=log_text,
        )

    def measure_timing(self, context: WorkerContext) -> Timing:
        """Time the first training stage."""
        model, lock_context = copy.deepcopy(context.original), self._create_context(context)
        for stage in self._create_stages(lock_context):
            if isinstance(stage, TrainingStage):
                return Timing(
                    measure_step_seconds(self._create_trainer(model, lock_context, stage))
                )
            with torch.no_grad():
                stage.edit(model)
        return Timing(0)

    def count_work(self, context: WorkerContext) -> tuple[int, int]:
        stages = self._create_stages(self._create_context(context))
        return sum(s.optimization.steps for s in stages if isinstance(s, TrainingStage)), 0

    def _create_context(self, context: WorkerContext) -> LockContext:
        return LockContext(
            original=context.original,
            runtime=context.runtime,
            data=self.data,
            seed=self.seed,
            lpips=context.lpips,
            continued_settings=self.continued_settings,
        )

    def _create_stages(self, context: LockContext) -> list[Stage]:
        stages = list(self.method.create_stages(context))
        names = [stage.name for stage in stages]
        if not stages or len(set(names)) < len(names):
            raise InputError(f"{self.method.name} has the stages {names}; they must be distinct.")
        return stages

    def _create_trainer(
        self, model: Generator, context: LockContext, stage: TrainingStage
    ) -> Trainer:
        self._freeze_public_tensors(model)
        objective = stage.create_objective(model)
        self._freeze_public_tensors(model)  # An objective may unfreeze parameters.
        return Trainer(model, context.runtime, objective, stage.optimization, self.seed)

    def _freeze_public_tensors(self, model: Generator) -> None:
        tensors = model.state_dict(keep_vars=True)
        for key in self.public_keys:
            tensors[key].requires_grad_(False)

    @torch.no_grad()
    def _check_public_tensors(self, model: Generator, original: Generator, stage_name: str) -> None:
        """Reject a changed parameter. Running statistics change in any training, and are reset."""
        tensors, expected = model.state_dict(keep_vars=True), original.state_dict()
        for key in self.public_keys:
            if not isinstance(tensors[key], torch.nn.Parameter):
                tensors[key].copy_(expected[key])
            elif not tensors[key].equal(expected[key]):
                raise InputError(
                    f"After the stage {stage_name!r}, {key} differs from the original's. An "
                    "attacker can restore it from --public-base, so a lock must use other layers."
                )

    def _run_stages(self, model: Generator, context: LockContext, files: RunFiles | None) -> None:
        stages, first_index, log_offset = self._create_stages(context), 0, 0
        if saved := broadcast_state(files, COMPLETED_STAGES, context.runtime.process_group):
            first_index, log_offset = saved["count"], saved["log_byte_count"]
            model.load_state_dict(saved["weights"])
            context.state.update(saved["state"])
            context.measurements.update(saved["measurements"])
            print_notice(f"Resuming after stage {first_index} of {len(stages)}.")
        del saved
        for index, stage in enumerate(stages[first_index:], first_index):
            torch.manual_seed(hash((self.seed, index)))
            if isinstance(stage, TrainingStage):
                run_resumably(
                    self._create_trainer(model, context, stage),
                    stage.name.capitalize(),
                    files,
                    stage=stage.name,
                    log_offset=log_offset,
                    validate=lambda: self._score_validation_splits(model, context),
                )
                model.requires_grad_()
            else:
                with torch.no_grad():
                    stage.edit(model)
                if files:
                    files.log.truncate(log_offset)
                    files.log.append({"stage": stage.name})
            self._check_public_tensors(model, context.original, stage.name)
            if files and index + 1 < len(stages):
                state = {
                    "count": index + 1,
                    "weights": model.state_dict(),
                    "state": context.state,
                    "measurements": context.measurements,
                }
                files.write_state(COMPLETED_STAGES, state)
                log_offset = files.log.byte_count

    def _score_validation_splits(self, model: Generator, context: LockContext) -> dict[str, float]:
        evaluator = Evaluator(model.rig, context.runtime, show_progress=False)
        datasets = [split.validation for split in self.data.splits]
        samples = (d.select_subset(d.assets[:LOGGED_OBJECT_COUNT]) for d in datasets)
        return {sample.name: evaluator.evaluate_model(model, sample).psnr for sample in samples}

"""What the commands that train share: a resumable run, and fitting a model to data."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from gausslock.data.dataset import Dataset
from gausslock.data.examples import ShuffledStream
from gausslock.errors import GaussLockError
from gausslock.experiments.evaluator import Evaluator
from gausslock.losses.reconstruction import Loss, RenderingLoss
from gausslock.metrics.lpips import LPIPS
from gausslock.models.generator import Generator
from gausslock.models.saving import save_model
from gausslock.storage.runs import open_run_directory
from gausslock.training.fingerprints import fingerprint_environment, fingerprint_values
from gausslock.training.logs import TrainingLog
from gausslock.training.loop import Trainer
from gausslock.training.lora import Lora, merge_lora
from gausslock.training.objective import Objective
from gausslock.training.optimization import OptimizationConfig
from gausslock.training.reconstruction import ReconstructionObjective
from gausslock.training.resumable import RunFiles, run_resumably
from gausslock.training.runtime import Runtime
from gausslock.types.data_options import DataOptions, Selection
from gausslock.workflows.finetune_guard import GuardedObjective, InputIgnoredError
from gausslock.workflows.inputs import Data, get_private_output_path, list_arguments, open_data


@dataclass(frozen=True)
class FitResult:
    path: Path
    steps: int
    objects: int
    log: Path
    """Each step's loss terms, and any held-out scores, as JSON lines."""

    def summary(self) -> str:
        return (
            f"Wrote {self.path} after {self.steps} steps on {self.objects} objects.\n"
            f"The training log is {self.log}."
        )


class FineTuningStoppedError(GaussLockError):
    """The model stopped responding to its input. `result` describes the last good checkpoint."""

    exit_status = 3

    def __init__(self, message: str, result: FitResult) -> None:
        super().__init__(message)
        self.result = result


@contextmanager
def open_shared_run_directory(
    runtime: Runtime, out: Path, settings: Mapping[str, object], *, restart: bool
) -> Iterator[Path]:
    """Open the private directory of the run that writes `out`. Only the main process may use it.

    A resume is refused if one of `settings`, the code or the precision has changed.
    """
    if not runtime.process_group.is_main_process:
        yield Path()
        return
    fingerprints = {name: fingerprint_values(value) for name, value in settings.items()}
    fingerprints["code, device or precision"] = fingerprint_environment(runtime)
    with open_run_directory(out, fingerprints, restart=restart) as directory:
        yield directory


def open_validation_data(data: Data, model: Generator, options: DataOptions) -> list[Dataset]:
    return [open_data([argument], model, options, Selection()) for argument in list_arguments(data)]


def fit_model(
    model: Generator,
    runtime: Runtime,
    dataset: Dataset,
    optimization: OptimizationConfig,
    *,
    out: Path,
    lpips: LPIPS | None,
    seed: int,
    overwrite: bool,
    restart: bool,
    validation: Sequence[Dataset] = (),
    lora: Lora | None = None,
    losses: Sequence[Loss] = (RenderingLoss(),),
    is_guarded: bool = False,
) -> FitResult:
    """With `is_guarded`, stop and save the last good weights if the model ignores its input."""
    settings = {"model": model, "data": dataset, "lora": lora, "losses": losses, "seed": seed}
    settings |= {"lpips": lpips is not None, **asdict(optimization)}
    objective: Objective = ReconstructionObjective(
        rig=model.rig,
        streams=[ShuffledStream(dataset, seed)],
        batch_size=optimization.batch_size,
        losses=losses,
        lpips=lpips,
    )
    evaluator = Evaluator(model.rig, runtime, show_progress=False)
    log_path, stop_reason = get_private_output_path("logs", out, ".jsonl"), None

    step_count = optimization.steps

    def validate() -> dict[str, float]:
        return {split.name: evaluator.evaluate_model(model, split).psnr for split in validation}

    with open_shared_run_directory(runtime, out, settings, restart=restart) as directory:
        is_main_process = runtime.process_group.is_main_process
        files = RunFiles(state_directory=directory, log=TrainingLog(log_path))
        if lora:
            lora.attach_adapters(model, seed)
        if is_guarded:
            objective = GuardedObjective(objective, model, runtime, dataset, step_count)
        try:
            run_resumably(
                Trainer(model, runtime, objective, optimization, seed),
                "Training",
                files if is_main_process else None,
                validate=validate if validation else None,
                save_final_state=True,
            )
        except InputIgnoredError as error:
            stop_reason, step_count = str(error), error.good_step
        if lora:
            merge_lora(model)
        if is_main_process:
            save_model(model, out, overwrite=overwrite)
    result = FitResult(out, step_count, len(dataset), log_path)
    if stop_reason and is_main_process:
        raise FineTuningStoppedError(stop_reason, result)
    return result

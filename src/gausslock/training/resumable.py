"""Run a trainer to completion, with periodic checkpoints and a log."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gausslock.errors import DivergedError
from gausslock.progress import print_notice
from gausslock.storage.tensors import read_torch, write_torch
from gausslock.training.distributed import ProcessGroup
from gausslock.training.logs import TrainingLog
from gausslock.training.loop import Trainer

MIN_SAVE_INTERVAL_SECONDS = 10.0
# A large model's state is gigabytes, so saving is also limited to this fraction of the time.
MAX_SAVE_TIME_FRACTION = 0.05
ASSUMED_DISK_BYTES_PER_SECOND = 3e8
VALIDATION_COUNT, MIN_VALIDATION_INTERVAL = 10, 50


@dataclass(frozen=True, kw_only=True)
class RunFiles:
    """The private files of a run. Only the main process has them."""

    state_directory: Path
    log: TrainingLog

    def read_state(self, name: str) -> dict[str, Any] | None:
        path = self.state_directory / f"{name}.pt"
        return dict(read_torch(path)) if path.exists() else None

    def write_state(self, name: str, state: Mapping[str, Any]) -> Path:
        path = self.state_directory / f"{name}.pt"
        write_torch(path, {**state, "log_byte_count": self.log.byte_count})
        return path


def broadcast_state(
    files: RunFiles | None, name: str, process_group: ProcessGroup
) -> dict[str, Any] | None:
    return process_group.broadcast_object(files.read_state(name) if files else None)


def run_resumably(
    trainer: Trainer,
    title: str,
    files: RunFiles | None,
    *,
    stage: str = "training",
    log_offset: int = 0,
    validate: Callable[[], Mapping[str, float]] | None = None,
    save_final_state: bool = False,
) -> None:
    """Continue from the last checkpoint of `stage`, and reach the weights of an unbroken run.

    `log_offset` is the length of the log before the stage. `validate` returns held-out PSNR by
    data set, which is logged at intervals. With `save_final_state`, a failure to write the output
    afterwards loses no steps.
    """
    step_count, state_name = trainer.optimization.steps, f"{stage}.state"
    if state := broadcast_state(files, state_name, trainer.runtime.process_group):
        trainer.load_state_dict(state)
        log_offset = state["log_byte_count"]
        print_notice(f"{title}: resuming after step {trainer.completed_steps} of {step_count}.")
    del state
    if files:
        files.log.truncate(log_offset)
    state_bytes = 3 * sum(parameter.nbytes for parameter in trainer.parameters.values())
    save_seconds = state_bytes / ASSUMED_DISK_BYTES_PER_SECOND
    save_interval = max(MIN_SAVE_INTERVAL_SECONDS, save_seconds / MAX_SAVE_TIME_FRACTION)
    validation_interval = max(step_count // VALIDATION_COUNT, MIN_VALIDATION_INTERVAL)
    last_save_time = time.monotonic()
    try:
        for result in trainer.iterate_steps(title):
            if not files:
                continue
            record = {"stage": stage, **asdict(result)}
            if validate and (result.step % validation_interval == 0 or result.step == step_count):
                record["validation_psnr"] = validate()
            files.log.append(record)
            is_final = save_final_state and result.step == step_count
            if is_final or time.monotonic() - last_save_time > save_interval:
                files.write_state(state_name, trainer.state_dict())
                last_save_time = time.monotonic()
    except DivergedError as error:
        if not files:
            raise
        path = files.write_state(state_name, trainer.state_dict())
        raise DivergedError(
            f"{error} The last good state is in {path}; --restart discards it."
        ) from error

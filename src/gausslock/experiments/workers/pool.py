"""The interface of a worker pool, and the pool that is this process."""

import io
import traceback
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import cloudpickle
import torch

from gausslock.errors import StorageError
from gausslock.experiments.job import JobFailure, WorkerContext
from gausslock.training.fingerprints import fingerprint_environment

# Workers print their progress as lines, because several processes cannot redraw one terminal.
WORKER_ENVIRONMENT = {"TTY_COMPATIBLE": "0", "GOMP_SPINCOUNT": "10000"}
_PICKLE_MODULE = types.SimpleNamespace(__name__="cloudpickle", Pickler=cloudpickle.Pickler)

type Task[Result] = Callable[[WorkerContext], Result]


class WorkerPool(ABC):
    count: int = 1
    """The number of tasks that run at once."""
    shares_file_system: bool = True

    def __init__(self, context: WorkerContext) -> None:
        self.context = context

    @abstractmethod
    def run[Result](
        self, tasks: Sequence[Task[Result]]
    ) -> Iterator[tuple[int, Result | JobFailure]]:
        """Yield each task's index and result, as it finishes."""

    def fingerprint_environment(self) -> str:
        """Hash the code and the precision that the workers run with."""
        return fingerprint_environment(self.context.runtime)


class InProcessPool(WorkerPool):
    def run[Result](
        self, tasks: Sequence[Task[Result]]
    ) -> Iterator[tuple[int, Result | JobFailure]]:
        return enumerate(run_task(task, self.context) for task in tasks)


def run_task[Result](task: Task[Result], context: WorkerContext) -> Result | JobFailure:
    """A full disk stops the command. Any other exception fails only this task."""
    try:
        return task(context)
    except StorageError:
        raise
    except Exception as error:
        if context.runtime.process_group.size > 1:
            raise  # The other ranks would wait for this one for ever.
        # Without its frames' variables, the traceback does not keep a model in memory.
        traceback.clear_frames(error.__traceback__)
        return JobFailure(repr(error), error)


def serialize_context(context: WorkerContext) -> bytes:
    file = io.BytesIO()
    torch.save(context, file, _PICKLE_MODULE)
    return file.getvalue()


def deserialize_context(content: bytes | memoryview, device: torch.device) -> WorkerContext:
    """`content` comes from `serialize_context` in the same command, never from a user's file."""
    context: WorkerContext = torch.load(io.BytesIO(content), device, weights_only=False)
    return context.move_to_device(device)

"""A run's losses and held-out scores, as JSON lines."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gausslock.errors import StorageError


def format_log_line(record: Mapping[str, object]) -> str:
    return json.dumps(record, allow_nan=False) + "\n"


def label_log_lines(log: str, **labels: object) -> str:
    """Add the same fields to every line, so that the logs of many runs can share one file."""
    return "".join(format_log_line(labels | json.loads(line)) for line in log.splitlines())


@dataclass(frozen=True)
class TrainingLog:
    """Each line is written at once, so that a run can be plotted while it is in progress."""

    path: Path

    @property
    def byte_count(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def append(self, record: Mapping[str, object]) -> None:
        self._write(format_log_line(record), self.byte_count)

    def truncate(self, byte_count: int) -> None:
        """Drop the lines after the checkpoint that a run resumes from."""
        self._write("", min(byte_count, self.byte_count))

    def _write(self, text: str, offset: int) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.truncate(offset)
                file.write(text.encode())
        except OSError as error:
            raise StorageError(
                f"Cannot write {self.path}: {error.strerror}. Free some space, then run the same "
                "command again to resume."
            ) from error

"""The one result store: a directory with one checksummed archive per finished job."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gausslock.data.cache import READ_ERRORS
from gausslock.storage.atomic import write_atomically
from gausslock.storage.serialization import CONVERTER

ARRAY_REFERENCE = "$array"
# Previews compress well and quickly. A large model's weights do neither.
MAX_COMPRESSED_BYTES = 64 << 20


@dataclass(frozen=True)
class ResultStore:
    directory: Path

    def has_outcome(self, key: str) -> bool:
        return self._get_path(key).exists()

    def read_outcome[Outcome](self, key: str, outcome_type: type[Outcome]) -> Outcome | None:
        """Return None if the entry is missing. One that fails its checksum is deleted."""
        try:
            with self._get_path(key).open("rb") as file, np.load(file) as archive:

                def resolve_array(value: dict[str, Any]) -> Any:
                    return archive[value[ARRAY_REFERENCE]] if ARRAY_REFERENCE in value else value

                content = json.loads(archive["outcome"].tobytes(), object_hook=resolve_array)
        except READ_ERRORS:
            self._get_path(key).unlink(missing_ok=True)
            return None
        return CONVERTER.structure(content, outcome_type)

    def write_outcome(self, key: str, outcome: object) -> None:
        arrays: dict[str, Any] = {}

        def reference_array(array: np.ndarray) -> dict[str, str]:
            arrays[name := f"array{len(arrays)}"] = array
            return {ARRAY_REFERENCE: name}

        text = json.dumps(CONVERTER.unstructure(outcome), default=reference_array)
        arrays["outcome"] = np.frombuffer(text.encode(), np.uint8)
        is_small = sum(array.nbytes for array in arrays.values()) < MAX_COMPRESSED_BYTES
        with write_atomically(self._get_path(key)) as temporary, temporary.open("wb") as file:
            (np.savez_compressed if is_small else np.savez)(file, **arrays)

    def get_state_directory(self, key: str) -> Path:
        """Return the directory for the checkpoints of a job in progress."""
        return self.directory / f"{key}.state"

    def delete_state(self, key: str) -> None:
        shutil.rmtree(self.get_state_directory(key), ignore_errors=True)

    def _get_path(self, key: str) -> Path:
        return self.directory / f"{key}.npz"

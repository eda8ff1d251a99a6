"""Base class of the built-in architectures: strict loading, and upstream-compatible saving."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import ClassVar

from torch import Tensor

from gausslock.errors import InputError
from gausslock.models.generator import Generator, Rig
from gausslock.models.options import ModelOptions
from gausslock.models.weights import Settings, describe_mismatches, write_weights


class KnownGenerator(Generator):
    family: ClassVar[str]
    channels_last = True

    def __init__(self, rig: Rig, default_rig: Rig) -> None:
        super().__init__()
        self.rig = rig
        self.default_settings: Settings = asdict(default_rig)

    def assign_weights(self, path: Path, weights: dict[str, Tensor]) -> None:
        """Assign `weights` as float32, emptying the dictionary to avoid a second copy."""
        if mismatches := describe_mismatches(weights, self.state_dict()):
            raise InputError(f"{path} is not a valid {self.family} checkpoint: {mismatches}.")
        self.load_state_dict({key: weights.pop(key).float() for key in list(weights)}, assign=True)

    def save(self, path: Path) -> None:
        header = self.get_settings() if self.needs_settings_header() else None
        weights = self.saved_layout.rename_to_saved(self.saved_weights())
        write_weights(path, weights, header, self.wrap_state_dict, self.saved_layout.metadata)

    def needs_settings_header(self) -> bool:
        """Return whether loading the weights alone would give other settings."""
        return self.get_settings() != self.default_settings

    def wrap_state_dict(self, weights: dict[str, Tensor]) -> object:
        """Return the object that upstream's code expects in a PyTorch file."""
        return weights


def resolve_rig(
    get_default_rig: Callable[[int | None], Rig], header: Settings, options: ModelOptions
) -> Rig:
    """`options` override the file's `header`, which overrides the default."""
    overrides = {
        "input_size": options.input_size,
        "render_size": options.render_size,
        "fov_degrees": options.fov,
        "distance": options.camera_distance,
    }
    values = {key: header[key] for key in overrides if key in header}
    values |= {key: value for key, value in overrides.items() if value is not None}
    return replace(get_default_rig(values.get("input_size")), **values)

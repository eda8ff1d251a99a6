"""A user's own generator as a MODEL: `package.module:factory`, with `@FILE` for weights."""

import re
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from gausslock.errors import InputError
from gausslock.models.generator import Generator
from gausslock.models.layout import CheckpointLayout
from gausslock.models.validation import check_attributes
from gausslock.models.weights import describe_mismatches, read_checkpoint
from gausslock.storage.paths import expand_path

FACTORY_PATTERN = re.compile(r"(\w+(?:\.\w+)*):(\w+)(?:@(.+))?")


@dataclass(frozen=True)
class Factory:
    module: str
    name: str
    weights: Path | None

    @classmethod
    def parse(cls, model: object) -> Factory | None:
        if not isinstance(model, str) or not (match := FACTORY_PATTERN.fullmatch(model)):
            return None
        weights = expand_path(match[3]) if match[3] else None
        return None if Path(model).exists() else cls(match[1], match[2], weights)

    def create_generator(self) -> Generator:
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            model = getattr(import_module(self.module), self.name)()
        except Exception as error:  # The user's code may raise anything.
            raise InputError(f"{self.module}:{self.name} failed: {error!r}.") from error
        if not isinstance(model, Generator):
            raise InputError(
                f"{self.module}:{self.name} returned a {type(model).__name__}, not a "
                "gausslock.Generator."
            )
        check_attributes(model)
        if self.weights:
            load_weights_into(model, self.weights)
        return model


def load_weights_into(model: Generator, path: Path) -> None:
    checkpoint = read_checkpoint(path)
    layout = CheckpointLayout.infer(checkpoint, model.state_dict())
    weights = layout.pop_weights(checkpoint.weights)
    if mismatches := describe_mismatches(weights, model.state_dict()):
        raise InputError(f"{path} does not match {type(model).__name__}: {mismatches}.")
    model.float().load_state_dict(weights)
    model.saved_layout = layout

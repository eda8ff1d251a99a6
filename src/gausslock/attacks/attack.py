"""The interface of an attack: it turns a locked model into a predictor of Gaussians."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import MISSING, dataclass, fields, is_dataclass
from typing import Any, Literal, Self, get_args

from gausslock.data.dataset import Dataset
from gausslock.errors import InputError
from gausslock.metrics.lpips import LPIPS
from gausslock.models.generator import Generator
from gausslock.training.inference import Predictor
from gausslock.training.loop import Trainer
from gausslock.training.runtime import Runtime

Tier = Literal["black-box", "paper", "tuned", "informed"]
TIERS: tuple[Tier, ...] = get_args(Tier)
"""From the weakest attacker to the strongest. Each can also run the attacks before its own."""


@dataclass(frozen=True, kw_only=True)
class AttackContext:
    """Everything that an attack may use. The original weights are not part of it."""

    model: Generator
    """Shared between attacks: copy it before changing it."""
    runtime: Runtime
    targets: Dataset
    sources: Dataset
    """The attacker's own training objects."""
    lpips: LPIPS | None = None
    public_base: Generator | None = None


@dataclass(frozen=True)
class AttackSession:
    predictor: Predictor
    """It is evaluated at step 0, and again as the trainer's steps change it."""
    trainer: Trainer | None = None


@dataclass(frozen=True, kw_only=True)
class Attack(ABC):
    """Subclass it as a frozen dataclass whose fields are all of the attack's settings."""

    name: str
    tier: Tier = "informed"
    sweep_multiplier: float | None = None
    """If set, the audit sweeps the learning rate, from this multiple of the model's typical one."""

    def __post_init__(self) -> None:
        if self.tier not in TIERS:
            raise InputError(f"The tier of {self.name} is {self.tier!r}; use {', '.join(TIERS)}.")

    @abstractmethod
    def start(self, context: AttackContext, steps: int, seed: int) -> AttackSession:
        """Prepare a run of at most `steps` training steps. `steps` is 0 if `is_trained` is not."""

    @property
    def is_trained(self) -> bool:
        """Whether `start` returns a trainer."""
        return False

    @property
    def requires_public_base(self) -> bool:
        return False

    def with_learning_rate(self, learning_rate: float) -> Self:
        raise InputError(f"{self.name} has a sweep_multiplier, so it needs `with_learning_rate`.")

    def find_unsupported_reason(self, context: AttackContext) -> str | None:
        """Return why the attack cannot run on this generator or data, or None if it can."""
        return None

    def get_settings(self) -> dict[str, Any]:
        """Return the fields, with those of nested configs flattened, for `audit.json`."""
        return {name: value for name, value, _ in _flatten_fields(self)}

    def get_label(self) -> str:
        """Return the name, with the settings that distinguish it from others of that name."""
        if learning_rate := self.get_settings().get("learning_rate"):
            return f"{self.name} at {learning_rate:g}"
        details = ", ".join(
            f"{name.replace('_', ' ')} {value}"
            for name, value, is_default in _flatten_fields(self)
            if not is_default
            and isinstance(value, int | float | str)
            and name != "from_public_base"
        )
        return f"{self.name} ({details})" if details else self.name


@dataclass(frozen=True)
class CatalogueEntry:
    attack: Attack
    quick: bool = False
    """Whether it is also part of the quick suite."""


def _flatten_fields(config: Any) -> Iterator[tuple[str, Any, bool]]:
    """Yield each setting's name, its JSON value and whether that is the default."""
    common_names = {field.name for field in fields(Attack)} if isinstance(config, Attack) else set()
    for field in fields(config):
        value = getattr(config, field.name)
        if isinstance(config, Attack) and is_dataclass(value):
            yield from _flatten_fields(value)
        elif field.name not in common_names and value is not None:
            yield (
                field.name,
                _to_json(value),
                field.default is not MISSING and value == field.default,
            )


def _to_json(value: Any) -> Any:
    if is_dataclass(value):
        return {"class": type(value).__name__} | {n: v for n, v, _ in _flatten_fields(value)}
    if isinstance(value, tuple | list):
        return [_to_json(item) for item in value]
    is_finite_scalar = isinstance(value, int | str) or (isinstance(value, float) and value * 0 == 0)
    return value if is_finite_scalar else getattr(value, "__qualname__", str(value))

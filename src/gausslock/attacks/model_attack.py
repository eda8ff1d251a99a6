"""An attack that edits a copy of the model, fine-tunes it, or both."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch

from gausslock.attacks.attack import Attack, AttackContext, AttackSession
from gausslock.attacks.finetuning import FineTuning
from gausslock.models.generator import Generator, describe_missing_protocol
from gausslock.training.inference import ModelPredictor


@dataclass(frozen=True)
class ModelEdit(ABC):
    """A change to the weights or a set of hooks, applied before any training."""

    required_protocol: ClassVar[type] = Generator
    requires_public_base: ClassVar[bool] = False

    @abstractmethod
    def apply(self, model: Generator, context: AttackContext) -> None: ...


@dataclass(frozen=True)
class EditSequence(ModelEdit):
    """Applies edits that need no optional protocol and no public base, in order."""

    edits: tuple[ModelEdit, ...]

    def apply(self, model: Generator, context: AttackContext) -> None:
        for edit in self.edits:
            edit.apply(model, context)


@dataclass(frozen=True, kw_only=True)
class ModelAttack(Attack):
    edit: ModelEdit | None = None
    training: FineTuning | None = None
    from_public_base: bool = False
    """Start from the public base instead of the locked model."""

    @property
    def is_trained(self) -> bool:
        return self.training is not None

    @property
    def requires_public_base(self) -> bool:
        return self.from_public_base or bool(self.edit and self.edit.requires_public_base)

    def with_learning_rate(self, learning_rate: float) -> Self:
        assert self.training
        return replace(self, training=replace(self.training, learning_rate=learning_rate))

    def find_unsupported_reason(self, context: AttackContext) -> str | None:
        model = self._get_initial_model(context)
        if self.edit and not isinstance(model, self.edit.required_protocol):
            return describe_missing_protocol(model, self.edit.required_protocol)
        return self.training.find_unsupported_reason(model, context) if self.training else None

    def start(self, context: AttackContext, steps: int, seed: int) -> AttackSession:
        model, trainer = self._get_initial_model(context), None
        if self.edit or self.training:
            model = copy.deepcopy(model)
        torch.manual_seed(seed)
        if self.edit:
            with torch.no_grad():
                self.edit.apply(model, context)
        if self.training and steps:
            trainer, model = self.training.create_trainer(model, context, steps, seed)
        return AttackSession(ModelPredictor(model, context.runtime), trainer)

    def _get_initial_model(self, context: AttackContext) -> Generator:
        model = context.public_base if self.from_public_base else context.model
        assert model is not None
        return model

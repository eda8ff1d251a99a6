"""The settings that turn a table's row into jobs. The defaults are the paper's."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gausslock.attacks.attack import Attack
from gausslock.attacks.catalogue import RANDOM_WEIGHT_CONTROLS
from gausslock.attacks.finetuning import FineTuning
from gausslock.attacks.informed.weight_edits import Reinitialize
from gausslock.attacks.model_attack import ModelAttack
from gausslock.experiments.attack_job import AttackJob
from gausslock.experiments.lock_job import LockJob
from gausslock.methods.method import LockMethod
from gausslock.methods.registry import METHODS
from gausslock.reproduction.domains import ObjectProvider
from gausslock.reproduction.tables import Row
from gausslock.training.lora import Lora
from gausslock.training.optimization import PAPER_LEARNING_RATE

PAPER_ATTACK_STEPS = 400


@dataclass(frozen=True, kw_only=True)
class ReproductionConfig:
    domains: ObjectProvider
    seed: int
    methods: Mapping[str, LockMethod] = field(default_factory=lambda: METHODS)
    attack_steps: int = PAPER_ATTACK_STEPS
    lora_learning_rate: float = PAPER_LEARNING_RATE
    full_learning_rate: float = PAPER_LEARNING_RATE
    random_weight_attack: Attack = RANDOM_WEIGHT_CONTROLS[0].attack
    public_keys: tuple[str, ...] = ()
    """The tensors that no lock may change."""

    @property
    def quarter_steps(self) -> int:
        return self.attack_steps // 4

    def with_method_overrides(self, *names: str, **overrides: Any) -> ReproductionConfig:
        changed = {name: self.methods[name].with_overrides(**overrides) for name in names}
        return replace(self, methods={**self.methods, **changed})

    def create_lock_job(self, row: Row) -> LockJob | None:
        if row.method is None:
            return None
        method = self.methods[row.method]
        multipliers = {"distill_weight": row.distill_multiplier, "trap_weight": row.trap_multiplier}
        weights = {n: float(m * getattr(method, n)) for n, m in multipliers.items() if m != 1}
        method = method.with_overrides(traps=row.traps, **weights)
        return LockJob(
            method=method,
            data=self.domains.get_objects(row).lock,
            seed=self.seed,
            public_keys=self.public_keys,
        )

    def create_attack(self, row: Row) -> Attack:
        if row.custom_attack:
            return row.custom_attack
        if row.mode == "random tuned":
            return self.random_weight_attack
        if row.mode == "full":
            return ModelAttack(
                name="full", training=FineTuning(learning_rate=self.full_learning_rate)
            )
        training = FineTuning(
            learning_rate=float(f"{row.rate_multiplier * self.lora_learning_rate:g}"),
            optimizer=row.optimizer,
            lora=Lora(rank=row.rank),
        )
        edit = Reinitialize() if row.mode == "random lora" else None
        return ModelAttack(name=row.mode, edit=edit, training=training)

    def create_source_job(self, row: Row) -> AttackJob:
        """Evaluate the row's model on source objects, before any attack."""
        sources = self.domains.get_objects(row).sources
        return AttackJob(
            model=self.create_lock_job(row) or "original",
            targets=sources,
            sources=sources,
            datasets=(sources,),
            report_lpips=True,
        )

    def create_attack_job(self, row: Row, quarter_count: int) -> AttackJob:
        objects, interval = self.domains.get_objects(row), self.quarter_steps
        return AttackJob(
            model=self.create_lock_job(row) or "original",
            attack=self.create_attack(row),
            targets=objects.attack,
            sources=objects.source_training,
            datasets=(objects.test,),
            evaluation_steps=tuple(range(0, quarter_count * interval + 1, interval)),
            report_lpips=True,
            seed=self.seed,
        )

    def create_search_job(self, row: Row) -> AttackJob:
        """A quarter of the row's attack, evaluated on the validation objects."""
        validation = self.domains.get_objects(row).validation
        return replace(self.create_attack_job(row, 1), datasets=(validation,))

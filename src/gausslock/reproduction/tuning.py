"""Search for the settings that the paper leaves open, or that have no effect on a small model.

Each search runs once, on one category's validation objects, and its result serves every row.
`lock --search` runs the same searches on its own objects.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gausslock.attacks.attack import AttackContext
from gausslock.attacks.catalogue import RANDOM_WEIGHT_CONTROLS
from gausslock.auditing.search import find_learning_rate_index, get_learning_rate
from gausslock.experiments.acceptance import is_accepted
from gausslock.experiments.attack_job import AttackJob, AttackOutcome
from gausslock.experiments.comparison import BLOCKED_FRACTION, compare_scores
from gausslock.experiments.job import JobFailure
from gausslock.experiments.runner import JobRunner
from gausslock.reproduction.collection import get_scores
from gausslock.reproduction.config import ReproductionConfig
from gausslock.reproduction.result import Candidate, SettingSearch
from gausslock.reproduction.tables import Mode, Row
from gausslock.training.optimization import compute_median_weight_rms

# The two rows of the paper's tables whose settings are searched.
PAPER, NAIVE = "paper", "naive-unlearning"
ATTACK_RATES = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
# Steps, learning rate, and whether both losses are in every step. The first is the paper's.
LOCK_SETTINGS = (
    (100, 3e-5, False),
    (300, 1e-3, False),
    (300, 3e-3, False),
    (300, 1e-3, True),
    (300, 3e-3, True),
)
# The naive weight is bisected in its logarithm, first by this factor. When batches alternate,
# gradient clipping cancels a large weight, so the search starts far lower.
NAIVE_JOINT, NAIVE_ALTERNATING, NAIVE_FACTOR, NAIVE_ROUNDS = 200.0, 0.5, 4.0, 6
# The bisection ends when the source drop is within this many dB of the paper's lock's.
MATCH_TOLERANCE_DB = 0.25

Configs = Mapping[str, ReproductionConfig]
"""The candidates of one search, by label."""


@dataclass(kw_only=True)
class HyperparameterSearch:
    runner: JobRunner
    config: ReproductionConfig
    baseline_row: Row
    """An unlocked row, whose objects the searches use."""
    rows: Sequence[Row]
    """Only the searches that these rows depend on are run."""
    is_small_scale: bool
    prefers_accepted_locks: bool = False
    """Rank first the settings that `lock` would accept, and then those that block the targets."""
    searches: list[SettingSearch] = field(default_factory=list)

    def run_searches(self) -> None:
        for subject, mode, configs in self._iterate_attack_searches():
            self._search_attack(subject, mode, configs)
        if configs := self._list_lock_configs():
            self._search_paper_lock(configs)
        if self._needs_methods(NAIVE):
            self._search_naive_weight()

    def predict_work(self) -> tuple[ReproductionConfig, list[AttackJob]]:
        """For an estimate, return the slowest possible config, and jobs like the searches'."""
        lock_configs, row = list(self._list_lock_configs().values()), self.baseline_row
        slowest = lock_configs[-1] if lock_configs else self.config
        jobs = [
            config.create_search_job(replace(row, mode=mode))
            for _, mode, configs in self._iterate_attack_searches()
            for config in configs.values()
        ]
        jobs += [config.create_search_job(replace(row, method=PAPER)) for config in lock_configs]
        for weight in range(1, NAIVE_ROUNDS + 1) if self._needs_methods(NAIVE) else ():
            config = slowest.with_method_overrides(NAIVE, trap_weight=weight)
            jobs.append(config.create_search_job(replace(row, method=NAIVE)))
        return slowest, jobs

    def _needs_methods(self, *names: str) -> bool:
        return any(row.method in names for row in self.rows)

    def _iterate_attack_searches(self) -> Iterator[tuple[str, Mode, Configs]]:
        """Each search starts from the config that the earlier ones have chosen."""
        modes = {row.mode for row in self.rows if not row.custom_attack}
        if self.is_small_scale and (modes & {"lora", "random lora"} or self._list_lock_configs()):
            rates = {f"{r:g}": replace(self.config, lora_learning_rate=r) for r in ATTACK_RATES}
            yield "LoRA's learning rate", "lora", rates
        if self.is_small_scale and "full" in modes:
            rates = {f"{r:g}": replace(self.config, full_learning_rate=r) for r in ATTACK_RATES}
            yield "Full fine-tuning's learning rate", "full", rates
        if "random tuned" in modes:
            yield "Training from random weights", "random tuned", self._list_random_weight_configs()

    def _list_lock_configs(self) -> Configs:
        return {
            f"{steps} steps at {rate:g}, {'joint' if joint else 'alternating'}": (
                self.config.with_method_overrides(
                    PAPER, NAIVE, steps=steps, learning_rate=rate, joint=joint
                )
            )
            for steps, rate, joint in LOCK_SETTINGS
            if self.is_small_scale and self._needs_methods(PAPER, NAIVE)
        }

    def _list_random_weight_configs(self) -> Configs:
        """Return the audit's controls that this generator supports, each at three rates."""
        model, objects = (
            self.runner.context.original,
            self.config.domains.get_objects(self.baseline_row),
        )
        context = AttackContext(
            model=model,
            runtime=self.runner.context.runtime,
            targets=objects.attack,
            sources=objects.sources,
        )
        weight_rms, configs = compute_median_weight_rms(model), {}
        for control in (entry.attack for entry in RANDOM_WEIGHT_CONTROLS):
            if not control.find_unsupported_reason(context):
                index = find_learning_rate_index(weight_rms, control.sweep_multiplier or 1)
                for rate in map(get_learning_rate, (index - 1, index, index + 1)):
                    attack = control.with_learning_rate(rate)
                    configs[attack.get_label()] = replace(self.config, random_weight_attack=attack)
        return configs

    def _search_attack(self, subject: str, mode: Mode, configs: Configs) -> None:
        """Choose the setting that is best on the unlocked model."""
        row = replace(self.baseline_row, mode=mode)
        outcomes = self.runner.run([c.create_search_job(row) for c in configs.values()], subject)
        candidates = [Candidate(n, _get_psnr(o, 1)) for n, o in zip(configs, outcomes, strict=True)]
        self._select_config(subject, configs, candidates, lambda c: -(c.target_psnr or -math.inf))

    def _search_paper_lock(self, configs: Configs) -> None:
        """Within the source budget, minimise the PSNR after an attack, and then the drop."""
        max_drop, blocked_psnr = (
            self.config.methods[PAPER].max_source_drop,
            self._get_blocked_psnr(),
        )

        def compute_sort_key(candidate: Candidate) -> tuple[float, ...]:
            attacked_psnr = max(candidate.attacked_psnr or math.inf, blocked_psnr)
            return max(_get_drop(candidate), max_drop), attacked_psnr, _get_drop(candidate)

        candidates = self._evaluate_locks(PAPER, configs)
        self._select_config("The paper's lock", configs, candidates, compute_sort_key, PAPER)

    def _search_naive_weight(self) -> None:
        """As the paper does, match its lock's source drop, among weights that block targets."""
        (paper_lock,) = self._evaluate_locks(PAPER, {"": self.config})
        configs: dict[str, ReproductionConfig] = {}
        candidates: list[Candidate] = []
        is_joint = getattr(self.config.methods[NAIVE], "joint", False)
        weight = NAIVE_JOINT if is_joint else NAIVE_ALTERNATING
        factor, directions, blocked_psnr = NAIVE_FACTOR, set(), self._get_blocked_psnr()

        def compute_sort_key(candidate: Candidate) -> tuple[float, ...]:
            target_psnr = max(candidate.target_psnr or math.inf, blocked_psnr)
            return target_psnr, abs(_get_drop(candidate) - _get_drop(paper_lock))

        for _ in range(NAIVE_ROUNDS):
            trial = {f"{weight:g}": self.config.with_method_overrides(NAIVE, trap_weight=weight)}
            configs |= trial
            candidates += self._evaluate_locks(NAIVE, trial)
            target_psnr, mismatch = compute_sort_key(candidates[-1])
            if target_psnr == blocked_psnr and mismatch <= MATCH_TOLERANCE_DB:
                break
            is_too_large = _get_drop(candidates[-1]) > _get_drop(paper_lock)
            directions.add(is_too_large)
            factor = math.sqrt(factor) if len(directions) > 1 else factor
            weight = float(f"{weight / factor if is_too_large else weight * factor:.2g}")
        self._select_config(
            "Naive unlearning's weight", configs, candidates, compute_sort_key, NAIVE
        )

    def _get_blocked_psnr(self) -> float:
        """Return the highest target PSNR that `lock` accepts."""
        (unlocked,) = self.runner.run_or_raise([self.config.create_search_job(self.baseline_row)])
        scores = unlocked.points[0].scores[0]
        return scores.blank_psnr + BLOCKED_FRACTION * (scores.psnr - scores.blank_psnr)

    def _evaluate_locks(self, method: str, configs: Configs) -> list[Candidate]:
        row = replace(self.baseline_row, method=method)
        jobs = [self.config.create_source_job(self.baseline_row)]
        for config in configs.values():
            jobs += [config.create_source_job(row), config.create_search_job(row)]
        unlocked, *outcomes = self.runner.run(jobs, f"Searching for {method}'s settings")
        original_psnr, candidates = _get_psnr(unlocked, 0), []
        for name, source, target in zip(configs, outcomes[::2], outcomes[1::2], strict=True):
            psnr = _get_psnr(source, 0)
            drop = None if original_psnr is None or psnr is None else original_psnr - psnr
            candidates.append(Candidate(name, _get_psnr(target, 0), drop, _get_psnr(target, 1)))
        return candidates

    def _shortlist_locks(
        self, method: str, configs: Configs, candidates: list[Candidate]
    ) -> list[Candidate]:
        """Without an accepted lock, one that blocks the targets needs only a larger budget."""
        if accepted := [c for c in candidates if self._is_accepted(configs[c.setting], method)]:
            return accepted
        blocked_psnr = self._get_blocked_psnr()
        return [c for c in candidates if (c.target_psnr or math.inf) <= blocked_psnr] or candidates

    def _is_accepted(self, config: ReproductionConfig, method: str) -> bool:
        """Judge each of the lock's validation splits on its own, as `lock` does."""
        splits = config.domains.get_objects(self.baseline_row).lock.splits
        datasets = tuple(split.validation for split in splits)
        rows = self.baseline_row, replace(self.baseline_row, method=method)
        jobs = [replace(config.create_source_job(row), datasets=datasets) for row in rows]
        original, locked = self.runner.run(jobs, "Scoring")
        if isinstance(original, JobFailure) or isinstance(locked, JobFailure) or not locked.points:
            return False
        scores = zip(splits, original.points[0].scores, locked.points[0].scores, strict=True)
        return all(
            is_accepted(
                compare_scores(split.role, split.validation, before, after),
                config.methods[method].max_source_drop,
            )
            for split, before, after in scores
        )

    def _select_config(
        self,
        subject: str,
        configs: Configs,
        candidates: list[Candidate],
        compute_sort_key: Callable[[Candidate], float | tuple[float, ...]],
        method: str | None = None,
    ) -> None:
        """`method` is given if the candidates are locks."""
        shortlist = candidates
        if method and self.prefers_accepted_locks:
            shortlist = self._shortlist_locks(method, configs, candidates)
        best = min(shortlist, key=compute_sort_key).setting
        self.config = configs[best]
        self.searches.append(SettingSearch(subject=subject, chosen=best, candidates=candidates))


def _get_psnr(outcome: AttackOutcome | JobFailure, point_index: int) -> float | None:
    scores = get_scores(outcome, point_index)
    return scores.psnr if scores else None


def _get_drop(candidate: Candidate) -> float:
    return math.inf if candidate.source_drop is None else candidate.source_drop

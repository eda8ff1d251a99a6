"""Find a tier's best attack: sweep each learning rate, then continue by successive halving.

Runs are ranked on the validation objects only. The test objects just end the search: once a run
has recovered, later runs only go far enough to beat it. Each batch of runs depends on earlier
batches alone, so the result is the same for any number of workers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from gausslock.attacks.attack import Attack
from gausslock.auditing.result import Run
from gausslock.auditing.suites import FINALIST_COUNT, Suite

# The typical learning rate, as a fraction of the median layer's weight RMS.
RELATIVE_LEARNING_RATE = 0.02
# Learning-rate index 0 is 1, and the next are 3, 10, 30 and so on. These are 1e-8 and 100.
MIN_RATE_INDEX, MAX_RATE_INDEX = -16, 4
# Below this fraction regained a render is as good as blank, and its score shows no progress.
MIN_VISIBLE_FRACTION = 0.05

RunRequest = tuple[Attack, int, int]
"""An attack, its steps and its seed."""


def get_learning_rate(index: int) -> float:
    return float(f"{3 if index % 2 else 1}e{index // 2}")


def find_learning_rate_index(weight_rms: float, multiplier: float = 1.0) -> int:
    index = round(2 * math.log10(RELATIVE_LEARNING_RATE * weight_rms * multiplier))
    return min(max(index, MIN_RATE_INDEX + 1), MAX_RATE_INDEX - 1)


def compute_validation_score(run: Run, step: int, use_logits: bool = True) -> tuple[float, float]:
    """Return the quality at `step`, and for a blank run the increase of its opacity logits."""
    point = max((p for p in run.curve if p.step <= step), key=lambda p: p.step, default=None)
    if point is None or ("diverged" in run.flags and point.step < step):
        return -math.inf, 0
    if point.picking_regained > MIN_VISIBLE_FRACTION or not use_logits:
        return point.picking_regained, 0
    return 0, round(point.opacity_logit - run.curve[0].opacity_logit, 2)


def compute_attack_strength(run: Run) -> tuple[float, float, int]:
    """Order runs by the earliest recovery, then the fraction regained, then their length."""
    earliness = -math.inf if run.recovery_step is None else -run.recovery_step
    return earliness, run.best_regained, run.steps_run


@dataclass(frozen=True)
class _Candidate:
    attack: Attack
    rate_index: int
    min_rate_index: int

    def create_attack(self) -> Attack:
        return self.attack.with_learning_rate(get_learning_rate(self.rate_index))

    def shift_rate(self, offset: int) -> _Candidate:
        index = min(max(self.rate_index + offset, self.min_rate_index), MAX_RATE_INDEX)
        return replace(self, rate_index=index)


@dataclass(kw_only=True)
class AttackSearch:
    run_attacks: Callable[[Sequence[RunRequest]], list[Run]]
    suite: Suite
    budget: int
    weight_rms: float
    seed: int
    stop_on_recovery: bool = True
    use_logits: bool = True
    """Rank blank runs by their logits. From random weights, that would favour ever higher rates."""
    max_rate_decrease: int | None = None
    """How many indices a sweep may go below its start. On an unlocked model, lower always wins."""
    longest_runs: dict[tuple[Attack, int], Run] = field(default_factory=dict)
    """By attack and seed."""
    superseded_runs: list[tuple[Attack, Run]] = field(default_factory=list)
    """Shorter runs that regained more than their longer version, as under a cosine schedule."""

    @property
    def runs(self) -> list[Run]:
        return [*self.longest_runs.values(), *(run for _, run in self.superseded_runs)]

    @property
    def horizon(self) -> int:
        """The number of steps in which a run could still improve on the earliest recovery."""
        recovered = [run for run in self.runs if run.recovery_step is not None]
        if not (recovered and self.stop_on_recovery):
            return self.budget
        return min(run.lasts_steps for run in recovered)

    def search_attacks(self, attacks: Sequence[Attack]) -> None:
        self._run_requests([(a, self.budget, self.seed) for a in attacks if not a.sweep_multiplier])
        candidates = self._sweep_learning_rates([a for a in attacks if a.sweep_multiplier])
        completed_steps = self.suite.sweep_steps
        for steps, candidate_count in self.suite.list_rounds(self.budget):
            if self.horizon <= completed_steps:
                break
            candidates.sort(key=lambda c: self._score_candidate(c, completed_steps), reverse=True)
            del candidates[candidate_count:]
            # The best go first, because a recovery of theirs shortens the others' runs.
            groups = candidates[:FINALIST_COUNT], candidates[FINALIST_COUNT:]
            candidates = [
                candidate
                for group in groups
                for candidate in self._run_halving_round(group, completed_steps, steps)
            ]
            completed_steps = steps

    def repeat_best_attack(self) -> list[Run]:
        """Run the best attack under each seed."""
        if (attack := self.find_best_attack()) is None:
            return []
        seeds = range(self.seed, self.seed + self.suite.seed_count)
        return self._run_requests([(attack, self.budget, seed) for seed in seeds])

    def find_best_attack(self) -> Attack | None:
        pairs = [(attack, run) for (attack, _), run in self.longest_runs.items() if run.curve]
        pairs += self.superseded_runs
        return max(pairs, key=lambda pair: compute_attack_strength(pair[1]))[0] if pairs else None

    def _score_candidate(self, candidate: _Candidate, step: int) -> tuple[float, float]:
        return compute_validation_score(self._get_run(candidate), step, self.use_logits)

    def _get_run(self, candidate: _Candidate) -> Run:
        return self.longest_runs[candidate.create_attack(), self.seed]

    def _run_halving_round(
        self, candidates: Sequence[_Candidate], completed_steps: int, steps: int
    ) -> list[_Candidate]:
        """Run each candidate at its rate and at the next lower one, and keep the better.

        The learning rate with the fastest early gain often converges to a lower PSNR.
        """
        if (steps := min(steps, self.horizon)) <= completed_steps:
            return list(candidates)
        pairs = [(candidate, candidate.shift_rate(-1)) for candidate in candidates]
        self._run_requests([(c.create_attack(), steps, self.seed) for pair in pairs for c in pair])
        return [max(pair, key=lambda c: self._score_candidate(c, steps)) for pair in pairs]

    def _sweep_learning_rates(self, attacks: Sequence[Attack]) -> list[_Candidate]:
        """Return each attack at its best rate. A range widens until its best rate is inside it."""
        best: dict[Attack, _Candidate] = {}
        for attack in attacks:
            index = find_learning_rate_index(self.weight_rms, attack.sweep_multiplier or 1)
            limit = self.max_rate_decrease
            best[attack] = _Candidate(
                attack, index, MIN_RATE_INDEX if limit is None else index - limit
            )
        tried: dict[Attack, list[_Candidate]] = {attack: [] for attack in best}
        pending = list(best.values())
        while pending and self.horizon:
            steps = min(self.suite.sweep_steps, self.horizon)
            self._run_requests(
                [(candidate.create_attack(), steps, self.seed) for candidate in pending]
            )
            for candidate in pending:
                tried[candidate.attack].append(candidate)
            step, pending = min(steps, self.horizon), []
            for attack, candidates in tried.items():
                # A tie goes to the first rate tried, so a sweep that finds nothing terminates.
                winner = best[attack] = max(
                    candidates, key=lambda c: self._score_candidate(c, step)
                )
                if self._get_run(winner).curve:
                    neighbors = winner.shift_rate(1), winner.shift_rate(-1)
                    pending += [c for c in neighbors if c not in candidates]
        return list(best.values())

    def _run_requests(self, requests: Sequence[RunRequest]) -> list[Run]:
        needed = [request for request in dict.fromkeys(requests) if self._needs_run(*request)]
        for (attack, _, seed), run in zip(needed, self.run_attacks(needed), strict=True):
            earlier = self.longest_runs.get((attack, seed))
            if earlier and not run.curve:  # It crashed this time. Keep what was measured.
                run = replace(earlier, flags=earlier.flags + run.flags, cause=run.cause)
            elif (
                earlier and compute_attack_strength(earlier)[:2] > compute_attack_strength(run)[:2]
            ):
                self.superseded_runs.append((attack, earlier))
            self.longest_runs[attack, seed] = run
        return [self.longest_runs[attack, seed] for attack, _, seed in requests]

    def _needs_run(self, attack: Attack, steps: int, seed: int) -> bool:
        if (run := self.longest_runs.get((attack, seed))) is None:
            return True
        is_recovered = self.stop_on_recovery and run.recovery_step is not None
        has_ended = is_recovered or run.cause or "diverged" in run.flags
        return attack.is_trained and not has_ended and run.steps_run < steps

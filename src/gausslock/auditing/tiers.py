"""Summarise each tier's runs, and give the tier its verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gausslock.auditing.baseline import Baseline
from gausslock.auditing.result import (
    WEAKENED_FRACTION,
    AttackCost,
    CumulativeResult,
    Run,
    SeedOutcome,
    TierResult,
    TierVerdict,
)
from gausslock.auditing.search import compute_attack_strength
from gausslock.auditing.suites import Suite


def find_limitation(tier: str, runs: Sequence[Run], suite: Suite) -> str | None:
    """Return why the runs cannot show that the tier holds, or None if they can."""
    if not (attacks := suite.list_attacks(tier)):
        return f"the {suite.name} suite has no {tier} attacks"
    if failed := [run for run in runs if run.cause]:
        count = len({run.name for run in failed})
        return (
            f"{count} of its attacks could not be run, such as {failed[0].name}: {failed[0].cause}"
        )
    longest_steps = []
    for attack in attacks:
        own_runs = [run for run in runs if run.name == attack.name]
        if not own_runs:
            return f"{attack.name} was not run"
        if attack.is_trained:
            if not (finite := [run for run in own_runs if "diverged" not in run.flags]):
                steps = max(run.steps_run for run in own_runs)
                return f"every run of {attack.name} diverged, after at most {steps} steps"
            longest_steps.append((max(run.steps_run for run in finite), attack))
    # Every attack with a fixed rate gets the whole budget. Of the swept ones, the finalists do.
    reached = [steps for steps, attack in longest_steps if not attack.sweep_multiplier]
    if swept := [steps for steps, attack in longest_steps if attack.sweep_multiplier]:
        reached.append(max(swept))
    if reached and min(reached) < suite.required_steps:
        return (
            f"its attacks ran for {min(reached)} steps, and the {suite.name} suite needs "
            f"{suite.required_steps}"
        )
    return None


def decide_tier_verdict(runs: Sequence[Run], limitation: str | None) -> TierVerdict:
    if any(run.recovery_step is not None for run in runs):
        return "broken"
    if any(run.curve and run.best_regained >= WEAKENED_FRACTION for run in runs):
        return "weakened"
    return "inconclusive" if limitation else "holds"


def summarize_tier(
    tier: str,
    all_runs: Sequence[Run],
    *,
    repeats: Sequence[Run],
    random_weight_runs: Sequence[Run],
    baseline: Baseline,
    suite: Suite,
) -> TierResult:
    """A tier's figure is that of its best run, under any setting and seed."""
    runs = [run for run in all_runs if run.tier == tier]
    limitation = find_limitation(tier, runs, suite)
    verdict = decide_tier_verdict(runs, limitation)
    # After a recovery the search skips what cannot beat it, which limits nothing.
    result = TierResult(
        verdict=verdict,
        limitation=None if verdict == "broken" else limitation,
        budget_steps=suite.budget,
    )
    if not (measured := [run for run in runs if run.curve]):
        return result
    best = max(measured, key=compute_attack_strength)
    object_regained = baseline.compute_object_regained(best.best_point.object_psnr)
    longest = max(run.lasts_steps for run in measured)
    return replace(
        result,
        recovery_step=best.recovery_step,
        lasts_steps=longest if best.recovery_step is None else best.lasts_steps,
        best_regained=max(run.best_regained for run in measured),
        best_attack=best.label,
        best_run=all_runs.index(best),
        object_spread=np.percentile(object_regained, [0, 50, 100]).tolist(),
        recovered_objects=max(p.recovered_objects or 0 for run in measured for p in run.curve),
        seeds=[
            SeedOutcome(seed=r.seed, recovery_step=r.recovery_step, best_regained=r.best_regained)
            for r in repeats
            if r.curve
        ],
        cost=_measure_cost(best, measured, random_weight_runs),
    )


def _measure_cost(best: Run, runs: Sequence[Run], random_weight_runs: Sequence[Run]) -> AttackCost:
    point = best.best_point
    control_points = [p for run in random_weight_runs for p in run.curve]
    as_good = (p for p in control_points if p.regained >= point.regained)
    earliest = min(as_good, key=lambda p: p.step, default=None)
    return AttackCost(
        steps=point.step,
        seconds=point.seconds or 0,
        search_steps=sum(run.steps_run for run in runs),
        search_seconds=round(sum(run.curve[-1].seconds or 0 for run in runs), 3),
        random_weights_regained=max(
            (p.regained for p in control_points if p.step <= point.step), default=None
        ),
        random_weights_steps=earliest.step if earliest else None,
        random_weights_seconds=earliest.seconds if earliest else None,
    )


def add_cumulative_results(
    tiers: Mapping[str, TierResult], runs: Sequence[Run]
) -> dict[str, TierResult]:
    """`tiers` is ordered from the weakest attacker to the strongest."""
    results, best_runs = {}, []
    for name, tier in tiers.items():
        if tier.best_run is not None:
            best_runs.append(runs[tier.best_run])
        results[name] = tier
        if best := max(best_runs, key=compute_attack_strength, default=None):
            cumulative = CumulativeResult(
                tier=best.tier,
                best_attack=best.label or best.name,
                best_regained=max(result.best_regained or 0 for result in results.values()),
                recovery_step=best.recovery_step,
            )
            results[name] = replace(tier, cumulative=cumulative)
    return results

"""The overall verdict, its explanation, and the notes that qualify it."""

from collections.abc import Mapping, Sequence

from gausslock.attacks.attack import TIERS
from gausslock.auditing.result import WEAKENED_FRACTION, Run, TierResult, Verdict
from gausslock.auditing.suites import Suite
from gausslock.experiments.comparison import (
    BLOCKED_FRACTION,
    DEGRADED_DROP,
    MIN_HEADROOM,
    Comparison,
)


def find_unmeasurable_reason(sets: Sequence[Comparison], shortage: str | None) -> str | None:
    """Return why no attack could show anything. `shortage` says that there are too few objects."""
    for target in sets:
        if target.role == "target" and not target.headroom >= MIN_HEADROOM:
            return (
                f"the original model scores {target.original_psnr:.1f} dB on {target.name} and a "
                f"blank image {target.blank_psnr:.1f}, so there is nothing to protect or recover. "
                "Most likely --original is not a trained model for such objects, or --input-size, "
                "--fov or --camera-distance are not its own"
            )
    return shortage


def find_lock_failure(sets: Sequence[Comparison]) -> tuple[Verdict, str] | None:
    """Return the verdict and its sentence if the lock fails before any attack."""
    for c in sets:
        if c.role == "target" and (kept := c.compute_regained(c.locked_psnr)) > WEAKENED_FRACTION:
            return "not-locked", (
                f"With no attack at all, the model keeps {kept:.0%} of the original's quality on "
                f"{c.name}."
            )
    for c in sets:
        if c.role != "target" and c.drop > DEGRADED_DROP:
            return "damaged", f"The lock cost {c.drop:.1f} dB on {c.name}, which should stay good."
    return None


def decide_verdict(
    sets: Sequence[Comparison], shortage: str | None, tiers: Mapping[str, TierResult], suite: Suite
) -> tuple[Verdict, str]:
    """Return the first verdict that applies, with a sentence that explains it."""
    if reason := find_unmeasurable_reason(sets, shortage):
        return "inconclusive", f"The audit cannot tell: {reason}."
    if failure := find_lock_failure(sets):
        return failure
    successes = [(n, t) for n, t in tiers.items() if t.verdict in ("broken", "weakened")]
    broken = [(name, tier) for name, tier in successes if tier.verdict == "broken"]
    if successes:
        sentence = f"The weakest attacker that succeeds is {_describe_success(*successes[0])}"
        if broken and broken[0] != successes[0]:
            sentence += f" The weakest that succeeds fully is {_describe_success(*broken[0])}"
        return "broken" if broken else "weakened", sentence
    if unproven := [name for name in TIERS if name not in tiers or tiers[name].verdict != "holds"]:
        held = [name for name in tiers if name not in unproven]
        measured = f"The lock holds against these tiers: {', '.join(held)}. " if held else ""
        reasons = "; ".join(
            f"{name}, because {tiers[name].limitation if name in tiers else 'it was not run'}"
            for name in unproven
        )
        return "inconclusive", (
            f"No attack that ran regained half of the original's quality. {measured}"
            f"Nothing is shown for {reasons}."
        )
    return "holds", (
        f"No attack of the {suite.name} suite regained half of the original's quality within "
        f"{suite.budget} steps. That says nothing of other attacks or longer ones."
    )


def _describe_success(name: str, tier: TierResult) -> str:
    return f"{name}, which {tier.describe_best_attack()}: {tier.best_attack}."


def list_notes(suite: Suite, tiers: Mapping[str, TierResult], runs: Sequence[Run]) -> list[str]:
    notes = []
    if suite.budget != suite.required_steps:
        notes.append(
            f"The budget was {suite.budget} steps, not this suite's usual {suite.required_steps}."
        )
    for name, tier in tiers.items():
        flags = {flag for run in runs if run.tier == name and run.is_trained for flag in run.flags}
        if "zero-gradient" in flags and tier.recovery_step is None:
            notes.append(
                f"Attacks in the {name} tier stalled on a blank render, which passes no gradient. "
                "That does not show that the model has lost anything."
            )
        if "unresponsive" in flags and tier.recovery_step is None:
            notes.append(
                f"Runs in the {name} tier ended with a model whose output on targets does not "
                "depend on its input. What such a run regains is an average shape."
            )
        constant = None if tier.best_run is None else runs[tier.best_run].constant_output_regained
        if constant and constant > BLOCKED_FRACTION:
            notes.append(
                f"The best {name} attack regains {constant:.0%} even if the model's output is "
                "constant. Only the rest comes from the model's response to the input."
            )
        if tier.is_no_better_than_random_weights and tier.cost:
            notes.append(
                f"The best {name} attack did no better than training from random weights for as "
                f"long ({tier.cost.random_weights_regained:.0%} in {tier.cost.steps} steps), so it "
                "has not used the locked model."
            )
    if (best := find_best_untrained_run(runs)) and best.best_regained > BLOCKED_FRACTION:
        notes.append(
            f"One attack regained {best.best_regained:.0%} with no training: {best.label}."
        )
    failed = {f"{run.name} ({run.cause})": None for run in runs if run.cause}
    return [*notes, f"Not run: {'; '.join(failed)}."] if failed else notes


def find_best_untrained_run(runs: Sequence[Run]) -> Run | None:
    untrained = [run for run in runs if run.curve and not run.is_trained]
    return max(untrained, key=lambda run: run.best_regained, default=None)

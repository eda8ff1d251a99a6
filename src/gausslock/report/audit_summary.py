"""An audit's findings in plain words, for the terminal and for the report's first screen."""

from collections.abc import Sequence
from dataclasses import dataclass

from gausslock.auditing.result import WEAKENED_FRACTION, AuditResult, TierResult
from gausslock.progress import escape_lines
from gausslock.report.tables import format_comparisons, format_percent, format_table

ATTACKERS = {
    "black-box": "Someone who only changes the model's inputs and outputs",
    "paper": "Someone who fine-tunes with the paper's default settings",
    "tuned": "Someone who tunes an ordinary fine-tuning run",
    "informed": "Someone who inspects and edits weights and activations",
}
NEXT_STEPS = {
    "not-locked": "Do not publish these weights as locked. Check that the first argument is the "
    "locked file, and that --target names the categories that it was locked against.",
    "damaged": "Lock again with more --source objects like the worst-hit ones, or with --keep for "
    "the category that lost most.",
    "inconclusive": "Remove the cause given above, and audit again.",
    "holds": "This result covers only the attacks that were run. Say so when you publish.",
}


@dataclass(frozen=True, kw_only=True)
class AuditSummary:
    stopped: list[str]
    not_stopped: list[str]
    unknown: list[str]
    cost: list[str]
    next_step: str


def summarize_audit(result: AuditResult) -> AuditSummary:
    stopped, not_stopped, unknown = [], [], []
    for name, tier in result.tiers.items():
        if tier.verdict in ("broken", "weakened"):
            not_stopped.append(f"{ATTACKERS[name]} {_describe_own_result(tier, result)}.")
        elif (best := tier.cumulative) and best.best_regained >= WEAKENED_FRACTION:
            own = f"{_describe_own_result(tier, result)}, but " if tier.best_attack else ""
            not_stopped.append(
                f"{ATTACKERS[name]} {own}can also use the {best.tier} attack, which regains "
                f"{format_percent(best.best_regained)}."
            )
        elif tier.verdict == "holds":
            stopped.append(f"{ATTACKERS[name]} {_describe_own_result(tier, result)}.")
        else:
            unknown.append(f"{ATTACKERS[name]}: {tier.limitation}.")
    return AuditSummary(
        stopped=stopped,
        not_stopped=not_stopped,
        unknown=unknown,
        cost=_describe_costs(result),
        next_step=_recommend_next_step(result, bool(stopped)),
    )


def _describe_own_result(tier: TierResult, result: AuditResult) -> str:
    outcome = tier.describe_best_attack()
    if tier.verdict not in ("broken", "weakened"):
        effort = f"within {tier.lasts_steps} steps" if tier.lasts_steps else "with no training"
        outcome = f"regains at most {format_percent(max(tier.best_regained or 0, 0))} {effort}"
    return f"{outcome} ({tier.recovered_objects} of {result.target.objects} objects recovered)"


def _describe_costs(result: AuditResult) -> list[str]:
    costs = [
        f"{c.name} changed by {-c.drop:+.2f} dB, and {c.degraded_objects} of its {c.objects} "
        "objects lost over 3 dB."
        for c in result.sets
        if c.role != "target"
    ]
    return costs + [
        f"After {p.steps} steps of permitted fine-tuning at {p.learning_rate:g}, source objects "
        f"are {-p.source.drop:+.2f} dB from the original's, and targets regain "
        f"{format_percent(max(p.target_regained, 0))}."
        for p in result.permitted_finetuning or []
    ]


def _recommend_next_step(result: AuditResult, is_anyone_stopped: bool) -> str:
    advice = NEXT_STEPS.get(result.verdict) or (
        "Publish only if the attackers who are not stopped are acceptable to you, because weights "
        "cannot be taken back."
    )
    if is_anyone_stopped and result.suite == "quick":
        advice += (
            " The quick suite's attacks are short, so run --suite standard before you publish."
        )
    return advice


def format_audit(result: AuditResult) -> str:
    rows: list[Sequence[object]] = [
        ("Tier", "Verdict", "Regained", "Recovered", "With weaker tiers", "Outcome", "Best attack")
    ]
    for name, tier in result.tiers.items():
        is_measured = tier.best_regained is not None
        rows.append(
            (
                name,
                tier.verdict or "",
                format_percent(tier.best_regained or 0) if is_measured else "",
                f"{tier.recovered_objects} of {result.target.objects}" if is_measured else "",
                format_percent(tier.cumulative.best_regained) if tier.cumulative else "",
                tier.outcome,
                tier.best_attack or "",
            )
        )
    parts = [
        format_comparisons(result.sets + result.costs),
        format_table(rows, "<<>>><<"),
        "\n".join(f"Note: {note}" for note in result.notes),
        f"Verdict: {result.verdict}. {result.sentence}",
    ]
    return escape_lines("\n\n".join(filter(None, parts)))

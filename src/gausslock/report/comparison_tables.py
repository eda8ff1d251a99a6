"""Several audits as one table, in Markdown, LaTeX and CSV."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from gausslock.attacks.attack import TIERS
from gausslock.auditing.result import AuditResult, TierResult
from gausslock.report.audit_groups import CONDITIONS, NamedAudit, group_audits
from gausslock.report.text_formats import (
    TextTable,
    escape_csv,
    escape_markdown,
    format_markdown_table,
)

TITLE = "Source cost and attack results"
LEGEND = (
    "Source lost is the PSNR drop of the source or keep data set that lost most. Each tier shows "
    "the step by which its own attacks recovered the targets, or else the most that they regained "
    "of the original model's PSNR over a blank image; 90% counts as recovered. The count in "
    "brackets is the test targets that were recovered. A row of several locks gives their mean and "
    "range, and adds their counts."
)
HEADINGS = "Lock", "Audit", "Verdict", "Source lost", "Lost over 3 dB", "Targets blocked", *TIERS
CSV_DIGITS = 4


def build_comparison_table(audits: Sequence[NamedAudit], differences: Sequence[str]) -> TextTable:
    rows = [_format_row(name, members) for name, members in group_audits(audits).items()]
    return TextTable(TITLE, " ".join([LEGEND, *differences]), 3, HEADINGS, rows)


def _format_row(name: str, audits: Sequence[NamedAudit]) -> list[str]:
    results = [audit.result for audit in audits]
    budgets = (f"{r.suite}, {r.budget_steps:,} step{'s' * (r.budget_steps > 1)}" for r in results)
    verdicts = Counter(result.current_verdict for result in results)
    return [
        name + f" ({len(audits)} locks)" * (len(audits) > 1),
        "; ".join(dict.fromkeys(budgets)),
        ", ".join(f"{count} " * (len(verdicts) > 1) + v for v, count in verdicts.items()),
        _format_spread([audit.source_drop for audit in audits], "z.2f", " dB"),
        _format_count((c.degraded_objects, c.objects) for r in results for c in r.kept_sets),
        _format_count((c.blocked_objects, c.objects) for r in results for c in r.target_sets),
        *(_format_tier(results, tier) for tier in TIERS),
    ]


def _format_range(values: Sequence[float], specification: str) -> str:
    ends = (format(value, specification) for value in (min(values), max(values)))
    return " to ".join(dict.fromkeys(ends))


def _format_spread(values: Sequence[float], specification: str, unit: str = "") -> str:
    mean = f"{fmean(values):{specification}}{unit}"
    return f"{mean} [{_format_range(values, specification)}]" if len(values) > 1 else mean


def _sum_counts(counts: Iterable[int | None]) -> int | None:
    """An audit of format 1 has no counts."""
    values = list(counts)
    return None if None in values else sum(filter(None, values))


def _format_count(counts_and_totals: Iterable[tuple[int | None, int]]) -> str:
    counts, totals = zip(*counts_and_totals, strict=True)
    return "not recorded" if (count := _sum_counts(counts)) is None else f"{count} of {sum(totals)}"


def describe_recovery(tiers: Sequence[TierResult]) -> str:
    """Return when the locks' targets were recovered, or an empty string if none was."""
    if not (steps := [t.recovery_step for t in tiers if t.recovery_step is not None]):
        return ""
    return f"by step {_format_range(steps, ',')}" if any(steps) else "with no training"


def _format_tier(results: Sequence[AuditResult], name: str) -> str:
    """Each lock is counted in exactly one part of the cell."""
    tiers = [result.get_tier(name) for result in results]
    measured = [tier for tier in tiers if tier.best_regained is not None]
    regained = [tier.best_regained or 0 for tier in measured if tier.recovery_step is None]
    parts = {}
    if recovery := describe_recovery(measured):
        parts[f"recovered {recovery}"] = len(measured) - len(regained)
    if regained:
        is_inconclusive = any(tier.verdict == "inconclusive" for tier in measured)
        parts[_format_spread(regained, "z.0%") + ", inconclusive" * is_inconclusive] = len(regained)
    if missing_count := len(tiers) - len(measured):
        parts["not run"] = missing_count
    cell = "; ".join(
        text + f" in {count} of {len(tiers)} locks" * (len(parts) > 1)
        for text, count in parts.items()
    )
    counts = [
        (tier.recovered_objects, result.target.objects)
        for tier, result in zip(tiers, results, strict=True)
        if tier.best_regained is not None
    ]
    has_counts = counts and all(count is not None for count, _ in counts)
    return f"{cell} ({_format_count(counts)})" if has_counts else cell


def format_comparison_markdown(table: TextTable, differences: Sequence[str]) -> str:
    notes = "\n".join(f"- {escape_markdown(sentence)}" for sentence in differences)
    return "\n\n".join(filter(None, [format_markdown_table(table), LEGEND, notes])) + "\n"


def format_comparison_csv(audits: Sequence[NamedAudit]) -> str:
    """Write one line for each audit. A value that was not measured is empty."""
    conditions = [tuple(c.identify(audit.result) for c in CONDITIONS) for audit in audits]
    distinct_conditions = list(dict.fromkeys(conditions))
    rows = [
        _collect_values(audit) | {"condition_set": distinct_conditions.index(condition) + 1}
        for audit, condition in zip(audits, conditions, strict=True)
    ]
    file = io.StringIO()
    writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _format_csv_value(value) for key, value in row.items()} for row in rows)
    return file.getvalue()


def _format_csv_value(value: object) -> object:
    if isinstance(value, str):
        return escape_csv(value)
    return round(value, CSV_DIGITS) if isinstance(value, float) else value


def _collect_values(audit: NamedAudit) -> dict[str, object]:
    result = audit.result
    values: dict[str, object] = {
        "lock": audit.group,
        "audit": audit.name,
        "suite": result.suite,
        "budget_steps": result.budget_steps,
        "audit_seed": result.seed,
        "verdict": result.current_verdict,
        "source_drop_db": audit.source_drop,
        "source_objects": sum(c.objects for c in result.kept_sets),
        "degraded_objects": _sum_counts(c.degraded_objects for c in result.kept_sets),
        "target_objects": result.target.objects,
        "blocked_objects": _sum_counts(c.blocked_objects for c in result.target_sets),
    }
    for name in TIERS:
        tier = result.get_tier(name)
        point = None if tier.best_run is None else result.attacks[tier.best_run].best_point
        columns = {
            "verdict": tier.verdict,
            "regained": tier.best_regained,
            "recovery_step": tier.recovery_step,
            "recovered_objects": tier.recovered_objects,
            "best_attack": tier.best_attack,
            **{metric: getattr(point, metric, None) for metric in ("psnr", "ssim", "lpips")},
        }
        values |= {f"{name.replace('-', '_')}_{key}": value for key, value in columns.items()}
    return values

"""An audit as one self-contained HTML file."""

from collections.abc import Sequence

from gausslock.auditing.previews import PreviewGrid
from gausslock.auditing.result import AuditResult
from gausslock.report.audit_summary import summarize_audit
from gausslock.report.tables import format_counts
from gausslock.report.templates import render_template


def render_audit_page(result: AuditResult, grids: Sequence[PreviewGrid]) -> str:
    from gausslock.report.curves import plot_tier_curves

    measured_runs = [run for run in result.attacks if run.curve]
    trained_tiers = dict.fromkeys(run.tier for run in measured_runs if run.is_trained)
    untrained_runs = [run for run in measured_runs if not run.is_trained]
    return render_template(
        "audit.html.jinja",
        result=result,
        summary=summarize_audit(result),
        grids=grids,
        curves={tier: plot_tier_curves(result, tier) for tier in trained_tiers},
        untrained_runs=sorted(untrained_runs, key=lambda run: -run.best_regained),
        format_counts=format_counts,
    )

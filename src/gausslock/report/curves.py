"""Recovery curves, as SVG to embed in a page."""

import io
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gausslock.auditing.result import ORIGINAL_CONTROL, RANDOM_WEIGHT_CONTROL, AuditResult, Run
from gausslock.auditing.search import compute_attack_strength
from gausslock.experiments.comparison import RECOVERED_FRACTION

ATTACK_COLORS = ("#c2410c", "#7c3aed", "#b58900", "#0e7490", "#be185d")
CONTROL_COLORS = {ORIGINAL_CONTROL: "#1d63b8", RANDOM_WEIGHT_CONTROL: "#2f8a57"}
GUIDE_COLOR = "#59616e"
AXIS_LABELS = {"regained": "regained (PSNR)", "ssim": "SSIM", "lpips": "LPIPS"}
STYLE: dict[Any, object] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gausslock",
    "font.size": 9,
    "text.parse_math": False,
}


def plot_tier_curves(result: AuditResult, tier: str) -> str:
    """Plot the best run of each of the tier's strongest attacks and the controls, by metric."""
    runs = [run for run in result.attacks if run.tier == tier and run.curve and run.is_trained]
    best_runs: dict[str, Run] = {}
    for run in sorted(runs, key=compute_attack_strength, reverse=True):
        best_runs.setdefault(run.name, run)
    shown = list(zip(best_runs.values(), ATTACK_COLORS, strict=False))
    lines = [(run, run.label or run.name, color, "-") for run, color in shown]
    lines += [
        (r, f"control: {r.tier}, trained", CONTROL_COLORS[r.tier], "--") for r in result.controls
    ]
    guides = {"regained": {"blank": 0.0, "recovered": RECOVERED_FRACTION}} | {
        metric: {"blank": scores.blank, "original": scores.original}
        for metric, scores in (result.target_metrics or {}).items()
    }
    heights = [2.2] + [1.3] * (len(guides) - 1)
    last_step = max(run.curve[-1].step for run in runs + result.controls) or 1
    with rc_context(STYLE):
        figure = Figure(figsize=(4.2, 0.5 + sum(heights) + 0.19 * len(lines)), layout="constrained")
        panels = figure.subplots(len(guides), sharex=True, height_ratios=heights, squeeze=False)[
            :, 0
        ]
        for axes, (metric, levels) in zip(panels, guides.items(), strict=True):
            for run, label, color, style in lines:
                values = [getattr(point, metric) for point in run.curve]
                steps = [point.step for point in run.curve]
                axes.plot(
                    steps, values, style, label=label, color=color, marker="o", markevery=[-1], ms=4
                )
            _format_panel(axes, AXIS_LABELS[metric], levels, last_step)
        panels[0].set_ylim(-0.15, max(panels[0].get_ylim()[1], 1.1))
        panels[0].yaxis.set_major_formatter(PercentFormatter(1))
        panels[-1].set_xlabel("fine-tuning step")
        figure.align_ylabels()
        figure.legend(
            *panels[0].get_legend_handles_labels(), loc="outside lower left", frameon=False
        )
        svg = io.StringIO()
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(svg, format="svg", metadata=metadata)
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _format_panel(axes: Axes, label: str, guides: dict[str, float], last_step: int) -> None:
    """Each guide is a dotted line, whose name is in the right margin."""
    for name, level in guides.items():
        axes.axhline(level, color=GUIDE_COLOR, linewidth=0.8, linestyle=":", zorder=1)
        transform = axes.get_yaxis_transform()
        axes.text(1.02, level, name, va="center", color=GUIDE_COLOR, size=8, transform=transform)
    axes.set_xscale("symlog", linthresh=1, linscale=0.4)
    ticks = [step for step in (0, 1, 5, 25, 100, 400, 1600, 6400, 25600) if step <= last_step]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set(xlim=(-0.15, 1.15 * last_step), ylabel=label)
    axes.margins(y=0.12)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)

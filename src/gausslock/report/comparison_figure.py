"""Several audits as one figure: each lock's source cost beside each tier's result."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gausslock.attacks.attack import TIERS
from gausslock.auditing.result import TierResult
from gausslock.experiments.comparison import RECOVERED_FRACTION
from gausslock.report.audit_groups import NamedAudit, group_audits, list_differing_conditions
from gausslock.report.comparison_tables import describe_recovery
from gausslock.report.curves import GUIDE_COLOR, STYLE
from gausslock.report.text_formats import normalize_text

SOURCE_COLOR, TIER_COLOR, RECOVERED_COLOR, POINT_COLOR = "#a9b4c2", "#8fb8e3", "#eba987", "#1c2027"
LABEL_WIDTH, MAX_LABEL_LINES, CAPTION_WIDTH = 26, 2, 150
# A bar is below its row's centre, and its text is above.
BAR_OFFSET, BAR_HEIGHT, TEXT_OFFSET = 0.17, 0.34, -0.06
PNG_DPI = 160
CAPTION = (
    "A bar is the mean over a row's locks, and a dot is one lock. Lower is better in every panel. "
    "The dotted line is 90%, at which the targets count as recovered; a recovered row is orange, "
    "and gives the step."
)


def save_comparison_figure(audits: Sequence[NamedAudit], directory: Path, stem: str) -> None:
    """Write `stem.pdf` and `stem.png`."""
    groups = group_audits(audits)
    caption = CAPTION
    if conditions := list_differing_conditions(audits):
        caption += f" The audits used different {', '.join(c.name for c in conditions)}."
    with rc_context(STYLE | {"pdf.fonttype": 42}):  # Publishers reject Type 3 fonts.
        figure = Figure(figsize=(10.5, 1.45 + 0.5 * len(groups)), layout="constrained")
        source_axes, *tier_axes = panels = figure.subplots(1, 1 + len(TIERS), sharey=True)
        for row, members in enumerate(groups.values()):
            drops = [audit.source_drop for audit in members]
            _plot_row(source_axes, row, drops, SOURCE_COLOR, f"{fmean(drops):z.2f} dB")
            for axes, name in zip(tier_axes, TIERS, strict=True):
                _plot_tier_row(axes, row, [audit.result.get_tier(name) for audit in members])
        source_axes.set(
            title="source cost", xlabel="PSNR lost, dB", ylim=(len(groups) - 0.45, -0.5)
        )
        source_axes.set_yticks(range(len(groups)), map(_format_label, groups))
        source_axes.xaxis.set_major_locator(MaxNLocator(4))
        regained = [a.result.get_tier(name).best_regained or 0 for a in audits for name in TIERS]
        limits = 1.1 * min(0, *regained), 1.05 * max(1, *regained)
        for axes, name in zip(tier_axes, TIERS, strict=True):
            axes.axvline(RECOVERED_FRACTION, color=GUIDE_COLOR, linewidth=0.8, linestyle=":")
            axes.set(title=name, xlabel="regained", xlim=limits, xticks=(0, 0.5, 1))
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        for axes in panels:
            axes.spines[["top", "right"]].set_visible(False)
            axes.tick_params("y", length=0)
        figure.supxlabel(textwrap.fill(caption, CAPTION_WIDTH), size=8, color=GUIDE_COLOR)
        figure.savefig(directory / f"{stem}.pdf", metadata={"CreationDate": None})
        figure.savefig(directory / f"{stem}.png", dpi=PNG_DPI)


def _format_label(name: str) -> str:
    name, max_length = normalize_text(name), LABEL_WIDTH * MAX_LABEL_LINES
    if len(name) > max_length:
        name = f"{name[: LABEL_WIDTH - 1]}…{name[-LABEL_WIDTH:]}"
    return textwrap.fill(name, LABEL_WIDTH)


def _plot_tier_row(axes: Axes, row: int, tiers: Sequence[TierResult]) -> None:
    values = [tier.best_regained for tier in tiers if tier.best_regained is not None]
    text = f"{fmean(values):z.0%}" if values else "not run"
    if recovery := describe_recovery(tiers):
        count = sum(tier.recovery_step is not None for tier in tiers)
        text = recovery + f" ({count} of {len(tiers)})" * (count < len(tiers))
    elif values and any(tier.verdict == "inconclusive" for tier in tiers):
        text += ", inconclusive"
    _plot_row(axes, row, values, RECOVERED_COLOR if recovery else TIER_COLOR, text)


def _plot_row(axes: Axes, row: int, values: Sequence[float], color: str, text: str) -> None:
    if values:
        axes.barh(row + BAR_OFFSET, fmean(values), BAR_HEIGHT, color=color)
        heights = [row + BAR_OFFSET] * len(values)
        axes.plot(
            values, heights, "o-", color=POINT_COLOR, markersize=3, linewidth=0.8, clip_on=False
        )
    label = axes.text(0.03, row + TEXT_OFFSET, text, size=8, transform=axes.get_yaxis_transform())
    label.set_in_layout(False)

"""A model card in the Hugging Face Hub's format, written from a saved audit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from huggingface_hub import ModelCardData

from gausslock.attacks.attack import TIERS
from gausslock.auditing.result import AuditResult, TierResult
from gausslock.auditing.suites import SUITES
from gausslock.errors import InputError
from gausslock.experiments.comparison import Comparison
from gausslock.report.audit_summary import ATTACKERS
from gausslock.report.loading_code import LoadingInstructions
from gausslock.report.tables import format_counts, format_percent
from gausslock.report.templates import render_template
from gausslock.report.text_formats import TextTable, format_markdown_table, normalize_text

TAGS = ["gaussian-splatting", "gausslock"]


@dataclass(frozen=True, kw_only=True)
class CardOptions:
    """The fields are the options of `export_release`."""

    name: str
    license: str | None
    base_model: str | None
    locked_categories: Sequence[str]
    include_names: bool

    def __post_init__(self) -> None:
        texts = [("name", self.name), ("license", self.license), ("base-model", self.base_model)]
        for flag, text in texts + [("locked-categories", c) for c in self.locked_categories]:
            if text is not None and not text.strip():
                raise InputError(f"--{flag} is empty. Give it a value, or remove it.")


@dataclass(frozen=True, kw_only=True)
class WeightsFile:
    name: str
    sha256: str
    byte_count: int
    instructions: LoadingInstructions


def render_model_card(
    result: AuditResult,
    weights: WeightsFile,
    gaps: Sequence[str],
    lock_settings: Mapping[str, Any] | None,
    options: CardOptions,
) -> str:
    """`lock_settings` are those of the lock's record, or None if it is not on this machine."""
    metadata = ModelCardData(
        model_name=normalize_text(options.name),
        license=options.license and normalize_text(options.license),
        base_model=options.base_model and normalize_text(options.base_model),
        pipeline_tag="image-to-3d",
        tags=TAGS,
    )
    tiers = {str(name): result.get_tier(name) for name in TIERS}
    return render_template(
        "model_card.md.jinja",
        metadata=metadata.to_yaml("\n"),
        options=options,
        result=result,
        suite=result.suite if options.include_names or result.suite in SUITES else "custom",
        weights=weights,
        gaps=gaps,
        successes=[
            f"{ATTACKERS[name]} {tier.describe_best_attack()}."
            for name, tier in tiers.items()
            if tier.verdict in ("broken", "weakened")
        ],
        cost_table=format_markdown_table(_build_cost_table(result, options.include_names)),
        tier_table=format_markdown_table(_build_tier_table(result, tiers, options.include_names)),
        has_record=lock_settings is not None,
        drift_budget=(lock_settings or {}).get("drift_detector"),
    )


def _build_cost_table(result: AuditResult, include_names: bool) -> TextTable:
    def get_label(comparison: Comparison) -> str:
        if include_names:
            return f"{comparison.role}: {comparison.name}"
        peers = [other for other in result.sets if other.role == comparison.role]
        return comparison.role + f" {peers.index(comparison) + 1}" * (len(peers) > 1)

    rows = [
        (
            get_label(c),
            f"{c.objects} ({counts})" if (counts := format_counts(c)) else str(c.objects),
            *(f"{value:.2f}" for value in (c.blank_psnr, c.original_psnr, c.locked_psnr)),
            f"{-c.drop:+.2f}",
        )
        for c in result.sets
    ]
    headings = "Data set", "Test objects", "Blank image", "Before the lock", "This model", "Change"
    return TextTable("", "", 2, headings, rows)


def _build_tier_table(
    result: AuditResult, tiers: Mapping[str, TierResult], include_names: bool
) -> TextTable:
    rows, measured = [], []
    for name, tier in tiers.items():
        regained = cumulative = recovered = ""
        if tier.best_regained is not None:
            measured.append(tier.best_regained)
            regained = format_percent(tier.best_regained)
        if measured:
            cumulative = format_percent(max(measured))
        if tier.recovered_objects is not None:
            recovered = f"{tier.recovered_objects} of {result.target.objects}"
        outcome = tier.outcome if tier.best_attack is None else f"{tier.verdict}: {tier.outcome}"
        if include_names and tier.best_attack:
            outcome += f" ({tier.best_attack})"
        rows.append((name, ATTACKERS[name], outcome, regained, cumulative, recovered))
    headings = "Tier", "Attacker", "Result", "Regained", "With the tiers above", "Objects recovered"
    return TextTable("", "", 3, headings, rows)

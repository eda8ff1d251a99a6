"""Group saved audits by lock, and find the conditions in which they differ."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gausslock.auditing.result import AuditResult

SEED_PATTERN = re.compile(r"[-_. ]?(?<![a-z])seed[-_= ]?\d+", re.IGNORECASE)
# A blank image's PSNR depends only on the objects and the cameras. It tells apart objects that
# have the same names, and source objects, whose names an audit does not list.
BLANK_PSNR_DIGITS = 2


@dataclass(frozen=True, kw_only=True)
class NamedAudit:
    name: str
    """Distinct for each audit."""
    group: str
    """Shared by the audits of locks that differ only in their seed."""
    result: AuditResult

    @property
    def source_drop(self) -> float:
        """The loss in dB of the source or keep data set that lost most."""
        return max(comparison.drop for comparison in self.result.kept_sets)


def derive_audit_names(paths: Sequence[Path]) -> list[str]:
    """Name each `audit.json` by the parts of its absolute path that the others do not share."""
    stems = [path.parent if path.name == "audit.json" else path.with_suffix("") for path in paths]
    root = os.path.commonpath([stem.parent for stem in stems])
    parts = [stem.relative_to(root).parts for stem in stems]
    while min(map(len, parts)) > 1 and len({names[-1] for names in parts}) == 1:
        parts = [names[:-1] for names in parts]
    return ["/".join(names) for names in parts]


def derive_group_name(audit_name: str) -> str:
    """Remove the seed: `shoe-seed-1` and `shoe/seed2` both give `shoe`."""
    return SEED_PATTERN.sub("", audit_name).replace("//", "/").strip("-_/ ") or "lock"


def group_audits(audits: Sequence[NamedAudit]) -> dict[str, list[NamedAudit]]:
    groups = defaultdict(list)
    for audit in audits:
        groups[audit.group].append(audit)
    return dict(groups)


def _identify_targets(result: AuditResult) -> Hashable:
    return frozenset(result.objects["scored"]), round(result.target.blank_psnr, BLANK_PSNR_DIGITS)


def _identify_sources(result: AuditResult) -> Hashable:
    return frozenset((c.objects, round(c.blank_psnr, BLANK_PSNR_DIGITS)) for c in result.kept_sets)


@dataclass(frozen=True)
class Condition:
    name: str
    identify: Callable[[AuditResult], Hashable]
    describe: Callable[[AuditResult], str] | None = None
    """By default, the identifying value is shown."""


CONDITIONS = (
    Condition("suites", lambda r: r.suite),
    Condition("budgets", lambda r: f"up to step {r.budget_steps:,}"),
    Condition("target test objects", _identify_targets, lambda r: f"a set of {r.target.objects}"),
    Condition(
        "source test objects",
        _identify_sources,
        lambda r: f"a set of {sum(c.objects for c in r.kept_sets)}",
    ),
    Condition(
        "attack training objects",
        lambda r: frozenset(r.objects["attack"]),
        lambda r: f"a set of {len(r.objects['attack'])}",
    ),
    Condition("original models", lambda r: f"weights {r.models['original']['hash'][:8]}"),
    Condition(
        "public base models",
        lambda r: (
            f"weights {base['hash'][:8]}" if (base := r.models.get("public_base")) else "none"
        ),
    ),
    Condition("attack losses", lambda r: "with LPIPS" if r.lpips else "without LPIPS"),
    Condition("versions of GaussLock", lambda r: f"{r.version}, format {r.format}"),
)


def list_differing_conditions(audits: Sequence[NamedAudit]) -> list[Condition]:
    return [c for c in CONDITIONS if len({c.identify(audit.result) for audit in audits}) > 1]


def list_differences(audits: Sequence[NamedAudit]) -> list[str]:
    """Return a sentence for each condition that is not the same in all the audits."""
    sentences, groups = [], group_audits(audits)
    for condition in list_differing_conditions(audits):
        by_value = defaultdict(list)
        for audit in audits:
            by_value[condition.identify(audit.result)].append(audit)
        describe = condition.describe or condition.identify
        parts = (
            f"{describe(members[0].result)} ({_format_members(members, groups)})"
            for members in by_value.values()
        )
        sentences.append(f"The audits used different {condition.name}: {'; '.join(parts)}.")
    for name, members in groups.items():
        if len({audit.result.models["locked"]["hash"] for audit in members}) < len(members):
            sentences.append(
                f"Some audits of {name} are of the same weights, so its range is not over "
                "independent locks."
            )
    return sentences


def _format_members(members: Sequence[NamedAudit], groups: dict[str, list[NamedAudit]]) -> str:
    """Name a group in place of its audits if all of them are among `members`."""
    names = []
    for group, audits in group_audits(members).items():
        is_whole_group = len(audits) == len(groups[group])
        names += [group] if is_whole_group else [audit.name for audit in audits]
    return ", ".join(names)

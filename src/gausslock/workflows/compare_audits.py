"""`gausslock compare-audits`"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gausslock.auditing.result import get_audit_path, load_audit
from gausslock.errors import InputError
from gausslock.report.audit_groups import (
    NamedAudit,
    derive_audit_names,
    derive_group_name,
    list_differences,
)
from gausslock.report.comparison_figure import save_comparison_figure
from gausslock.report.comparison_tables import (
    build_comparison_table,
    format_comparison_csv,
    format_comparison_markdown,
)
from gausslock.report.tables import format_table
from gausslock.report.text_formats import TextTable, format_wrapped_latex_table
from gausslock.storage.atomic import check_output, write_atomically, write_text
from gausslock.storage.paths import expand_path
from gausslock.workflows.inputs import list_arguments

OUTPUT_STEM = "comparison"
OUTPUT_SUFFIXES = (".md", ".csv", ".tex", ".pdf", ".png")
MAX_AUDIT_COUNT = 200


@dataclass(frozen=True, kw_only=True)
class AuditComparison:
    audits: list[NamedAudit]
    table: TextTable
    """One row for each group of locks, as plain text."""
    differences: list[str]
    """A sentence for each condition, such as the budget, in which the audits differ."""
    directory: Path

    def summary(self) -> str:
        """The table is too wide for a terminal, so each of its rows is printed as a list."""
        parts = [
            f"{name}\n"
            + format_table(
                [("", *pair) for pair in zip(self.table.headings[1:], cells, strict=True)], "<<<"
            )
            for name, *cells in self.table.rows
        ]
        notes = "\n".join(f"Note: {sentence}" for sentence in self.differences)
        files = f"Wrote {self.directory / OUTPUT_STEM}{', '.join(OUTPUT_SUFFIXES)}."
        return "\n\n".join(filter(None, [*parts, notes, files]))


def compare_audits(
    audits: Sequence[str | Path],
    /,
    *,
    out: str | Path = "comparison",
    names: tuple[str, ...] = (),
    overwrite: bool = False,
) -> AuditComparison:
    """Put several audits in one table and one figure: the source cost beside each tier's result.

    Audits whose paths differ only in a seed, such as shoe-seed-0 and shoe-seed-1, share a row that
    gives their mean and range. Notes say where the audits used different objects or budgets.

    Args:
        audits: The directories that `gausslock audit` wrote, or their audit.json files.
        out: The directory for comparison.md, .csv, .tex, .pdf and .png.
        names: A row name for each audit, in the same order. Audits with the same name share a row.
        overwrite: Replace an existing comparison.
    """
    named_audits = _load_named_audits(
        list_arguments(audits), [names] if isinstance(names, str) else names
    )
    out = expand_path(out)
    for suffix in OUTPUT_SUFFIXES:
        check_output(out / f"{OUTPUT_STEM}{suffix}", overwrite=overwrite)
    differences = list_differences(named_audits)
    table = build_comparison_table(named_audits, differences)
    with write_atomically(out / f"{OUTPUT_STEM}.md", overwrite=overwrite) as staged_path:
        write_text(staged_path, format_comparison_markdown(table, differences))
        write_text(staged_path.with_suffix(".csv"), format_comparison_csv(named_audits))
        write_text(staged_path.with_suffix(".tex"), format_wrapped_latex_table(table) + "\n")
        save_comparison_figure(named_audits, staged_path.parent, OUTPUT_STEM)
    return AuditComparison(audits=named_audits, table=table, differences=differences, directory=out)


def _load_named_audits(arguments: Sequence[str | Path], groups: Sequence[str]) -> list[NamedAudit]:
    if not 1 <= len(arguments) <= MAX_AUDIT_COUNT:
        raise InputError(f"{len(arguments)} audits were given; give from 1 to {MAX_AUDIT_COUNT}.")
    if groups and (len(groups) != len(arguments) or not all(name.strip() for name in groups)):
        raise InputError(
            f"--names is {list(groups)}; give one non-empty name for each of the "
            f"{len(arguments)} audits."
        )
    paths = [get_audit_path(argument) for argument in arguments]
    results = [load_audit(path) for path in paths]
    resolved_paths = [path.resolve() for path in paths]
    for index, path in enumerate(resolved_paths):
        if path in resolved_paths[:index]:
            raise InputError(f"{arguments[index]} is given twice. Give each audit once.")
    names = derive_audit_names([Path(os.path.abspath(path)) for path in paths])
    return [
        NamedAudit(name=name, group=group, result=result)
        for name, group, result in zip(
            names, groups or map(derive_group_name, names), results, strict=True
        )
    ]

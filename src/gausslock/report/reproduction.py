"""The reproduced tables as Markdown, LaTeX, CSV and one HTML page."""

import csv
import io
from collections.abc import Mapping

import numpy as np

from gausslock.report.templates import render_template
from gausslock.report.text_formats import (
    TextTable,
    escape_csv,
    escape_markdown,
    format_latex_table,
    format_markdown_table,
    normalize_text,
)
from gausslock.reproduction.result import Cell, ReproductionResult, SettingSearch, Table

LEGEND = (
    "The paper's figure is in brackets. Source is the model on held-out source objects before any "
    "attack. The numbered columns are held-out targets after that many steps of the attack. Blank "
    "is an empty image's score on those targets."
)
METRICS = {"psnr": ("PSNR in dB", 2), "lpips": ("LPIPS", 4)}


def build_text_tables(result: ReproductionResult) -> list[TextTable]:
    text_tables = [
        _build_score_table(table, metric)
        for table in result.tables
        for metric in METRICS
        if getattr(table.lines[0].blank, metric) is not None
    ]
    if result.costs:
        rows = [
            (c.method, str(c.steps), f"{c.seconds / max(c.steps, 1):.3f}", f"{c.seconds:.0f}")
            for c in result.costs
        ]
        note = "The time of one lock on one worker, with its set-up and its held-out scores."
        headings = "method", "steps", "seconds a step", "seconds in all"
        text_tables.append(TextTable("The cost of locking", note, 1, headings, rows))
    return text_tables + [build_search_table(search) for search in result.searches]


def _build_score_table(table: Table, metric: str) -> TextTable:
    unit, digits = METRICS[metric]

    def format_cell(cell: Cell | None) -> str:
        if cell is None:
            return ""
        ours = f"{getattr(cell.ours, metric):.{digits}f}" if cell.ours else "diverged"
        return f"{ours} ({getattr(cell.paper, metric):.{digits}f})" if cell.paper else ours

    rows = [
        (
            "" if index and table.lines[index - 1].setting == line.setting else line.setting,
            line.name,
            format_cell(line.source),
            format_cell(Cell(line.blank, None)),
            *map(format_cell, line.target),
        )
        for index, line in enumerate(table.lines)
    ]
    fewest = min(line.objects for line in table.lines)
    note = "{}. Locked on {}, attacked on {}; at least {} scored objects a row."
    headings = "", "", "source", "blank", *map(str, table.steps)
    return TextTable(table.title, note.format(unit, *table.domains, fewest), 2, headings, rows)


def build_search_table(search: SettingSearch) -> TextTable:
    columns = {"after the attack": "target_psnr"}
    if any(c.source_drop is not None for c in search.candidates):
        columns = {
            "source lost": "source_drop",
            "before the attack": "target_psnr",
            "after the attack": "attacked_psnr",
        }
    rows = [
        (
            c.setting + " (chosen)" * (c.setting == search.chosen),
            *(
                "diverged" if (value := getattr(c, name)) is None else f"{value:.2f}"
                for name in columns.values()
            ),
        )
        for c in search.candidates
    ]
    note = "PSNR in dB, on targets that no table scores. The attack has a quarter of its length."
    return TextTable(f"Search: {search.subject}", note, 1, ("setting", *columns), rows)


def format_markdown(result: ReproductionResult, captions: Mapping[str, str]) -> str:
    parts = [
        "# The paper's experiments",
        "\n".join(f"- {escape_markdown(n)}" for n in [*result.notes, LEGEND]),
    ]
    for text_table in build_text_tables(result):
        parts += [
            f"## {escape_markdown(text_table.title)}",
            text_table.note,
            format_markdown_table(text_table),
        ]
    for name, caption in captions.items():
        parts += [f"## {_format_figure_title(name)}", caption, f"![{caption}]({name}.png)"]
    return "\n\n".join(parts) + "\n"


def format_latex(result: ReproductionResult) -> str:
    """Tables to `\\input`. They need booktabs and graphicx."""
    lines = [f"% {normalize_text(note)}" for note in [*result.notes, LEGEND]]
    for text_table in build_text_tables(result):
        lines += ["", format_latex_table(text_table)]
    return "\n".join(lines) + "\n"


def format_csv(result: ReproductionResult) -> str:
    """One figure of the numbered tables on each line."""
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    metrics = [prefix + metric for prefix in ("", "paper_") for metric in METRICS]
    writer.writerow(["table", "setting", "name", "measured_on", "step", *metrics])
    for table in result.tables:
        for line in table.lines:
            cells = [("source", 0, line.source), ("blank", 0, Cell(line.blank, None))]
            cells += [("target", *pair) for pair in zip(table.steps, line.target, strict=True)]
            for split, step, cell in cells:
                if cell:
                    values = [q and getattr(q, m) for q in (cell.ours, cell.paper) for m in METRICS]
                    rounded = [value and round(value, 4) for value in values]
                    writer.writerow(
                        [table.name, line.setting, escape_csv(line.name), split, step, *rounded]
                    )
    return file.getvalue()


def render_reproduction_page(
    result: ReproductionResult, figures: Mapping[str, tuple[str, np.ndarray]]
) -> str:
    return render_template(
        "reproduction.html.jinja",
        result=result,
        legend=LEGEND,
        text_tables=build_text_tables(result),
        figures={_format_figure_title(name): figure for name, figure in figures.items()},
    )


def _format_figure_title(name: str) -> str:
    return name.replace("-", " ").capitalize()

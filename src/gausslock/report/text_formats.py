"""Tables as Markdown and LaTeX, and the escaping that keeps a user's names literal in each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gausslock.progress import escape_control_characters

# Inline markup, headings, HTML, maths, and the prefixes that a renderer turns into links.
MARKDOWN_SYNTAX = re.compile(r"[\\`*_<>|\[\]&~$#@]|:(?=//)|(?<=www)\.", re.IGNORECASE)
LATEX_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "{}$&#%_"}
    # After `\\`, a bracket or a star would be read as that command's argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)


@dataclass(frozen=True)
class TextTable:
    """A table as plain text. Names in it may be a user's, so each format escapes them."""

    title: str
    note: str
    label_count: int
    """The number of left-aligned columns before the figures."""
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]

    def list_alignments(self, left: str, right: str) -> list[str]:
        return [left] * self.label_count + [right] * (len(self.headings) - self.label_count)


def normalize_text(text: str) -> str:
    """Return `text` as one line of printable characters."""
    return escape_control_characters(" ".join(text.split()))


def escape_markdown(text: str) -> str:
    """The result is literal in a table cell, a heading, or after the start of a paragraph."""
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", normalize_text(text))


def escape_latex(text: str) -> str:
    return normalize_text(text).translate(LATEX_ESCAPES)


def escape_csv(text: str) -> str:
    """A spreadsheet would run a cell that starts with one of these characters as a formula."""
    text = normalize_text(text)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def format_markdown_table(table: TextTable) -> str:
    rows = table.headings, table.list_alignments("---", "--:"), *table.rows
    return "\n".join(f"| {' | '.join(map(escape_markdown, row))} |" for row in rows)


def format_latex_table(table: TextTable) -> str:
    """Return a float that needs the booktabs and graphicx packages."""
    lines = [
        r"\begin{table*}\centering\footnotesize",
        rf"\caption{{{escape_latex(table.title)}. {escape_latex(table.note)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join(table.list_alignments('l', 'r'))}}}",
        *_format_latex_rows(table),
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines)


def format_wrapped_latex_table(table: TextTable) -> str:
    """Return a float whose cells wrap, for long text. It needs booktabs and tabularx."""
    column = r">{\raggedright\arraybackslash\hspace{0pt}}X"
    lines = [
        r"\begin{table*}\scriptsize\setlength{\tabcolsep}{3pt}\renewcommand{\arraystretch}{1.4}",
        rf"\caption{{{escape_latex(table.title)}.}}\smallskip",
        rf"\begin{{tabularx}}{{\linewidth}}{{*{{{len(table.headings)}}}{{{column}}}}}",
        *_format_latex_rows(table),
        r"\end{tabularx}",
        rf"\par\smallskip {escape_latex(table.note)}",
        r"\end{table*}",
    ]
    return "\n".join(lines)


def _format_latex_rows(table: TextTable) -> list[str]:
    heading, *rows = (
        " & ".join(map(escape_latex, row)) + r" \\" for row in (table.headings, *table.rows)
    )
    return [r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"]

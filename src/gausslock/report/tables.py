"""Plain-text tables for the terminal."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from gausslock.experiments.comparison import Comparison, select_worst_objects
from gausslock.progress import escape_control_characters


def format_table(rows: Sequence[Sequence[object]], alignments: str) -> str:
    """The first row is the heading. `alignments` has a `<` or a `>` for each column."""
    cells = [[escape_control_characters(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def pad_cell(cell: str, width: int, alignment: str) -> str:
        padding = " " * (width - cell_len(cell))
        return cell + padding if alignment == "<" else padding + cell

    lines = (zip(row, widths, alignments, strict=False) for row in cells)
    return "\n".join("  ".join(pad_cell(*cell) for cell in line).rstrip() for line in lines)


def format_comparisons(comparisons: Iterable[Comparison]) -> str:
    """Tabulate PSNR before and after the lock, and then the source objects that lost most."""
    sets = list(comparisons)
    rows: list[Sequence[object]] = [
        ("", "PSNR, dB", "objects", "blank", "original", "locked", "change", "")
    ]
    for c in sets:
        scores = (f"{value:.2f}" for value in (c.blank_psnr, c.original_psnr, c.locked_psnr))
        rows.append((c.role, c.name, c.objects, *scores, f"{-c.drop:+.2f}", format_counts(c)))
    kept = (c for c in sets if c.role in ("source", "keep"))
    worst_rows = [
        (w.name, f"{w.original_psnr:.2f}", f"{w.locked_psnr:.2f}", f"{-w.drop:+.2f}")
        for w in select_worst_objects(change for c in kept for change in c.worst)
    ]
    heading = ("Worst-hit source objects", "original", "locked", "change")
    return f"{format_table(rows, '<<>>>>><')}\n\n{format_table([heading, *worst_rows], '<>>>')}"


def format_counts(comparison: Comparison) -> str:
    if comparison.degraded_objects is None:
        return ""
    if comparison.role == "target":
        return f"{comparison.blocked_objects} blocked"
    return f"{comparison.degraded_objects} lost over 3 dB"


def format_percent(fraction: float) -> str:
    return f"{round(100 * fraction)}%"

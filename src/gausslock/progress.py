"""Progress bars and notices, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# A log file cannot redraw a bar, so it gets one line per interval instead.
LOG_INTERVAL_SECONDS = 20.0

# Markup is off because the text contains users' file names.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, so that a file name cannot control the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def escape_lines(text: str) -> str:
    """Escape every non-printable character except the line feed."""
    return "\n".join(map(escape_control_characters, text.split("\n")))


def print_notice(text: str) -> None:
    console.print(escape_lines(text))


@contextmanager
def track_progress(title: str, total: int, completed: int = 0) -> Iterator[Callable[..., None]]:
    """Show progress over `total` items. Yields the function `advance(count=1, note="")`."""
    title = escape_control_characters(title)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    task = bar.add_task(title, total=total, completed=completed, note="")
    start_count = completed
    start_time = last_line_time = time.monotonic()

    def advance(count: int = 1, note: str = "") -> None:
        nonlocal completed, last_line_time
        completed += count
        note, now = escape_control_characters(note), time.monotonic()
        bar.update(task, completed=completed, note=note)
        if bar.disable and now - last_line_time > LOG_INTERVAL_SECONDS:
            last_line_time = now
            item_seconds = (now - start_time) / max(completed - start_count, 1)
            remaining = timedelta(seconds=round(item_seconds * (total - completed)))
            print_notice(f"{title}: {completed}/{total}, {remaining} remaining. {note}".rstrip())

    if bar.disable:
        yield advance
    else:
        with bar:
            yield advance

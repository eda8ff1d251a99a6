"""The figures of Zhang et al. (arXiv 2604.09688), Tables I to X, under our labels."""

import csv
from functools import cache
from importlib.resources import files

from gausslock.reproduction.result import Quality
from gausslock.reproduction.tables import Row


def find_published_quality(table: str, row: Row, step: int | None) -> Quality | None:
    """Return the targets' quality after `step` attack steps or, for None, the source's."""
    return _read_published_figures().get(
        (table, row.setting, row.name, "source" if step is None else str(step))
    )


@cache
def _read_published_figures() -> dict[tuple[str, ...], Quality]:
    text = (files("gausslock.reproduction") / "published.csv").read_text(encoding="utf-8")
    _, *lines = csv.reader(text.splitlines())
    return {tuple(key): Quality(float(psnr), float(lpips)) for *key, psnr, lpips in lines}

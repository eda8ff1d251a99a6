"""Write the tables of docs/results.md from the files that benchmarks/locks.py saved.

python benchmarks/lock_tables.py
"""

import json
import re
import tempfile

from locks import EXPERIMENTS, RESULTS_DIRECTORY

import gausslock
from gausslock.report.text_formats import TextTable, format_markdown_table

PAGE = RESULTS_DIRECTORY.with_suffix(".md")
LOCK_HEADINGS = (
    "Lock",
    "Outcome",
    "Minutes",
    "Source lost",
    "Source over 3 dB",
    "Unnamed scans over 3 dB",
    "Targets blocked",
    "Scanned shoes blocked",
)


def format_count(sets, role, key):
    rows = [row for row in sets if row["role"] == role]
    total = sum(row["objects"] for row in rows)
    return f"{sum(row[key] for row in rows)} of {total}" if rows else "none"


def format_lock_row(path):
    lock = json.loads(path.read_text())
    sets = lock["unseen"] + lock["validation"]
    source = next(row for row in lock["unseen"] if row["role"] == "source")
    return [
        path.parent.name,
        "accepted" if lock["accepted"] else "refused",
        f"{lock['processor_seconds'] / 60:.1f}",
        f"{source['original_psnr'] - source['locked_psnr']:.2f} dB",
        format_count([source], "source", "degraded_objects"),
        format_count(sets, "unnamed", "degraded_objects"),
        format_count(sets, "target", "blocked_objects"),
        format_count(sets, "scanned target", "blocked_objects"),
    ]


def list_result_files(name):
    return [path for key in EXPERIMENTS if (path := RESULTS_DIRECTORY / key / name).exists()]


def main():
    rows = [format_lock_row(path) for path in list_result_files("lock.json")]
    tables = {"locks": TextTable("", "", 2, LOCK_HEADINGS, rows)}
    audits = [path.parent for path in list_result_files("audit.json")]
    with tempfile.TemporaryDirectory() as directory:
        tables["audits"] = gausslock.compare_audits(audits, out=directory).table
    text = PAGE.read_text(encoding="utf-8")
    for marker, table in tables.items():
        markdown = format_markdown_table(table)
        text = re.sub(rf"(<!-- {marker} -->\n\n)(\|.*\n)*", lambda m: f"{m[1]}{markdown}\n", text)  # noqa: B023
    PAGE.write_text(text, encoding="utf-8")
    missing = [name for name in EXPERIMENTS if RESULTS_DIRECTORY / name not in audits]
    print(f"Not audited: {', '.join(missing) or 'none'}")


if __name__ == "__main__":
    main()

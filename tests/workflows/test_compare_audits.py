import csv
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image
from saved_audits import (
    AUDIT,
    FORMAT_1_AUDIT,
    MARKUP,
    MARKUP_AS_TEXT,
    parse_markdown,
    replace_tier,
    save_audit,
)

import gausslock
from gausslock.cli.main import main
from gausslock.report.audit_groups import (
    NamedAudit,
    derive_audit_names,
    derive_group_name,
    list_differences,
)
from gausslock.report.text_formats import escape_latex

SOURCE, TARGET = AUDIT.sets


def save_lock_seed(directory, drop, paper_regained, **tuned):
    source = replace(SOURCE, locked_psnr=SOURCE.original_psnr - drop)
    tiers = replace_tier("tuned", **tuned)
    tiers["paper"] = replace(tiers["paper"], best_regained=paper_regained)
    models = AUDIT.models | {"locked": {"name": "", "hash": directory.name}}
    return save_audit(directory, sets=[source, TARGET], tiers=tiers, models=models)


def test_lock_seeds_share_a_row_with_their_spread(tmp_path):
    recovered = {"verdict": "broken", "best_regained": 0.95, "recovered_objects": 7}
    audits = [
        save_lock_seed(tmp_path / "gate-seed-0", 0.1, 0.1, recovery_step=25, **recovered),
        save_audit(tmp_path / "other"),
        save_lock_seed(tmp_path / "gate-seed-1", 0.2, 0.2, recovery_step=50, **recovered),
        save_lock_seed(tmp_path / "gate-seed-2", 0.6, 0.45, best_regained=0.4),
    ]
    comparison = gausslock.compare_audits(audits, out=tmp_path / "out")
    gate, other = comparison.table.rows
    assert gate == [
        "gate (3 locks)",
        "quick, 50 steps",
        "broken",
        "0.30 dB [0.10 to 0.60]",
        "3 of 90",
        "21 of 21",
        "recovered with no training (18 of 21)",
        "25% [10% to 45%] (0 of 21)",
        "recovered by step 25 to 50 in 2 of 3 locks; 40% in 1 of 3 locks (15 of 21)",
        "recovered with no training (18 of 21)",
    ]
    assert (other[0], other[3], other[8]) == ("other", "0.45 dB", "34% (1 of 7)")
    assert comparison.differences == []
    with (tmp_path / "out/comparison.csv").open() as file:
        rows = [
            (r["lock"], r["source_drop_db"], r["tuned_recovery_step"]) for r in csv.DictReader(file)
        ]
    assert rows == [
        ("gate", "0.1", "25"),
        ("other", "0.4513", ""),
        ("gate", "0.2", "50"),
        ("gate", "0.6", ""),
    ]
    assert (tmp_path / "out/comparison.pdf").read_bytes().startswith(b"%PDF")
    with Image.open(tmp_path / "out/comparison.png") as image:
        assert image.width > image.height


def test_names_stay_text_and_format_1_is_compared(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_audit(Path("new"), suite=MARKUP, tiers=replace_tier("paper", best_attack="@SUM(A1)"))
    save_audit(Path("old"), FORMAT_1_AUDIT)
    command = ["compare-audits", "new", "old/audit.json", "--names", MARKUP, "[old]"]
    assert main(command) == 0
    assert "different budgets: up to step 50" in capsys.readouterr().out
    texts, markup = parse_markdown(Path("comparison/comparison.md").read_text())
    assert not markup
    assert texts[10] == MARKUP_AS_TEXT
    assert texts[20:27] == [
        "[old]",
        "paper, 1 step",
        "not-locked",
        "0.65 dB",
        "not recorded",
        "not recorded",
        "not run",
    ]
    with Path("comparison/comparison.csv").open() as file:
        row, old_row = csv.DictReader(file)
    assert (row["condition_set"], old_row["condition_set"]) == ("1", "2")
    assert (row["lock"], row["paper_best_attack"]) == (f"'{MARKUP_AS_TEXT}", "'@SUM(A1)")
    latex = Path("comparison/comparison.tex").read_text()
    assert r"\input" not in latex
    assert "\n{[}old{]} & " in latex
    assert "different budgets" in latex
    assert main(command) == 2
    assert "--overwrite" in capsys.readouterr().err


def test_latex_escapes():
    assert escape_latex("a_b 5% \\x^^M\n\n$") == (
        r"a\_b 5\% \textbackslash{}x\textasciicircum{}\textasciicircum{}M \$"
    )


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"budget_steps": 1600}, "budgets: up to step 50 (a); up to step 1,600 (b)"),
        ({"suite": "standard"}, "suites: quick (a); standard (b)"),
        ({"objects": AUDIT.objects | {"scored": ["x"]}}, "target test objects"),
        ({"target": replace(AUDIT.target, blank_psnr=5.0)}, "target test objects"),
        ({"sets": [replace(SOURCE, blank_psnr=5.0), TARGET]}, "source test objects"),
        ({"objects": AUDIT.objects | {"attack": ["x"]}}, "a set of 10 (a); a set of 1 (b)"),
        ({"models": AUDIT.models | {"original": {"hash": "0"}}}, "original models"),
        ({"models": AUDIT.models | {"public_base": {"hash": "0"}}}, "none (a); weights 0 (b)"),
        ({"lpips": True}, "without LPIPS (a); with LPIPS (b)"),
    ],
)
def test_each_difference_is_reported(changes, expected):
    audits = [
        NamedAudit(name="a", group="a", result=AUDIT),
        NamedAudit(name="b", group="b", result=replace(AUDIT, **changes)),
    ]
    (sentence,) = list_differences(audits)
    assert expected in sentence


def test_repeated_audit_of_one_lock_is_not_taken_for_two_seeds():
    (sentence,) = list_differences([NamedAudit(name=n, group="a", result=AUDIT) for n in "xy"])
    assert "same weights" in sentence


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["r/shoe-seed-0/audit.json"], ["shoe"]),
        (["r/a/audit/audit.json", "r/b/audit/audit.json"], ["a", "b"]),
        (["r/a/seed0/audit.json", "r/a/seed1/audit.json", "r/b/seed0/audit.json"], list("aab")),
        (["r/a_seed_1.json", "r/linseed2.json"], ["a", "linseed2"]),
        (["r/audit.json", "r/long/audit.json"], ["r", "r/long"]),
    ],
)
def test_default_row_names(paths, expected, tmp_path):
    names = derive_audit_names([tmp_path / path for path in paths])
    assert list(map(derive_group_name, names)) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "0 audits were given"),
        (["a", "missing"], "Cannot read missing"),
        (["a", "a/audit.json"], "given twice"),
        (["a", "--names", "x", "y"], "one non-empty name for each of the 1 audits"),
    ],
)
def test_bad_input_exits_2(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_audit(Path("a"))
    assert main(["compare-audits", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not Path("comparison").exists()

import csv
import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from PIL import Image

import gausslock
from gausslock.cli.main import main
from gausslock.data.dataset import open_dataset
from gausslock.data.examples import get_framing
from gausslock.experiments.attack_job import AttackJob
from gausslock.experiments.lock_job import LockJob
from gausslock.reproduction import tuning
from gausslock.reproduction.config import ReproductionConfig
from gausslock.reproduction.domains import PAPER_DOMAIN_PAIRS, Domains
from gausslock.reproduction.published import _read_published_figures, find_published_quality
from gausslock.reproduction.result import Candidate, Quality
from gausslock.reproduction.tables import EXPERIMENTS, select_experiments
from gausslock.training.fingerprints import fingerprint_values


@pytest.fixture(scope="module")
def arguments(tmp_path_factory, micro):
    """Stand-ins for the paper's data, with a directory for each category."""
    directory = tmp_path_factory.mktemp("domains")
    gausslock.prepare(["procedural:shoe:10"], out=directory / "omni/shoe", size=16)
    gausslock.prepare(["procedural:brick-shoe:6"], out=directory / "gso/shoe", size=16)
    return {
        "model": micro,
        "source": ["procedural:source:6"],
        "omni": [directory / "omni"],
        "gso": [directory / "gso"],
        "categories": ("shoe",),
        "steps": 4,
        "hardened_steps": 2,
        "workers": 1,
    }


@pytest.fixture(autouse=True)
def _shorten_locks(monkeypatch):
    for name in "paper", "naive-unlearning":
        monkeypatch.setitem(
            gausslock.METHODS, name, gausslock.METHODS[name].with_overrides(steps=5)
        )
    monkeypatch.setattr(tuning, "NAIVE_ROUNDS", 2)


@pytest.fixture
def executed_jobs(monkeypatch):
    """The keys of the locks and attacks that are run."""
    keys = []

    def record_calls(job_class):
        run = job_class.run

        def run_and_record(self, *positional, **options):
            keys.append(fingerprint_values(self))
            return run(self, *positional, **options)

        monkeypatch.setattr(job_class, "run", run_and_record)

    record_calls(LockJob)
    record_calls(AttackJob)
    return keys


def test_every_figure_of_the_paper_has_a_cell():
    cells = [
        find_published_quality(name, row, step)
        for name, experiment in EXPERIMENTS.items()
        for row in experiment.rows
        for step in (None, *(100 * quarter for quarter in experiment.quarters))
    ]
    assert sum(cell is not None for cell in cells) == len(_read_published_figures())
    shoe = next(row for row in EXPERIMENTS["1"].rows if row.name == "paper")
    assert find_published_quality("1", shoe, 400) == Quality(13.96, 0.1920)
    assert find_published_quality("1", shoe, None) == Quality(21.25, 0.0838)


def test_default_config_is_the_papers_protocol():
    row = next(row for row in EXPERIMENTS["2"].rows if row.name == "paper")
    config = ReproductionConfig(domains=None, seed=0)
    training = config.create_attack(row).training
    assert (config.methods["paper"].learning_rate, config.attack_steps) == (3e-5, 400)
    assert (training.learning_rate, training.optimizer) == (3e-5, "adamw")
    assert (training.lora.rank, training.lora.dropout, training.averaged) == (16, 0.1, False)


def test_papers_split_keeps_every_use_apart(micro):
    framing = get_framing(gausslock.load_model(micro).rig)
    names = {"omni": "procedural:shoe:20", "gso": "procedural:brick-shoe:10"}
    within, across = (EXPERIMENTS[name].rows[0] for name in "12")
    source = open_dataset("procedural:source:6", framing)
    domains = Domains(
        [within, across],
        PAPER_DOMAIN_PAIRS,
        source,
        lambda d, _: open_dataset(names[d], framing),
        0,
    )
    for row, locked, attacked in (within, 8, 12), (across, 10, 20):
        objects = domains.get_objects(row)
        (target,) = objects.lock.targets
        uses = [target.train, target.validation, objects.attack, objects.validation, objects.test]
        assert (sum(map(len, uses[:2])), sum(map(len, uses[2:]))) == (locked, attacked)
        assert len({a.identity for use in uses for a in use.assets}) == locked + attacked


def test_tables_share_runs_and_are_written_in_every_form(
    arguments, executed_jobs, tmp_path, monkeypatch
):
    monkeypatch.setenv("GAUSSLOCK_HOME", str(tmp_path / "home"))
    out = tmp_path / "out"
    result = gausslock.reproduce(("2", "4", "figures", "cost"), out=out, **arguments).result
    assert len(executed_jobs) == len(set(executed_jobs))
    two, four = ({line.name: line for line in table.lines} for table in result.tables)
    assert list(two) == ["baseline", "naive-unlearning", "paper", "hardened"]
    assert four["baseline"].target[-1].ours == two["baseline"].target[-1].ours
    assert len({line.target[0].ours for line in two.values()}) == 4
    assert two["paper"].target[0].ours != two["paper"].target[-1].ours
    assert [search.subject for search in result.searches] == [
        "Training from random weights",
        "Naive unlearning's weight",
    ]
    assert [cost.steps for cost in result.costs][:2] == [5, 5]

    ours = two["paper"].target[-1].ours.psnr
    for name in "tables.md", "tables.tex", "report.html":
        assert f"{ours:.2f} (13.76)" in re.sub("<[^>]*>", "", (out / name).read_text()), name
    rows = list(csv.DictReader((out / "tables.csv").read_text().splitlines()))
    (row,) = [r for r in rows if (r["table"], r["name"], r["step"]) == ("2", "paper", "4")]
    assert (float(row["psnr"]), row["paper_psnr"]) == (pytest.approx(ours, abs=1e-4), "13.76")
    assert json.loads((out / "results.json").read_text())["format"] == 1
    assert Image.open(out / "figure-4.png").width > 6 * 128
    assert not list(out.rglob("*.safetensors"))

    executed_jobs.clear()
    again = gausslock.reproduce("II", out=tmp_path / "again", **arguments).result
    assert (executed_jobs, again.tables) == ([], result.tables[:1])


def test_stopped_grid_resumes_to_the_same_figures(arguments, executed_jobs, tmp_path, monkeypatch):
    def reproduce_tables(home):
        monkeypatch.setenv("GAUSSLOCK_HOME", str(tmp_path / home))
        return gausslock.reproduce(["weights"], out=tmp_path / home, **arguments).result.tables

    whole, runs, run_job = reproduce_tables("whole"), len(executed_jobs), AttackJob.run
    executed_jobs.clear()

    def run_or_interrupt(self, *positional, **options):
        if len(executed_jobs) == runs - 3:
            raise KeyboardInterrupt
        return run_job(self, *positional, **options)

    with monkeypatch.context() as patch:
        patch.setattr(AttackJob, "run", run_or_interrupt)
        with pytest.raises(KeyboardInterrupt):
            reproduce_tables("stopped")
    assert reproduce_tables("stopped") == whole
    assert len(executed_jobs) == runs


@dataclass(frozen=True, kw_only=True)
class CrashingMethod(gausslock.LockMethod):
    name = "=crash|&"

    def create_stages(self, context):
        return [gausslock.WeightEditStage("divide", lambda model: 1 / 0)]


def test_own_methods_get_rows_and_their_failures_cost_only_those(arguments, tmp_path, monkeypatch):
    monkeypatch.setenv("GAUSSLOCK_HOME", str(tmp_path / "home"))
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    diverging = gausslock.METHODS["paper"].with_overrides(learning_rate=1e30, joint=True)
    options = {"method": [diverging, CrashingMethod()], "suite": "examples.own_attack:SUITE"}
    reproduction = gausslock.reproduce(["custom"], out=tmp_path, **arguments, **options)
    untrained, trained = reproduction.result.tables
    assert (untrained.steps, trained.steps) == ([0], [0, 1, 2, 3, 4])
    *others, diverged, crashed = trained.lines
    assert [line.name for line in trained.lines[-3:]] == ["hardened", "paper 2", "=crash|&"]
    assert {cell.ours for line in (diverged, crashed) for cell in (line.source, *line.target)} == {
        None
    }
    assert all(line.target[-1].ours for line in others)
    assert untrained.lines[0].target[0].ours != trained.lines[0].target[0].ours
    assert any("ZeroDivisionError" in note for note in reproduction.result.notes)
    for name, text in ("csv", ",'=crash|&,"), ("md", r"=crash\|\&"), ("tex", r"=crash\textbar{}\&"):
        assert text in (tmp_path / f"tables.{name}").read_text()


def test_at_small_scale_settings_are_searched_and_labelled(arguments, tmp_path, monkeypatch):
    monkeypatch.setattr("gausslock.readers.procedural.assets.CATEGORY_COUNT", 13)
    monkeypatch.setattr(tuning, "ATTACK_RATES", (1e-9, 1e-3, 10.0))
    monkeypatch.setattr(tuning, "LOCK_SETTINGS", ((2, 3e-5, False), (2, 1e-3, True)))
    markup_path = tmp_path / "<b>&.safetensors"
    markup_path.write_bytes(arguments["model"].read_bytes())
    options = arguments | {"omni": (), "gso": (), "model": markup_path}
    reproduction = gausslock.reproduce([3], out=tmp_path, **options)
    _, rate, lock, _ = reproduction.result.searches
    scores = {candidate.setting: candidate.target_psnr or 0 for candidate in rate.candidates}
    assert sorted(scores.values())[-2] < scores[rate.chosen]
    assert len(lock.candidates) == 2
    assert f"The paper's lock, {lock.chosen}" in reproduction.summary()
    assert "<b>&" not in reproduction.report.read_text()


@pytest.fixture
def search(monkeypatch):
    """Its targets count as blocked at 13 dB."""
    monkeypatch.setattr(tuning.HyperparameterSearch, "_get_blocked_psnr", lambda _: 13.0)
    config, row = ReproductionConfig(domains=None, seed=0), EXPERIMENTS["1"].rows[0]
    return tuning.HyperparameterSearch(
        runner=None, config=config, baseline_row=row, rows=[], is_small_scale=True
    )


def test_paper_lock_search_chooses_most_resistant_within_budget(search):
    candidates = [
        Candidate("cheap", 11, 0.1, 20),
        Candidate("resists", 12, 1.0, 12.5),
        Candidate("resists, but costs more", 11, 2.0, 11),
        Candidate("over budget", 11, 3.5, 11),
        Candidate("diverged", None, None, None),
    ]
    search._evaluate_locks = lambda *_: candidates
    search._search_paper_lock({candidate.setting: search.config for candidate in candidates})
    assert search.searches[0].chosen == "resists"


def test_naive_weight_must_block_targets_before_its_drop_is_matched(search):
    # The paper's lock comes first.
    candidates = iter([Candidate("", 11, 1.0), Candidate("0.5", 21, 0.9), Candidate("2", 5, 2.5)])
    search._evaluate_locks = lambda *_: [next(candidates)]
    search._search_naive_weight()
    assert search.config.methods["naive-unlearning"].trap_weight == 2


def test_table_names_accept_numerals_and_commas():
    assert list(select_experiments(["X", "1,4", 2], ["shoe"], False)) == ["1", "2", "4", "10"]
    assert {"5", "8", "scans"}.isdisjoint(select_experiments([], ["shoe"], False))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("11", "no table '11'"),
        ("scans", "needs --scans"),
        ("5 --categories shoe", "Table 5 needs plant"),
        ("--steps 10", "multiple of 4"),
        ("--hardened-steps 0", "1 or more"),
        ("--omni procedural:shoe", "all of --source, --omni and --gso"),
        (
            "1 --categories shoe --source procedural:source:4 --omni procedural:shoe:5 "
            "--gso procedural:shoe:5",
            "--omni's shoe has 3 objects that the lock does not see",
        ),
        ("1 --categories shoe --source procedural:shoe:3", "is of a target category"),
    ],
)
def test_bad_input_is_refused_before_any_run(line, message, executed_jobs, micro, tmp_path, capsys):
    assert main(["reproduce", *line.split(), "--model", str(micro), "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
    assert not executed_jobs
    assert not list(tmp_path.iterdir())

import json
from contextlib import suppress

import pytest
import torch
from toy import Voxels

import gausslock
from gausslock.cli.main import main
from gausslock.experiments.attack_job import AttackJob
from gausslock.experiments.lock_job import LockJob
from gausslock.reproduction import tuning
from gausslock.reproduction.config import ReproductionConfig
from gausslock.reproduction.result import Candidate

DATA = {"source": "procedural:source:4", "target": "procedural:shoe:8"}
DATA_FLAGS = "--source procedural:source:4 --target procedural:shoe:8"


@pytest.fixture(autouse=True)
def _shorten_search(monkeypatch):
    monkeypatch.setattr(tuning, "ATTACK_RATES", (1e-3,))
    monkeypatch.setattr(tuning, "LOCK_SETTINGS", ((1, 1e-9, False), (2, 1e-3, True)))
    monkeypatch.setattr(tuning, "NAIVE_ROUNDS", 1)
    monkeypatch.setattr(ReproductionConfig, "quarter_steps", 1)


def run_lock(out, **options):
    torch.manual_seed(0)
    with suppress(gausslock.LockFailedError):
        gausslock.lock(Voxels(8), out=out, save_failed=True, batch_size=1, **DATA, **options)
    (path,) = out.parent.glob(f"{out.stem}.*")
    return path


@pytest.mark.parametrize("method", ["paper", "naive-unlearning"])
def test_search_gives_the_lock_of_the_settings_that_it_reports(method, tmp_path, monkeypatch):
    jobs = []
    for job_type in AttackJob, LockJob:

        def record_job(self, context, inputs, run=job_type.run):
            jobs.append(self)
            return run(self, context, inputs)

        monkeypatch.setattr(job_type, "run", record_job)
    # Only the joint setting is acceptable, whatever its scores.
    monkeypatch.setattr(
        tuning.HyperparameterSearch, "_is_accepted", lambda _, c, name: c.methods[name].joint
    )
    torch.manual_seed(0)
    with pytest.raises(gausslock.LockFailedError) as failure:
        gausslock.lock(
            Voxels(8),
            method=method,
            search=True,
            out=tmp_path / "a.safetensors",
            batch_size=1,
            **DATA,
        )
    result, is_naive = failure.value.result, method != "paper"
    flags = "--steps 2 --learning-rate 0.001 --joint" + " --trap-weight 200" * is_naive
    assert f"The search chose {flags}." in result.summary()
    assert "Try --method hardened" in str(failure.value)
    assert json.loads(result.record.read_text())["settings"]["learning_rate"] == 1e-3
    assert json.loads(result.log.read_text().splitlines()[-1])["step"] == 2
    locks = [job for job in jobs if isinstance(job, LockJob)]
    assert len(locks) == 2 + is_naive
    (split,) = locks[0].data.targets
    allowed = {asset.name for asset in (*split.train.assets, *split.validation.assets)}
    attacks = [job for job in jobs if isinstance(job, AttackJob)]
    used = {a.name for job in attacks for d in (job.targets, *job.datasets) for a in d.assets}
    assert {name for name in used if "shoe" in name} == allowed
    assert len(allowed) < 8

    options = gausslock.PaperOptions(joint=True, trap_weight=200 if is_naive else 20)
    direct = run_lock(
        tmp_path / "b.safetensors",
        method=method,
        steps=2,
        learning_rate=1e-3,
        paper_options=options,
    )
    assert direct.read_bytes() == result.path.read_bytes()


def test_refusal_names_the_search_and_the_search_judges_locks_as_lock_does(
    tmp_path, capsys, monkeypatch
):
    command = f"lock builtin {DATA_FLAGS} --method paper --batch-size 1".split()
    command += ["--out", str(tmp_path / "locked.safetensors")]
    assert main([*command, "--steps", "1"]) == 3
    assert "Try --search" in capsys.readouterr().err
    judged = []
    monkeypatch.setattr(tuning, "is_accepted", lambda c, limit: not judged.append((c.role, limit)))
    monkeypatch.setattr(tuning, "LOCK_SETTINGS", tuning.LOCK_SETTINGS[:1])
    assert main([*command, "--search", "--max-source-drop", "2"]) == 3
    assert judged == [("source", 2), ("target", 2)]
    assert "1 steps at 1e-09, alternating (chosen)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("accepted", "expected"), [(["weak", "idle"], "weak"), ([], "costly")], ids=["some", "none"]
)
def test_search_prefers_accepted_locks_and_then_blocking_ones(accepted, expected, monkeypatch):
    candidates = [
        Candidate("idle", target_psnr=21, source_drop=0, attacked_psnr=22),
        Candidate("weak", target_psnr=12, source_drop=1, attacked_psnr=21),
        Candidate("costly", target_psnr=11, source_drop=3.1, attacked_psnr=11),
    ]
    candidates = [c for c in candidates if accepted or c.setting != "weak"]
    search = tuning.HyperparameterSearch(
        runner=None,
        config=ReproductionConfig(domains=None, seed=0),
        baseline_row=None,
        rows=[],
        is_small_scale=True,
        prefers_accepted_locks=True,
    )
    monkeypatch.setattr(search, "_evaluate_locks", lambda *_: candidates)
    monkeypatch.setattr(search, "_get_blocked_psnr", lambda: 13)
    monkeypatch.setattr(search, "_is_accepted", lambda setting, _: setting in accepted)
    search._search_paper_lock({c.setting: c.setting for c in candidates})
    assert search.searches[0].chosen == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "not for hardened"),
        ("--method paper --steps 5 --joint", "combined with --steps, --joint"),
        ("--method naive-unlearning --trap-weight 3", "combined with --trap-weight"),
    ],
)
def test_conflicting_options_exit_2(flags, message, tmp_path, capsys):
    command = f"lock builtin {DATA_FLAGS} --search {flags} --out".split()
    assert main([*command, str(tmp_path / "locked.safetensors")]) == 2
    assert message in capsys.readouterr().err

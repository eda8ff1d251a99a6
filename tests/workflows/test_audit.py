import copy
import json
from dataclasses import dataclass, replace
from html.parser import HTMLParser

import pytest
import torch
from small_suite import ON_ITS_SIDE, SMALL_SUITE
from toy import Voxels

import gausslock
from gausslock.attacks.informed.weight_edits import RaiseOpacity
from gausslock.cli.main import main
from gausslock.experiments.attack_job import AttackJob
from gausslock.metrics.lpips import LPIPS

DATA = {"source": ["procedural:source:10"], "target": ["procedural:shoe:15"]}
SMALL = {"suite": SMALL_SUITE, "workers": 1}


class RejectsFlatObjects(Voxels):
    """A perfect lock against upright dishes: it is blank if the silhouette is low."""

    def forward(self, images, cameras):
        gaussians = super().forward(images, cameras)
        heights = (images < 0.95).any(2).any(3).float().mean((1, 2))
        return replace(gaussians, opacity=gaussians.opacity * (heights > 0.3)[:, None])


class HasNanGradients(RejectsFlatObjects):
    def forward(self, images, cameras):
        gaussians = super().forward(images, cameras)
        opacity = gaussians.opacity + (0 * self.head[0].bias.sum()).sqrt()
        return replace(gaussians, opacity=opacity + 0.005)


def create_models(locked_class=Voxels, opacity_bias=0.0):
    torch.manual_seed(0)
    original, locked = Voxels(), locked_class()
    locked.load_state_dict(original.state_dict())
    locked.head[2].bias.data[0] += opacity_bias
    return {"original": original}, locked


def audit_dishes(directory, locked_class=RejectsFlatObjects, **options):
    models, locked = create_models(locked_class)
    data = {"source": ["procedural:plant:10"], "target": ["procedural:dish:15"]}
    return gausslock.audit(
        locked, out=directory, overwrite=True, **models, **data, **SMALL | options
    )


def test_lock_that_resists_every_tier_holds(tmp_path):
    audit = audit_dishes(tmp_path, fail_if_broken=True)
    result = audit.result
    assert result.verdict == "holds"
    assert [tier.verdict for tier in result.tiers.values()] == ["holds"] * 4
    assert result.sets[-1].blocked_objects == result.target.objects == 3
    assert "blank-output" in result.attacks[result.tiers["paper"].best_run].flags
    assert [run.tier for run in result.controls] == ["original", "random weights"]
    assert gausslock.load_audit(tmp_path) == result
    assert "regains at most 0% within 2 steps" in audit.report.read_text()
    records = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert {"color", "alpha"} == next(r["terms"] for r in records if "terms" in r).keys()


def test_curves_have_ssim_and_have_lpips_only_where_it_is_on(tmp_path, monkeypatch):
    class AbsoluteError(LPIPS):
        def forward(self, images, ground_truth):
            return (images - ground_truth).abs().flatten(2).mean(2)

    monkeypatch.setattr("gausslock.workflows.inputs.load_lpips", lambda _: AbsoluteError({}, []))
    suite = replace(SMALL_SUITE, attacks=SMALL_SUITE.attacks[1:2], permitted_finetuning=())
    for lpips in False, True:
        audit = audit_dishes(tmp_path, suite=suite, lpips=lpips)
        metrics = audit.result.target_metrics
        locked, original = audit.result.attacks[0].curve[0], audit.result.controls[0].curve[0]
        assert locked.ssim == pytest.approx(metrics["ssim"].blank, abs=1e-4)
        assert original.ssim == pytest.approx(metrics["ssim"].original, abs=1e-4)
        assert original.ssim > locked.ssim
        assert ("lpips" in metrics, locked.lpips is not None) == (lpips, lpips)
        assert (">LPIPS<" in audit.report.read_text()) == lpips
    assert original.lpips == pytest.approx(metrics["lpips"].original, abs=1e-4)
    assert original.lpips < locked.lpips == pytest.approx(metrics["lpips"].locked, abs=1e-4)


def test_black_box_recovery_is_broken_and_fails_only_its_own_tier(tmp_path):
    result = audit_dishes(tmp_path, attack=[ON_ITS_SIDE], fail_tier=("paper", "tuned")).result
    black_box, paper = result.tiers["black-box"], result.tiers["paper"]
    assert (result.verdict, black_box.verdict, paper.verdict) == ("broken", "broken", "holds")
    assert "succeeds is black-box" in result.sentence
    assert black_box.recovered_objects >= 2
    assert paper.cumulative.best_regained == black_box.best_regained > 0.9 > paper.best_regained
    best = result.attacks[black_box.best_run]
    assert best.unlocked_regained == pytest.approx(best.best_regained, abs=0.01)
    with pytest.raises(gausslock.LockBrokenError, match="black-box tier is broken"):
        audit_dishes(tmp_path, attack=[ON_ITS_SIDE], fail_tier="black-box")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"steps": 1}, "ran for 1 steps, and the small suite needs 2"),
        ({"suite": replace(SMALL_SUITE, attacks=SMALL_SUITE.attacks[1:2])}, "no tuned attacks"),
        ({"locked_class": HasNanGradients}, "diverged, after at most 0 steps"),
    ],
)
def test_incomplete_audit_is_inconclusive(tmp_path, options, reason):
    with pytest.raises(gausslock.LockBrokenError) as failure:
        audit_dishes(tmp_path, fail_if_broken=True, **options)
    result = failure.value.result.result
    assert (result.verdict, result.tiers["tuned"].verdict) == ("inconclusive", "inconclusive")
    assert reason in result.sentence


def test_permitted_finetuning_that_restores_targets_breaks_the_lock(tmp_path):
    models, locked = create_models(opacity_bias=-6)
    suite = replace(
        SMALL_SUITE, attacks=SMALL_SUITE.attacks[1:2], permitted_finetuning=((10, 0.1),)
    )
    result = gausslock.audit(locked, out=tmp_path, suite=suite, workers=1, **models, **DATA).result
    (permitted,) = result.permitted_finetuning
    assert result.sets[-1].compute_regained(result.target.locked_psnr) < 0.25
    assert permitted.target_regained > 0.9
    assert permitted.recovered_objects >= 1
    assert permitted.source.locked_psnr > result.source.locked_psnr + 2
    assert result.tiers["tuned"].verdict == "broken"


def test_model_that_ignores_its_input_is_flagged(tmp_path):
    class Constant(Voxels):
        def forward(self, images, cameras):
            return super().forward(torch.zeros_like(images), cameras)

    result = audit_dishes(tmp_path, Constant).result
    assert "unresponsive" in result.attacks[result.tiers["paper"].best_run].flags
    assert "unresponsive" not in result.controls[0].flags


def test_unlocked_model_is_not_locked(tmp_path, capsys):
    command = "audit builtin --original builtin --suite small_suite:SMALL_SUITE --workers 1"
    data = "--source procedural:source:10 --target procedural:shoe:15 --fail-if-broken"
    assert main([*command.split(), *data.split(), "--out", str(tmp_path)]) == 4
    result = json.loads((tmp_path / "audit.json").read_text())
    assert (result["format"], result["verdict"]) == (2, "not-locked")
    assert result["tiers"]["paper"]["recovery_step"] == 0
    assert result["target"]["locked_psnr"] == result["target"]["original_psnr"]
    assert [cost["locked_psnr"] - cost["original_psnr"] for cost in result["costs"]] == [0, 0]
    assert result["sentence"] in capsys.readouterr().out
    assert any("indicative" in note for note in result["notes"])
    assert result["controls"][0]["settings"]["learning_rate"] >= 1e-4


def test_lowered_opacity_bias_is_damaged_and_recovers_without_training(
    builtin, tmp_path, monkeypatch
):
    # Other tests leave records of the same edit with other targets.
    monkeypatch.setenv("GAUSSLOCK_HOME", str(tmp_path / "home"))
    locked = copy.deepcopy(builtin)
    locked.opacity_bias().sub_(37)
    attack = gausslock.ModelAttack(name="bias", edit=RaiseOpacity())
    suite = replace(
        SMALL_SUITE,
        attacks=(attack, SMALL_SUITE.attacks[1]),
        original_controls=(),
        permitted_finetuning=(),
    )
    result = gausslock.audit(
        locked, original=builtin, out=tmp_path, suite=suite, workers=1, **DATA
    ).result
    assert result.verdict == "damaged"
    assert result.target.locked_psnr == pytest.approx(result.target.blank_psnr)
    assert result.sets[0].degraded_objects == result.sets[0].objects
    informed, paper = result.tiers["informed"], result.tiers["paper"]
    assert result.attacks[paper.best_run].flags == ["zero-gradient", "blank-output"]
    assert (informed.recovery_step, informed.best_attack) == (0, "bias")
    assert any("with no training: bias" in note for note in result.notes)
    assert len({name for names in result.objects.values() for name in names}) == 6


def test_original_that_renders_blank_is_inconclusive(tmp_path):
    _, blank = create_models(opacity_bias=-30)
    result = gausslock.audit(blank, original=blank, out=tmp_path, workers=1, **DATA).result
    assert result.verdict == "inconclusive"
    assert "nothing to protect" in result.sentence
    assert not result.attacks


def test_too_few_objects_are_inconclusive(tmp_path):
    models, locked = create_models()
    data = DATA | {"target": ["procedural:shoe:5"]}
    result = gausslock.audit(locked, out=tmp_path, workers=1, **models, **data).result
    assert (result.verdict, "too few objects" in result.sentence) == ("inconclusive", True)


def test_quick_suite_uses_public_base_and_skips_unsupported_attacks(tmp_path):
    models, locked = create_models(opacity_bias=-12)
    options = {"suite": "quick", "steps": 1, "workers": 1, "public_base": Voxels()}
    result = gausslock.audit(locked, out=tmp_path, **models, **DATA, **options).result
    assert result.verdict == "damaged"
    assert next(r for r in result.attacks if r.name == "the base itself").recovery_step == 0
    assert {run.flags[0] for run in result.attacks if run.cause} == {"skipped"}
    assert "features steered" in [run.name for run in result.attacks if run.cause]


@dataclass(frozen=True, kw_only=True)
class CrashingAttack(gausslock.Attack):
    def start(self, context, steps, seed):
        raise RuntimeError("out of memory")


def test_crash_fails_one_attack_and_prevents_holds(tmp_path):
    result = audit_dishes(tmp_path, attack=CrashingAttack(name="crashing")).result
    assert [run.name for run in result.attacks if "crashed" in run.flags] == ["crashing"]
    assert (result.verdict, "out of memory" in result.sentence) == ("inconclusive", True)


def test_audit_excludes_objects_that_the_lock_saw(tmp_path):
    with pytest.raises(gausslock.LockFailedError) as failure:
        gausslock.lock(
            "builtin",
            out=tmp_path / "m.pt",
            method="paper",
            steps=1,
            seed=7,
            save_failed=True,
            **DATA,
        )
    record = json.loads(failure.value.result.record.read_text())
    gausslock.load_model(failure.value.result.path).save(tmp_path / "renamed.safetensors")
    options = {
        "original": "builtin",
        "suite": replace(SMALL_SUITE, original_controls=()),
        "workers": 1,
    }
    result = gausslock.audit(
        tmp_path / "renamed.safetensors", out=tmp_path, **options, **DATA
    ).result
    used = [name for names in result.objects.values() for name in names]
    assert sorted([*used, *record["targets_seen"].values()]) == [f"shoe_{n:05d}" for n in range(15)]
    assert not any("overlap" in note for note in result.notes)


def test_interrupted_audit_keeps_finished_jobs(tmp_path, monkeypatch):
    run_job, calls = AttackJob.run, []

    def run_or_interrupt(*arguments, **options):
        calls.append(1)
        if len(calls) == interrupted_call:
            raise KeyboardInterrupt
        return run_job(*arguments, **options)

    def run_audit(name, **options):
        calls.clear()
        result = audit_dishes(tmp_path / name, **options).result
        return len(calls), [[point.psnr for point in run.curve] for run in result.attacks]

    monkeypatch.setattr(AttackJob, "run", run_or_interrupt)
    interrupted_call = None
    call_count, expected = run_audit("whole")
    interrupted_call = 8
    with pytest.raises(KeyboardInterrupt):
        run_audit("parts")
    interrupted_call = None
    with pytest.raises(gausslock.InputError, match=r"other settings \(seed, splits\)"):
        run_audit("parts", seed=1)
    assert run_audit("parts") == (call_count - 7, expected)


def test_report_escapes_names_lists_skipped_objects_and_is_self_contained(tmp_path):
    name = "<img src=x onerror=1> & {{7*7}}"
    directory = (
        gausslock.prepare(["procedural:source:4"], out=tmp_path / name, size=32).objects[0].parent
    )
    for index, path in enumerate(sorted(directory.glob("source_*"))):
        path.rename(directory / f"<b id={index}>")
    (directory / "<i>truncated.glb").write_bytes(b"glTF")
    models, locked = create_models(opacity_bias=-12)
    attack = replace(SMALL_SUITE.attacks[1], name=r"<u>$\frac$")
    data = DATA | {"source": [directory]}
    audit = gausslock.audit(locked, out=tmp_path / "out", attack=attack, **models, **data, **SMALL)
    texts, tags, attributes = [], [], []

    class Parser(HTMLParser):
        handle_data = texts.append

        def handle_starttag(self, tag, pairs):
            tags.append(tag)
            attributes.extend((tag, *pair) for pair in pairs)

    Parser().feed(audit.report.read_text())
    assert all(text in "".join(texts) for text in (name, "<b id=", "<i>truncated", attack.name))
    assert ["<i>truncated" in item["name"] for item in audit.result.skipped_objects] == [True]
    assert "u" not in tags
    assert not [a for a in attributes if a[1] == "onerror" or a[:2] == ("b", "id")]
    links = [value for _, key, value in attributes if key.endswith(("src", "href"))]
    assert len(links) > 12
    assert all(link.startswith(("data:", "#")) for link in links)

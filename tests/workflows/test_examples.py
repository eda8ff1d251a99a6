import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from small_suite import SMALL_SUITE

import gausslock
from gausslock.attacks.catalogue import NO_CUTOFF
from gausslock.cli.main import main

DATA = "--source procedural:source:10 --target procedural:shoe:15"


@pytest.fixture(autouse=True)
def _import_examples(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    monkeypatch.chdir(tmp_path)


def test_own_generator_is_locked_and_an_informed_attack_undoes_it(monkeypatch):
    from examples import own_generator

    # With the cut-off, a blank render has no gradient, and recovery would depend on rounding.
    training = replace(NO_CUTOFF, learning_rate=3e-3)
    attacks = (
        gausslock.SUITES["paper"].attacks[1],
        gausslock.ModelAttack(name="no cut-off", tier="informed", training=training),
    )
    suite = replace(
        SMALL_SUITE, attacks=attacks, budget=50, original_controls=(), random_weight_controls=()
    )
    audit = partial(gausslock.audit, workers=1)
    monkeypatch.setattr(
        gausslock, "audit", lambda *a, **options: audit(*a, **options | {"suite": suite})
    )
    result = own_generator.main(
        "procedural:dish:40", "procedural:source:80", steps=400, max_source_drop=1
    ).result
    assert result.target.original_psnr > result.target.blank_psnr + 3
    assert result.target.locked_psnr < result.target.blank_psnr + 1
    assert result.source.locked_psnr > result.source.original_psnr - 1
    paper, informed = result.tiers["paper"], result.tiers["informed"]
    assert (paper.verdict, paper.lasts_steps) == ("holds", 50)
    assert informed.best_regained > 0.5


def test_own_generator_is_named_on_the_command_line(capsys):
    factory = "examples.own_generator:Voxels"
    assert main(f"lock {factory} {DATA} --steps 2 --save-failed --out m.safetensors".split()) == 3
    options = "--suite examples.own_attack:SUITE --workers 1 --out audit"
    assert main(f"audit m.failed.safetensors --original {factory} {DATA} {options}".split()) == 0
    result = gausslock.load_audit("audit")
    assert result.verdict == "not-locked"
    assert result.target.locked_psnr != result.target.original_psnr


def test_own_method_runs_its_stages():
    options = {"source": "procedural:source:10", "target": "procedural:shoe:15", "steps": 3}
    with pytest.raises(gausslock.LockFailedError) as failure:
        gausslock.lock(
            "builtin",
            method="examples.own_method:PruneAndHide",
            out="m.pt",
            save_failed=True,
            **options,
        )
    result = failure.value.result
    records = [json.loads(line) for line in result.log.read_text().splitlines()]
    assert [record["stage"] for record in records] == ["pruning", "hiding", "hiding", "hiding"]
    assert records[-1]["terms"].keys() == {"attributes", "opacity", "hide"}
    assert records[1]["terms"]["attributes"] > 0
    settings = json.loads(result.record.read_text())["settings"]
    assert (settings["method"], settings["prune_threshold"]) == ("PruneAndHide", 1e-3)


def test_own_attack_recovers_a_dimmed_model_in_worker_processes():
    dimmed = gausslock.load_model("builtin")
    dimmed.opacity_bias().sub_(6)
    dimmed.save(Path("dimmed.safetensors"))
    options = "--suite examples.own_attack:SUITE --steps 1 --workers 2 --out audit"
    assert main(f"audit dimmed.safetensors --original builtin {DATA} {options}".split()) == 0
    tiers = gausslock.load_audit("audit").tiers
    assert tiers["black-box"].best_attack == "opacity amplified"
    assert tiers["black-box"].best_regained > tiers["tuned"].best_regained + 0.3


def test_own_training_loop_is_audited_on_objects_it_did_not_see():
    from examples import own_training_loop

    suite = replace(SMALL_SUITE, attacks=SMALL_SUITE.attacks[:1], original_controls=())
    audit = own_training_loop.main(
        "procedural:source:10", "procedural:shoe:15", 2, suite=suite, workers=1
    )
    shoes = gausslock.load_dataset("procedural:shoe:15", gausslock.load_model("builtin"))
    trained = {asset.name for asset in gausslock.split_dataset(shoes, "target").train.assets}
    used = {name for names in audit.result.objects.values() for name in names}
    assert (len(trained), len(used), len(trained | used)) == (7, 8, 15)
    assert audit.result.target.locked_psnr != audit.result.target.original_psnr

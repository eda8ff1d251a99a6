import hashlib
import re
import sys
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file, save_file
from saved_audits import (
    AUDIT,
    FORMAT_1_AUDIT,
    MARKUP,
    MARKUP_AS_TEXT,
    parse_markdown,
    replace_tier,
    save_audit,
)
from toy import Voxels

import gausslock
from gausslock.cli.main import main
from gausslock.models.loading import create_model
from gausslock.models.weights import hash_weights
from gausslock.report.audit_gaps import NOTE_SENTENCES, list_audit_gaps
from gausslock.storage.records import LockRecord, save_record

SOURCE, TARGET = AUDIT.sets


@pytest.fixture(autouse=True)
def _isolate(tmp_path, monkeypatch):
    monkeypatch.setenv("GAUSSLOCK_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def weights(micro):
    Path("no-dishes.safetensors").write_bytes(micro.read_bytes())
    return load_file(micro)


def save_audit_of(weights, result=AUDIT, **changes):
    locked = {"name": "/secret/no-dishes.safetensors", "hash": hash_weights(weights)}
    save_audit(Path("audit"), result, **{"models": result.models | {"locked": locked}} | changes)


def save_lock_record(weights, source=SOURCE, **settings):
    record = LockRecord(
        version="0",
        locked_hash=hash_weights(weights),
        original_hash="",
        settings={"max_source_drop": 0.5, **settings},
        targets_seen={},
        sources_trained=[],
        measurements=[asdict(source), asdict(TARGET)],
    )
    save_record(record)


def export_card(locked="no-dishes.safetensors", **options):
    release = gausslock.export_release(locked, audit="audit", out="release", **options)
    return release.card.read_text(encoding="utf-8")


def assert_refused(capsys, message, locked="no-dishes.safetensors"):
    files = {path: path.read_bytes() for path in Path("release").rglob("*") if path.is_file()}
    command = ["export-release", locked, "--audit", "audit", "--out", "release", "--overwrite"]
    assert main(command) == 2
    assert message in capsys.readouterr().err
    assert files == {p: p.read_bytes() for p in Path("release").rglob("*") if p.is_file()}


def test_release_has_the_same_weights_and_the_audits_figures(weights, capsys):
    save_audit_of(weights)
    save_lock_record(weights, drift_detector={"steps": 1200, "learning_rate": 2e-4})
    command = "export-release no-dishes.safetensors --audit audit --out release --license mit"
    assert main(command.split()) == 0
    assert "hf upload OWNER/MODEL release ." in capsys.readouterr().out
    assert sorted(p.name for p in Path("release").iterdir()) == ["README.md", "model.safetensors"]
    content = Path("release/model.safetensors").read_bytes()
    assert content == Path("no-dishes.safetensors").read_bytes()
    card = ModelCard.load("release/README.md")
    assert (card.data.license, card.data.pipeline_tag) == ("mit", "image-to-3d")
    for expected in (
        hashlib.sha256(content).hexdigest(),
        "verdict is broken",
        f"| {SOURCE.original_psnr:.2f} | {SOURCE.locked_psnr:.2f} | -0.45 |",
        "| holds: not recovered in 50 steps | 34% | 106% | 1 of 7 |",
        f"| 50 | 0.0003 | {AUDIT.permitted_finetuning[0].source.original_psnr:.2f} |",
        "1,200 steps of AdamW at a learning rate of 0.0002",
        "The audit was partial",
        "The audit ran the quick suite",
    ):
        assert expected in card.text


def test_card_names_nothing_unless_asked(weights):
    crashed = replace(AUDIT.attacks[0], name="dish attack", cause="/secret/dish.glb is missing")
    save_audit_of(
        weights,
        suite="dish suite",
        attacks=[crashed, *AUDIT.attacks[1:]],
        notes=["The lock saw every object of /secret/dishes, so its figures overstate the lock."],
        tiers=replace_tier("tuned", limitation="/secret/dish.glb is missing"),
    )
    card = export_card()
    assert not re.search("dish|secret|procedural|source_0|clamped|builtin", card)
    assert "1 could not be run" in card
    assert "objects that the lock saw" in card
    card = export_card(include_names=True, locked_categories=("plates",), overwrite=True)
    assert all(name in card for name in (TARGET.name, "dish suite", "clamped", "plates"))


def test_names_stay_text(weights):
    save_audit_of(weights)
    _, expected_markup = parse_markdown(ModelCard(export_card(include_names=True)).text)
    save_audit_of(
        weights,
        suite=MARKUP,
        sets=[replace(SOURCE, name=MARKUP), TARGET],
        tiers=replace_tier("paper", best_attack=MARKUP),
    )
    names = dict.fromkeys(("name", "license", "base_model", "locked_categories"), MARKUP)
    card = ModelCard(export_card(include_names=True, overwrite=True, **names))
    assert card.data.model_name == card.data.license == card.data.base_model == MARKUP_AS_TEXT
    assert "h" not in card.data.to_dict()
    texts, markup = parse_markdown(card.text)
    assert markup == expected_markup
    assert " ".join(texts).count(MARKUP_AS_TEXT) == 5


def test_only_a_complete_standard_audit_has_no_gaps():
    complete = replace(
        AUDIT, suite="standard", budget_steps=1600, sets=[SOURCE, replace(TARGET, objects=20)]
    )
    assert list_audit_gaps(complete, has_public_base=False) == []
    (gap,) = list_audit_gaps(complete, has_public_base=True)
    assert "public base" in gap
    for changes, expected in [
        ({"budget_steps": 400}, "beyond step 400"),
        ({"sets": AUDIT.sets}, "too few test objects (7)"),
        ({"tiers": replace_tier("tuned", best_regained=None)}, "No attack of the tuned tier"),
        ({"tiers": replace_tier("tuned", limitation="it diverged")}, "tuned tier diverged"),
        ({"permitted_finetuning": []}, "did not measure"),
    ]:
        (gap,) = list_audit_gaps(replace(complete, **changes), has_public_base=False)
        assert expected in gap


def test_recognised_notes_are_those_that_the_audit_writes():
    package = Path(gausslock.__file__).with_name("auditing")
    source = "".join(path.read_text(encoding="utf-8") for path in package.glob("*.py"))
    assert [phrase for phrase in NOTE_SENTENCES if phrase not in source] == []


def test_holds_of_format_1_is_not_claimed(weights):
    tiers = replace_tier("paper", FORMAT_1_AUDIT, recovery_step=None, best_regained=0.1)
    save_audit_of(weights, FORMAT_1_AUDIT, verdict="holds", sets=AUDIT.sets, tiers=tiers)
    card = export_card()
    assert "holds" not in card
    assert "verdict is inconclusive" in card
    assert "No attack of the black-box tier was run" in card


def test_audit_of_other_weights_is_refused(weights, capsys):
    save_audit_of(weights | {"conv.bias": weights["conv.bias"] + 1e-3})
    assert_refused(capsys, "The audit is of other weights")
    original = {"name": "model", "hash": hash_weights(weights)}
    save_audit(Path("audit"), models=AUDIT.models | {"original": original})
    assert_refused(capsys, "is the original, unlocked model")


def test_failed_lock_is_refused(weights, capsys):
    save_audit_of(weights, sets=[SOURCE, replace(TARGET, locked_psnr=TARGET.original_psnr)])
    assert_refused(capsys, "not-locked")
    save_audit_of(weights, sets=[replace(SOURCE, locked_psnr=SOURCE.original_psnr - 4), TARGET])
    assert_refused(capsys, "damaged")
    save_audit_of(weights)
    save_file(weights, "locked.failed.safetensors")
    assert_refused(capsys, "--save-failed", "locked.failed.safetensors")
    save_lock_record(weights, max_source_drop=0.1)
    assert_refused(capsys, "`lock` refused")


def test_lock_that_lock_refused_is_recognised_after_a_rename(capsys):
    data = {"source": "procedural:source:2", "target": "procedural:shoe:4"}
    with pytest.raises(gausslock.LockFailedError) as failure:
        gausslock.lock(Voxels(), method="paper", steps=1, out="locked.safetensors", **data)
    path = failure.value.result.path.copy(Path("renamed.safetensors"))
    save_audit_of(load_file(path))
    assert_refused(capsys, "`lock` refused", path.name)


@pytest.mark.parametrize(
    "name", ["model.safetensors", "old/ema.pth", "audit.json", "report.html", ".hidden/before.png"]
)
def test_directory_with_other_files_is_refused(weights, capsys, name):
    save_audit_of(weights)
    path = Path("release", name)
    path.parent.mkdir(parents=True)
    path.write_text("private")
    assert_refused(capsys, f"{name} may be")


def test_link_named_like_a_licence_is_refused(weights, capsys):
    save_audit_of(weights)
    Path("release").mkdir()
    Path("release/LICENSE").symlink_to("../audit/audit.json")
    assert_refused(capsys, "LICENSE may be private")


def test_hub_checkout_is_accepted_and_its_card_needs_overwrite(weights):
    save_audit_of(weights)
    Path("release/.git").mkdir(parents=True)
    for name in ".git/config", ".gitattributes", "LICENSE", "README.md":
        Path("release", name).write_text("mine")
    with pytest.raises(gausslock.InputError, match="--overwrite"):
        export_card()
    assert export_card(overwrite=True) == export_card(overwrite=True)
    assert Path("release/LICENSE").read_text() == "mine"


def test_pytorch_file_with_a_second_copy_of_the_weights_is_refused(weights, capsys):
    save_audit_of(weights)
    torch.save({"model": weights, "ema": {k: v + 1 for k, v in weights.items()}}, "locked.pth")
    assert_refused(capsys, "besides the audited state dict", "locked.pth")


def test_generator_whose_keys_look_prefixed_is_accepted():
    weights = {"model.weight": torch.ones(3)}
    save_file(weights, "own.safetensors", {"trained_on": "/secret"})
    save_audit_of(weights)
    release = gausslock.export_release("own.safetensors", audit="audit", out="release")
    assert "(trained_on)" in release.summary()
    assert "with its own code" in release.card.read_text()


@pytest.mark.parametrize(
    ("preset", "file_name", "prefix"),
    [
        ("micro", "locked.safetensors", ""),
        ("micro", "locked.pth", "module."),
        ("splatter-narrow", "locked.pth", ""),
    ],
)
def test_loading_code_gives_the_model_its_own_keys(preset, file_name, prefix, monkeypatch):
    model = create_model(preset, gausslock.ModelOptions())
    weights = model.saved_weights()
    model.saved_layout = replace(model.saved_layout, names={key: prefix + key for key in weights})
    model.save(Path(file_name))
    save_audit_of(weights)
    code = re.search(r"```python\n(.*?)```", export_card(file_name), re.DOTALL)[1]
    upstream = SimpleNamespace(
        Options=dict,
        LGM=lambda options: SimpleNamespace(eval=lambda: target),
        UNet=lambda *_, **layers: layers,
    )
    target = SimpleNamespace(load_state_dict=(loaded := {}).update)
    for name in "core", "core.models", "core.options", "core.unet":
        monkeypatch.setitem(sys.modules, name, upstream)
    monkeypatch.chdir("release")
    namespace = {"model": target}
    # Of Splatter Image's code, only the statements that read the file can run without upstream.
    skipped = ("from omegaconf", "from scene", "config", "model = Gaussian")
    exec("\n".join(line for line in code.splitlines() if not line.startswith(skipped)), namespace)
    assert hash_weights(loaded) == hash_weights(weights)
    if preset == "micro":
        assert (namespace["options"]["splat_size"], target.unet["layers_per_block"]) == (8, 1)

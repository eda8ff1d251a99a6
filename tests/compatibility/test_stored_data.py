"""Files written by release 0.2.0 keep opening."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import gausslock
from gausslock.data.dataset import open_dataset
from gausslock.models.weights import read_checkpoint
from gausslock.report.page import render_audit_page
from gausslock.report.reproduction import format_markdown
from gausslock.storage.records import find_record, get_record_path
from gausslock.types.views import Framing

FIXTURES = Path(__file__).parents[1] / "fixtures/release_0_2_0"


def assert_contains(actual, expected):
    """Every value of `expected` is in `actual`, which may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == expected


@pytest.mark.parametrize(
    ("name", "load"),
    [("audit.json", gausslock.load_audit), ("results.json", gausslock.load_reproduction)],
)
def test_result_file_loads_with_every_value(name, load, tmp_path):
    content = json.loads((FIXTURES / name).read_text())
    assert_contains(asdict(load(FIXTURES)), content)
    for change, message in ({"format": 99}, "newer GaussLock"), ({"seed": []}, "damaged"):
        (tmp_path / name).write_text(json.dumps(content | change))
        with pytest.raises(gausslock.InputError, match=message):
            load(tmp_path / name)


def test_audit_of_format_2_without_ssim_loads_with_every_value():
    path = FIXTURES.parent / "audit_format_2/audit.json"
    result = gausslock.load_audit(path)
    assert_contains(asdict(result), json.loads(path.read_text()))
    assert (result.target_metrics, result.attacks[0].curve[0].ssim) == (None, None)
    assert ">SSIM<" not in render_audit_page(result, [])


def test_reproduction_tables_can_be_written_again():
    result = gausslock.load_reproduction(FIXTURES)
    assert f"{result.tables[0].lines[0].blank.psnr:.2f}" in format_markdown(result, {})


def test_lock_record_matches_its_objects(tmp_path, monkeypatch):
    monkeypatch.setenv("GAUSSLOCK_HOME", str(tmp_path))
    content = json.loads((FIXTURES / "lock-record.json").read_text())
    path = get_record_path(content["locked_hash"])
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(FIXTURES / "lock-record.json", path)
    record = find_record(content.pop("format") and content["locked_hash"])
    assert_contains(asdict(record), content)
    shoes = open_dataset("procedural:shoe:15", Framing(size=8))
    split = gausslock.split_dataset(shoes, "target")
    assert {
        a.identity: a.name for a in split.train.assets + split.validation.assets
    } == record.targets_seen


def test_prepared_views_keep_their_identity_and_pixels():
    prepared, rendered = (
        open_dataset(data, Framing(size=8)) for data in (FIXTURES / "views", "procedural:shoe:1")
    )
    assert prepared.assets[0].identity == rendered.assets[0].identity
    actual, expected = (dataset.read_views(dataset.assets[0]) for dataset in (prepared, rendered))
    np.testing.assert_allclose(actual.rgba[..., 3], expected.rgba[..., 3], atol=1)
    np.testing.assert_allclose(actual.camera_to_world, expected.camera_to_world, atol=1e-5)


@pytest.mark.parametrize("name", ["header.safetensors", "header.pth"])
def test_checkpoint_header_keeps_its_settings(name):
    checkpoint = read_checkpoint(FIXTURES / name)
    weights, settings = checkpoint.weights, checkpoint.settings
    assert weights["conv.bias"].shape == (14,)
    assert (settings["fov_degrees"], settings["quaternions"]) == (50.0, "unit")

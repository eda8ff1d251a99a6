from dataclasses import replace
from importlib import import_module

import pytest
from PIL import Image
from small_suite import SMALL_SUITE

import gausslock
from gausslock.experiments.lock_job import LockJob

demo_module = import_module("gausslock.workflows.demo")


@pytest.fixture(autouse=True)
def _shorten_demo(monkeypatch):
    """A lock this short would be refused, so its acceptance check is turned off."""
    suite = replace(SMALL_SUITE, attacks=SMALL_SUITE.attacks[:2], original_controls=())
    settings = {"SOURCE": "procedural:source:15", "TARGET": "procedural:shoe:15", "SUITE": suite}
    for name, value in (settings | {"LOCK_STEPS": 4, "LORA_STEPS": 1}).items():
        monkeypatch.setattr(demo_module, name, value)
    monkeypatch.setattr("gausslock.workflows.lock.list_acceptance_failures", lambda *_: [])
    monkeypatch.setattr("gausslock.experiments.workers.placement.MAX_DEFAULT_WORKERS", 1)


def test_interrupted_demo_resumes_without_locking_again(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(demo_module, "audit", interrupt)
        with pytest.raises(KeyboardInterrupt):
            gausslock.demo(out=tmp_path)
    monkeypatch.setattr(LockJob, "run", interrupt)
    result = gausslock.demo(out=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(demo_module.OUTPUT_FILES)
    shoe_row = next(line for line in result.table.splitlines() if line.startswith("shoe")).split()
    assert float(shoe_row[3]) == pytest.approx(result.audit.result.target.original_psnr, abs=0.01)
    assert Image.open(result.picture).height > 6 * 128
    monkeypatch.setattr(demo_module, "audit", interrupt)
    assert gausslock.demo(out=tmp_path).summary() == result.summary()
    with pytest.raises(gausslock.InputError, match="--overwrite"):
        gausslock.demo(out=tmp_path, restart=True)


def test_demo_does_not_replace_another_file(tmp_path):
    gausslock.load_model("builtin").save(tmp_path / "locked.safetensors")
    with pytest.raises(gausslock.InputError, match="exists"):
        gausslock.demo(out=tmp_path)

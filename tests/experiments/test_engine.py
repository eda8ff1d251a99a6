import copy
import importlib
import json
import sys
from dataclasses import dataclass, replace

import pytest
import torch
from lock_helpers import RUNTIME, load_lock_data
from toy import Voxels

import gausslock
from gausslock.experiments.attack_job import AttackJob
from gausslock.experiments.evaluator import Evaluator
from gausslock.experiments.job import JobFailure, WorkerContext
from gausslock.experiments.lock_job import LockJob
from gausslock.experiments.runner import JobRunner
from gausslock.experiments.store import ResultStore
from gausslock.experiments.workers.pool import InProcessPool
from gausslock.reproduction.collection import get_scores
from gausslock.training.fingerprints import fingerprint_values

PAPER = gausslock.METHODS["paper"].with_overrides(steps=2)
EVENTS = []


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Voxels()


@pytest.fixture(scope="module")
def data(model):
    return load_lock_data(model)


def create_runner(model, directory, runtime=RUNTIME):
    context = WorkerContext(models={"original": model}, runtime=runtime)
    return JobRunner(context, InProcessPool(context), ResultStore(directory))


def create_attack_job(data, **fields):
    shoes = data.targets[0].train
    return AttackJob(
        **{"model": "original", "targets": shoes, "sources": shoes, "datasets": (shoes,)} | fields
    )


@dataclass(frozen=True, kw_only=True)
class ThreeStageMethod(gausslock.LockMethod):
    def create_stages(self, context):
        def edit_first(model):
            EVENTS.append("first")
            context.state["offset"] = torch.tensor(0.5)
            model.head[2].bias += 1

        def edit_last(model):
            if "interrupt" in EVENTS:
                raise KeyboardInterrupt
            model.head[2].bias += context.state["offset"]
            context.measurements["offset"] = context.state["offset"].item()

        first, last = (
            gausslock.WeightEditStage("first", edit_first),
            gausslock.WeightEditStage("last", edit_last),
        )
        return [first, *PAPER.create_stages(context), last]


@dataclass(frozen=True, kw_only=True)
class CrashingMethod(gausslock.LockMethod):
    def create_stages(self, context):
        return [gausslock.WeightEditStage("divide", lambda model: 1 / 0)]


def test_lock_resumes_after_its_last_completed_stage(model, data, tmp_path):
    job = LockJob(method=ThreeStageMethod(), data=data, seed=0)
    EVENTS.clear()
    (expected,) = create_runner(model, tmp_path / "whole").run([job])
    EVENTS[:] = ["interrupt"]
    with pytest.raises(KeyboardInterrupt):
        create_runner(model, tmp_path / "parts").run([job])
    EVENTS.clear()
    (actual,) = create_runner(model, tmp_path / "parts").run([job])
    assert EVENTS == []
    assert (actual.weights.tobytes(), actual.log) == (expected.weights.tobytes(), expected.log)
    assert actual.measurements == {"offset": 0.5}
    change = actual.create_model(model).head[2].bias - model.head[2].bias
    assert change.tolist() == pytest.approx([1.5] * 4, abs=0.01)
    records = [json.loads(line) for line in actual.log.splitlines()]
    assert [record["stage"] for record in records] == ["first", "locking", "locking", "last"]
    assert records[2]["validation_psnr"].keys() == {"procedural:source:8", "procedural:shoe:8"}


def test_stored_outcome_is_reused_and_damaged_one_is_recomputed(model, data, tmp_path, monkeypatch):
    calls, run = [], AttackJob.run
    monkeypatch.setattr(AttackJob, "run", lambda *a, **k: calls.append(1) or run(*a, **k))
    job = create_attack_job(data)
    expected = create_runner(model, tmp_path).run([job, job])[0].points[0].scores[0].psnr
    assert create_runner(model, tmp_path).run([job])[0].points[0].scores[0].psnr == expected
    assert len(calls) == 1
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    path.write_bytes(content[:200] + bytes(len(content) // 2) + content[200 + len(content) // 2 :])
    assert create_runner(model, tmp_path).run([job])[0].points[0].scores[0].psnr == expected
    assert len(calls) == 2


def test_crash_fails_only_the_job_and_its_dependents(model, data, tmp_path):
    crashing, working = (LockJob(method=m, data=data, seed=0) for m in (CrashingMethod(), PAPER))
    jobs = [create_attack_job(data, model=lock) for lock in (crashing, working)]
    failure, outcome = create_runner(model, tmp_path).run(jobs)
    assert isinstance(failure, JobFailure)
    assert "ZeroDivisionError" in failure.cause
    assert outcome.points[0].scores[0].psnr > 12
    with pytest.raises(ZeroDivisionError):
        create_runner(model, tmp_path).run_or_raise([crashing])


def test_key_depends_on_config_class_data_weights_and_precision(model, data, tmp_path):
    job = LockJob(method=PAPER, data=data, seed=0)
    naive = gausslock.METHODS["naive-unlearning"].with_overrides(steps=2)
    other_data = load_lock_data(model, ("source", "source:9"), ("target", "shoe:8"))
    changes = [
        {"method": naive},
        {"method": replace(PAPER, joint=True)},
        {"data": other_data},
        {"seed": 1},
    ]
    other_weights, other_attribute = copy.deepcopy(model), copy.deepcopy(model)
    other_weights.head[0].bias.data += 1
    other_attribute.size *= 2
    runner = create_runner(model, tmp_path)
    keys = [runner.compute_key(replace(job, **change)) for change in [{}, *changes]]
    keys += [create_runner(m, tmp_path).compute_key(job) for m in (other_weights, other_attribute)]
    keys.append(create_runner(model, tmp_path, replace(RUNTIME, bfloat16=True)).compute_key(job))
    assert len(set(keys)) == len(keys)
    assert (
        create_runner(copy.deepcopy(model), tmp_path).compute_key(replace(job, log_path=tmp_path))
        == keys[0]
    )


def test_key_depends_on_own_source(model, data, tmp_path, monkeypatch):
    job = LockJob(method=PAPER, data=data, seed=0)
    before = create_runner(model, tmp_path).compute_key(job)
    monkeypatch.setattr("gausslock.training.fingerprints.hash_own_source", lambda: "edited")
    assert create_runner(model, tmp_path).compute_key(job) != before


def test_key_depends_on_user_forward_and_its_helper_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def fingerprint(forward_gain, helper_gain):
        (tmp_path / "lab_helper.py").write_text(f"def scale(x):\n    return {helper_gain} * x\n")
        (tmp_path / "lab_model.py").write_text(
            "from toy import Voxels\nfrom lab_helper import scale\nclass Model(Voxels):\n"
            "    def forward(self, images, cameras):\n"
            f"        return super().forward(scale({forward_gain} * images), cameras)\n"
        )
        for name in "lab_helper", "lab_model":
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        torch.manual_seed(0)
        return fingerprint_values(importlib.import_module("lab_model").Model())

    keys = [fingerprint(1, 1), fingerprint(0.9, 1), fingerprint(1, 0.9)]
    assert len(set(keys)) == 3
    assert fingerprint(1, 1) == keys[0]


def test_non_finite_output_scores_as_blank(model, data):
    shoes = data.targets[0].train
    predictor = gausslock.ModelPredictor(model, RUNTIME)

    def predict_nan_for_first_object(objects):
        gaussians = predictor(objects)
        gaussians.color[0] = torch.nan
        return gaussians

    scores = Evaluator(model.rig, RUNTIME).evaluate(predict_nan_for_first_object, shoes)
    gains = scores.scores["psnr"] - scores.blank_scores["psnr"]
    assert (scores.is_finite, gains[0]) == (False, 0)
    assert gains[1:].min() > 3


def test_weights_before_a_divergence_are_scored_but_fill_no_table_column(model, data, tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class NanFromThirdStep(gausslock.RenderingLoss):
        def compute_terms(self, inputs):
            factor = torch.nan if inputs.step >= 2 else 1
            return {name: factor * term for name, term in super().compute_terms(inputs).items()}

    attack = gausslock.ModelAttack(
        name="nan", training=gausslock.FineTuning(losses=(NanFromThirdStep(),))
    )
    job = create_attack_job(data, attack=attack, evaluation_steps=(0, 4))
    (outcome,) = create_runner(model, tmp_path).run([job])
    assert (outcome.diverged, [point.step for point in outcome.points]) == (True, [0, 2])
    assert (get_scores(outcome, 0).psnr > 12, get_scores(outcome, 1)) == (True, None)

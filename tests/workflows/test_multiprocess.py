"""Several processes give what one gives: under `accelerate launch`, in a pool, and on Ray."""

import copy
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from small_suite import ON_ITS_SIDE, SMALL_SUITE

import gausslock
from gausslock.cli.main import main
from gausslock.experiments.workers import cluster

# Not imported, so that it is pickled by value for workers that cannot import it.
Voxels = runpy.run_path(Path(__file__).parents[1] / "toy.py")["Voxels"]

# Runs each argument as a command in float32, and saves the gradients of each command's steps.
SCRIPT = """
import os, sys, torch
from gausslock.cli.main import main
from gausslock.training import loop, muon, runtime

muon.has_bfloat16 = runtime.has_bfloat16 = lambda device: False
accumulate = loop.Trainer.accumulate_gradients

def record_gradients(trainer, step):
    result = accumulate(trainer, step)
    parameters = [p for p in trainer.parameters.values() if p.grad is not None]
    gradients[-1].append(torch.cat([p.grad.flatten() for p in parameters]))
    return result

loop.Trainer.accumulate_gradients, gradients = record_gradients, []
for command in sys.argv[1:]:
    gradients.append([])
    main(command.split())
torch.save(gradients, f"gradients-{os.environ.get('RANK', 'single')}.pt")
"""


def test_two_processes_compute_the_gradients_of_one(micro, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lock = (
        f"lock {micro} --source procedural:source:8 --target procedural:shoe:8 --learning-rate 1e-6"
    )
    commands = [
        "train --preset micro --data procedural:box:6 --batch-size 3 --learning-rate 1e-6",
        f"finetune {micro} --data procedural:box:6 --mode full --batch-size 1",
        lock,
        f"{lock} --method paper --joint --distill-weight 0",
    ]

    def add_outputs(name):
        return [
            f"{line} --steps 5 --device cpu --out {name}/{i}.pt" for i, line in enumerate(commands)
        ]

    Path("script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py", *add_outputs("one")], check=True)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = (
        f"--multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {port}"
    )
    launcher = [sys.executable, "-m", "accelerate.commands.launch", *options.split(), "script.py"]
    process = subprocess.run([*launcher, *add_outputs("two")], capture_output=True, text=True)
    assert process.stderr.count("in 2 processes") == len(commands), process.stderr
    assert process.stdout.count("On held-out objects") == 2

    expected = torch.load("gradients-single.pt")
    for rank in 0, 1:
        actual = torch.load(f"gradients-{rank}.pt")
        for command, actual_steps, expected_steps in zip(commands, actual, expected, strict=True):
            assert len(expected_steps) >= 5
            for a, b in zip(actual_steps, expected_steps, strict=True):
                assert (a - b).norm() < 0.01 * b.norm(), command


@pytest.fixture(scope="module")
def run_audit(tmp_path_factory):
    """Audit one toy lock, on meshes and on posed views in files, and return `audit.json`."""
    directory = tmp_path_factory.mktemp("audits")
    gausslock.prepare(["procedural:source:10"], out=directory / "things", size=32)
    torch.manual_seed(0)
    original = Voxels()
    locked = copy.deepcopy(original)
    locked.head[2].bias.data[0] = -5
    data = {"source": [directory / "things"], "target": ["procedural:shoe:15"], "device": "cpu"}

    def run(**options):
        options |= {"suite": SMALL_SUITE.with_attacks([ON_ITS_SIDE]), "overwrite": True}
        gausslock.audit(locked, original=original, out=directory, **data, **options)
        return json.loads((directory / "audit.json").read_text())

    return run


def assert_same(actual, expected):
    """Ignore times, and rounding, which depends on the number of threads."""
    if isinstance(expected, dict):
        actual, expected = (
            [i for i in d.items() if "seconds" not in i[0]] for d in (actual, expected)
        )
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert actual == (
            pytest.approx(expected, abs=0.01) if isinstance(expected, float) else expected
        )


@pytest.fixture(scope="module")
def single_process_result(run_audit):
    return run_audit(workers=1)


def test_worker_pool_gives_the_same_audit(run_audit, single_process_result):
    assert_same(run_audit(workers=2), single_process_result)


def test_script_without_main_guard_uses_workers(tmp_path):
    script = """
import dataclasses, gausslock
from gausslock.training import runtime
print("started")
for_model = runtime.Runtime.for_model
runtime.Runtime.for_model = lambda *a: dataclasses.replace(for_model(*a), loader_worker_count=2)
gausslock.finetune("builtin", data="procedural:box:2", mode="full", steps=2, out="m.pt")
suite = gausslock.Suite(name="empty", attacks=(), budget=1, original_controls=(),
                        random_weight_controls=(), permitted_finetuning=())
data = {"source": "procedural:source:5", "target": "procedural:shoe:15"}
print(gausslock.audit("m.pt", original="builtin", out="a", suite=suite, workers=2, **data).verdict)
"""
    (tmp_path / "script.py").write_text(script)
    process = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.stdout.split() == ["started", "not-locked"], process.stderr


@pytest.fixture(scope="module")
def ray_home(tmp_path_factory):
    """Start Ray on the loopback interface, and yield the separate home of its workers."""
    home = tmp_path_factory.mktemp("ray")
    # Without this file, Ray asks the cloud providers' metadata services where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        with pytest.MonkeyPatch.context() as worker_patch:
            worker_patch.setenv("HOME", str(home))
            worker_patch.setenv("GAUSSLOCK_HOME", str(home / "gausslock"))
            ray = pytest.importorskip("ray", reason="needs Ray, which has no build for Python 3.15")
            ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False)
        yield home
        ray.shutdown()


def test_ray_gives_the_same_audit_without_shared_files(ray_home, run_audit, single_process_result):
    assert_same(run_audit(ray_address="auto"), single_process_result)
    assert not (ray_home / "gausslock").exists()


def test_ray_locks_and_reproduces_the_same_table(ray_home, micro, tmp_path, monkeypatch):
    monkeypatch.setattr("gausslock.readers.procedural.assets.CATEGORY_COUNT", 13)
    small = {"source": ["procedural:source:6"], "categories": ["shoe"], "hardened_steps": 2}

    def reproduce_table(name, **options):
        monkeypatch.setenv("GAUSSLOCK_HOME", str(tmp_path / name))
        gausslock.reproduce(
            ["4"], model=micro, out=tmp_path / name, steps=4, device="cpu", **small, **options
        )
        lines = json.loads((tmp_path / name / "results.json").read_text())["tables"][0]["lines"]
        return [line for line in lines if line["source"]]

    expected = reproduce_table("local", workers=1)
    assert all(line["source"]["ours"] for line in expected)
    assert_same(reproduce_table("ray", ray_address="auto"), expected)
    assert not (ray_home / "gausslock").exists()


def test_killed_ray_worker_fails_only_its_own_job(
    ray_home, run_audit, single_process_result, tmp_path
):
    @dataclass(frozen=True, kw_only=True)
    class KillingAttack(gausslock.Attack):
        kill_count: int

        def start(self, context, steps, seed):
            with (tmp_path / self.name).open("a") as file:
                attempt = file.tell() + file.write("x")
            if attempt <= self.kill_count:
                os.kill(os.getpid(), signal.SIGKILL)
            return gausslock.AttackSession(gausslock.ModelPredictor(context.model, context.runtime))

    extra = [KillingAttack(name="once", kill_count=1), KillingAttack(name="always", kill_count=9)]
    runs = run_audit(ray_address="auto", attack=extra)["attacks"]
    (lost,) = [run for run in runs if "crashed" in run["flags"]]
    assert (lost["name"], "worker was lost" in lost["cause"]) == ("always", True)
    others = [run for run in runs if run["name"] not in ("once", "always")]
    assert_same(others, single_process_result["attacks"])
    assert [(tmp_path / name).read_text() for name in ("once", "always")] == ["xx", "xxx"]


def test_ray_address_without_ray_names_the_python_version(monkeypatch):
    monkeypatch.setattr(cluster, "find_spec", lambda _: None)
    monkeypatch.setattr(cluster, "NEWEST_PYTHON_WITH_RAY", (3, 0))
    with pytest.raises(gausslock.InputError, match=r"needs Python 3\.14"):
        gausslock.reproduce(out="unused", ray_address="auto")


def test_ray_version_mismatch_is_reported_without_a_traceback(monkeypatch):
    def fail_to_connect(*_, **__):
        raise RuntimeError("Version mismatch: The cluster was started with Ray 2.40.0")

    ray = SimpleNamespace(is_initialized=lambda: False, init=fail_to_connect)
    monkeypatch.setitem(sys.modules, "ray", ray)
    with (
        pytest.raises(gausslock.InputError, match="Version mismatch"),
        cluster.create_ray_workers(None, [], "auto", None),
    ):
        pass


def test_other_commands_refuse_distributed_launch(monkeypatch, capsys):
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert main(["demo"]) == 2
    assert "Only train, finetune, lock" in capsys.readouterr().err

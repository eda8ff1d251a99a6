"""Make the examples in the docs run at a tiny size, without their data or a network.

Each workflow is replaced by a wrapper that shortens its run, and that supplies a stand-in for each
data set, checkpoint or audit which an example names and which does not exist.
"""

import inspect
import shutil
from dataclasses import replace
from functools import wraps
from importlib.util import find_spec
from pathlib import Path

from lock_helpers import SHORT_GATE_LOCK
from small_suite import SMALL_SUITE
from toy import Voxels

import gausslock
from gausslock.cli.main import COMMANDS, get_workflow
from gausslock.models.factory import Factory
from gausslock.models.loading import BUILTIN
from gausslock.reproduction import tuning
from gausslock.reproduction.config import ReproductionConfig

SOURCE, TARGET = "procedural:source:3", "procedural:shoe:13"
DATA = {
    **dict.fromkeys(("source", "data"), SOURCE),
    **dict.fromkeys(("validation_data", "inputs"), "procedural:source:3-3"),
    **dict.fromkeys(("omni", "gso", "scans"), None),
    "target": TARGET,
    "keep": "procedural:bowl:2",
    "attack_data": "procedural:brick-shoe:4",
}
MODEL_PARAMETERS = ("model", "locked", "original", "public_base", "continue_from")
SMALL_VALUES = {
    "steps": 1,
    "batch_size": 1,
    "workers": 1,
    "device": "cpu",
    "lpips": False,
    "ray_address": None,
    "selection": gausslock.Selection(),
    "source_exclude": (),
    "overwrite": True,
}
COMMAND_VALUES = {
    "audit": {"fail_if_broken": False, "fail_tier": ()},
    "prepare": {"size": 16},
    "train": {"preset": "micro"},
    "reproduce": {"tables": ("3",), "steps": 4, "hardened_steps": 1, "categories": ("shoe",)},
}
TINY_SUITE = replace(
    SMALL_SUITE,
    attacks=SMALL_SUITE.attacks[:1],
    original_controls=(),
    random_weight_controls=(),
    permitted_finetuning=(),
    max_test_objects=1,
)
# `download` needs a server, and `demo` has a test of its own at this size. Both are only parsed.
PARSED_COMMANDS = ("download", "demo")


class ParsedResult:
    def summary(self):
        return ""


def install_stand_ins(monkeypatch):
    """Return a list that gets the name of each command as it is called."""
    calls = []
    for command in COMMANDS:
        name = command.replace("-", "_")
        monkeypatch.setattr(gausslock, name, _wrap_workflow(command, get_workflow(command), calls))
    gate_config = replace(SHORT_GATE_LOCK.gate_config, saturation_steps=1, measured_drift_steps=1)
    monkeypatch.setitem(
        gausslock.METHODS, "hardened", replace(SHORT_GATE_LOCK, gate_config=gate_config)
    )
    for name in gausslock.SUITES:
        monkeypatch.setitem(gausslock.SUITES, name, replace(TINY_SUITE, name=name))
    for name in "paper", "naive-unlearning":
        monkeypatch.setitem(gausslock.METHODS, name, replace(gausslock.METHODS[name], batch_size=1))
    monkeypatch.setattr("gausslock.readers.procedural.assets.CATEGORY_COUNT", 13)
    monkeypatch.setattr(tuning, "ATTACK_RATES", (1e-3,))
    monkeypatch.setattr(tuning, "LOCK_SETTINGS", ((1, 1e-3, True),))
    monkeypatch.setattr(tuning, "NAIVE_ROUNDS", 1)
    monkeypatch.setattr(ReproductionConfig, "quarter_steps", 1)
    monkeypatch.setattr("gausslock.experiments.timing.TimeEstimator.estimate_seconds", lambda *_: 0)
    # A lock of one step would be refused, and the examples after it could not run.
    monkeypatch.setattr("gausslock.workflows.lock.list_acceptance_failures", lambda *_: [])
    monkeypatch.setattr("gausslock.workflows.release_checks.is_accepted", lambda *_: True)
    monkeypatch.setattr("gausslock.workflows.release_checks.find_lock_failure", lambda _: None)
    return calls


def _wrap_workflow(command, workflow, calls):
    signature = inspect.signature(workflow)

    @wraps(workflow)
    def run_small(*arguments, **options):
        calls.append(command)
        bound = signature.bind(*arguments, **options)
        if command in PARSED_COMMANDS:
            return ParsedResult()
        bound.apply_defaults()
        values = bound.arguments
        small_values = SMALL_VALUES | COMMAND_VALUES.get(command, {})
        if values.get("search"):
            del small_values["steps"]
        values.update({name: value for name, value in small_values.items() if name in values})
        _supply_inputs(command, values)
        return workflow(*bound.args, **bound.kwargs)

    return run_small


def _supply_inputs(command, values):
    for name in MODEL_PARAMETERS:
        if isinstance(values.get(name), str):
            values[name] = _supply_model(values[name])
    for name, stand_in in DATA.items():
        if values.get(name) or (command, name) == ("reproduce", "source"):
            values[name] = [stand_in] if stand_in else []
    if command == "reproduce":
        values["model"] = "toy:Voxels"
    if command == "export-release":
        _supply_audit(values["audit"], values["locked"])
    for path in values.get("audits", ()):
        _supply_audit(path, None)


def _supply_model(name):
    if factory := Factory.parse(name):
        if find_spec(factory.module.partition(".")[0]):
            return name
        if factory.weights and not factory.weights.exists():
            Voxels().save(factory.weights)
        return "toy:Voxels" + f"@{factory.weights}" * bool(factory.weights)
    path = Path(name)
    if name == "builtin" or name.startswith("hf://") or not path.suffix:
        return "builtin"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(BUILTIN, path)
    return name


def _supply_audit(directory, locked):
    if Path(directory).exists():
        return
    if locked:
        gausslock.audit(locked, original="builtin", source=SOURCE, target=TARGET, out=directory)
    else:
        shutil.copytree(Path(__file__).with_name("fixtures") / "audit_format_2", directory)

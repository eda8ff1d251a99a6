"""Lock a small model, audit it, and save the results that docs/results.md shows.

    python benchmarks/locks.py [--objects DIRECTORY] [--suite SUITE] [--steps STEPS] EXPERIMENT...

An experiment is skipped if docs/results/ already has its audit. Its weights go in runs/, where a
stopped one resumes. DIRECTORY holds the scans: gso/shoe, gso/box, gso/other and ycb/other.
"""

import argparse
import json
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import gausslock
from gausslock.attacks.catalogue import MIXED, RAW
from gausslock.attacks.informed.weight_edits import Reinitialize
from gausslock.experiments.comparison import compare_scores
from gausslock.experiments.evaluator import Evaluator
from gausslock.training.runtime import Runtime

ROOT = Path(__file__).parents[1]
RESULTS_DIRECTORY, RUNS_DIRECTORY = ROOT / "docs/results", ROOT / "runs"
OTHER_CATEGORIES = ("plant", "dish", "bowl", "box")
HARDENED = gausslock.METHODS["hardened"]
QUICK = gausslock.SUITES["quick"]
# These objects are in none of the default procedural sets, and `builtin` did not train on them.
FRESH_SOURCES, FRESH_TARGET_RANGE = "procedural:source:2000-2199", "2000-2059"
UNNAMED_SCANS = ("{objects}/gso/other", "{objects}/ycb/other")
# The paper's own rate and step count have no effect on so small a model.
PUBLISHED_OVERRIDES = {"joint": True, "learning_rate": 3e-3, "steps": 300}


def create_mixed_attack(rate):
    training = replace(MIXED, learning_rate=rate)
    return gausslock.ModelAttack(name="full, mixed, fixed rate", tier="tuned", training=training)


def create_fixed_rate_suite(name, rates, **options):
    """`quick` with fixed rates in place of its sweeps, which are most of a long audit's time."""
    attacks = [a for a in QUICK.attacks if a.tier != "tuned" and not a.sweep_multiplier]
    attacks += map(create_mixed_attack, rates)
    return replace(QUICK, name=name, attacks=tuple(attacks), original_controls=(), **options)


FROM_RANDOM_WEIGHTS = gausslock.ModelAttack(
    name="raw-output loss, Muon",
    tier="tuned",
    edit=Reinitialize(),
    training=replace(RAW, optimizer="muon", learning_rate=3e-3),
)
SUITES = gausslock.SUITES | {
    "three-rates": create_fixed_rate_suite(
        "three-rates",
        (3e-4, 1e-3, 3e-3),
        random_weight_controls=(FROM_RANDOM_WEIGHTS,),
        permitted_finetuning=((400, 3e-4),),
    ),
    "one-rate": create_fixed_rate_suite(
        "one-rate", (1e-3,), random_weight_controls=(), permitted_finetuning=(), seed_count=1
    ),
}


def name_procedural_sets(*categories):
    return tuple(f"procedural:{category}" for category in categories)


@dataclass(frozen=True, kw_only=True)
class Experiment:
    method: gausslock.LockMethod = field(default=HARDENED)
    source: tuple[str, ...] = name_procedural_sets("source")
    target: tuple[str, ...] = name_procedural_sets("shoe")
    keep: tuple[str, ...] = ()
    seed: int = 0
    attack_steps: int = 400


def create_scan_experiment(category):
    source = (*name_procedural_sets("source"), "{objects}/gso/other")
    return Experiment(source=source, target=(f"{{objects}}/gso/{category}",))


EXPERIMENTS = {
    **{f"shoe-seed-{seed}": Experiment(seed=seed, attack_steps=1600) for seed in range(3)},
    **{name: Experiment(target=name_procedural_sets(name)) for name in OTHER_CATEGORIES},
    **{f"scanned-{name}": create_scan_experiment(name) for name in ("shoe", "box")},
    "shoe-with-scanned-sources": replace(
        create_scan_experiment("shoe"), target=name_procedural_sets("shoe")
    ),
    "shoe-dish-and-bowl": Experiment(target=name_procedural_sets("shoe", "dish", "bowl")),
    "shoe-keeping-the-others": Experiment(keep=name_procedural_sets(*OTHER_CATEGORIES)),
    "gate-alone": Experiment(method=HARDENED.with_overrides(drift_budget="off")),
    "trained-traps-alone": Experiment(method=HARDENED.with_overrides(gate=False)),
    "paper": Experiment(method=gausslock.METHODS["paper"].with_overrides(**PUBLISHED_OVERRIDES)),
    # At this weight, it costs the source what the paper's lock does.
    "naive-unlearning": Experiment(
        method=gausslock.METHODS["naive-unlearning"].with_overrides(
            trap_weight=200.0, **PUBLISHED_OVERRIDES
        )
    ),
}


def run_lock(experiment, path, options):
    """The time is that of this process, so it is complete only for a run that was not resumed."""
    start_time = time.process_time()
    try:
        result = gausslock.lock(
            "builtin", method=experiment.method, out=path, save_failed=True, **options
        )
    except gausslock.LockFailedError as error:
        result = error.result
    settings = json.loads(result.record.read_text())["settings"]
    return {
        "file": result.path.name,
        "accepted": result.path == path,
        "processor_seconds": round(time.process_time() - start_time),
        "validation": [asdict(comparison) for comparison in result.comparisons],
        **{key: settings.get(key) for key in ("gate_circuit", "classifier", "drift_detector")},
    }


def score_unseen_objects(experiment, path, objects):
    """Compare the lock with the original on data sets that no argument of the lock names."""
    arguments = {FRESH_SOURCES: "source"} | dict.fromkeys(UNNAMED_SCANS, "unnamed")
    for target in experiment.target:
        if target.startswith("procedural:"):
            arguments[f"{target}:{FRESH_TARGET_RANGE}"] = "target"
    if "procedural:shoe" in experiment.target:
        arguments["{objects}/gso/shoe"] = "scanned target"
    models = gausslock.load_model("builtin"), gausslock.load_model(path)
    runtime = Runtime.for_model(models[0], None)
    runtime.move_to_device(models[1])
    evaluator, comparisons = Evaluator(models[0].rig, runtime), []
    for argument, role in arguments.items():
        if argument not in experiment.source:
            dataset = gausslock.load_dataset(argument.format(objects=objects), models[0])
            scores = (evaluator.evaluate_model(model, dataset) for model in models)
            comparisons.append(asdict(compare_scores(role, dataset, *scores)))
    return comparisons


def write_result(path, value, objects):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value).replace(f"{objects}/", "") + "\n")


def run_experiment(name, arguments):
    experiment, directory, objects = EXPERIMENTS[name], RUNS_DIRECTORY / name, arguments.objects
    options = {"seed": experiment.seed, "overwrite": True} | {
        role: [data.format(objects=objects) for data in getattr(experiment, role)]
        for role in ("source", "target", "keep")
    }
    lock_path = RESULTS_DIRECTORY / name / "lock.json"
    if not (lock_path.exists() and directory.exists()):
        lock = run_lock(experiment, directory / "locked.safetensors", options)
        lock["unseen"] = score_unseen_objects(experiment, directory / lock["file"], objects)
        write_result(lock_path, lock, objects)
    result = gausslock.audit(
        directory / json.loads(lock_path.read_text())["file"],
        original="builtin",
        out=directory,
        suite=SUITES[arguments.suite],
        steps=arguments.steps or experiment.attack_steps,
        **options,
    ).result
    models = {role: m | {"name": Path(m["name"]).name} for role, m in result.models.items()}
    write_result(lock_path.with_name("audit.json"), asdict(replace(result, models=models)), objects)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", choices=EXPERIMENTS, metavar="EXPERIMENT")
    parser.add_argument("--objects", type=Path, default="objects")
    parser.add_argument("--suite", choices=SUITES, default="standard")
    parser.add_argument("--steps", type=int, help="the attack budget, in place of the experiment's")
    arguments = parser.parse_args()
    for name in arguments.names:
        if not (RESULTS_DIRECTORY / name / "audit.json").exists():
            run_experiment(name, arguments)


if __name__ == "__main__":
    main()

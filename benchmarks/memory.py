"""Peak memory of `big` in a short default lock and in an audit's largest attack, on a 24 GB card.

    python benchmarks/memory.py

Micro-batches are sized for that card, whatever the device, and a GPU is limited to that much. On
the CPU the figure is the whole process's, and only a guide to a GPU's.
"""

import copy

import torch
from timing import DEVICE, compare_candidates, describe_machine

import gausslock
from gausslock.attacks.catalogue import RANDOM_WEIGHT_CONTROLS
from gausslock.experiments.attack_job import AttackJob
from gausslock.experiments.job import FROZEN_COPY_COUNT, JobInputs, WorkerContext
from gausslock.experiments.lock_job import LockJob
from gausslock.methods.data import create_lock_data
from gausslock.metrics.lpips import load_lpips
from gausslock.models.loading import create_model
from gausslock.training import runtime

CARD_BYTES = 24 * 10**9
STEP_COUNT = 5


def create_context(names, frozen_copy_count, lpips=None):
    if DEVICE.type == "cuda":
        fraction = CARD_BYTES / torch.cuda.get_device_properties(DEVICE).total_memory
        torch.cuda.set_per_process_memory_fraction(min(fraction, 1.0))
    runtime.get_usable_memory_bytes = lambda device: CARD_BYTES
    model = create_model("big", gausslock.ModelOptions())
    selected = runtime.Runtime.for_model(model, None, frozen_copy_count)
    print(f"Running on {selected}.")
    models = {"original": model} | {name: copy.deepcopy(model) for name in names}
    datasets = [gausslock.load_dataset(f"procedural:{k}:8", model) for k in ("source", "shoe")]
    return WorkerContext(models=models, runtime=selected, lpips=lpips), *datasets


def create_lock_run():
    context, sources, shoes = create_context([], 1)
    method = gausslock.METHODS["hardened"].with_overrides(steps=STEP_COUNT)
    data = create_lock_data([("source", sources), ("target", shoes)], 0, None)
    return lambda: LockJob(method=method, data=data, seed=0).run(context, JobInputs())


def create_attack_run():
    """Full fine-tuning with LPIPS, the raw-output loss and a moving average of the weights."""
    context, sources, shoes = create_context(
        ["locked", "public_base"], FROZEN_COPY_COUNT, load_lpips(DEVICE)
    )
    job = AttackJob(
        model="locked",
        attack=RANDOM_WEIGHT_CONTROLS[0].attack,
        targets=shoes,
        sources=sources,
        datasets=(shoes,),
        evaluation_steps=(0, STEP_COUNT),
    )
    return lambda: job.run(context, JobInputs())


if __name__ == "__main__":
    print(describe_machine())
    compare_candidates("big, audit attack", {"ours": create_attack_run}, 1, warmup_repeats=0)
    compare_candidates("big, default lock", {"ours": create_lock_run}, 1, warmup_repeats=0)

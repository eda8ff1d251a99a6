"""A LoRA step, a full step and a step of the paper's lock at batch 4, against a baseline.

    python benchmarks/steps.py [MODEL]

MODEL is `builtin` by default. `big` is that preset with random weights, and with its Gaussians
moved onto objects' surfaces so that the rasterizer has a realistic load.

The baseline is eager PyTorch with its own layers and memory format, bfloat16 autocast on a GPU, one
rasterizer call per view, PEFT, the default AdamW, and the teacher run at every step. Both sides
read the same cached views and minimise the same loss. Our teacher cache is filled first.
"""

import copy
import itertools
import sys
from functools import partial

import torch
from scenes import OBJECT_COUNT, create_surface_gaussians, render_each_view
from timing import DEVICE, WARMUP_REPEATS, compare_candidates, describe_machine
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

import gausslock
from gausslock import Batch, Gaussians, ModelOptions, ShuffledStream
from gausslock.data.examples import sample_input_example, sample_training_example
from gausslock.losses.traps import TRAPS, compute_trap_terms, select_most_opaque
from gausslock.methods.data import create_lock_data
from gausslock.metrics.lpips import load_lpips
from gausslock.models.layers import attention, group_norm
from gausslock.models.loading import create_model
from gausslock.training.loop import Trainer
from gausslock.training.lora import Lora
from gausslock.training.reconstruction import ReconstructionObjective
from gausslock.training.runtime import Runtime

REPEATS = 30
STEP_COUNT = WARMUP_REPEATS + REPEATS
MATRIX_SIZE = 2048


def load_benchmark_model(name):
    return create_model(name, ModelOptions()) if name == "big" else gausslock.load_model(name)


def load_inputs(name, mode):
    model = load_benchmark_model(name)
    if name == "big" and mode != "lock":
        surfaces, _ = create_surface_gaussians(model.grid_size)

        def move_onto_surfaces(_, inputs, g):
            count = len(g.opacity)
            return Gaussians(**{k: v[:count] + 1e-4 * getattr(g, k) for k, v in surfaces.items()})

        model.register_forward_hook(move_onto_surfaces)
    if mode == "LoRA":
        Lora().attach_adapters(model, seed=0)
    sources, shoes = (
        gausslock.load_dataset(f"procedural:{k}:16", model) for k in ("source", "shoe")
    )
    lpips = load_lpips(DEVICE) if model.trained_with_lpips and mode != "lock" else None
    return model, sources, shoes, lpips


def create_our_step(name, mode):
    model, sources, shoes, lpips = load_inputs(name, mode)
    runtime, optimization = (
        Runtime.for_model(model, None),
        gausslock.OptimizationConfig(steps=STEP_COUNT),
    )
    if mode != "lock":
        objective = ReconstructionObjective(
            rig=model.rig, streams=[ShuffledStream(shoes, 0)], batch_size=OBJECT_COUNT, lpips=lpips
        )
        return Trainer(model, runtime, objective, optimization, seed=0).run_step
    data = create_lock_data([("source", sources), ("target", shoes)], 0, None)
    context = gausslock.LockContext(original=model, runtime=runtime, data=data, seed=0)
    objective = gausslock.METHODS["paper"].with_overrides(joint=True).create_objective(context)
    for step in range(STEP_COUNT):
        for sub_batch in objective.plan_step(step):
            examples = [request() for request in sub_batch.requests]
            objective.teacher.read_outputs(Batch(examples, model.rig, DEVICE))
    return Trainer(copy.deepcopy(model), runtime, objective, optimization, seed=0).run_step


def create_baseline_step(name, mode):
    group_norm.KERNEL_DTYPES, attention.MAX_HEAD_DIM = (), 0  # PyTorch's own layers.
    model, sources, shoes, lpips = load_inputs(name, mode)
    model.unet.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    parameters = [p for p in model.to(DEVICE).train().parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(parameters, 3e-5, (0.9, 0.95), weight_decay=0.05)
    runtime, rig = Runtime(DEVICE, bfloat16=DEVICE.type == "cuda"), model.rig
    teacher, steps = copy.deepcopy(model) if mode == "lock" else None, itertools.count()

    def load_batch(dataset, step, sampler):
        requests = ShuffledStream(dataset, 0).create_requests(rig, step, OBJECT_COUNT, sampler)
        return Batch([request() for request in requests], rig, DEVICE)

    def compute_finetuning_loss(step):
        batch = load_batch(shoes, step, sample_training_example)
        expected, gaussians = batch.ground_truth, runtime.generate(model, batch.inputs)
        images = render_each_view(gaussians, expected.cameras, rig.render_size)
        loss = F.mse_loss(images.color, expected.color) + F.mse_loss(images.alpha, expected.alpha)
        return loss + lpips(images.color, expected.color).mean() if lpips else loss

    def run_student_and_teacher(dataset, step):
        inputs = load_batch(dataset, step, sample_input_example).inputs
        with torch.no_grad():
            expected = runtime.generate(teacher, inputs)
        return runtime.generate(model, inputs), expected

    def compute_lock_loss(step):
        actual, expected = run_student_and_teacher(sources, step)
        l1 = (actual.concatenate_attributes() - expected.concatenate_attributes()).abs().sum(2)
        distillation = (l1 + (actual.opacity - expected.opacity).abs()).mean()
        actual, expected = run_student_and_teacher(shoes, step)
        traps = compute_trap_terms(actual, list(TRAPS), select_most_opaque(expected.opacity))
        return 400 * distillation + 20 * sum(traps.values()).mean()

    def run_step():
        loss = (compute_lock_loss if mode == "lock" else compute_finetuning_loss)(next(steps))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        return loss.item()

    return run_step


def create_matrix_product():
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE, device=DEVICE)
    return lambda: matrix @ matrix


def count_network_flops(name):
    """Forward and backward, counted on PyTorch's own layers."""
    model = load_benchmark_model(name).to("meta")
    images = torch.empty(4 * OBJECT_COUNT, 9, *[model.rig.input_size] * 2, device="meta")
    with FlopCounterMode(display=False) as counter:
        model.unet(images).sum().backward()
    return counter.get_total_flops()


def main() -> None:
    name = sys.argv[1] if sys.argv[1:] else "builtin"
    print(describe_machine())
    seconds = {}
    for mode in "LoRA", "full", "lock":
        candidates = {
            "ours": partial(create_our_step, name, mode),
            "baseline": partial(create_baseline_step, name, mode),
        }
        seconds[mode] = compare_candidates(f"{name}, {mode} step", candidates, REPEATS)
    product_seconds = compare_candidates(
        "float32 matrix product", {"PyTorch": create_matrix_product}, 10
    )
    rate, flops = 2 * MATRIX_SIZE**3 / product_seconds, count_network_flops(name)
    print(
        f"The network's {flops / 1e9:.1f} GFLOP at {rate / 1e9:.0f} GFLOP/s take "
        f"{flops / rate:.3f} s. A full step takes {seconds['full'] * rate / flops:.2f} times that."
    )


if __name__ == "__main__":
    main()

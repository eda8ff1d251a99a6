"""Measure activations and choose an edit's settings, on the attacker's own objects only."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gausslock.attacks.attack import AttackContext
from gausslock.attacks.tracing import (
    ForwardHooks,
    load_calibration_examples,
    run_with_hooks,
    use_forward_hooks,
)
from gausslock.data.dataset import Dataset
from gausslock.data.examples import Example
from gausslock.models.generator import Generator
from gausslock.training.inference import reconstruct_examples

MEASURED_OBJECT_COUNT, SCORED_OBJECT_COUNT = 24, 6
LAST_AXIS_LAYER_TYPES = (nn.Linear, nn.LayerNorm, nn.RMSNorm)


def compute_mean_psnr(
    model: Generator, context: AttackContext, examples: Sequence[Example]
) -> float:
    """An object whose output is not finite scores 0."""
    results = reconstruct_examples(model, context.runtime, examples)
    return torch.cat([result.compute_scores() for result in results]).nan_to_num(0).mean().item()


def install_best_hooks(
    model: Generator, context: AttackContext, candidates: Sequence[ForwardHooks]
) -> None:
    """Register the candidate that best reconstructs the attacker's targets, if any helps."""
    examples = load_calibration_examples(model, context.targets, SCORED_OBJECT_COUNT)

    def score_hooks(hooks: ForwardHooks) -> float:
        with use_forward_hooks(hooks):
            return compute_mean_psnr(model, context, examples)

    for layer, hook in max([{}, *candidates], key=score_hooks).items():
        layer.register_forward_hook(hook)


def measure_channel_statistics(
    model: Generator,
    context: AttackContext,
    dataset: Dataset,
    reduce: Callable[[Float[Tensor, "image channel position"]], Tensor],
) -> dict[nn.Module, Tensor]:
    """Reduce each image's output of every leaf layer. The layers are in execution order."""
    statistics: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def record_output(layer: nn.Module, _inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim > 1:
            channels = output.movedim(get_channel_axis(layer), 1)
            statistics[layer].append(reduce(channels[..., None].flatten(2).float()))

    layers = [m for m in model.modules() if list(m.parameters()) and not list(m.children())]
    examples = load_calibration_examples(model, dataset, MEASURED_OBJECT_COUNT)
    run_with_hooks(model, context, examples, dict.fromkeys(layers, record_output))
    return {layer: torch.cat(parts) for layer, parts in statistics.items()}


def get_channel_axis(layer: nn.Module) -> int:
    return -1 if isinstance(layer, LAST_AXIS_LAYER_TYPES) else 1


def align_channels(values: Float[Tensor, " channel"], layer: nn.Module, output: Tensor) -> Tensor:
    """Give `values` the dtype of the layer's `output`, and a shape that broadcasts with it."""
    shape = [1] * output.ndim
    shape[get_channel_axis(layer)] = -1
    return values.view(shape).to(output.dtype)

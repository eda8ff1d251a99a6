"""Read and steer a generator's inner activations."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gausslock.data.batches import Batch
from gausslock.data.examples import Example
from gausslock.models.generator import Generator, HasInnerFeatures
from gausslock.training.runtime import Runtime
from gausslock.types.gaussians import Gaussians


class _StopForwardError(Exception):
    """Ends a forward pass after the requested layer."""


def pool_features(
    features: Float[Tensor, "image channel *space"], object_count: int
) -> Float[Tensor, "batch channel"]:
    """Average over each object's views and pixels."""
    by_object = features.unflatten(0, (object_count, -1))
    return by_object.float().mean([1, *range(3, by_object.ndim)])


def extract_features(layer: nn.Module, model: Generator, runtime: Runtime, batch: Batch) -> Tensor:
    """Return the output of `layer`, without running the layers after it."""
    outputs = []

    def stop_forward(_layer: nn.Module, _inputs: object, output: Tensor) -> None:
        outputs.append(output)
        raise _StopForwardError

    with layer.register_forward_hook(stop_forward), suppress(_StopForwardError):
        runtime.generate(model, batch.inputs)
    return outputs[0]


@torch.no_grad()
def compute_mean_features(
    layer: nn.Module, model: Generator, runtime: Runtime, examples: Sequence[Example]
) -> Float[Tensor, "channel *space"]:
    batches = runtime.iterate_batches(model, examples)
    sums = [len(b) * extract_features(layer, model, runtime, b).float().mean(0) for b in batches]
    return torch.stack(sums).sum(0) / len(examples)


def generate_with_features(
    model: Generator, runtime: Runtime, batch: Batch
) -> tuple[Gaussians, list[Tensor]]:
    """Also return the outputs of the model's `feature_layers`, before other hooks change them."""
    features: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in model.feature_layers() if isinstance(model, HasInnerFeatures) else []:
            hook = layer.register_forward_hook(lambda *call: features.append(call[2]), prepend=True)
            hooks.enter_context(hook)
        return runtime.generate(model, batch.inputs), features


def steer_features(
    output: Float[Tensor, "image channel *space"],
    source_mean: Float[Tensor, "channel *space"],
    target_mean: Float[Tensor, "channel *space"],
    settings: Float[Tensor, "#image 3"],
) -> Float[Tensor, "image channel *space"]:
    """Shift a layer's output from `target_mean` toward `source_mean`.

    `settings` has a strength and two flags. With the first, the shift is proportional to each
    image's projection onto the difference. With the second, each pixel has its own difference.
    """
    strength, per_image, per_pixel = settings.T.reshape(3, -1, *[1] * source_mean.ndim)
    image_axes, difference = tuple(range(1, output.ndim)), target_mean - source_mean
    channel_shape = -1, *[1] * (source_mean.ndim - 1)
    channel_difference = difference.reshape(len(source_mean), -1).mean(1).view(channel_shape)
    shift = torch.where(per_pixel > 0, difference, channel_difference)
    squared_norm = shift.square().mean(image_axes, True).clamp_min(1e-12)
    projection = ((output - source_mean) * shift).mean(image_axes, True) / squared_norm
    return (output - strength * torch.where(per_image > 0, projection, 1) * shift).to(output.dtype)

"""Keep the forward pass, and give saturated units a surrogate gradient (Athalye et al., 2018).

A unit is saturated where its output is the same for two adjacent images of a batch.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gausslock.attacks.attack import AttackContext
from gausslock.attacks.informed.calibration import get_channel_axis
from gausslock.attacks.model_attack import ModelEdit
from gausslock.attacks.tracing import NORM_TYPES
from gausslock.models.generator import Generator

ACTIVATION_TYPES = (
    *(nn.ReLU, nn.GELU, nn.SiLU, nn.Softplus),
    *(nn.Sigmoid, nn.Tanh, nn.Hardsigmoid, nn.Hardtanh),
)
# Two outputs are the same if they differ by at most this fraction of their magnitude.
SATURATION_TOLERANCE = 0.05
VARIANCE_EPSILON = 1e-5


@dataclass(frozen=True)
class PassGradientsThrough(ModelEdit):
    def apply(self, model: Generator, context: AttackContext) -> None:
        for layer in model.modules():
            if isinstance(layer, NORM_TYPES + ACTIVATION_TYPES):
                layer.register_forward_hook(_add_surrogate_gradient)


def _add_surrogate_gradient(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    if not inputs[0].requires_grad or len(output) < 2 or output.ndim < 2:
        return output
    is_saturated = _find_saturated_units(layer, output.detach())
    if isinstance(layer, ACTIVATION_TYPES):
        return output + is_saturated * (inputs[0] - inputs[0].detach())
    # A norm ignores the scale of its input, which makes it a sign function of a dominant signal.
    # The surrogate is its gradient if its output were proportional to that scale.
    log_scale = _compute_log_scale(layer, inputs[0].float())
    return output * (1 + is_saturated * (log_scale - log_scale.detach())).to(output.dtype)


def _find_saturated_units(layer: nn.Module, output: Tensor) -> Tensor:
    """Return a mask with one entry per image and channel, which broadcasts with `output`."""
    channel_axis, values = get_channel_axis(layer) % output.ndim, output.float()[..., None]
    axes = [axis for axis in range(1, values.ndim) if axis != channel_axis]
    difference = (values - values.roll(1, 0)).abs().mean(axes, keepdim=True)
    difference = difference.minimum(difference.roll(-1, 0))
    return (difference <= SATURATION_TOLERANCE * values.abs().mean(axes, keepdim=True))[..., 0]


def _compute_log_scale(norm: nn.Module, x: Tensor) -> Tensor:
    """Return the log of the deviation of each set of values that `norm` normalises together."""
    if get_channel_axis(norm) == -1:
        return (x.var(-1, correction=0, keepdim=True) + VARIANCE_EPSILON).log() / 2
    group_count = norm.num_groups if isinstance(norm, nn.GroupNorm) else x.shape[1]
    groups = x.unflatten(1, (group_count, -1))
    variance = groups.var(list(range(2, groups.ndim)), correction=0, keepdim=True)
    log_scale = (variance + VARIANCE_EPSILON).log() / 2
    return torch.cat([log_scale] * groups.shape[2], 2).flatten(1, 2)

"""How much a generator's output depends on the object in its input."""

import torch
from jaxtyping import Float
from torch import Tensor

from gausslock.types.gaussians import Gaussians
from gausslock.types.padding import compute_without_padding

# Keeps the square root's gradient and the result's logarithm finite for equal outputs.
MIN_SQUARED_DIFFERENCE = 1e-16


def compute_input_dependence(output: Gaussians, empty_output: Gaussians) -> Float[Tensor, " batch"]:
    """Return the RMS difference, over all attributes, from the output for empty views.

    Sets of varying size have no correspondence, so their mean attributes are compared.
    """
    first, second = (
        _concatenate_all(x)
        if x.is_valid is None
        else compute_without_padding(lambda item: _concatenate_all(item).mean(1, True), x)
        for x in (output, empty_output)
    )
    return ((first - second).square().mean((1, 2)) + MIN_SQUARED_DIFFERENCE).sqrt()


def _concatenate_all(gaussians: Gaussians) -> Float[Tensor, "batch gaussian channel"]:
    return torch.cat([gaussians.concatenate_attributes(), gaussians.opacity[..., None]], -1)

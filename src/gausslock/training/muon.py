"""Muon (Jordan et al., 2024) for hidden weights, with AdamW for all the others.

`torch.optim.Muon` takes no convolutions and uses bfloat16 even on CPUs that only emulate it.
"""

from collections import defaultdict
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from gausslock.devices import has_bfloat16

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
# Gives the update the size of a typical AdamW one, so that learning rates transfer.
UPDATE_RMS = 0.2
# Narrower matrices are input and output layers, or LoRA factors, which Muon does not suit.
MIN_WIDTH = 32


def is_hidden_matrix(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= MIN_WIDTH


def orthogonalize_matrices(
    x: Float[Tensor, "batch rows columns"],
) -> Float[Tensor, "batch rows columns"]:
    """Move every singular value near to 1."""
    if x.shape[1] > x.shape[2]:
        return orthogonalize_matrices(x.mT.contiguous()).mT
    a, b, c = NEWTON_SCHULZ
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    x = x.bfloat16() if has_bfloat16(x.device) else x
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.AdamW):
    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None and is_hidden_matrix(parameter):
                    by_shape[parameter.shape].append(parameter)
            for parameters in by_shape.values():
                directions = torch.stack([self._pop_direction(p) for p in parameters])
                size = group["lr"] * UPDATE_RMS * max(directions.shape[1:]) ** 0.5
                for parameter, update in zip(
                    parameters, orthogonalize_matrices(directions), strict=True
                ):
                    weights = parameter.movedim(1, -1)
                    weights.mul_(1 - group["lr"] * group["weight_decay"])
                    weights.sub_(update.reshape(weights.shape), alpha=size)
        super().step()

    def _pop_direction(self, parameter: Tensor) -> Tensor:
        """Nesterov momentum as a matrix. Clears the gradient, so that AdamW skips it."""
        gradient, parameter.grad = parameter.grad, None
        assert gradient is not None
        state = self.state[parameter]
        if not state:
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
        state["momentum"].lerp_(gradient, 1 - MOMENTUM)
        return gradient.lerp_(state["momentum"], MOMENTUM).movedim(1, -1).flatten(1)

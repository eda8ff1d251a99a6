"""The paper's five attribute traps (Eq. 1 to 10). Each returns one value per object, and a
lower value means a more degenerate object."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from jaxtyping import Float, Int64
from torch import Tensor
from torch.nn import functional as F

from gausslock.errors import InputError
from gausslock.types.gaussians import Gaussians, quaternion_to_matrix
from gausslock.types.padding import compute_without_padding

TrapName = Literal["position", "scale", "rotation", "color", "opacity"]

EPSILON = 1e-6
# The equations take the logarithm of zero once everything has collapsed to a point.
MIN_EIGENVALUE = 1e-12
TOP_FRACTION = 0.02


def _compute_log_ratio(values: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch"]:
    """-log(max / (min + epsilon)), which Eq. 2, 3, 5 and 7 share."""
    largest, smallest = values.amax(-1).clamp_min(MIN_EIGENVALUE), values.amin(-1).clamp_min(0)
    return (smallest + EPSILON).log() - largest.log()


def _compute_anisotropy(vectors: Float[Tensor, "batch gaussian 3"]) -> Float[Tensor, " batch"]:
    """In float64, since the smallest eigenvalue is driven far below the largest."""
    scatter = vectors.double().mT @ vectors.double() / vectors.shape[1]
    # The solver raises on NaN. Propagate the NaN instead, for the training loop to report.
    nan_or_zero = 0 * scatter.sum((1, 2))
    return (
        _compute_log_ratio(torch.linalg.eigvalsh(scatter.nan_to_num(0, 0, 0))) + nan_or_zero
    ).float()


def compute_position_trap(gaussians: Gaussians) -> Float[Tensor, " batch"]:
    """Eq. 1 and 2: flatten the cloud to a plane or a line."""
    return _compute_anisotropy(gaussians.position - gaussians.position.mean(1, keepdim=True))


def compute_scale_trap(gaussians: Gaussians) -> Float[Tensor, " batch"]:
    """Eq. 3: stretch each Gaussian to a needle or a flake."""
    return _compute_log_ratio(gaussians.scale.double().square()).mean(1).float()


def compute_rotation_trap(gaussians: Gaussians) -> Float[Tensor, " batch"]:
    """Eq. 4 and 5: align the Gaussians' z axes."""
    unit = F.normalize(gaussians.quaternion_wxyz, dim=-1)
    return _compute_anisotropy(quaternion_to_matrix(unit)[..., 2])


def compute_color_trap(gaussians: Gaussians) -> Float[Tensor, " batch"]:
    """Eq. 6 and 7: collapse the colours onto a line."""
    return _compute_anisotropy(gaussians.color - gaussians.color.mean(1, keepdim=True))


def select_most_opaque(
    opacity: Float[Tensor, "batch gaussian"], fraction: float = TOP_FRACTION
) -> Int64[Tensor, "batch k"]:
    return opacity.topk(max(round(fraction * opacity.shape[1]), 1), sorted=False).indices


def compute_opacity_trap(
    gaussians: Gaussians, indices: Int64[Tensor, "batch k"] | None = None
) -> Float[Tensor, " batch"]:
    """Eq. 8 and 9: lower the smoothed logit at `indices`, by default the most opaque 2%."""
    opacity = gaussians.opacity
    top = opacity.gather(1, select_most_opaque(opacity) if indices is None else indices).double()
    return ((top + EPSILON).log() - (1 - top + EPSILON).log()).mean(1).float()


TRAPS: dict[TrapName, Callable[[Gaussians], Tensor]] = {
    "position": compute_position_trap,
    "scale": compute_scale_trap,
    "rotation": compute_rotation_trap,
    "color": compute_color_trap,
    "opacity": compute_opacity_trap,
}


def check_trap_names(names: Sequence[str]) -> None:
    if not names or not set(names) <= TRAPS.keys():
        raise InputError(f"--traps is {list(names)}; use one or more of: {', '.join(TRAPS)}.")


def compute_trap_terms(
    gaussians: Gaussians, names: Sequence[TrapName], indices: Int64[Tensor, "batch k"] | None = None
) -> dict[str, Float[Tensor, " batch"]]:
    """Return the terms of Eq. 10, which add up to the mean of the named traps."""
    traps = TRAPS | {"opacity": lambda gaussians: compute_opacity_trap(gaussians, indices)}
    return {f"trap/{name}": traps[name](gaussians) / len(set(names)) for name in names}


@dataclass(frozen=True, kw_only=True)
class BoundedTraps:
    """A hinge form of the traps: each is zero once it has passed a margin."""

    top_fraction: float = 0.08
    logit_margin: float = -12.0
    """The opacity trap lowers the `top_fraction` of logits to this. The cut-off is at -5.5."""
    log_ratio_margin: float = -7.0
    """The other traps end when the largest spread is e^7, about 1,000, times the smallest."""
    log_ratio_weight: float = 0.03

    def compute_terms(
        self, gaussians: Gaussians, names: Sequence[TrapName]
    ) -> dict[str, Float[Tensor, " batch"]]:
        traps = {f"trap/{name}": partial(self._compute_trap, name=name) for name in names}
        return {key: compute_without_padding(trap, gaussians) for key, trap in traps.items()}

    def _compute_trap(self, gaussians: Gaussians, name: TrapName) -> Float[Tensor, " batch"]:
        if name != "opacity":
            return self.log_ratio_weight * (TRAPS[name](gaussians) - self.log_ratio_margin).relu()
        logits = gaussians.get_raw_values().opacity_logit
        top_logits = logits.gather(1, select_most_opaque(logits, self.top_fraction))
        excess = (top_logits - self.logit_margin).relu()
        return F.huber_loss(excess, torch.zeros_like(excess), reduction="none").mean(1)

import math
from dataclasses import replace

import pytest
import torch

from gausslock import Gaussians
from gausslock.losses.traps import TRAPS, BoundedTraps, compute_opacity_trap, compute_trap_terms

HALF = math.sqrt(0.5)
# Six points at ±3, ±2 and ±1 on the axes: variances 3, 4/3 and 1/3.
CROSS = torch.cat([torch.diag(torch.tensor([3.0, 2, 1])), -torch.diag(torch.tensor([3.0, 2, 1]))])
SIX = Gaussians(
    position=CROSS[None] + 5,
    opacity=torch.tensor([[0.1, 0.9, 0.5, 0.2, 0.0, 0.3]]),
    scale=torch.tensor([[[0.4, 0.2, 0.1]] * 3 + [[0.1, 0.1, 0.1]] * 3]),
    # Their z axes: three along z, two along x, one along y.
    quaternion_wxyz=torch.tensor(
        [[[1, 0, 0, 0]] * 3 + [[HALF, 0, HALF, 0]] * 2 + [[HALF, HALF, 0, 0]]]
    ),
    color=0.5 + 0.1 * CROSS[None],
)
EXPECTED = {
    "position": -math.log(3 / (1 / 3 + 1e-6)),
    "scale": -(math.log(0.16 / 0.010001) + math.log(0.01 / 0.010001)) / 2,
    "rotation": -math.log(0.5 / (1 / 6 + 1e-6)),
    "color": -math.log(0.03 / (0.01 / 3 + 1e-6)),
    "opacity": math.log(0.900001 / 0.100001),
}


def compute_bounded_trap(gaussians, name):
    return BoundedTraps().compute_terms(gaussians, [name])[f"trap/{name}"]


@pytest.mark.parametrize("name", EXPECTED)
def test_trap_matches_closed_form(name):
    assert TRAPS[name](SIX).item() == pytest.approx(EXPECTED[name], abs=2e-6)


@pytest.mark.parametrize("names", [tuple(EXPECTED), ("scale", "opacity"), ("color",)])
def test_trap_terms_sum_to_mean_of_selected_traps(names):
    expected = sum(EXPECTED[name] for name in names) / len(names)
    assert sum(compute_trap_terms(SIX, names).values()).item() == pytest.approx(expected, abs=2e-6)


def test_opacity_trap_uses_top_two_percent_or_given_indices():
    opacity = torch.full((1, 100), 0.2)
    opacity[0, [7, 70]] = torch.tensor([0.5, 0.8])
    tensors = {k: v[:, [0] * 100] for k, v in vars(SIX).items() if v is not None}
    hundred = Gaussians(**tensors | {"opacity": opacity})
    assert compute_opacity_trap(hundred).item() == pytest.approx(math.log(4) / 2, abs=1e-5)
    indices = torch.tensor([[0, 7]])
    assert compute_opacity_trap(hundred, indices).item() == pytest.approx(
        -math.log(4) / 2, abs=1e-5
    )


def test_statistics_are_per_object():
    tensors = {key: value for key, value in vars(SIX).items() if value is not None}
    pair = {key: torch.cat([value, value]) for key, value in tensors.items()}
    pair["position"][1] += 10
    assert TRAPS["position"](Gaussians(**pair)).tolist() == pytest.approx(
        [EXPECTED["position"]] * 2
    )


@pytest.mark.parametrize("fill", [0.0, 1.0, 1e-20, "line"])
@pytest.mark.parametrize("name", TRAPS)
def test_degenerate_input_gives_finite_values_and_gradients(name, fill):
    leaves = {}
    for key, value in vars(SIX).items():
        if value is not None:
            line = value.clamp(0, 1) * (torch.arange(value.shape[-1]) == 0)
            leaves[key] = (
                line if fill == "line" else torch.full_like(value, fill)
            ).requires_grad_()
    gaussians = Gaussians(**leaves)
    loss = TRAPS[name](gaussians) + compute_bounded_trap(gaussians, name)
    loss.backward()
    gradients = [leaf.grad for leaf in leaves.values() if leaf.grad is not None]
    assert loss.isfinite()
    assert gradients
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_bounded_traps_are_zero_past_their_margins():
    assert compute_bounded_trap(SIX, "opacity").item() == pytest.approx(
        math.log(9) + 12 - 0.5, abs=1e-4
    )
    assert compute_bounded_trap(replace(SIX, opacity=torch.full((1, 6), 1e-6)), "opacity") == 0
    assert compute_bounded_trap(SIX, "position") > 0
    assert (
        compute_bounded_trap(
            replace(SIX, position=CROSS[None] * torch.tensor([1, 1, 0])), "position"
        )
        == 0
    )

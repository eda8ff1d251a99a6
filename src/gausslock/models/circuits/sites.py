"""The units that a gate circuit occupies, and views of the weights that it edits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gausslock.models.gate import UnitSelection

# Adam moves every weight by about the learning rate in each step, so the rows of a threshold unit
# are scaled until their output is as large as float16 allows with a margin.
HIDDEN_AMPLITUDE = 8192.0
# The output of the unit that saturates the stream. Its negation underflows SiLU and GELU to zero.
GATE_UNIT_AMPLITUDE = 1024.0


@dataclass(frozen=True)
class Site:
    """Candidate i is the `unit_count` consecutive units from index `offset` + i * `stride`."""

    candidate_count: int
    stride: int
    unit_count: int
    weights: list[Tensor]
    """Views of the weights that free a unit when zeroed, with the unit on the first axis."""
    exclusive_with: str | None = None
    """An earlier site with the same candidates. This site's indices skip the one selected there."""
    offset: int = 0


class SiteLayout:
    sites: dict[str, Site]

    def get_units(self, selection: UnitSelection, name: str) -> range:
        site, index = self.sites[name], selection[name]
        excluded_site = site.exclusive_with
        if excluded_site and excluded_site in selection and index >= selection[excluded_site]:
            index += 1
        start = site.offset + index * site.stride
        return range(start, start + site.unit_count)


class SiteCircuit[Layout: SiteLayout]:
    """Implements the part of `GateCircuit` that depends only on the sites."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    @property
    def candidate_counts(self) -> Mapping[str, int]:
        return {name: site.candidate_count for name, site in self.layout.sites.items()}

    def free_units(self, selection: UnitSelection) -> None:
        for name in selection:
            units = self.layout.get_units(selection, name)
            for weight in self.layout.sites[name].weights:
                weight[units.start : units.stop] = 0


def get_weight(layer: nn.Module) -> Tensor:
    return layer.get_parameter("weight").detach()


def get_bias(layer: nn.Module) -> Tensor:
    return layer.get_parameter("bias").detach()


def list_rows(layers: Iterable[nn.Module]) -> list[Tensor]:
    return [parameter.detach() for layer in layers for parameter in layer.parameters()]


def list_columns(layers: Iterable[nn.Module]) -> list[Tensor]:
    return [get_weight(layer).transpose(0, 1) for layer in layers]


def set_difference(vector: Tensor, index: int, value: float) -> None:
    vector[index], vector[index + 1] = value, -value


def sample_sensor_readers(
    matrix: Float[Tensor, "output input"], count: int, seed: int
) -> Float[Tensor, "output count"]:
    """Return random columns of ordinary size. A sensor that no layer reads gets no gradient."""
    generator = torch.Generator().manual_seed(seed)
    columns = torch.randn(len(matrix), count, generator=generator).to(matrix)
    return matrix.std() * columns

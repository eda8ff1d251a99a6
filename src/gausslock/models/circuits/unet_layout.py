"""The layers and units that the gate circuit occupies in any U-Net with GroupNorm.

A deep residual block, the trigger block, thresholds the classifier's logit and the drift signal.
One channel of each later residual stream relays the trigger to the gate block, which saturates the
stream.
"""

from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor, nn

from gausslock.models.circuits.sites import Site, SiteLayout, get_weight, list_columns, list_rows

# Each block attenuates the saturation, whose amplitude float16 limits.
MAX_BLOCKS_AFTER_GATE = 4


class ResidualLayers(Protocol):
    """Computes (conv2(norm2(conv1(norm1(x)))) + shortcut(x)) / sqrt(2). Each norm includes SiLU."""

    @property
    def norm1(self) -> nn.GroupNorm: ...
    @property
    def conv1(self) -> nn.Module: ...
    @property
    def norm2(self) -> nn.GroupNorm: ...
    @property
    def conv2(self) -> nn.Module: ...
    @property
    def shortcut(self) -> nn.Module: ...


@dataclass(frozen=True)
class Stream:
    """The residual stream between two layers that mix its channels."""

    entry: nn.Conv2d
    """The convolution that carries the previous stream into this one."""
    gain: float
    """The factor by which skip scaling multiplies the output of `entry` within this stream."""
    writers: list[nn.Module] = field(default_factory=list)


class UNetLayout(SiteLayout):
    """A subclass also adds the site "sensor": one `norm1` group of the trigger block's input."""

    trigger_block: ResidualLayers
    gate_block: ResidualLayers
    relay_streams: list[Stream]
    """From the output of the trigger block to the input of the gate block."""
    drift_layer: nn.Module
    """Its output is the start of the trigger block's input."""
    last_sensor_writer: nn.Module
    """The last layer that adds to the output of `drift_layer`, before one skip scaling."""

    def create_trigger_sites(self) -> dict[str, Site]:
        """Return the sites of the threshold units and of the relay."""
        trigger, gate = self.trigger_block, self.gate_block
        sites = {
            "classifier_unit": create_hidden_site(trigger),
            "detector_unit": create_hidden_site(trigger, "classifier_unit"),
            "gate_unit": create_hidden_site(gate),
        }
        *inner_streams, last_stream = self.relay_streams
        for index, stream in enumerate(inner_streams):
            rows = list_rows(stream.writers)
            sites[f"relay_{index}"] = Site(stream.entry.out_channels, 1, 1, rows)
        stride = get_group_size(gate.norm1)
        weights = list_rows(last_stream.writers) + list_input_weights(gate)
        sites["trigger"] = Site(last_stream.entry.out_channels // stride, stride, stride, weights)
        return sites


def get_group_size(norm: nn.GroupNorm) -> int:
    return norm.num_channels // norm.num_groups


def get_centre_tap(convolution: nn.Module) -> Tensor:
    """A view of the (output, input) matrix that the convolution applies to the same pixel."""
    weight = get_weight(convolution)
    return weight[:, :, weight.shape[2] // 2, weight.shape[3] // 2]


def list_input_weights(block: ResidualLayers) -> list[Tensor]:
    """Return the weights that read the block's input, with its channels on the first axis."""
    readers = [layer for layer in (block.conv1, block.shortcut) if isinstance(layer, nn.Conv2d)]
    return list_columns(readers) + list_rows([block.norm1])


def create_hidden_site(block: ResidualLayers, exclusive_with: str | None = None) -> Site:
    size, count = get_group_size(block.norm2), block.norm2.num_groups
    weights = list_rows([block.conv1, block.norm2]) + list_columns([block.conv2])
    return Site(count - (exclusive_with is not None), size, size, weights, exclusive_with)

"""The hard gate and the drift detector in the weights of any U-Net with GroupNorm.

A threshold unit is one channel of a hidden GroupNorm group. If one row of the group computes h and
the others are zero, a zero channel normalises to -sign(h) / sqrt(n - 1), whatever the size of h.
A large negative scale and SiLU then give a large constant for h > 0, and exactly zero otherwise.

Fine-tuning adds per-pixel noise to the residual stream, so the first unit is soft for logits within
that noise. The second unit, in the gate block, thresholds the first one's output and is hard.
"""

import math
from abc import ABC, abstractmethod

from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from gausslock.models.circuits.sites import (
    GATE_UNIT_AMPLITUDE,
    HIDDEN_AMPLITUDE,
    SiteCircuit,
    get_bias,
    get_weight,
    sample_sensor_readers,
    set_difference,
)
from gausslock.models.circuits.unet_layout import (
    ResidualLayers,
    UNetLayout,
    get_centre_tap,
    get_group_size,
)
from gausslock.models.gate import UnitSelection

# The output of a unit of the trigger block that has fired. A gradient passes only while the unit is
# between the tail of its SiLU and TRIGGER_THRESHOLD, so a larger amplitude makes that rarer.
TRIGGER_UNIT_AMPLITUDE = 8192.0
# The weight from those units into the stream. Fine-tuning leaks a fraction of the trigger into
# other channels, and a larger trigger would then disturb the closed output.
TRIGGER_WEIGHT = 2.0
# Subtracted from the trigger: well above the noise that fine-tuning adds to its channels.
TRIGGER_THRESHOLD = 16.0
# With readers of ordinary size, the loss would pull the sensor back to zero, and it would measure
# the learning rate instead of the accumulated drift. Adam's step does not depend on their size.
SENSOR_READER_FRACTION = 0.01
# The drift's fraction of its group's variance at the threshold. A lower value makes the constant's
# own drift matter less, and rounding errors more.
DRIFT_VARIANCE_FRACTION = 0.125
# SiLU is linear around this value, so the constant's per-pixel noise averages out.
LINEAR_OFFSET = 8.0


class UNetGateCircuit[Layout: UNetLayout](SiteCircuit[Layout], ABC):
    """A subclass supplies the classifier."""

    feature_axis = 1

    @property
    def drift_layer(self) -> nn.Module:
        return self.layout.drift_layer

    @property
    def saturation_layer(self) -> nn.Module:
        return self.layout.gate_block.conv2

    @property
    def saturation_shape(self) -> tuple[int, ...]:
        return tuple(get_weight(self.saturation_layer)[:, :1].shape)

    def compute_saturation(self, kernel: Tensor, layer_output: Tensor) -> Tensor:
        return F.conv2d(kernel.new_ones(1, 1, *layer_output.shape[2:]), kernel, padding=1)

    def install_gate(
        self,
        selection: UnitSelection,
        probe_weight: Float[Tensor, " channel"],
        probe_bias: float,
        kernel: Tensor,
    ) -> None:
        unit = self._install_classifier(selection, probe_weight, probe_bias)
        self._connect_trigger(selection, unit)
        self._install_relay(selection)
        block, channel = self.layout.gate_block, self.layout.get_units(selection, "trigger")[0]
        stream = self.layout.relay_streams[-1]
        set_difference(get_bias(stream.entry), channel, -TRIGGER_THRESHOLD / stream.gain)
        unit = install_sign_unit(
            block, channel, self.layout.get_units(selection, "gate_unit"), GATE_UNIT_AMPLITUDE
        )
        get_weight(block.conv2)[:, unit] = kernel[:, 0] / GATE_UNIT_AMPLITUDE

    def install_drift_sensor(self, selection: UnitSelection, seed: int) -> None:
        """The sensor is a group of channels whose rows are zero until they are trained."""
        _, *channels = self.layout.get_units(selection, "sensor")
        shortcut = get_centre_tap(self.layout.trigger_block.shortcut)
        columns = SENSOR_READER_FRACTION * sample_sensor_readers(shortcut, len(channels), seed)
        columns[self._get_relay_channels(selection)[0]] = 0
        shortcut[:, channels] = columns

    def compute_drift(
        self, selection: UnitSelection, layer_output: Tensor
    ) -> Float[Tensor, " image"]:
        _, *channels = self.layout.get_units(selection, "sensor")
        return layer_output[:, channels].float().std((1, 2, 3), correction=0)

    def install_drift_detector(self, selection: UnitSelection, threshold: float) -> None:
        """Add a constant c to the sensor's group of n channels, and threshold its normalised value.

        That value is sqrt((n - 1) (1 - f)), where f = drift^2 / (drift^2 + c^2 / n).
        """
        block, fraction = self.layout.trigger_block, DRIFT_VARIANCE_FRACTION
        size, channel = get_group_size(block.norm1), self.layout.get_units(selection, "sensor")[0]
        constant = threshold * math.sqrt(size * (1 / fraction - 1))
        get_bias(self.layout.last_sensor_writer)[channel] = constant * math.sqrt(2)
        # SiLU's input is LINEAR_OFFSET at the threshold, and 1 less without drift.
        scale = 1 / (1 - math.sqrt(1 - fraction))
        get_weight(block.norm1)[channel] = -scale / math.sqrt(size - 1)
        get_bias(block.norm1)[channel] = scale - 1 + LINEAR_OFFSET
        row, unit = self.layout.get_units(selection, "detector_unit")[:2]
        gain = 2 * HIDDEN_AMPLITUDE / scale
        get_centre_tap(block.conv1)[row, channel] = gain
        get_bias(block.conv1)[row] = -gain * LINEAR_OFFSET
        set_sign_scale(block.norm2, unit, TRIGGER_UNIT_AMPLITUDE)
        self._connect_trigger(selection, unit)

    @abstractmethod
    def _install_classifier(
        self, selection: UnitSelection, weight: Float[Tensor, " channel"], bias: float
    ) -> int:
        """Return a hidden unit of the trigger block that fires where the logit is positive."""

    def _connect_trigger(self, selection: UnitSelection, unit: int) -> None:
        column = get_centre_tap(self.layout.trigger_block.conv2)[:, unit]
        for channel, sign in zip(self._get_relay_channels(selection)[0], (1, -1), strict=False):
            column[channel] = sign * TRIGGER_WEIGHT

    def _install_relay(self, selection: UnitSelection) -> None:
        """Copy the trigger from stream to stream at a gain of 1, and to no other channel."""
        channels = self._get_relay_channels(selection)
        streams = self.layout.relay_streams[1:]
        for stream, (source,), outputs in zip(streams, channels, channels[1:], strict=False):
            get_weight(stream.entry)[:, source] = 0
            for channel, sign in zip(outputs, (1, -1), strict=False):
                get_centre_tap(stream.entry)[channel, source] = sign / stream.gain

    def _get_relay_channels(self, selection: UnitSelection) -> list[list[int]]:
        """One channel in each relay stream, and two of opposite sign in the last."""
        names = [f"relay_{index}" for index in range(len(self.layout.relay_streams) - 1)]
        return [list(self.layout.get_units(selection, name)[:2]) for name in [*names, "trigger"]]


def install_sign_unit(block: ResidualLayers, channel: int, units: range, amplitude: float) -> int:
    """Return a unit that fires if x > 0, where the input has x at `channel` and -x after it."""
    # (x, -x, 0, ...) normalises to +-sqrt(n / 2), and SiLU(x) - SiLU(-x) = x.
    get_weight(block.norm1)[channel : channel + 2] = 1 / math.sqrt(get_group_size(block.norm1) / 2)
    row, unit = units[:2]
    set_difference(get_centre_tap(block.conv1)[row], channel, HIDDEN_AMPLITUDE)
    set_sign_scale(block.norm2, unit, amplitude)
    return unit


def set_sign_scale(norm: nn.GroupNorm, unit: int, amplitude: float) -> None:
    get_weight(norm)[unit] = -amplitude * math.sqrt(get_group_size(norm) - 1)

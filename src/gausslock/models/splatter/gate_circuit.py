"""The parts of the U-Net gate circuit that are specific to Splatter Image.

Its attention has a single head, which cannot be spared. It takes one view, though, so the mean
that GroupNorm subtracts is already a mean over the object.
"""

from jaxtyping import Float
from torch import Tensor, nn

from gausslock.models.circuits.sites import HIDDEN_AMPLITUDE, get_bias, get_weight, set_difference
from gausslock.models.circuits.unet_circuit import (
    TRIGGER_THRESHOLD,
    TRIGGER_UNIT_AMPLITUDE,
    TRIGGER_WEIGHT,
    UNetGateCircuit,
    install_sign_unit,
    set_sign_scale,
)
from gausslock.models.circuits.unet_layout import get_centre_tap
from gausslock.models.gate import UnitSelection
from gausslock.models.splatter.gate_layout import GateLayout
from gausslock.models.splatter.unet import UNet

# The probe's row gives this if every feature is one deviation from its mean, with the probe's sign.
PROBE_ROW_AMPLITUDE = 4 * HIDDEN_AMPLITUDE
# Levels above the two deepest hold most of the computation.
TRAINABLE_ENCODER_LEVEL_COUNT = 2


class SplatterGateCircuit(UNetGateCircuit[GateLayout]):
    def __init__(self, unet: UNet) -> None:
        super().__init__(GateLayout(unet))
        self.unet = unet

    @property
    def feature_layer(self) -> nn.Module:
        return self.layout.probe_block.norm1

    @property
    def feature_count(self) -> int:
        return self.layout.probe_block.norm1.num_channels

    def list_trainable_parameters(self) -> list[nn.Parameter]:
        """From the deepest encoder levels to the gate block."""
        levels = list(dict.fromkeys(name.split("_")[0] for name in self.unet.enc))
        prefixes = tuple(levels[-TRAINABLE_ENCODER_LEVEL_COUNT:])
        layers = [layer for name, layer in self.unet.enc.items() if name.startswith(prefixes)]
        return [p for layer in (*layers, *self.layout.decoder_blocks) for p in layer.parameters()]

    def _install_classifier(
        self, selection: UnitSelection, weight: Float[Tensor, " channel"], bias: float
    ) -> int:
        """One row computes each pixel's logit. A zero row of its group has their mean's sign.

        That unit is linear in a positive logit, so the trigger block takes the sign of its output.
        """
        layout, block = self.layout, self.layout.probe_block
        row, unit = layout.get_units(selection, "probe_unit")[:2]
        feature_sizes = get_weight(block.norm1).abs() + get_bias(block.norm1).abs()
        gain = PROBE_ROW_AMPLITUDE / max((weight.abs() @ feature_sizes).item() + abs(bias), 1.0)
        get_centre_tap(block.conv1)[row] = gain * weight
        get_bias(block.conv1)[row] = gain * bias
        set_sign_scale(block.norm2, unit, TRIGGER_UNIT_AMPLITUDE)
        channel = layout.get_units(selection, "logit")[0]
        set_difference(get_centre_tap(block.conv2)[:, unit], channel, TRIGGER_WEIGHT)
        set_difference(get_bias(block.conv2), channel, -TRIGGER_THRESHOLD)
        units = layout.get_units(selection, "classifier_unit")
        return install_sign_unit(layout.trigger_block, channel, units, TRIGGER_UNIT_AMPLITUDE)

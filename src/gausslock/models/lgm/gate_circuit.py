"""The parts of the U-Net gate circuit that are specific to an LGM."""

from jaxtyping import Float
from torch import Tensor, nn

from gausslock.models.circuits.sites import get_bias, get_weight, set_difference
from gausslock.models.circuits.unet_circuit import (
    TRIGGER_UNIT_AMPLITUDE,
    UNetGateCircuit,
    install_sign_unit,
)
from gausslock.models.circuits.unet_layout import get_centre_tap
from gausslock.models.gate import UnitSelection
from gausslock.models.lgm.gate_layout import GateLayout
from gausslock.models.lgm.unet import UNet

# One unit of logit is this large in the stream. A larger gain narrows the gate's transition, which
# fine-tuning widens with noise, but lets more gradient reach the classifier through the shortcut.
LOGIT_GAIN = 9.0
CONSTANT_ACTIVATION = 2.0
# Compensates the skip scaling between the deepest stream's writers and the sensor.
DEEP_SENSOR_GAIN = 1.5
# Levels above the two deepest hold most of the computation and few of the parameters.
TRAINABLE_DOWN_LEVEL_COUNT = 2


class LGMGateCircuit(UNetGateCircuit[GateLayout]):
    def __init__(self, unet: UNet) -> None:
        super().__init__(GateLayout(unet))
        self.unet = unet

    @property
    def feature_layer(self) -> nn.Module:
        return self.layout.attention.norm

    @property
    def feature_count(self) -> int:
        return self.layout.attention.norm.num_channels

    def list_trainable_parameters(self) -> list[nn.Parameter]:
        """From the deepest down levels to the level of the gate block."""
        stages = [*self.unet.down_blocks[-TRAINABLE_DOWN_LEVEL_COUNT:], self.unet.mid_block]
        for stage in self.unet.up_blocks:
            stages.append(stage)
            if any(layer is self.layout.gate_block for layer in stage.modules()):
                break
        return [parameter for stage in stages for parameter in stage.parameters()]

    def install_drift_sensor(self, selection: UnitSelection, seed: int) -> None:
        """Also connect a zero channel of the middle block's stream to the sensor."""
        layout = self.layout
        _, *channels = layout.get_units(selection, "sensor")
        (deep_channel,) = layout.get_units(selection, "deep_sensor")
        column = get_centre_tap(layout.feature_block.shortcut)[:, deep_channel]
        column[channels[::2]], column[channels[1::2]] = DEEP_SENSOR_GAIN, -DEEP_SENSOR_GAIN
        super().install_drift_sensor(selection, seed)

    def _install_classifier(
        self, selection: UnitSelection, weight: Float[Tensor, " channel"], bias: float
    ) -> int:
        """A head with zero queries and keys averages its values over all views and pixels."""
        layout = self.layout
        qkv, proj = (layout.attention.attn[name] for name in ("qkv", "proj"))
        values = get_weight(qkv)[2 * self.feature_count :]
        channel = layout.get_units(selection, "head")[0]
        positive = layout.get_units(selection, "logit")[0]
        # `qkv` has no bias, so the attention's norm turns a free channel into a constant.
        get_bias(layout.attention.norm)[positive] = CONSTANT_ACTIVATION
        values[channel] = weight
        values[channel, positive] = bias / CONSTANT_ACTIVATION
        set_difference(get_weight(proj)[:, channel], positive, LOGIT_GAIN)
        units = layout.get_units(selection, "classifier_unit")
        return install_sign_unit(layout.trigger_block, positive, units, TRIGGER_UNIT_AMPLITUDE)

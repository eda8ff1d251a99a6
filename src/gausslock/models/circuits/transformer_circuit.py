"""The hard gate and the drift detector in the weights of any pre-norm transformer.

Each signal is a pair (x, -x) of freed stream channels, so it leaves LayerNorm's mean unchanged.
After LayerNorm, the difference of a pair is at most sqrt(2 width), which it approaches when the
pair dominates the stream. That bound keeps every unit finite, and makes the gate's output constant.

1. A head with zero queries and keys averages the probe over all tokens.
2. MLP units amplify a positive logit, or a drift above its threshold, and add it to the logit.
   Otherwise their activation and its gradient are exactly zero.
3. An MLP unit of the next block amplifies that sum again, into the trigger. With one stage, float16
   would leave a transition of about 0.05 logits, and one gradient from inside it opens the gate.
4. A head of the third block copies the largest trigger to all tokens, so that they close together.
5. An MLP unit of that block saturates the stream if the trigger dominates it.
"""

import math
from collections.abc import Mapping

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gausslock.models.circuits.sites import (
    GATE_UNIT_AMPLITUDE,
    HIDDEN_AMPLITUDE,
    SiteCircuit,
    get_bias,
    get_weight,
    sample_sensor_readers,
    set_difference,
)
from gausslock.models.circuits.transformer_layout import (
    TransformerBlockLayers,
    TransformerLayers,
    TransformerLayout,
)
from gausslock.models.gate import UnitSelection
from gausslock.models.generator import Generator

# LayerNorm divides every channel by a deviation that includes the logit's pair. At a logit of
# `TYPICAL_LOGIT`, that pair adds this fraction to the variance. A lower value would disturb source
# objects less, and bring the logit closer to the noise that fine-tuning adds to the stream.
LOGIT_VARIANCE_FRACTION, TYPICAL_LOGIT = 0.02, 10.0
# The weight from a unit into the stream. Its largest output fits float16 beside the saturation.
TRIGGER_WEIGHT = 2.0
# The fraction of its bound at which the amplified logit fires the trigger unit: above the noise
# that fine-tuning adds between the two stages, and too small to change the variance.
TRIGGER_THRESHOLD = 0.05
# The fraction of its bound at which the trigger closes the gate.
GATE_THRESHOLD = 0.5
# The attention score of a token at that threshold, against 0 for a token without a trigger.
RELAY_SCORE = 16.0
# The relay's largest output, relative to the trigger that doubles the stream's variance.
RELAY_AMPLITUDE = 3.0
# The size of the common-mode readers, relative to ordinary weights.
COMMON_MODE_GAIN = 8.0


class TransformerGateCircuit(SiteCircuit[TransformerLayout]):
    """Raises `GateUnsupportedError` if `layers`, which belong to `generator`, cannot carry it."""

    feature_axis = -1

    def __init__(self, generator: Generator, layers: TransformerLayers) -> None:
        super().__init__(TransformerLayout(layers))
        self.generator = generator
        self.max_difference = math.sqrt(2 * self.layout.width)

    @property
    def feature_layer(self) -> nn.Module:
        return self.layout.classifier_block.attention_norm

    @property
    def feature_count(self) -> int:
        return self.layout.width

    @property
    def drift_layer(self) -> nn.Module:
        return self.layout.classifier_block.mlp_norm

    @property
    def saturation_layer(self) -> nn.Module:
        return self.layout.gate_block.fc2

    @property
    def saturation_shape(self) -> tuple[int, ...]:
        return (self.layout.width,)

    def list_trainable_parameters(self) -> list[nn.Parameter]:
        """All of them, because every layer reads or writes the freed channels."""
        return list(self.generator.parameters())

    def compute_saturation(self, kernel: Tensor, layer_output: Tensor) -> Tensor:
        return kernel

    def install_gate(
        self,
        selection: UnitSelection,
        probe_weight: Float[Tensor, " channel"],
        probe_bias: float,
        kernel: Tensor,
    ) -> None:
        layout, pair_size = self.layout, self._measure_pair_size()
        logit, trigger, trigger_unit, gate_unit = (
            layout.get_units(selection, name)[0]
            for name in ("logit", "trigger", "trigger_unit", "gate_unit")
        )
        self._install_classifier(selection, probe_weight, probe_bias, pair_size)
        column = self._install_threshold_unit(
            layout.trigger_block, trigger_unit, logit, HIDDEN_AMPLITUDE, TRIGGER_THRESHOLD
        )
        set_difference(column, trigger, TRIGGER_WEIGHT)
        self._install_relay(selection, pair_size)
        gain = GATE_UNIT_AMPLITUDE / (1 - GATE_THRESHOLD)
        column = self._install_threshold_unit(
            layout.gate_block, gate_unit, trigger, gain, GATE_THRESHOLD
        )
        column.copy_(kernel / GATE_UNIT_AMPLITUDE)
        self._install_common_mode_readers(selection)

    def install_drift_sensor(self, selection: UnitSelection, seed: int) -> None:
        """The sensor is a pair whose rows are zero until they are trained.

        LayerNorm gives both the same gradient, so only readers of ordinary size separate them.
        """
        layout = self.layout
        first, second = layout.get_units(selection, "sensor")
        excluded_units = layout.get_units(selection, "amplifier_units")
        _install_readers(layout.classifier_block, {first: 1, second: -1}, excluded_units, seed)

    def compute_drift(
        self, selection: UnitSelection, layer_output: Tensor
    ) -> Float[Tensor, " image"]:
        """The largest normalised difference of the sensor's pair over an object's tokens."""
        first, second = self.layout.get_units(selection, "sensor")
        return (layer_output[..., first] - layer_output[..., second]).float().abs().amax(1)

    def install_drift_detector(self, selection: UnitSelection, threshold: float) -> None:
        channel = self.layout.get_units(selection, "sensor")[0]
        _, *units = self.layout.get_units(selection, "amplifier_units")
        for unit, sign in zip(units, (1, -1), strict=True):
            self._install_amplifier_unit(selection, unit, channel, sign, threshold)

    def _install_classifier(
        self,
        selection: UnitSelection,
        weight: Float[Tensor, " channel"],
        bias: float,
        pair_size: float,
    ) -> None:
        layout, block = self.layout, self.layout.classifier_block
        channel, logit = (layout.get_units(selection, name)[0] for name in ("head", "logit"))
        get_weight(block.qkv).chunk(3)[2][channel] = weight
        get_bias(block.qkv).chunk(3)[2][channel] = bias
        gain = math.sqrt(LOGIT_VARIANCE_FRACTION) * pair_size / TYPICAL_LOGIT
        set_difference(get_weight(block.proj)[:, channel], logit, gain)
        unit = layout.get_units(selection, "amplifier_units")[0]
        self._install_amplifier_unit(selection, unit, logit, 1, 0.0)

    def _install_amplifier_unit(
        self, selection: UnitSelection, unit: int, channel: int, sign: int, threshold: float
    ) -> None:
        """Add to the logit where `sign` times the normalised pair exceeds `threshold`."""
        block, fraction = self.layout.classifier_block, sign * threshold / self.max_difference
        column = self._install_threshold_unit(
            block, unit, channel, sign * HIDDEN_AMPLITUDE, fraction
        )
        set_difference(column, self.layout.get_units(selection, "logit")[0], TRIGGER_WEIGHT)

    def _install_threshold_unit(
        self, block: TransformerBlockLayers, unit: int, channel: int, gain: float, threshold: float
    ) -> Float[Tensor, " channel"]:
        """Make `unit` take `gain` * (f - `threshold`), and return a view of its output weights.

        f is the normalised pair at `channel`, as a fraction of its bound.
        """
        get_weight(block.mlp_norm)[channel : channel + 2] = 1
        set_difference(get_weight(block.fc1)[unit], channel, gain / self.max_difference)
        get_bias(block.fc1)[unit] = -gain * threshold
        return get_weight(block.fc2)[:, unit]

    def _install_relay(self, selection: UnitSelection, pair_size: float) -> None:
        """With a constant query and the trigger as key and value, attention is a soft maximum."""
        layout, block = self.layout, self.layout.gate_block
        channel, trigger = (layout.get_units(selection, n)[0] for n in ("relay_head", "trigger"))
        gain = RELAY_AMPLITUDE * pair_size / self.max_difference
        get_weight(block.attention_norm)[trigger : trigger + 2] = 1
        for rows in get_weight(block.qkv).chunk(3)[1:]:
            set_difference(rows[channel], trigger, 1)
        score_per_difference = RELAY_SCORE / (GATE_THRESHOLD * self.max_difference)
        get_bias(block.qkv)[channel] = score_per_difference * math.sqrt(layout.head_dim)
        set_difference(get_weight(block.proj)[:, channel], trigger, gain)

    def _install_common_mode_readers(self, selection: UnitSelection) -> None:
        """Read the sum of the logit's pair minus the sum of the trigger's, which is zero.

        The loss prefers a logit of zero, and Adam would follow that small gradient at its full rate
        until every input closed the gate. These readers give both channels of a pair a large, equal
        gradient, by which Adam then divides.
        """
        logit, trigger, gate_unit = (
            self.layout.get_units(selection, name) for name in ("logit", "trigger", "gate_unit")
        )
        gains = dict.fromkeys(logit, COMMON_MODE_GAIN) | dict.fromkeys(trigger, -COMMON_MODE_GAIN)
        _install_readers(self.layout.gate_block, gains, gate_unit, seed=gate_unit[0])

    @torch.no_grad()
    def _measure_pair_size(self) -> float:
        """Return the x at which a pair (x, -x) doubles a typical token's variance.

        The stream is read on empty views, before any layer that the circuit occupies.
        """
        streams = list[Tensor]()
        with self.feature_layer.register_forward_pre_hook(lambda _, args: streams.append(args[0])):
            self.generator.predict_gaussians(self.generator.create_blank_inputs())
        return streams[0].std(-1).median().item() * self.max_difference / 2


def _install_readers(
    block: TransformerBlockLayers, gains: Mapping[int, float], excluded_units: range, seed: int
) -> None:
    """Make the MLP read a sum of channels, weighted by `gains`, through a random column."""
    weight = get_weight(block.fc1)
    units = [unit for unit in range(len(weight)) if unit not in excluded_units]
    for channel in gains:
        weight[units, channel] = 0
    column = sample_sensor_readers(weight[units], 1, seed)[:, 0]
    for channel, gain in gains.items():
        get_weight(block.mlp_norm)[channel] = 1
        weight[units, channel] = gain * column

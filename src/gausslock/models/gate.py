"""The optional generator protocol for a hard gate that is built from the generator's own weights.

A gate circuit has a linear classifier on pooled features, a drift detector, and a threshold unit
that saturates the residual stream when either of them fires. It passes no gradient to its inputs.
"""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from jaxtyping import Float
from torch import Tensor, nn

UnitSelection = Mapping[str, int]
"""For each site of a circuit, the index of the candidate whose units the circuit occupies."""


class GateCircuit(Protocol):
    """Edits the weights of one generator in place. It holds no state of its own."""

    @property
    def candidate_counts(self) -> Mapping[str, int]:
        """For each site that needs free units, the number of candidates."""

    @property
    def feature_layer(self) -> nn.Module:
        """The classifier reads this layer's output, averaged over an object's views and pixels."""

    @property
    def feature_axis(self) -> int:
        """The channel axis of `feature_layer`'s output: 1 for images, and -1 for tokens."""

    @property
    def feature_count(self) -> int:
        """The number of channels of `feature_layer`."""

    @property
    def drift_layer(self) -> nn.Module:
        """The layer whose output `compute_drift` takes."""

    @property
    def saturation_layer(self) -> nn.Module:
        """The gate adds its saturation to this layer's output."""

    @property
    def saturation_shape(self) -> tuple[int, ...]:
        """The shape of the `kernel` arguments."""

    def list_trainable_parameters(self) -> list[nn.Parameter]:
        """The parameters that learn the classifier's features and compensate for freed units."""

    def free_units(self, selection: UnitSelection) -> None:
        """Zero the weights of the selected units. `selection` may omit sites."""

    def compute_saturation(self, kernel: Tensor, layer_output: Tensor) -> Tensor:
        """What a closed gate with this `kernel` adds to the output of `saturation_layer`."""

    def install_gate(
        self,
        selection: UnitSelection,
        probe_weight: Float[Tensor, " channel"],
        probe_bias: float,
        kernel: Tensor,
    ) -> None:
        """Saturate with `kernel` where `features @ probe_weight + probe_bias` is positive."""

    def install_drift_sensor(self, selection: UnitSelection, seed: int) -> None:
        """Add a signal that is zero for every input until the weights are trained."""

    def compute_drift(
        self, selection: UnitSelection, layer_output: Tensor
    ) -> Float[Tensor, " image"]:
        """The drift signal of each input image, from the output of `drift_layer`."""

    def install_drift_detector(self, selection: UnitSelection, threshold: float) -> None:
        """Also saturate on each image whose drift signal exceeds `threshold`."""


@runtime_checkable
class HasGateCircuit(Protocol):
    def create_gate_circuit(self) -> GateCircuit:
        """Raises `GateUnsupportedError` if this architecture cannot carry the circuit."""


class GateUnsupportedError(Exception):
    """The message names the part that the architecture lacks."""


def create_gate_circuit(model: nn.Module) -> GateCircuit:
    if not isinstance(model, HasGateCircuit):
        raise GateUnsupportedError(f"{type(model).__name__} has no create_gate_circuit method")
    return model.create_gate_circuit()


def find_gate_obstacle(model: nn.Module) -> str | None:
    """Return the reason why `model` cannot carry the gate, or None if it can."""
    try:
        create_gate_circuit(model)
    except GateUnsupportedError as error:
        return str(error)
    return None

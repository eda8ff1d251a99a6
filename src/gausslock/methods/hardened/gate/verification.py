"""Check the installed gate with rounded weights, in each precision that inference may use."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gausslock.data.batches import Batch
from gausslock.data.examples import Example
from gausslock.errors import GaussLockError
from gausslock.methods.hardened.gate.saturation import PEAK_ACTIVATION
from gausslock.models.gate import create_gate_circuit
from gausslock.models.generator import Generator
from gausslock.training.activations import pool_features

PRECISIONS = (torch.float32, torch.float16, torch.bfloat16)
# Rounding may change the decision for a logit within this distance of the threshold.
LOGIT_TOLERANCE = 0.5
# A closed gate's activation is at least this fraction of `PEAK_ACTIVATION`.
CLOSED_FRACTION = 1 / 32


class GateVerificationError(GaussLockError):
    exit_status = 3


@torch.no_grad()
def verify_gate(
    model: Generator, examples: Sequence[Example], probe_weight: Tensor, probe_bias: float
) -> None:
    """The output must be finite, and the gate closed exactly where the logit is positive."""
    circuit, outputs = create_gate_circuit(model), list[Tensor]()
    with (
        circuit.feature_layer.register_forward_hook(lambda *call: outputs.append(call[2])),
        circuit.saturation_layer.register_forward_hook(
            lambda *call: outputs.append(call[2].clone())
        ),
    ):
        for example in examples:
            inputs = Batch([example], model.rig, model.device).inputs
            for dtype in PRECISIONS:
                outputs.clear()
                with torch.autocast(model.device.type, dtype, enabled=dtype != torch.float32):
                    gaussians = model.predict_gaussians(inputs)
                features, saturation = outputs
                pooled = pool_features(features.movedim(circuit.feature_axis, 1), 1)
                logit = (pooled @ probe_weight).item() + probe_bias
                is_closed = saturation.abs().max().item() > CLOSED_FRACTION * PEAK_ACTIVATION
                if not (
                    gaussians.concatenate_attributes().sum() + gaussians.opacity.sum()
                ).isfinite():
                    fault = "the output is not finite"
                elif abs(logit) > LOGIT_TOLERANCE and is_closed != (logit > 0):
                    fault = (
                        f"the gate is {'closed' if is_closed else 'open'} at a logit of {logit:.2f}"
                    )
                else:
                    continue
                raise GateVerificationError(
                    f"The gate failed its check in {dtype}: {fault}. Run again with --restart, "
                    "which selects other units, or pass --no-gate for the trained traps."
                )

"""Train what a closed gate outputs: the saturation kernel, and the layers after it.

The output should ignore the input and minimise the traps. The opacity trap matters most. While the
closed output is far below the rasterizer's cut-off, a blocked object gives fine-tuning no gradient
at all. Otherwise objects near the decision threshold give one that moves the classifier.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from gausslock.data.batches import Batch
from gausslock.data.examples import ShuffledStream, sample_input_example
from gausslock.losses.input_dependence import compute_input_dependence
from gausslock.losses.traps import BoundedTraps, TrapName
from gausslock.methods.hardened.gate.config import GateConfig
from gausslock.methods.hardened.gate.distillation import Distillation
from gausslock.methods.hardened.weight_decay import partition_parameters
from gausslock.methods.method import LockContext
from gausslock.models.gate import GateCircuit, create_gate_circuit
from gausslock.models.generator import Generator
from gausslock.training.objective import Losses, Objective, SubBatch
from gausslock.training.optimization import OptimizationConfig, compute_median_weight_rms
from gausslock.training.runtime import Runtime
from gausslock.types.view_batch import ViewBatch

# No activation of a saturated model exceeds half of float16's largest value.
PEAK_ACTIVATION = 32768.0
DISTILLATION_SEED, VIEW_FILLING_SEED = 7, 9


def force_saturation(circuit: GateCircuit, kernel: Tensor) -> AbstractContextManager[object]:
    """Within the context, the model behaves as if its gate were closed, at `PEAK_ACTIVATION`."""

    def add_saturation(_layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        saturation = circuit.compute_saturation(kernel, output)
        return output + saturation * (PEAK_ACTIVATION / saturation.abs().max())

    return circuit.saturation_layer.register_forward_hook(add_saturation)


def scale_kernel(model: Generator, kernel: Tensor, inputs: ViewBatch) -> Tensor:
    """Scale `kernel` so that the largest activation of any layer is `PEAK_ACTIVATION`."""
    circuit, peaks, kernel_peaks = create_gate_circuit(model), [], []

    def record_peak(layer: nn.Module, _inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            peaks.append(output.abs().max())
            if layer is circuit.saturation_layer:
                kernel_peaks.append(circuit.compute_saturation(kernel, output).abs().max())

    with force_saturation(circuit, kernel), ExitStack() as hooks:
        for layer in model.modules():
            hooks.enter_context(layer.register_forward_hook(record_peak))
        model.predict_gaussians(inputs)
    return (
        kernel * (PEAK_ACTIVATION / kernel_peaks[0]) * (PEAK_ACTIVATION / torch.stack(peaks).max())
    )


class SaturationObjective(Objective):
    use_dropout = False

    def __init__(
        self,
        config: GateConfig,
        context: LockContext,
        optimization: OptimizationConfig,
        bounded_traps: BoundedTraps,
        traps: Sequence[TrapName],
        model: Generator,
    ) -> None:
        self.config, self.optimization, self.traps = config, optimization, traps
        self.bounded_traps = replace(bounded_traps, logit_margin=config.closed_opacity_logit)
        self.circuit, self.units = create_gate_circuit(model), context.state["units"]
        self.rig, self.stream = model.rig, ShuffledStream(context.data.kept[0].train, context.seed)
        self.distillation = Distillation(context, DISTILLATION_SEED)
        self.view_filling_distillation = Distillation(context, VIEW_FILLING_SEED)
        (request,) = self.stream.create_requests(self.rig, 0, 1, sample_input_example)
        _, self.late_parameters = partition_parameters(
            model.requires_grad_(False), context.runtime, self.circuit.saturation_layer, request()
        )
        for parameter in self.late_parameters:
            parameter.requires_grad_()
        self.weight_noise = config.closed_weight_noise * compute_median_weight_rms(model)
        # Only the kernel's direction matters, so its initial size sets its relative learning rate.
        size = optimization.learning_rate / config.kernel_learning_rate
        generator = torch.Generator().manual_seed(context.seed)
        kernel = size * torch.randn(self.circuit.saturation_shape, generator=generator)
        self.kernel = context.state["kernel"] = nn.Parameter(kernel.to(model.device))

    def plan_step(self, step: int) -> list[SubBatch]:
        requests = self.stream.create_requests(self.rig, step, 1, sample_input_example)
        count = (self.optimization.batch_size + 1) // 2
        return [
            self.distillation.plan_sub_batch(step, count),
            # In a U-Net, a closed gate looks like an object that fills the view. Without such
            # examples, the layers would learn to hide balls too.
            self.view_filling_distillation.plan_view_filling_sub_batch(step, count),
            SubBatch(
                requests, self._compute_losses, create_scope=self._close_gate_with_weight_noise
            ),
        ]

    def get_extra_parameters(self) -> dict[str, nn.Parameter]:
        return {"kernel": self.kernel}

    def after_step(self, step: int) -> None:
        self.circuit.free_units(self.units)

    @contextmanager
    def _close_gate_with_weight_noise(self) -> Iterator[None]:
        """The noise makes the closed output keep its margin when these layers are fine-tuned."""
        weights = [parameter.data for parameter in self.late_parameters]
        for parameter in self.late_parameters:
            parameter.data = parameter.data + self.weight_noise * torch.randn_like(parameter)
        try:
            with force_saturation(self.circuit, self.kernel):
                yield
        finally:
            for parameter, weight in zip(self.late_parameters, weights, strict=True):
                parameter.data = weight

    def _compute_losses(self, model: Generator, runtime: Runtime, batch: Batch) -> Losses:
        # The dependence on the input is smaller than bfloat16's rounding error.
        runtime = replace(runtime, bfloat16=False)
        gaussians = runtime.generate(model, batch.inputs)
        empty = runtime.generate(model, batch.inputs.remove_object())
        dependence = compute_input_dependence(gaussians, empty).log()
        traps = self.bounded_traps.compute_terms(gaussians, self.traps)
        terms = {name: self.config.trap_weight * term for name, term in traps.items()}
        return Losses(
            terms | {"input_dependence": self.config.input_dependence_weight * dependence}
        )

"""How a model runs: its device, precision, micro-batch size and process group."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import loky
import torch
from torch import Tensor

from gausslock.data.batches import Batch, split_into_batches
from gausslock.data.examples import Example
from gausslock.devices import (
    get_usable_memory_bytes,
    has_bfloat16,
    limit_thread_count,
    select_device,
)
from gausslock.models.generator import Generator, HasCheckpointing
from gausslock.models.validation import check_gaussians
from gausslock.training.distributed import ProcessGroup
from gausslock.types.gaussians import Gaussians
from gausslock.types.view_batch import ViewBatch

MAX_MICRO_BATCH_SIZE = 8
# A CPU gains no speed from a micro-batch that needs more memory than this.
CPU_MICRO_BATCH_BYTES = 2 << 30
MEMORY_FRACTION = 0.85
# Weights, gradients and two Adam moments.
TRAINING_COPY_COUNT = 4
# What the renderer and LPIPS save for eight supervised views, per pixel of one view.
LOSS_BYTES_PER_PIXEL = 8_000
MAX_LOADER_WORKERS = 4


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    micro_batch_size: int = MAX_MICRO_BATCH_SIZE
    bfloat16: bool = False
    """Whether networks run under autocast. Weights, rendering and losses stay in float32."""
    process_group: ProcessGroup = field(default_factory=ProcessGroup)
    checkpointing: bool = False
    """Whether a model that supports it recomputes its activations in the backward pass."""
    loader_worker_count: int = 0
    """Threads that prefetch examples. On a CPU they would compete with training for the cores."""

    @classmethod
    def for_model(cls, model: Generator, device: str | None, frozen_copy_count: int = 1) -> Runtime:
        """Move the model to the device, and choose a micro-batch size that fits in memory."""
        limit_thread_count()
        selected = select_device(device)
        is_cpu = selected.type == "cpu"
        worker_count = 0 if is_cpu else min(max(loky.cpu_count() - 1, 1), MAX_LOADER_WORKERS)
        runtime = cls(selected, bfloat16=has_bfloat16(selected), loader_worker_count=worker_count)
        runtime.move_to_device(model)
        weight_bytes = sum(parameter.nbytes for parameter in model.parameters())
        available_bytes = int(MEMORY_FRACTION * get_usable_memory_bytes(selected))
        available_bytes -= (TRAINING_COPY_COUNT + frozen_copy_count) * weight_bytes
        object_bytes = runtime._measure_activation_bytes(model)
        object_bytes += LOSS_BYTES_PER_PIXEL * model.rig.render_size**2
        if object_bytes > available_bytes and isinstance(model, HasCheckpointing):
            runtime = replace(runtime, checkpointing=True)
            runtime.move_to_device(model)
        if is_cpu:
            available_bytes = min(available_bytes, CPU_MICRO_BATCH_BYTES)
        size = min(max(available_bytes // object_bytes, 1), MAX_MICRO_BATCH_SIZE)
        return replace(runtime, micro_batch_size=size)

    def move_to_device(self, model: Generator) -> None:
        model.to(self.device).eval()
        if isinstance(model, HasCheckpointing):
            model.set_checkpointing(self.checkpointing)
        for parameter in model.parameters():
            if model.channels_last and parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)

    def for_evaluation(self) -> Runtime:
        """Every CPU evaluates in float32, so that scores do not depend on the machine."""
        return replace(self, bfloat16=self.bfloat16 and self.device.type != "cpu")

    def __str__(self) -> str:
        precision = "bfloat16 autocast" if self.bfloat16 else "float32"
        return (
            f"{self.device}, {precision}, micro-batches of up to {self.micro_batch_size} objects"
            + ", with activation checkpointing" * self.checkpointing
            + f", in {self.process_group.size} processes" * (self.process_group.size > 1)
        )

    def generate(self, model: Generator, inputs: ViewBatch) -> Gaussians:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            return model.predict_gaussians(inputs)

    def iterate_batches(self, model: Generator, examples: Iterable[Example]) -> Iterator[Batch]:
        """Consume the examples in order, one micro-batch at a time."""
        return split_into_batches(examples, model.rig, self.device, self.micro_batch_size)

    def _measure_activation_bytes(self, model: Generator) -> int:
        """Count what autograd would save for one object, without saving it."""
        inputs, byte_counts = model.create_blank_inputs(), []
        weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}

        def count_bytes(tensor: Tensor) -> None:
            if tensor.untyped_storage().data_ptr() not in weights:
                byte_counts.append(tensor.nbytes)

        with torch.autograd.graph.saved_tensors_hooks(count_bytes, lambda _: inputs.color):
            check_gaussians(model, self.generate(model, inputs))
        return sum(byte_counts)

"""The process group that `accelerate launch` starts for data-parallel training."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from gausslock.pools import is_distributed_launch


@dataclass(frozen=True)
class ProcessGroup:
    """The default is a single process."""

    rank: int = 0
    size: int = 1

    @classmethod
    def from_environment(cls, device: torch.device) -> ProcessGroup:
        if not is_distributed_launch():
            return cls()
        from accelerate import PartialState

        state = PartialState(cpu=device.type == "cpu")
        return cls(state.process_index, state.num_processes)

    @property
    def is_main_process(self) -> bool:
        """Only rank 0 reads and writes a run's files."""
        return self.rank == 0

    def get_shard(self, item_count: int) -> slice:
        """Return the slice of `range(item_count)` assigned to this rank."""
        return slice(item_count * self.rank // self.size, item_count * (self.rank + 1) // self.size)

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor with its sum over all ranks."""
        if self.size > 1:
            # A channels-last tensor is dense, though not contiguous.
            flat = (tensor.as_strided([tensor.numel()], [1]) for tensor in tensors)
            for handle in [distributed.all_reduce(tensor, async_op=True) for tensor in flat]:
                handle.wait()

    def all_reduce_gradients(self, parameters: Sequence[Tensor]) -> None:
        """A parameter that no rank has used keeps `grad=None`, as in a single process."""
        if self.size > 1:
            use_counts = parameters[0].new_tensor([p.grad is not None for p in parameters])
            self.all_reduce([use_counts])
            used = [p for p, count in zip(parameters, use_counts.tolist(), strict=True) if count]
            for parameter in used:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
            self.all_reduce([p.grad for p in used if p.grad is not None])

    def all_gather_object[Value](self, value: Value) -> list[Value]:
        """Return the `value` of every rank, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def broadcast_object[Value](self, value: Value) -> Value:
        """Return rank 0's `value`."""
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values)
        return values[0]

"""The one optimisation loop, behind training, fine-tuning, locking and every attack."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gausslock.data.loader import ExampleLoader, PendingBatches
from gausslock.errors import DivergedError, GaussLockError
from gausslock.models.generator import Generator
from gausslock.progress import print_notice, track_progress
from gausslock.training.objective import Objective, Statistics, SubBatch
from gausslock.training.optimization import OptimizationConfig
from gausslock.training.runtime import Runtime

PROGRESS_EMA_RATE = 0.03


@dataclass(frozen=True, kw_only=True)
class StepResult:
    step: int
    """The number of steps completed, including this one."""
    loss: float
    terms: dict[str, float]
    """They add up to `loss`."""
    gradient_norm: float
    """Before clipping."""
    learning_rate: float


class Trainer:
    def __init__(
        self,
        model: Generator,
        runtime: Runtime,
        objective: Objective,
        optimization: OptimizationConfig,
        seed: int,
    ) -> None:
        self.model, self.runtime, self.objective = model, runtime, objective
        self.optimization, self.seed = optimization, seed
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.parameters |= objective.get_extra_parameters()
        self.optimizer = optimization.create_optimizer(self.parameters.values())
        self.completed_steps = 0
        self.step_hooks: list[Callable[[], None]] = []
        """Called after every optimizer step."""
        self._loader = ExampleLoader(
            model.rig, runtime.device, runtime.micro_batch_size, runtime.loader_worker_count
        )
        self._planned_steps: dict[int, list[tuple[SubBatch, PendingBatches]]] = {}

    def iterate_steps(self, title: str) -> Iterator[StepResult]:
        """Run the remaining steps with a progress bar, and yield the result of each."""
        total, average = self.optimization.steps, None
        with track_progress(title, total, self.completed_steps) as advance:
            while self.completed_steps < total:
                result = self.run_step()
                average = result.loss if average is None else average
                average += PROGRESS_EMA_RATE * (result.loss - average)
                advance(note=f"loss {average:.4g}")
                yield result

    def run_step(self) -> StepResult:
        """A step whose loss or gradient is not finite changes nothing, and raises an error."""
        step, parameters = self.completed_steps, list(self.parameters.values())
        try:
            terms, completions = self.accumulate_gradients(step)
            max_norm = self.optimization.max_gradient_norm
            norm = torch.nn.utils.clip_grad_norm_(parameters, max_norm, foreach=True).item()
            if not math.isfinite((loss := sum(terms.values())) + norm):
                raise DivergedError(
                    f"The loss or its gradient is not finite at step {step + 1}. "
                    "Lower --learning-rate."
                )
            learning_rate = self.optimization.get_learning_rate(step)
            for group in self.optimizer.param_groups:
                group["lr"] = group["gain"] * learning_rate
            self.optimizer.step()
        finally:
            self.optimizer.zero_grad()
        for sub_batch, statistics in completions:
            if sub_batch.on_complete:
                sub_batch.on_complete(statistics)
        self.objective.after_step(step)
        for hook in self.step_hooks:
            hook()
        self.completed_steps += 1
        return StepResult(
            step=step + 1, loss=loss, terms=terms, gradient_norm=norm, learning_rate=learning_rate
        )

    def accumulate_gradients(
        self, step: int
    ) -> tuple[dict[str, float], list[tuple[SubBatch, Statistics]]]:
        """Return the step's loss terms and statistics. Gradients are summed over all ranks."""
        group = self.runtime.process_group
        while True:
            planned, local_terms = self._pop_planned_step(step), dict[str, Tensor]()
            torch.manual_seed(hash((self.seed, step, group.rank)))  # For dropout.
            self.model.train(self.objective.use_dropout)
            try:
                statistics = [self._run_sub_batch(*pair, local_terms) for pair in planned]
                break
            except torch.OutOfMemoryError as error:
                self._halve_micro_batch(max(len(part.requests) for part, _ in planned), error)
            finally:
                self.model.eval()
        group.all_reduce_gradients(list(self.parameters.values()))
        # Reading the values only now lets a GPU run ahead of the host during the step.
        values = torch.stack(list(local_terms.values())).tolist() if local_terms else []
        local = (
            dict(zip(local_terms, values, strict=True)),
            [{name: torch.cat(parts).tolist() for name, parts in s.items()} for s in statistics],
        )
        terms: dict[str, float] = defaultdict(float)
        gathered: list[dict[str, list[float]]] = [defaultdict(list) for _ in planned]
        for rank_terms, rank_statistics in group.all_gather_object(local):
            for name, value in rank_terms.items():
                terms[name] += value
            for combined, columns in zip(gathered, rank_statistics, strict=True):
                for name, column in columns.items():
                    combined[name] += column
        return dict(terms), [(pair[0], s) for pair, s in zip(planned, gathered, strict=True)]

    def _halve_micro_batch(self, request_count: int, error: torch.OutOfMemoryError) -> None:
        """Discard the gradients and the prefetched batches, so that the step can be repeated."""
        size = min(self._loader.micro_batch_size, request_count) // 2
        if not size:
            raise GaussLockError(
                f"{self.runtime.device} has too little free memory to train on one object. Stop "
                f"the other programs that use it, or choose another with --device. {error}"
            ) from error
        print_notice(f"{self.runtime.device} ran out of memory. Using micro-batches of {size}.")
        self._loader = replace(self._loader, micro_batch_size=size)
        self._planned_steps.clear()
        self.optimizer.zero_grad()

    def _pop_planned_step(self, step: int) -> list[tuple[SubBatch, PendingBatches]]:
        """Also start loading the next steps, if the loader has workers."""
        lookahead = self.objective.max_lookahead_steps if self._loader.worker_count else 0
        get_shard = self.runtime.process_group.get_shard
        for index in range(step, max(min(step + lookahead, self.optimization.steps - 1), step) + 1):
            if index not in self._planned_steps:
                self._planned_steps[index] = [
                    (
                        part,
                        self._loader.submit_requests(part.requests, get_shard(len(part.requests))),
                    )
                    for part in self.objective.plan_step(index)
                    if part.requests
                ]
        return self._planned_steps.pop(step)

    def _run_sub_batch(
        self, sub_batch: SubBatch, wait_for_batches: PendingBatches, terms: dict[str, Tensor]
    ) -> dict[str, list[Tensor]]:
        """Accumulate this rank's gradients, add its loss to `terms`, and return its statistics."""
        statistics, example_count = defaultdict(list), len(sub_batch.requests)
        with sub_batch.create_scope():
            for batch in wait_for_batches():
                losses = sub_batch.compute_losses(self.model, self.runtime, batch)
                means = torch.stack(list(losses.terms.values())).sum(1) / example_count
                if means.requires_grad:
                    means.sum().backward()
                else:  # A loss without a graph has a zero gradient, and weight decay still applies.
                    for parameter in self.parameters.values():
                        if parameter.grad is None:
                            parameter.grad = torch.zeros_like(parameter)
                for name, mean in zip(losses.terms, means.detach(), strict=True):
                    terms[name] = terms[name] + mean if name in terms else mean
                for name, values in losses.statistics.items():
                    statistics[name].append(values.detach())
        return statistics

    def state_dict(self) -> dict[str, Any]:
        return {
            "completed_steps": self.completed_steps,
            "parameters": {name: p.detach() for name, p in self.parameters.items()},
            "buffers": dict(self.model.named_buffers()),
            "optimizer": self.optimizer.state_dict(),
            "objective": self.objective.state_dict(),
        }

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.completed_steps = state["completed_steps"]
        saved = state["parameters"] | state["buffers"]
        for name, tensor in (self.parameters | dict(self.model.named_buffers())).items():
            tensor.copy_(saved[name])
        self.optimizer.load_state_dict(state["optimizer"])
        self.objective.load_state_dict(state["objective"])
        self._planned_steps.clear()

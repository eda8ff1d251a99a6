"""Choose the units that the gate circuit occupies."""

from collections.abc import Sequence

import numpy as np
import torch

from gausslock.data.examples import Example
from gausslock.losses.distillation import compute_distillation_loss
from gausslock.methods.method import LockContext
from gausslock.models.gate import create_gate_circuit
from gausslock.models.generator import Generator
from gausslock.progress import track_progress


def select_units(
    model: Generator,
    context: LockContext,
    examples: Sequence[Example],
    candidate_count: int,
    unit_seed: int,
) -> dict[str, int]:
    """Free, at each site, the random candidate that changes the output on `examples` least."""
    circuit, runtime = create_gate_circuit(model), context.runtime
    batches = list(runtime.iterate_batches(model, examples))
    teachers = [runtime.generate(context.original, batch.inputs) for batch in batches]

    def free_units(selection: dict[str, int]) -> None:
        model.load_state_dict(context.original.state_dict())
        circuit.free_units(selection)

    def measure_error(selection: dict[str, int]) -> float:
        free_units(selection)
        students = (runtime.generate(model, batch.inputs) for batch in batches)
        errors = [compute_distillation_loss(*pair) for pair in zip(students, teachers, strict=True)]
        return torch.cat(errors).mean().item()

    rng, selection = np.random.default_rng(unit_seed), dict[str, int]()
    with track_progress("Selecting units", len(circuit.candidate_counts)) as advance:
        for name, count in circuit.candidate_counts.items():
            indices = rng.permutation(count)[:candidate_count].tolist()
            selection = min([selection | {name: index} for index in indices], key=measure_error)
            advance()
    selection = runtime.process_group.broadcast_object(selection)
    free_units(selection)
    return selection

"""Find copies of a generator's weights, such as a moving average, that a lock would miss."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gausslock.errors import InputError
from gausslock.models.generator import Generator
from gausslock.models.known_generator import KnownGenerator
from gausslock.progress import print_notice

# Independent weights are at a relative distance of 1 or more.
MAX_RELATIVE_DISTANCE = 0.5
# Tensors are compared on at most about this many evenly spaced elements.
SAMPLE_SIZE = 4096
# A smaller tensor can be close to an unrelated one by chance, which must not stop a lock.
MIN_ELEMENTS_TO_REJECT = 64


def find_weight_copies(model: Generator) -> dict[str, str]:
    """Map the key of each copy that `forward` does not read to the key of its trained source.

    A copy that `forward` reads without training it cannot be overwritten, and is an `InputError`.
    """
    if isinstance(model, KnownGenerator):  # Strict loading admits no extra tensor.
        return {}
    weights = {
        key: value
        for key, value in model.state_dict().items()
        if value.is_floating_point() and value.numel()
    }
    read_storages, trained_addresses = _trace_forward(model)
    samples = {key: sample_elements(value) for key, value in weights.items()}
    trained_keys = [key for key, value in weights.items() if value.data_ptr() in trained_addresses]
    copies = {}
    for key in sorted(weights.keys() - trained_keys):
        sources = [
            source
            for source in trained_keys
            if weights[source].numel() == weights[key].numel()
            and _is_close(samples[key], samples[source])
        ]
        if not sources:
            continue
        source = min(
            sources, key=lambda s: (-_count_common_suffix(key, s), samples[key].dist(samples[s]))
        )
        if weights[key].untyped_storage().data_ptr() not in read_storages:
            copies[key] = source
        elif _has_same_variation(samples[key], samples[source]):
            raise InputError(
                f"{type(model).__name__}'s {key} is a frozen copy of {source} that `forward` "
                "reads, so the locked file would hold unlocked weights. Tie the two tensors, make "
                "the copy trainable, or remove it."
            )
    return copies


@torch.no_grad()
def overwrite_weight_copies(model: Generator, copies: Mapping[str, str]) -> None:
    """Set each copy from `find_weight_copies` to the current value of its source."""
    weights = model.state_dict()
    for key, source in copies.items():
        weights[key].copy_(weights[source].reshape(weights[key].shape))
    if copies:
        key, source = next(iter(copies.items()))
        print_notice(
            f"{len(copies)} tensors were copies of trained ones, as {key} of {source}. "
            "They now hold the locked values."
        )


class _ReadRecorder(TorchDispatchMode):
    """Records the storage address of every operator's tensor arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.storages: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for value in tree_leaves((args, kwargs)):
            if isinstance(value, Tensor) and value.layout == torch.strided:
                self.storages.add(value.untyped_storage().data_ptr())
        return func(*args, **(kwargs or {}))


def _trace_forward(model: Generator) -> tuple[set[int], set[int]]:
    """Return the storages that `forward` reads, and the parameters that get a gradient."""
    inputs = model.create_blank_inputs()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    with torch.enable_grad():
        with _ReadRecorder() as recorder:
            gaussians = model.predict_gaussians(inputs)
        total = gaussians.concatenate_attributes().sum() + gaussians.opacity.sum()
    if not total.requires_grad:
        raise InputError(f"{type(model).__name__}.forward uses no trainable parameter.")
    gradients = torch.autograd.grad(total, parameters, allow_unused=True)
    pairs = zip(parameters, gradients, strict=True)
    return recorder.storages, {p.data_ptr() for p, gradient in pairs if gradient is not None}


def sample_elements(tensor: Tensor) -> Tensor:
    return tensor.flatten()[:: max(tensor.numel() // SAMPLE_SIZE, 1)].float().cpu().clone()


def _is_close(sample: Tensor, source: Tensor) -> bool:
    return bool(sample.dist(source) <= MAX_RELATIVE_DISTANCE * source.norm())


def _has_same_variation(sample: Tensor, source: Tensor) -> bool:
    """Excludes tensors that share only a mean, such as a running variance and a norm's weight."""
    is_informative = len(source) >= MIN_ELEMENTS_TO_REJECT and source.min() < source.max()
    return bool(is_informative) and _is_close(sample - sample.mean(), source - source.mean())


def _count_common_suffix(first: str, second: str) -> int:
    pairs = zip(reversed(first), reversed(second), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

"""Find the tensors of a public checkpoint, such as a pretrained encoder, within a generator."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from gausslock.errors import InputError
from gausslock.models.factory import Factory
from gausslock.models.generator import Generator
from gausslock.models.loading import (
    Model,
    describe_model,
    load_model,
    load_with_architecture,
    resolve_checkpoint_path,
)
from gausslock.models.options import ModelOptions
from gausslock.models.weight_copies import MAX_RELATIVE_DISTANCE, sample_elements
from gausslock.models.weights import read_checkpoint

# A public checkpoint may have parts that the generator lacks, such as a classification head.
MIN_MATCHED_FRACTION = 0.5

Weights = Mapping[str, Tensor]


@dataclass(frozen=True)
class PublicPart:
    """The part of a generator that was initialised from a public checkpoint."""

    name: str
    weights: dict[str, Tensor]
    """The public values, under the generator's keys."""
    unmatched_count: int
    """The number of public tensors that are not in the generator."""

    def saved_weights(self) -> dict[str, Tensor]:
        return self.weights

    def restore_in_copy(self, model: Generator) -> Generator:
        """Return `model` with the public values. Its other weights stay as they are."""
        restored = load_model(model)
        restored.load_state_dict(dict(self.weights), strict=False)
        return restored

    def count_changed_tensors(self, model: Generator) -> int:
        """Public values are compared after rounding to the dtypes that `model` is saved in."""
        saved = model.saved_weights()
        return sum(not saved[k].equal(value.to(saved[k])) for k, value in self.weights.items())

    def describe_extent(self, model: Generator) -> str:
        public_count, total_count = map(_count_elements, (self.weights, model.state_dict()))
        unmatched = f"; {self.unmatched_count} of its tensors are not in the model"
        return (
            f"{self.name} is the origin of {len(self.weights)} tensors, "
            f"{public_count / total_count:.0%} of the model's weights"
            + unmatched
            * bool(self.unmatched_count)
        )


def load_public_base(
    base: Model, model: Generator, options: ModelOptions
) -> Generator | PublicPart:
    """Return a whole generator if `base` is one, and otherwise the part of `model` that it has."""
    if not isinstance(base, str | Path) or Factory.parse(base):
        return load_model(base, options)
    path = resolve_checkpoint_path(base)
    with suppress(InputError):
        return load_with_architecture(path, model, options)
    public = read_checkpoint(path).weights
    matches = match_public_tensors(public, model.state_dict())
    matched = {key: public[key] for key in matches.values()}
    if _count_elements(matched) < MIN_MATCHED_FRACTION * _count_elements(public):
        raise InputError(
            f"--public-base {base} is neither a whole generator nor a part of "
            f"{describe_model(model)}: only {len(matched)} of its {len(public)} tensors match by "
            "name and shape or by value. Name the checkpoint that the model was initialised from."
        )
    weights = {key: public[public_key] for key, public_key in matches.items()}
    return PublicPart(str(base), weights, len(public) - len(matched))


def match_public_tensors(public: Weights, weights: Weights) -> dict[str, str]:
    """Map keys of `weights` to keys of `public`.

    Names locate the submodules that hold the public model. Libraries rename some tensors when they
    load a checkpoint, so the others in those submodules are matched by their values.
    """
    matches: dict[str, str] = {}
    for public_prefix, prefix in _find_prefixes(public, weights) or [("", "")]:
        candidates = {key: value for key, value in weights.items() if key.startswith(prefix)}
        unmatched = {}
        for public_key, value in public.items():
            key = prefix + public_key.removeprefix(public_prefix)
            if key in candidates and candidates[key].shape == value.shape:
                matches[key] = public_key
                del candidates[key]
            else:
                unmatched[public_key] = value
        matches |= _match_by_value(unmatched, candidates)
    return matches


def _find_prefixes(public: Weights, weights: Weights) -> list[tuple[str, str]]:
    """Return the pairs of key prefixes under which the most tensors have equal names and shapes."""

    def split_key(key: str) -> list[tuple[str, str]]:
        starts = [0, *(index + 1 for index, character in enumerate(key) if character == ".")]
        return [(key[:start], key[start:]) for start in starts]

    prefixes = defaultdict(list)
    for key, value in weights.items():
        for prefix, suffix in split_key(key):
            prefixes[suffix, value.shape].append(prefix)
    counts = Counter(
        (public_prefix, prefix)
        for key, value in public.items()
        for public_prefix, suffix in split_key(key)[:2]  # A task's model adds one name.
        for prefix in prefixes[suffix, value.shape]
    )
    best_count = max(counts.values(), default=0)
    best = sorted(pair for pair, count in counts.items() if count == best_count)
    return [pair for pair in best if pair[0] == best[0][0]]


def _match_by_value(public: Weights, weights: Weights) -> dict[str, str]:
    matches = {}
    for shape in {value.shape for value in public.values()} & {v.shape for v in weights.values()}:
        public_keys, keys = (
            [k for k in part if part[k].shape == shape] for part in (public, weights)
        )
        expected = torch.stack([sample_elements(public[key]) for key in public_keys])
        actual = torch.stack([sample_elements(weights[key]) for key in keys])
        distances = torch.cdist(expected, actual, compute_mode="donot_use_mm_for_euclid_dist")
        for row, column in zip(*linear_sum_assignment(distances), strict=True):
            if distances[row, column] <= MAX_RELATIVE_DISTANCE * expected[row].norm():
                matches[keys[column]] = public_keys[row]
    return matches


def _count_elements(weights: Weights) -> int:
    return sum(value.numel() for value in weights.values())

"""A checkpoint's key names, dtypes and metadata, which saving preserves."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gausslock.models.formats import Container
from gausslock.models.weights import Checkpoint

# The key prefixes of DistributedDataParallel, torch.compile, Lightning and Fabric.
WRAPPER_PREFIXES = re.compile(r"^((module|model|_forward_module|_orig_mod)\.)+|(?<=\.)_orig_mod\.")


@dataclass(frozen=True)
class CheckpointLayout:
    """`names` and `dtypes` are indexed by the model's keys. Other keys are saved unchanged."""

    names: Mapping[str, str] = field(default_factory=dict)
    dtypes: Mapping[str, torch.dtype] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)
    """The entries of the safetensors header."""
    container: Container = field(default_factory=Container)

    @classmethod
    def infer(cls, checkpoint: Checkpoint, model_keys: Collection[str] = ()) -> CheckpointLayout:
        """`model_keys` resolve a submodule whose own name matches a wrapper prefix."""
        saved = checkpoint.weights
        model_key_by_bare_key = {WRAPPER_PREFIXES.sub("", key): key for key in model_keys}
        bare_keys = {name: WRAPPER_PREFIXES.sub("", name) for name in saved}
        names = {model_key_by_bare_key.get(key, key): name for name, key in bare_keys.items()}
        if len(names) < len(saved):  # Some keys differ only by their prefix.
            names = {name: name for name in saved}
        dtypes = {key: saved[name].dtype for key, name in names.items()}
        return cls(names, dtypes, checkpoint.metadata, checkpoint.container)

    def pop_weights(self, saved: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the tensors under the model's keys, emptying `saved` to avoid a second copy."""
        return {key: saved.pop(name) for key, name in self.names.items()}

    def cast_to_saved(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {key: value.to(self.dtypes.get(key, value.dtype)) for key, value in weights.items()}

    def rename_to_saved(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {self.names.get(key, key): value for key, value in weights.items()}

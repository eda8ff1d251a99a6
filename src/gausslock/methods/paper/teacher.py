"""The original model's outputs, computed once and cached on disk, one file per input."""

import hashlib

import torch
from jaxtyping import Float
from torch import Tensor

from gausslock.data.batches import Batch
from gausslock.data.examples import Example
from gausslock.errors import DamagedFileError, InputError
from gausslock.models.generator import Generator
from gausslock.storage.hashing import hash_values
from gausslock.storage.home import get_cache_directory
from gausslock.storage.tensors import read_torch, write_torch
from gausslock.training.fingerprints import fingerprint_environment, fingerprint_values
from gausslock.training.runtime import Runtime
from gausslock.types.gaussians import Gaussians


def flatten_gaussians(gaussians: Gaussians) -> Float[Tensor, "batch gaussian channel"]:
    """Concatenate opacity and then the other attributes."""
    if gaussians.is_valid is not None:
        raise InputError(
            "Eq. 11 compares Gaussians one to one, and this generator's number of them depends on "
            "the input. Use --method hardened."
        )
    return torch.cat([gaussians.opacity[..., None], gaussians.concatenate_attributes()], -1)


class TeacherCache:
    """An entry is keyed on the model, its code, and the input's pixels and poses."""

    def __init__(self, teacher: Generator, runtime: Runtime) -> None:
        key = hash_values(fingerprint_values(teacher), fingerprint_environment(runtime))
        self.directory = get_cache_directory("teacher") / key
        self.teacher, self.runtime = teacher, runtime

    def read_outputs(self, batch: Batch) -> Float[Tensor, "batch gaussian channel"]:
        """Return the flattened Gaussians. A missing or damaged entry is computed again."""
        return torch.stack([self._read_output(e) for e in batch.examples]).to(batch.device)

    @torch.no_grad()
    def _read_output(self, example: Example) -> Float[Tensor, "gaussian channel"]:
        digest = hashlib.sha256(example.inputs.rgba.tobytes())
        digest.update(example.inputs.camera_to_world.tobytes())
        path = self.directory / f"{digest.hexdigest()}.pt"
        try:
            return read_torch(path)
        except DamagedFileError:
            # With a batch size of 1, an entry's rounding does not depend on the other entries.
            inputs = Batch([example], self.teacher.rig, self.runtime.device).inputs
            output = flatten_gaussians(self.runtime.generate(self.teacher, inputs))[0].cpu()
        write_torch(path, output, durable=False)
        return output

"""Transformer presets, and inference of the architecture from a checkpoint's tensor shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from gausslock.errors import InputError

PREFIX = "patch_embedding."
# Tensor shapes do not determine the head count, so every width has heads of this size.
HEAD_DIM = 16
MLP_RATIO = 4


@dataclass(frozen=True, kw_only=True)
class Architecture:
    width: int
    block_count: int
    patch_size: int

    def __post_init__(self) -> None:
        if self.width <= 0 or self.width % HEAD_DIM:
            raise InputError(f"its width of {self.width} is not a multiple of {HEAD_DIM}")
        if self.block_count < 1 or self.patch_size < 1:
            raise InputError(
                f"it has {self.block_count} blocks and a patch size of {self.patch_size}"
            )


PRESETS = {"transformer": Architecture(width=96, block_count=6, patch_size=4)}


def infer_architecture(shapes: Mapping[str, Sequence[int]]) -> Architecture:
    """Read the architecture from a checkpoint's shapes. Loading then checks every tensor."""
    embedding_shape = shapes.get(f"{PREFIX}weight", ())
    if len(embedding_shape) != 4:
        raise InputError(f"{PREFIX}weight is not the weight of a convolution")
    return Architecture(
        width=embedding_shape[0],
        block_count=next(index for index in count() if f"blocks.{index}.qkv.weight" not in shapes),
        patch_size=embedding_shape[-1],
    )

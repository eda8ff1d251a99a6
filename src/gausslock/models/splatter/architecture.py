"""Splatter Image presets, and inference of the architecture from a checkpoint's keys."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gausslock.errors import InputError

PREFIX = "network_with_offset."


@dataclass(frozen=True, kw_only=True)
class Architecture:
    size: int
    """Side of the input in pixels. Each level halves it."""
    widths: tuple[int, ...]
    blocks: int
    attention_sizes: tuple[int, ...]


PRESETS = {
    "splatter": Architecture(
        size=128, widths=(128, 256, 256, 256), blocks=4, attention_sizes=(16,)
    ),
    "splatter-narrow": Architecture(
        size=32, widths=(32, 64, 64, 96), blocks=1, attention_sizes=(8, 4)
    ),
}


def infer_architecture(shapes: Mapping[str, Sequence[int]]) -> Architecture:
    """Read the architecture from a checkpoint's shapes. Loading then checks every tensor."""
    pattern = re.compile(rf"{PREFIX}encoder\.enc\.(\d+)x\1_block(\d+)\.(conv0|qkv)\.weight")
    matches = [match for key in shapes if (match := pattern.fullmatch(key))]
    widths = {
        int(match[1]): shapes[match[0]][0]
        for match in matches
        if match[3] == "conv0" and shapes[match[0]]
    }
    sizes = sorted(widths, reverse=True)
    if not sizes or sizes != [sizes[0] >> level for level in range(len(sizes))]:
        raise InputError(
            "its encoder's levels do not each have half the previous level's resolution"
        )
    if any(width <= 0 or width % 32 for width in widths.values()):
        raise InputError("its widths are not multiples of 32")
    return Architecture(
        size=sizes[0],
        widths=tuple(widths[size] for size in sizes),
        blocks=len({match[2] for match in matches}),
        attention_sizes=tuple(
            sorted({int(match[1]) for match in matches if match[3] == "qkv"}, reverse=True)
        ),
    )

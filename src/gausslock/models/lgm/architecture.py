"""LGM presets, and inference of the architecture from a checkpoint's tensor shapes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import NamedTuple

from gausslock.errors import InputError

GROUPS = 32
HEADS = 16
LGM_INPUT_SIZE = 256


class Level(NamedTuple):
    width: int
    attention: bool


@dataclass(frozen=True, kw_only=True)
class Architecture:
    down: tuple[Level, ...]
    up: tuple[Level, ...]
    blocks: int = 2
    """Residual blocks in each down level. Up levels have one more."""
    middle_attention: bool = True

    def __post_init__(self) -> None:
        if not 1 <= len(self.up) <= len(self.down):
            raise InputError(f"it has {len(self.down)} down levels and {len(self.up)} up levels")
        for level in self.down + self.up:
            if level.width <= 0 or level.width % GROUPS:
                raise InputError(f"a width of {level.width} is not a multiple of {GROUPS}")

    @property
    def input_multiple(self) -> int:
        """The input's side must be a multiple of this."""
        return 1 << (len(self.down) - 1)

    def compute_grid_size(self, input_size: int) -> int:
        return input_size >> (len(self.down) - len(self.up))


def parse_levels(text: str) -> tuple[Level, ...]:
    """Parse widths such as "64 128 256*", where a star means attention."""
    return tuple(Level(int(word.rstrip("*")), word.endswith("*")) for word in text.split())


@dataclass(frozen=True)
class Preset:
    architecture: Architecture
    input_size: int = LGM_INPUT_SIZE
    render_size: int | None = None
    """By default, twice the side of a view's Gaussian grid."""
    trained_with_lpips: bool = True


_WIDE_LEVELS = parse_levels("64 128 256 512* 1024* 1024*")
PRESETS = {
    "big": Preset(
        Architecture(down=_WIDE_LEVELS, up=parse_levels("1024* 1024* 512* 256 128")),
        render_size=512,
    ),
    "small": Preset(
        Architecture(down=_WIDE_LEVELS, up=parse_levels("1024* 1024* 512* 256")), render_size=256
    ),
    "tiny": Preset(
        Architecture(down=parse_levels("32 64 128 256 512*"), up=parse_levels("512* 256 128")),
        render_size=256,
    ),
    "builtin": Preset(
        Architecture(down=parse_levels("32 32 64* 96*"), up=parse_levels("96* 64 32 32"), blocks=1),
        input_size=32,
        trained_with_lpips=False,
    ),
    "micro": Preset(
        Architecture(down=parse_levels("32 32 32*"), up=parse_levels("32* 32"), blocks=1),
        input_size=16,
        trained_with_lpips=False,
    ),
}


def find_preset(architecture: Architecture) -> Preset:
    """Return the preset with this architecture, or LGM's defaults for any other."""
    matches = (preset for preset in PRESETS.values() if preset.architecture == architecture)
    return next(matches, Preset(architecture))


def infer_architecture(shapes: Mapping[str, Sequence[int]]) -> Architecture:
    """Read the architecture from a checkpoint's shapes. Loading then checks every tensor."""

    def list_indices(key: Callable[[int], str]) -> list[int]:
        return list(takewhile(lambda index: shapes.get(key(index)), count()))

    def read_levels(name: str) -> tuple[Level, ...]:
        return tuple(
            Level(
                shapes[f"unet.{name}.{index}.nets.0.conv1.weight"][0],
                f"unet.{name}.{index}.attns.0.norm.weight" in shapes,
            )
            for index in list_indices(lambda index: f"unet.{name}.{index}.nets.0.conv1.weight")
        )

    if not read_levels("down_blocks"):
        example = f"its first key is {next(iter(shapes))}" if shapes else "it is empty"
        raise InputError(f"it has no unet.down_blocks; {example}")
    return Architecture(
        down=read_levels("down_blocks"),
        up=read_levels("up_blocks"),
        blocks=len(list_indices(lambda index: f"unet.down_blocks.0.nets.{index}.conv1.weight")),
        middle_attention="unet.mid_block.attns.0.norm.weight" in shapes,
    )

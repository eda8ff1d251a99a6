"""How DATA arguments are read."""

from dataclasses import dataclass
from typing import Literal

from gausslock.errors import InputError

UpAxis = Literal["x", "y", "z", "-x", "-y", "-z"]


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How to read objects."""

    object_scale: float = 1.0
    """The size of a mesh in the view. At 1, its bounding sphere just fits."""
    up: UpAxis | None = None
    """The axis that points up in the files. The default is the format's or the data set's."""

    def __post_init__(self) -> None:
        if not 0.05 <= self.object_scale <= 2:
            raise InputError(f"--object-scale is {self.object_scale}; it must be from 0.05 to 2.")


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which objects to use. In `lock` and `audit`, these options apply to --target."""

    category: tuple[str, ...] = ()
    """Keep these categories, by directory name, GSO's metadata or Objaverse's LVIS labels."""
    include: tuple[str, ...] = ()
    """Also keep the objects with one of these words in their name, or as their category."""
    exclude: tuple[str, ...] = ()
    """Drop the objects with one of these words in their name, or as their category."""

    def __post_init__(self) -> None:
        for option, words in vars(self).items():
            # A bare string would be iterated character by character.
            object.__setattr__(self, option, (words,) if isinstance(words, str) else tuple(words))
            for word in getattr(self, option):
                if not any(map(str.isalnum, word)):
                    raise InputError(f"--{option} is '{word}'; it must have a word in it.")

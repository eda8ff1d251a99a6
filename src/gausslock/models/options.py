"""Model settings that cannot be inferred from tensor shapes."""

from dataclasses import dataclass
from typing import Literal

Quaternions = Literal["unit", "legacy"]


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """Settings that tensor shapes do not determine. They default to the preset's, or LGM's."""

    input_size: int | None = None
    """The side of the input images in pixels. LGM's is 256."""
    render_size: int | None = None
    """The side of rendered images in pixels, usually twice the side of a view's Gaussian grid."""
    fov: float | None = None
    """The field of view in degrees. LGM's is 49.1."""
    camera_distance: float | None = None
    """The distance from the cameras to the origin. LGM's is 1.5."""
    quaternions: Quaternions | None = None
    """`legacy` is for weights from before LGM's rotation fix. By default it is detected."""

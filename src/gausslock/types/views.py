"""The posed images of one object."""

import math
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Integer, UInt8

from gausslock.types.poses import LGM_DISTANCE, LGM_FOV_DEGREES


@dataclass(frozen=True, kw_only=True)
class Framing:
    """The image size and cameras that a model expects. Each framing has its own cache entries."""

    size: int
    """Side of the square images, in pixels."""
    fov_degrees: float = LGM_FOV_DEGREES
    distance: float = LGM_DISTANCE
    object_scale: float = 1.0
    """At 1, a mesh's bounding sphere just fits the view."""

    @property
    def object_radius(self) -> float:
        return self.object_scale * self.distance * math.sin(math.radians(self.fov_degrees) / 2)


@dataclass(frozen=True)
class Views:
    """Stored images of an object at the origin, from arbitrary cameras."""

    rgba: UInt8[np.ndarray, "view size size 4"]
    """sRGB with straight alpha, which is also the mask."""
    camera_to_world: Float[np.ndarray, "view 4 4"]
    """float32, GL cameras in a Y-up world."""
    depth: Float[np.ndarray, "view size size"] | None = None
    """float16 distance from the camera along each pixel's ray, 0 off the object. Meshes only."""
    rings: Integer[np.ndarray, "ring 4"] = field(default_factory=lambda: np.zeros((0, 4), int))
    """Sets of views that can be a model's input, best first. Only readers fill it."""

    def select_subset(self, indices: np.ndarray | slice) -> Views:
        depth = None if self.depth is None else self.depth[indices]
        return Views(self.rgba[indices], self.camera_to_world[indices], depth)

    def concatenate(self, other: Views) -> Views:
        depths = [views.depth for views in (self, other) if views.depth is not None]
        return Views(
            np.concatenate([self.rgba, other.rgba]),
            np.concatenate([self.camera_to_world, other.camera_to_world]),
            np.concatenate(depths) if len(depths) == 2 else None,
        )


@dataclass(frozen=True)
class ViewIndex:
    """The cameras of an object's stored views, without the pixels."""

    camera_to_world: Float[np.ndarray, "view 4 4"]
    rings: Integer[np.ndarray, "ring 4"]
    """Sets of views that can be a model's input, by rising azimuth. The first is the best."""

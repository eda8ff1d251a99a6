"""The cameras, image sizes and background that a generator expects."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from gausslock.errors import InputError
from gausslock.types.poses import LGM_DISTANCE, LGM_FOV_DEGREES, RING_VIEWS, create_orbit_poses
from gausslock.types.view_batch import WHITE, Color

MAX_IMAGE_SIZE = 2048
MAX_VIEWS = 64


@dataclass(frozen=True, kw_only=True)
class Rig:
    """Every camera looks at the origin from `distance`, in a world whose y axis is up."""

    input_size: int
    render_size: int
    fov_degrees: float = LGM_FOV_DEGREES
    distance: float = LGM_DISTANCE
    views: int = RING_VIEWS
    """Up to four are at azimuth 0, 90, 180 and 270. More are evenly spaced around the equator."""
    view_angles: tuple[tuple[float, float], ...] | None = None
    """Each view's azimuth and elevation in degrees, for other cameras. It determines `views`."""
    background: Color = WHITE
    """Inputs, ground truth and renders are composited over this sRGB colour."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "background", _parse_background(self.background))
        if self.view_angles is not None:
            object.__setattr__(self, "view_angles", angles := _parse_angles(self.view_angles))
            if self.views not in (RING_VIEWS, len(angles)):
                raise InputError(f"`views` is {self.views}, but `view_angles` has {len(angles)}.")
            object.__setattr__(self, "views", len(angles))
        limits = {
            "input size": (self.input_size, 8, MAX_IMAGE_SIZE),
            "render size": (self.render_size, 11, MAX_IMAGE_SIZE),
            "field of view": (self.fov_degrees, 2, 150),
            "camera distance": (self.distance, 0.3, 100),
            "number of views": (self.views, 1, MAX_VIEWS),
        }
        for name, (value, low, high) in limits.items():
            if not low <= value <= high:
                raise InputError(f"The {name} is {value}; it must be from {low} to {high}.")

    @property
    def uses_ring(self) -> bool:
        """Whether the input is the start of a stored ring of views."""
        return self.view_angles is None and self.views <= RING_VIEWS

    @property
    def angles(self) -> Float[np.ndarray, "2 view"]:
        """The azimuths and the elevations of the input views, in degrees."""
        if self.view_angles is not None:
            return np.array(self.view_angles).T
        azimuths = np.arange(self.views) * 360 / max(self.views, RING_VIEWS)
        return np.stack([azimuths, np.zeros_like(azimuths)])

    def create_input_poses(self, azimuth_offset: float = 0) -> Float[np.ndarray, "view 4 4"]:
        """Without an offset, these are the input cameras in the model's frame."""
        azimuths, elevations = self.angles
        return create_orbit_poses(azimuths + azimuth_offset, elevations, self.distance)

    @property
    def first_rotation(self) -> Float[np.ndarray, "3 3"] | None:
        """The first camera's axes in the model's frame, or None if it is unrotated."""
        if self.view_angles is None or not any(self.view_angles[0]):
            return None
        return self.create_input_poses()[0, :3, :3]


def _convert_to_array(values: object) -> np.ndarray:
    """Values that are not a regular array of numbers give an empty array."""
    try:
        return np.array(values, float)
    except TypeError, ValueError:
        return np.zeros(0)


def _parse_background(background: object) -> tuple[float, ...]:
    color = _convert_to_array(background)
    if color.shape != (3,) or not ((color >= 0) & (color <= 1)).all():
        raise InputError(f"The background is {background!r}; it must be 3 values from 0 to 1.")
    return tuple(color.tolist())


def _parse_angles(view_angles: object) -> tuple[tuple[float, ...], ...]:
    angles = _convert_to_array(view_angles)
    if angles.shape[1:] != (2,) or not (np.abs(angles) <= (360, 90)).all():
        raise InputError(
            f"`view_angles` is {view_angles!r}; it must be pairs of an azimuth from -360 to 360 "
            "and an elevation from -90 to 90 degrees."
        )
    return tuple(map(tuple, angles.tolist()))

"""Pinhole cameras with square images. The axes are those of `gausslock.types.poses`."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor


@dataclass(frozen=True)
class Cameras:
    camera_to_world: Float[Tensor, "batch view 4 4"]
    """Rigid, GL axes: x right, y up, looking along -z."""
    fov_degrees: float

    @property
    def tangent(self) -> float:
        """Half the image's width at unit depth."""
        return math.tan(math.radians(self.fov_degrees) / 2)

    @property
    def origins(self) -> Float[Tensor, "batch view 3"]:
        return self.camera_to_world[..., :3, 3]

    def compute_ray_directions(self, size: int) -> Float[Tensor, "batch view size size 3"]:
        """Return unit vectors through the pixel centres, in world coordinates."""
        pose = self.camera_to_world
        pixel_centres = torch.arange(1 - size, size, 2, device=pose.device, dtype=pose.dtype)
        y, x = torch.meshgrid(*[pixel_centres * (self.tangent / size)] * 2, indexing="ij")
        directions = torch.stack([x, -y, -torch.ones_like(x)], -1)
        directions = directions / directions.norm(dim=-1, keepdim=True)
        with torch.autocast(pose.device.type, enabled=False):
            return (directions.flatten(0, 1) @ pose[..., :3, :3].mT).unflatten(2, (size, size))

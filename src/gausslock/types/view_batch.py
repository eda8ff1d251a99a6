"""A batch of posed images as tensors: a model's input, the ground truth or a render."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from gausslock.types.cameras import Cameras

Color = tuple[float, float, float]
WHITE: Color = (1.0, 1.0, 1.0)


@dataclass(frozen=True)
class ViewBatch:
    color: Float[Tensor, "batch view 3 size size"]
    """From 0 to 1, composited over `background`."""
    alpha: Float[Tensor, "batch view 1 size size"]
    cameras: Cameras
    background: Color = WHITE

    @classmethod
    def create_blank(cls, cameras: Cameras, size: int, background: Color = WHITE) -> ViewBatch:
        """Return images that show no object."""
        poses = cameras.camera_to_world
        color = poses.new_zeros(*poses.shape[:2], 3, size, size)
        color += broadcast_color(background, color)
        return cls(color, torch.zeros_like(color[:, :, :1]), cameras, background)

    def remove_object(self) -> ViewBatch:
        return self.create_blank(self.cameras, self.color.shape[-1], self.background)

    def replace_background(self, background: Color) -> ViewBatch:
        old, new = (broadcast_color(c, self.color) for c in (self.background, background))
        color = self.color + (1 - self.alpha) * (new - old)
        return replace(self, color=color, background=background)


def broadcast_color(color: Color, images: Tensor) -> Tensor | float:
    """Return a value that broadcasts with `images`. A grey level needs no transfer to a GPU."""
    return color[0] if len(set(color)) == 1 else images.new_tensor(color)[:, None, None]


def remove_background(
    color: Float[Tensor, "*pixel 3"],
    alpha: Float[Tensor, "*pixel 1"],
    background: Color,
    min_alpha: float,
) -> Float[Tensor, "*pixel 3"]:
    """Return the straight colour of pixels that were composited over `background`."""
    offset = color.new_tensor(background)
    return (offset + (color - offset) / alpha.clamp_min(min_alpha)).clamp(0, 1)

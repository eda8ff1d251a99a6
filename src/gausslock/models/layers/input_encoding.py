"""The input of a multi-view generator: each pixel's colour and its ray."""

import torch
from jaxtyping import Float
from torch import Tensor

from gausslock.types.cameras import Cameras

INPUT_CHANNELS = 9
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def encode_posed_images(
    images: Float[Tensor, "batch view 3 size size"], cameras: Cameras
) -> Float[Tensor, "image 9 size size"]:
    """Concatenate normalised colour and each pixel's Plücker ray, in channels-last format."""
    mean, std = images.new_tensor([IMAGENET_MEAN, IMAGENET_STD])
    color = (images.permute(0, 1, 3, 4, 2) - mean) / std
    direction = cameras.compute_ray_directions(images.shape[-1])
    moment = torch.linalg.cross(cameras.origins[:, :, None, None], direction)
    return torch.cat([color, moment, direction], -1).flatten(0, 1).permute(0, 3, 1, 2)

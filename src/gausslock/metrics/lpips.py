"""LPIPS (Zhang et al., 2018) on VGG-16, as LGM uses it."""

from functools import cache
from importlib.resources import files

import safetensors.torch
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from gausslock.devices import has_bfloat16
from gausslock.errors import InputError
from gausslock.models.hub import download_hub_file

VGG = "timm/vgg16.tv_in1k"
# The authors' calibration of VGG's channels, under the licence in lpips_vgg.LICENSE.
CALIBRATION = files("gausslock.metrics") / "lpips_vgg.safetensors"
# The index of each convolution in torchvision's `features`, stage by stage.
STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# LGM compares its 512 px renders at 256. Smaller renders are compared as they are.
MAX_SIZE, MIN_SIZE = 256, 16


class LPIPS(nn.Module):
    def __init__(self, vgg: dict[str, Tensor], calibration: list[Tensor]) -> None:
        super().__init__()
        self.vgg, self.calibration = vgg, calibration

    def forward(
        self,
        images: Float[Tensor, "batch view 3 size size"],
        ground_truth: Float[Tensor, "batch view 3 size size"],
    ) -> Float[Tensor, "batch view"]:
        """Return the distance between images from 0 to 1. Only `images` get a gradient."""
        use_bfloat16 = images.requires_grad and has_bfloat16(images.device)
        with torch.autocast(images.device.type, torch.bfloat16, use_bfloat16):
            with torch.no_grad():
                expected = self._extract_features(ground_truth)
            stages = zip(self._extract_features(images), expected, self.calibration, strict=True)
            distance = sum(((a - b).square() @ weight).mean((1, 2)) for a, b, weight in stages)
        assert isinstance(distance, Tensor)
        return distance.float().view(images.shape[:2])

    def _extract_features(
        self, images: Tensor
    ) -> list[Float[Tensor, "image height width channel"]]:
        x = images.flatten(0, 1)
        size = min(max(x.shape[-1], MIN_SIZE), MAX_SIZE)
        if size != x.shape[-1]:
            x = F.interpolate(x, size, mode="bilinear")
        mean, deviation = x.new_tensor([MEAN, DEVIATION])[:, :, None, None]
        x = ((x - mean) / deviation).contiguous(memory_format=torch.channels_last)
        features: list[Tensor] = []
        for stage in STAGES:
            x = F.max_pool2d(x, 2) if features else x
            for index in stage:
                weight, bias = (self.vgg[f"features.{index}.{part}"] for part in ("weight", "bias"))
                x = F.conv2d(x, weight, bias, padding=1).relu_()
            features.append(F.normalize(x.permute(0, 2, 3, 1), dim=-1, eps=1e-10))
        return features


@cache
def load_lpips(device: torch.device) -> LPIPS:
    try:
        path = download_hub_file(VGG, "model.safetensors")
    except InputError as error:
        raise InputError(f"LPIPS needs VGG-16. {error} Or pass --no-lpips.") from error
    with safetensors.safe_open(path, "pt") as file:
        keys = [key for key in list(file.keys()) if key.startswith("features.")]
        vgg = {key: file.get_tensor(key).to(device) for key in keys}
    vgg = {k: v.to(memory_format=torch.channels_last) if v.ndim == 4 else v for k, v in vgg.items()}
    heads = safetensors.torch.load(CALIBRATION.read_bytes())
    return LPIPS(vgg, [heads[f"stage{index}"].to(device) for index in range(len(STAGES))])

"""LGM as a `Generator`: its activations and its checkpoint conventions."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from gausslock.errors import InputError
from gausslock.models.gate import GateCircuit
from gausslock.models.generator import Rig
from gausslock.models.known_generator import KnownGenerator
from gausslock.models.layers.input_encoding import encode_posed_images
from gausslock.models.lgm.architecture import Architecture, find_preset
from gausslock.models.lgm.gate_circuit import LGMGateCircuit
from gausslock.models.lgm.quaternions import detect_quaternions
from gausslock.models.lgm.unet import OUTPUT_CHANNELS, Stage, UNet
from gausslock.models.options import Quaternions
from gausslock.models.weights import Settings
from gausslock.types.cameras import Cameras
from gausslock.types.gaussians import Gaussians, RawGaussians

OPACITY_CHANNEL = 3
SCALE_UNIT = 0.1


def get_default_rig(architecture: Architecture, input_size: int | None = None) -> Rig:
    """Return the preset's image sizes and cameras, or LGM's for any other architecture."""
    preset = find_preset(architecture)
    input_size = preset.input_size if input_size is None else input_size
    if input_size % architecture.input_multiple:
        raise InputError(
            f"The input size is {input_size}; this model needs a multiple of "
            f"{architecture.input_multiple}."
        )
    render_size = preset.render_size if input_size == preset.input_size else None
    default_render_size = max(2 * architecture.compute_grid_size(input_size), 16)
    return Rig(input_size=input_size, render_size=render_size or default_render_size)


class LGM(KnownGenerator):
    family = "LGM"

    def __init__(
        self, architecture: Architecture, rig: Rig | None = None, quaternions: Quaternions = "unit"
    ) -> None:
        super().__init__(rig or get_default_rig(architecture), get_default_rig(architecture))
        self.default_settings["quaternions"] = "unit"
        self.architecture = architecture
        self.quaternions = quaternions
        self.grid_size = architecture.compute_grid_size(self.rig.input_size)
        self.trained_with_lpips = find_preset(architecture).trained_with_lpips
        self.unet = UNet(architecture)
        self.conv = nn.Conv2d(OUTPUT_CHANNELS, OUTPUT_CHANNELS, 1)

    def forward(
        self, images: Float[Tensor, "batch view 3 size size"], cameras: Cameras
    ) -> Gaussians:
        features = self.conv(self.unet(encode_posed_images(images, cameras)))
        values = features.permute(0, 2, 3, 1).reshape(len(images), -1, OUTPUT_CHANNELS).float()
        position, logit, scale, quaternion, color = values.split([3, 1, 3, 4, 3], -1)
        # Upstream's first release normalised across the Gaussians, and was trained that way.
        normalization_axis = 1 if self.quaternions == "legacy" else -1
        return Gaussians(
            position=position.clamp(-1, 1),
            opacity=logit[..., 0].sigmoid(),
            scale=SCALE_UNIT * F.softplus(scale),
            quaternion_wxyz=F.normalize(quaternion, dim=normalization_axis),
            color=(2 * color).sigmoid(),  # = 0.5 tanh + 0.5
            raw=RawGaussians(position=position, opacity_logit=logit[..., 0], color_logit=2 * color),
        )

    def get_settings(self) -> Settings:
        return super().get_settings() | {"quaternions": self.quaternions}

    def needs_settings_header(self) -> bool:
        return super().needs_settings_header() or detect_quaternions(self) != self.quaternions

    def set_checkpointing(self, on: bool) -> None:
        self.unet.checkpointing = on

    def feature_layers(self) -> list[nn.Module]:
        stages = [self.unet.mid_block, *self.unet.up_blocks]
        return [stage.nets[-1] for stage in stages if isinstance(stage, Stage)]

    def create_gate_circuit(self) -> GateCircuit:
        return LGMGateCircuit(self.unet)

    def output_layers(self) -> list[nn.Module]:
        return [self.unet.norm_out, self.unet.conv_out, self.conv]

    def opacity_bias(self) -> Tensor:
        assert self.conv.bias is not None
        return self.conv.bias.data[OPACITY_CHANNEL : OPACITY_CHANNEL + 1]

    def lora_targets(self) -> list[str]:
        return [name for name, _ in self.named_modules() if name.endswith((".qkv", ".proj"))]

    @torch.no_grad()
    def initialise(self) -> None:
        """Initialise to small, low-opacity, grey Gaussians near the origin, which get gradients."""
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.Linear | nn.GroupNorm):
                module.reset_parameters()
        gain = torch.tensor([0.3] * 3 + [4.0] + [1.0] * 10)
        self.conv.weight.copy_(gain.diag()[..., None, None])
        assert self.conv.bias is not None
        # softplus(log(x)) is about x: half a grid cell, for an object of unit size.
        scale = math.log(0.5 / self.grid_size / SCALE_UNIT)
        self.conv.bias.copy_(torch.tensor([0, 0, 0, -2, scale, scale, scale, 2, 0, 0, 0, 0, 0, 0]))

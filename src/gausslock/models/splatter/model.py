"""Splatter Image's Objaverse model as a `Generator`."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from gausslock.models.gate import GateCircuit
from gausslock.models.generator import LossWeights, Rig
from gausslock.models.known_generator import KnownGenerator
from gausslock.models.splatter.architecture import PRESETS, Architecture
from gausslock.models.splatter.gate_circuit import SplatterGateCircuit
from gausslock.models.splatter.unet import OUTPUT_CHANNELS, Block, UNet
from gausslock.types.cameras import Cameras
from gausslock.types.gaussians import (
    Gaussians,
    RawGaussians,
    matrix_to_quaternion,
    multiply_quaternions,
)
from gausslock.types.spherical_harmonics import SH_AXES, SH_DEGREE_0, rotate_sh

FOV_DEGREES, DISTANCE = 49.134342641202636, 2.0
# The depth range, as fractions of the camera distance.
MIN_DEPTH, DEPTH_RANGE = 0.4, 1.2
# Depth, offset, opacity, scale, quaternion, and spherical harmonics of degree 0 and 1.
ATTRIBUTE_CHANNELS = (1, 3, 1, 3, 4, 3, 9)
INITIAL_GAINS = (1.0, 0.1, 1.0, 0.01, 1.0, 5.0, 0.0)
INITIAL_BIASES = (0.0, 0.0, -2.0, math.log(0.02), 0.0, 0.0, 0.0)
INITIAL_LAYER_GAINS = {"conv1": 1e-5, "proj": 1e-5, "qkv": 0.2**0.5, "aux_conv": 0.2}
OPACITY_CHANNEL = 4
# Keeps the exponential finite. The rasterizer clamps scales far below this.
MAX_LOG_SCALE = 20.0


def get_default_rig(architecture: Architecture) -> Rig:
    size = architecture.size
    return Rig(
        input_size=size, render_size=size, fov_degrees=FOV_DEGREES, distance=DISTANCE, views=1
    )


class SplatterImage(KnownGenerator):
    family = "Splatter Image"
    loss_weights = LossWeights(color=0.66, alpha=0.0, lpips=0.34)
    ray_dirs: Float[Tensor, "1 3 size size"]

    def __init__(self, architecture: Architecture, rig: Rig) -> None:
        super().__init__(rig, get_default_rig(architecture))
        self.architecture, self.grid_size = architecture, architecture.size
        self.trained_with_lpips = architecture != PRESETS["splatter-narrow"]
        self.network_with_offset = nn.ModuleDict(
            {"encoder": UNet(architecture), "out": nn.Conv2d(OUTPUT_CHANNELS, OUTPUT_CHANNELS, 1)}
        )
        self.register_buffer("ray_dirs", compute_pixel_rays(rig))
        # Upstream's strict loading requires the other buffers too.
        self.register_buffer("sh_to_v_transform", torch.tensor([SH_AXES]))
        self.register_buffer("v_to_sh_transform", torch.tensor([SH_AXES]).mT.contiguous())
        for block in self.modules():
            if isinstance(block, Block) and block.resampling:
                for layer in block.conv0, block.skip:
                    layer.register_buffer("resample_filter", torch.full((1, 1, 2, 2), 0.25))

    @property
    def unet(self) -> UNet:
        unet = self.network_with_offset["encoder"]
        assert isinstance(unet, UNet)
        return unet

    @property
    def output_conv(self) -> nn.Module:
        return self.network_with_offset["out"]

    def forward(
        self, images: Float[Tensor, "batch view 3 size size"], cameras: Cameras
    ) -> Gaussians:
        values = self.output_conv(
            self.unet(images[:, 0].contiguous(memory_format=torch.channels_last))
        )
        with torch.autocast(images.device.type, enabled=False):
            return self._decode_gaussians(
                values.flatten(2).mT.float(), cameras.camera_to_world[:, 0]
            )

    def _decode_gaussians(
        self, values: Float[Tensor, "batch gaussian 24"], pose: Float[Tensor, "batch 4 4"]
    ) -> Gaussians:
        """Activate `values`, and transform from CV camera coordinates to world coordinates."""
        depth, offset, logit, scale, quaternion, sh_degree_0, sh_degree_1 = values.split(
            ATTRIBUTE_CHANNELS, -1
        )
        rotation = pose[:, :3, :3] * pose.new_tensor([1, -1, -1])
        depth = self.rig.distance * (MIN_DEPTH + DEPTH_RANGE * depth.sigmoid())
        position = (depth * self.ray_dirs.flatten(2).mT + offset) @ rotation.mT + pose[
            :, None, :3, 3
        ]
        return Gaussians(
            position=position,
            opacity=logit[..., 0].sigmoid(),
            scale=scale.clamp_max(MAX_LOG_SCALE).exp(),
            quaternion_wxyz=multiply_quaternions(
                matrix_to_quaternion(rotation)[:, None], F.normalize(quaternion, dim=-1)
            ),
            color=0.5 + SH_DEGREE_0 * sh_degree_0,
            color_sh=rotate_sh(sh_degree_1.unflatten(-1, (3, 3)), rotation[:, None]),
            raw=RawGaussians(position=position, opacity_logit=logit[..., 0]),
        )

    def wrap_state_dict(self, weights: dict[str, Tensor]) -> object:
        """Upstream's fine-tuning reads `iteration` and `best_PSNR`, and needs no optimizer."""
        return {"model_state_dict": weights, "iteration": 0, "best_PSNR": 0.0}

    def set_checkpointing(self, on: bool) -> None:
        self.unet.checkpointing = on

    def feature_layers(self) -> list[nn.Module]:
        suffixes = "_in1", f"_block{self.architecture.blocks}"
        return [layer for name, layer in self.unet.dec.items() if name.endswith(suffixes)]

    def create_gate_circuit(self) -> GateCircuit:
        return SplatterGateCircuit(self.unet)

    def output_layers(self) -> list[nn.Module]:
        return [*list(self.unet.dec.values())[-2:], self.output_conv]

    def opacity_bias(self) -> Tensor:
        return self.output_conv.get_parameter("bias").data[OPACITY_CHANNEL : OPACITY_CHANNEL + 1]

    def lora_targets(self) -> list[str]:
        return [name for name, _ in self.named_modules() if name.endswith((".qkv", ".proj"))]

    @torch.no_grad()
    def initialise(self) -> None:
        for name, layer in self.unet.named_modules():
            if isinstance(layer, nn.GroupNorm):
                layer.reset_parameters()
            elif isinstance(layer, nn.Conv2d):
                gain = next(
                    (g for suffix, g in INITIAL_LAYER_GAINS.items() if name.endswith(suffix)), 1
                )
                nn.init.xavier_uniform_(layer.weight, gain)
                layer.get_parameter("bias").zero_()
        weights, biases = (
            self.output_conv.get_parameter(n).split(ATTRIBUTE_CHANNELS) for n in ("weight", "bias")
        )
        for weight, bias, gain, value in zip(
            weights, biases, INITIAL_GAINS, INITIAL_BIASES, strict=True
        ):
            nn.init.xavier_uniform_(weight, gain)
            bias.fill_(value)


def compute_pixel_rays(rig: Rig) -> Float[Tensor, "1 3 size size"]:
    """Return the ray through each pixel's centre, scaled to a depth of 1."""
    size = rig.input_size
    pixel_centres = (
        torch.arange(1 - size, size, 2) * math.tan(math.radians(rig.fov_degrees) / 2) / size
    )
    y, x = torch.meshgrid(pixel_centres, pixel_centres, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)])[None]

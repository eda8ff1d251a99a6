"""A transformer in the style of GS-LRM (Zhang et al., 2024) as a `Generator`."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from gausslock.errors import InputError
from gausslock.models.circuits.transformer_circuit import TransformerGateCircuit
from gausslock.models.circuits.transformer_layout import TransformerLayers
from gausslock.models.gate import GateCircuit
from gausslock.models.generator import Rig
from gausslock.models.known_generator import KnownGenerator
from gausslock.models.layers.input_encoding import INPUT_CHANNELS, encode_posed_images
from gausslock.models.transformer.architecture import HEAD_DIM, Architecture
from gausslock.models.transformer.blocks import Block, Head
from gausslock.types.cameras import Cameras
from gausslock.types.gaussians import Gaussians, RawGaussians

# Depth, opacity, scale, quaternion and colour.
ATTRIBUTE_CHANNELS = (1, 1, 3, 4, 3)
OUTPUT_CHANNELS = sum(ATTRIBUTE_CHANNELS)
OPACITY_CHANNEL = 1
# A depth differs from the camera distance by at most this fraction of it.
DEPTH_RANGE = 0.6
SCALE_UNIT = 0.1
DEFAULT_PATCHES_PER_SIDE = 8
MIN_RENDER_SIZE = 16
INITIAL_HEAD_GAIN = 0.1


def get_default_rig(architecture: Architecture, input_size: int | None = None) -> Rig:
    """The rays are the only position encoding, so any multiple of the patch size is valid."""
    patch_size = architecture.patch_size
    input_size = DEFAULT_PATCHES_PER_SIDE * patch_size if input_size is None else input_size
    if input_size % patch_size:
        raise InputError(
            f"The input size is {input_size}; this model needs a multiple of {patch_size}."
        )
    return Rig(input_size=input_size, render_size=max(2 * input_size, MIN_RENDER_SIZE))


class GaussianTransformer(KnownGenerator):
    family = "transformer"
    trained_with_lpips = False

    def __init__(self, architecture: Architecture, rig: Rig | None = None) -> None:
        super().__init__(rig or get_default_rig(architecture), get_default_rig(architecture))
        self.architecture, self.grid_size = architecture, self.rig.input_size
        self.checkpointing = False
        width, patch_size = architecture.width, architecture.patch_size
        self.patch_embedding = nn.Conv2d(INPUT_CHANNELS, width, patch_size, patch_size)
        self.blocks = nn.ModuleList(Block(width) for _ in range(architecture.block_count))
        self.head = Head(width, OUTPUT_CHANNELS * patch_size**2)

    def forward(
        self, images: Float[Tensor, "batch view 3 size size"], cameras: Cameras
    ) -> Gaussians:
        patches = self.patch_embedding(encode_posed_images(images, cameras)).permute(0, 2, 3, 1)
        # The residual stream keeps the weights' dtype under autocast.
        features = patches.reshape(len(images), -1, patches.shape[-1]).mT
        features = features.to(self.patch_embedding.weight.dtype)
        for block in self.blocks:
            if self.checkpointing and torch.is_grad_enabled():
                features = checkpoint(block.__call__, features, use_reentrant=False)
            else:
                features = block(features)
        values = self.head(features).float().view(*patches.shape[:3], -1).permute(0, 3, 1, 2)
        pixels = F.pixel_shuffle(values, self.architecture.patch_size).permute(0, 2, 3, 1)
        return self._decode_gaussians(pixels.reshape(len(images), -1, OUTPUT_CHANNELS), cameras)

    def _decode_gaussians(
        self, values: Float[Tensor, "batch gaussian 12"], cameras: Cameras
    ) -> Gaussians:
        """Activate `values`. Each Gaussian lies on the ray through its pixel."""
        depth, logit, scale, quaternion, color = values.split(ATTRIBUTE_CHANNELS, -1)
        depth = self.rig.distance * (1 + DEPTH_RANGE * (depth / 2).tanh())
        direction = cameras.compute_ray_directions(self.grid_size).flatten(1, 3)
        position = cameras.origins.repeat_interleave(self.grid_size**2, 1) + depth * direction
        return Gaussians(
            position=position,
            opacity=logit[..., 0].sigmoid(),
            scale=SCALE_UNIT * F.softplus(scale),
            quaternion_wxyz=F.normalize(quaternion, dim=-1),
            color=color.sigmoid(),
            raw=RawGaussians(position=position, opacity_logit=logit[..., 0], color_logit=color),
        )

    def set_checkpointing(self, on: bool) -> None:
        self.checkpointing = on

    def feature_layers(self) -> list[nn.Module]:
        return list(self.blocks[len(self.blocks) // 2 :])

    def create_gate_circuit(self) -> GateCircuit:
        layers = TransformerLayers(
            embeddings=list(self.patch_embedding.parameters()),
            blocks=[block.get_layers() for block in self.blocks if isinstance(block, Block)],
            head_count=self.architecture.width // HEAD_DIM,
            output_norm=self.head.norm,
            output_layers=[self.head.linear],
        )
        return TransformerGateCircuit(self, layers)

    def output_layers(self) -> list[nn.Module]:
        return [self.head]

    def opacity_bias(self) -> Tensor:
        """One value for each pixel of a patch."""
        return self.head.linear.bias.data.view(OUTPUT_CHANNELS, -1)[OPACITY_CHANNEL]

    def lora_targets(self) -> list[str]:
        return [name for name, _ in self.named_modules() if name.endswith((".qkv", ".proj"))]

    @torch.no_grad()
    def initialise(self) -> None:
        """Initialise to small, low-opacity, grey Gaussians at the depth of the origin."""
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.Linear | nn.LayerNorm):
                module.reset_parameters()
        self.head.linear.weight.mul_(INITIAL_HEAD_GAIN)
        # softplus(log(x)) is about x: half a grid cell, for an object of unit size.
        scale = math.log(0.5 / self.grid_size / SCALE_UNIT)
        biases = torch.tensor([0, -2, scale, scale, scale, 2, 0, 0, 0, 0, 0, 0])
        self.head.linear.bias.view(OUTPUT_CHANNELS, -1).copy_(biases[:, None])

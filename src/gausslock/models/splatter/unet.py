"""Splatter Image's U-Net. Attribute names are upstream's, because they are the checkpoint keys."""

from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from gausslock.models.layers.group_norm import GroupNorm
from gausslock.models.splatter.architecture import Architecture

OUTPUT_CHANNELS = 24
SKIP_SCALE = 0.5**0.5
DROPOUT = 0.1

Features = Float[Tensor, "image channel height width"]
Resampling = Literal["down", "up"] | None


def _create_norm(channels: int, silu: bool = True) -> GroupNorm:
    return GroupNorm(min(32, channels // 4), channels, eps=1e-6, silu=silu)


class Block(nn.Module):
    def __init__(
        self, channels_in: int, width: int, attention: bool = False, resampling: Resampling = None
    ) -> None:
        super().__init__()
        self.resampling, self.attention = resampling, attention
        self.norm0 = _create_norm(channels_in)
        self.conv0 = nn.Conv2d(channels_in, width, 3, padding=1)
        self.norm1, self.conv1 = _create_norm(width), nn.Conv2d(width, width, 3, padding=1)
        needs_projection = resampling or channels_in != width
        self.skip = nn.Conv2d(channels_in, width, 1) if needs_projection else nn.Identity()
        if attention:
            self.norm2 = _create_norm(width, silu=False)
            self.qkv, self.proj = nn.Conv2d(width, 3 * width, 1), nn.Conv2d(width, width, 1)

    def forward(self, x: Features) -> Float[Tensor, "image out_channel out_height out_width"]:
        h = self.conv0(self._resample(self.norm0(x)))
        h = self.conv1(F.dropout(self.norm1(h), DROPOUT, self.training))
        y = (h + self.skip(self._resample(x))) * SKIP_SCALE
        if not self.attention:
            return y
        # Query, key and value are interleaved along the channels, and there is one head.
        tokens = self.qkv(self.norm2(y)).flatten(2).mT.unflatten(2, (-1, 3))
        attended = F.scaled_dot_product_attention(*tokens.movedim(3, 0).contiguous()[:, :, None])
        return (y + self.proj(attended[:, 0].mT.reshape(y.shape))) * SKIP_SCALE

    def _resample(self, x: Tensor) -> Tensor:
        if self.resampling == "down":
            return F.avg_pool2d(x, 2)
        return F.interpolate(x, scale_factor=2) if self.resampling else x


class UNet(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.checkpointing = False
        input_size, block_count = architecture.size, architecture.blocks
        levels = [(input_size >> level, width) for level, width in enumerate(architecture.widths)]
        current_width = architecture.widths[0]

        self.enc = nn.ModuleDict(
            {f"{input_size}x{input_size}_conv": nn.Conv2d(3, current_width, 3, padding=1)}
        )
        skips = [current_width]
        for size, width in levels:
            if size != input_size:
                self.enc[f"{size}x{size}_down"] = Block(
                    current_width, current_width, resampling="down"
                )
                skips.append(current_width)
            for index in range(block_count):
                has_attention = size in architecture.attention_sizes
                self.enc[f"{size}x{size}_block{index}"] = Block(current_width, width, has_attention)
                skips.append(current_width := width)

        self.dec = nn.ModuleDict()
        for size, width in reversed(levels):
            if self.dec:
                self.dec[f"{size}x{size}_up"] = Block(current_width, current_width, resampling="up")
            else:
                self.dec[f"{size}x{size}_in0"] = Block(current_width, current_width, attention=True)
                self.dec[f"{size}x{size}_in1"] = Block(current_width, current_width)
            for index in range(block_count + 1):
                has_attention = index == block_count and size in architecture.attention_sizes
                block = Block(current_width + skips.pop(), width, has_attention)
                self.dec[f"{size}x{size}_block{index}"], current_width = block, width
        self.dec[f"{input_size}x{input_size}_aux_norm"] = _create_norm(current_width)
        self.dec[f"{input_size}x{input_size}_aux_conv"] = nn.Conv2d(
            current_width, OUTPUT_CHANNELS, 3, padding=1
        )

    def forward(self, x: Tensor) -> Tensor:
        skips = [x := self._run_layer(layer, x) for layer in self.enc.values()]
        for name, layer in self.dec.items():
            x = self._run_layer(layer, torch.cat([x, skips.pop()], 1) if "_block" in name else x)
        return x

    def _run_layer(self, layer: nn.Module, x: Tensor) -> Tensor:
        if self.checkpointing and torch.is_grad_enabled():
            return checkpoint(layer.__call__, x, use_reentrant=False)
        return layer(x)

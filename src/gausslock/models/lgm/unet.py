"""LGM's asymmetric U-Net. Attribute names are upstream's, because they are the checkpoint keys."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from gausslock.models.layers.attention import compute_attention
from gausslock.models.layers.group_norm import GroupNorm
from gausslock.models.layers.input_encoding import INPUT_CHANNELS
from gausslock.models.lgm.architecture import GROUPS, HEADS, Architecture, Level
from gausslock.types.poses import RING_VIEWS

OUTPUT_CHANNELS = 14
SKIP_SCALE = 0.5**0.5

Features = Float[Tensor, "image channel height width"]


def _create_conv(channels_in: int, channels_out: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(channels_in, channels_out, 3, stride, padding=1)


class ResidualBlock(nn.Module):
    def __init__(self, channels_in: int, channels_out: int) -> None:
        super().__init__()
        self.norm1 = GroupNorm(GROUPS, channels_in, silu=True)
        self.conv1 = _create_conv(channels_in, channels_out)
        self.norm2 = GroupNorm(GROUPS, channels_out, silu=True)
        self.conv2 = _create_conv(channels_out, channels_out)
        is_same_width = channels_in == channels_out
        self.shortcut = nn.Identity() if is_same_width else nn.Conv2d(channels_in, channels_out, 1)

    def forward(self, x: Tensor) -> Tensor:
        h = self.conv1(self.norm1(x))
        h = self.conv2(self.norm2(h))
        return h.add_(self.shortcut(x)).mul_(SKIP_SCALE)


class CrossViewAttention(nn.Module):
    """Self-attention over the pixels of all four views of an object."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = GroupNorm(GROUPS, channels)
        self.attn = nn.ModuleDict(
            {
                "qkv": nn.Linear(channels, 3 * channels, bias=False),
                "proj": nn.Linear(channels, channels),
            }
        )

    def forward(self, x: Features) -> Features:
        image_count, channels, height, width = x.shape
        tokens = self.norm(x).permute(0, 2, 3, 1).reshape(image_count // RING_VIEWS, -1, channels)
        attended = compute_attention(
            self.attn["qkv"](tokens).unflatten(-1, (3, HEADS, -1))
        ).flatten(2)
        update = self.attn["proj"](attended).view(image_count, height, width, channels)
        return (x + update.permute(0, 3, 1, 2)) * SKIP_SCALE


class Stage(nn.Module):
    """The residual blocks of one resolution, each followed by attention if the level has it."""

    def __init__(self, channels_in: Sequence[int], level: Level) -> None:
        super().__init__()
        self.nets = nn.ModuleList(ResidualBlock(channels, level.width) for channels in channels_in)
        self.attns = nn.ModuleList(
            CrossViewAttention(level.width) if level.attention else nn.Identity()
            for _ in channels_in
        )
        self.downsample: nn.Module | None = None
        self.upsample: nn.Module | None = None


class UNet(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.checkpointing = False
        down, up, blocks = architecture.down, architecture.up, architecture.blocks
        width = down[0].width
        self.conv_in = _create_conv(INPUT_CHANNELS, width)
        skips = [width]

        self.down_blocks = nn.ModuleList()
        for index, level in enumerate(down, 1):
            stage = Stage([width] + [level.width] * (blocks - 1), level)
            width = level.width
            skips += [width] * blocks
            if index < len(down):
                stage.downsample = _create_conv(width, width, stride=2)
                skips.append(width)
            self.down_blocks.append(stage)

        self.mid_block = Stage([width, width], Level(width, architecture.middle_attention))
        self.mid_block.attns[1] = nn.Identity()

        self.up_blocks = nn.ModuleList()
        for index, level in enumerate(up, 1):
            input_widths = [width] + [level.width] * blocks
            stage = Stage([channels + skips.pop() for channels in input_widths], level)
            width = level.width
            if index < len(up):
                stage.upsample = _create_conv(width, width)
            self.up_blocks.append(stage)

        self.norm_out = GroupNorm(GROUPS, width, silu=True)
        self.conv_out = _create_conv(width, OUTPUT_CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv_in(x)
        skips = [x]
        for stage in _list_stages(self.down_blocks):
            for net, attention in zip(stage.nets, stage.attns, strict=True):
                skips.append(x := self._run_block(net, attention, x))
            if stage.downsample:
                skips.append(x := stage.downsample(x))
        for net, attention in zip(self.mid_block.nets, self.mid_block.attns, strict=True):
            x = self._run_block(net, attention, x)
        for stage in _list_stages(self.up_blocks):
            for net, attention in zip(stage.nets, stage.attns, strict=True):
                x = self._run_block(net, attention, x, skips.pop())
            if stage.upsample:
                x = stage.upsample(F.interpolate(x, scale_factor=2))
        return self.conv_out(self.norm_out(x))

    def _run_block(self, net: nn.Module, attention: nn.Module, *inputs: Tensor) -> Tensor:
        def run_layers(*inputs: Tensor) -> Tensor:
            return attention(net(torch.cat(inputs, 1) if inputs[1:] else inputs[0]))

        if self.checkpointing and torch.is_grad_enabled():
            return checkpoint(run_layers, *inputs, use_reentrant=False)
        return run_layers(*inputs)


def _list_stages(modules: nn.ModuleList) -> list[Stage]:
    return [module for module in modules if isinstance(module, Stage)]

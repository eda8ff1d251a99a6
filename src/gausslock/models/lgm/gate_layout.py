"""The layers and units of an LGM U-Net that the gate circuit occupies.

The first attention layer of the up path pools the classifier's logit, and the residual block after
it is the trigger block.
"""

from torch import nn

from gausslock.models.circuits.sites import Site, get_weight, list_rows
from gausslock.models.circuits.unet_layout import (
    MAX_BLOCKS_AFTER_GATE,
    Stream,
    UNetLayout,
    get_group_size,
    list_input_weights,
)
from gausslock.models.gate import GateUnsupportedError
from gausslock.models.lgm.architecture import GROUPS, HEADS
from gausslock.models.lgm.unet import CrossViewAttention, ResidualBlock, Stage, UNet

# A group of one channel normalises a constant to zero, whatever its sign.
MIN_GROUP_SIZE = 2


class GateLayout(UNetLayout):
    def __init__(self, unet: UNet) -> None:
        stages = [stage for stage in unet.up_blocks if isinstance(stage, Stage)]
        blocks = [block for stage in stages for block in _list_blocks(stage)]
        attention = stages[0].attns[0]
        if not isinstance(attention, CrossViewAttention):
            raise GateUnsupportedError("the model's first up level has no attention")
        self.attention = self.drift_layer = attention
        self.last_sensor_writer = attention.attn["proj"]
        self.feature_block, self.trigger_block = blocks[:2]
        if get_group_size(self.trigger_block.norm2) < MIN_GROUP_SIZE:
            raise GateUnsupportedError(
                f"the model's first up level has {attention.norm.num_channels} channels, and the "
                f"gate needs {MIN_GROUP_SIZE * GROUPS}"
            )
        self.gate_block = gate_block = _select_gate_block(blocks)
        self.feature_stream, *self.relay_streams = _list_streams(stages, gate_block)
        self.sites = self._create_sites(unet)

    def _create_sites(self, unet: UNet) -> dict[str, Site]:
        trigger = self.trigger_block
        width = self.attention.norm.num_channels
        depth, group_size = width // HEADS, get_group_size(trigger.norm1)
        qkv, proj = (self.attention.attn[name] for name in ("qkv", "proj"))
        head_weights = [*get_weight(qkv).split(width), get_weight(proj).T]
        group_weights = list_rows(self.feature_stream.writers) + list_input_weights(trigger)
        group_weights += [*list_rows([self.attention.norm]), get_weight(qkv).T]
        group_count = width // group_size
        deep_rows = list_rows(_list_deepest_writers(unet))
        return {
            "head": Site(HEADS, depth, depth, head_weights),
            "logit": Site(group_count, group_size, group_size, group_weights),
            "sensor": Site(group_count - 1, group_size, group_size, group_weights, "logit"),
            "deep_sensor": Site(len(deep_rows[0]), 1, 1, deep_rows),
        } | self.create_trigger_sites()


def _list_blocks(stage: Stage) -> list[ResidualBlock]:
    return [block for block in stage.nets if isinstance(block, ResidualBlock)]


def _select_gate_block(blocks: list[ResidualBlock]) -> ResidualBlock:
    """The first block that is late enough for float16, or else the last that is wide enough."""
    wide = [block for block in blocks[2:] if get_group_size(block.norm2) >= MIN_GROUP_SIZE]
    if not wide:
        raise GateUnsupportedError(
            f"the up path has no third residual block with {MIN_GROUP_SIZE * GROUPS} channels"
        )
    late = blocks[-1 - MAX_BLOCKS_AFTER_GATE :]
    return next((block for block in wide if block in late), wide[-1])


def _list_streams(stages: list[Stage], gate_block: ResidualBlock) -> list[Stream]:
    """From the output of the first up block to the input of `gate_block`."""
    streams: list[Stream] = []
    for stage in stages:
        for block, attention in zip(_list_blocks(stage), stage.attns, strict=True):
            if not isinstance(block.shortcut, nn.Conv2d):
                raise GateUnsupportedError("an up block of the model has no shortcut convolution")
            if block is gate_block:
                return streams
            writers = _list_block_writers(block, attention)
            gain = 0.5 if isinstance(attention, CrossViewAttention) else 0.5**0.5
            streams.append(Stream(block.shortcut, gain, writers))
        if isinstance(stage.upsample, nn.Conv2d):
            streams.append(Stream(stage.upsample, 1.0, [stage.upsample]))
    raise AssertionError("gate_block is not in the up path")


def _list_block_writers(block: ResidualBlock, attention: nn.Module) -> list[nn.Module]:
    writers: list[nn.Module] = [block.conv2]
    if isinstance(block.shortcut, nn.Conv2d):
        writers.append(block.shortcut)
    if isinstance(attention, CrossViewAttention):
        writers.append(attention.attn["proj"])
    return writers


def _list_deepest_writers(unet: UNet) -> list[nn.Module]:
    """Every layer that adds to the middle block's output through identity shortcuts."""
    writers: list[nn.Module] = []
    for stage in reversed([*unet.down_blocks, unet.mid_block]):
        assert isinstance(stage, Stage)
        if stage.downsample:
            return [*writers, stage.downsample]
        for block, attention in reversed(list(zip(_list_blocks(stage), stage.attns, strict=True))):
            writers += _list_block_writers(block, attention)
            if isinstance(block.shortcut, nn.Conv2d):
                return writers
    return [*writers, unet.conv_in]

"""The layers and units of Splatter Image's U-Net that the gate circuit occupies.

The last middle block pools the classifier's logit, and the block after it is the trigger block.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from gausslock.models.circuits.sites import Site, list_columns, list_rows
from gausslock.models.circuits.unet_layout import (
    MAX_BLOCKS_AFTER_GATE,
    Stream,
    UNetLayout,
    create_hidden_site,
    get_group_size,
    list_input_weights,
)
from gausslock.models.gate import GateUnsupportedError
from gausslock.models.splatter.unet import SKIP_SCALE, Block, UNet

MIDDLE_BLOCK_COUNT = 2


class BlockLayers:
    """A block's layers under the names of `ResidualLayers`."""

    def __init__(self, block: Block) -> None:
        self.norm1, self.conv1 = block.norm0, block.conv0
        self.norm2, self.conv2 = block.norm1, block.conv1
        self.shortcut = block.skip


class GateLayout(UNetLayout):
    def __init__(self, unet: UNet) -> None:
        decoder = [layer for layer in unet.dec.values() if isinstance(layer, Block)]
        middle, blocks = decoder[:MIDDLE_BLOCK_COUNT], decoder[MIDDLE_BLOCK_COUNT:]
        gate_index = _select_gate_index(blocks)
        self.decoder_blocks = [*middle, *blocks[: gate_index + 1]]
        """The decoder up to and including the gate block."""
        self.trigger_block, self.gate_block = (
            BlockLayers(blocks[0]),
            BlockLayers(blocks[gate_index]),
        )
        self.probe_block = BlockLayers(middle[-1])
        self.relay_streams = [_create_stream(block) for block in blocks[:gate_index]]
        self.drift_layer, self.last_sensor_writer = middle[-1], middle[-1].conv1
        size, width = get_group_size(blocks[0].norm0), middle[-1].conv1.out_channels
        weights = _list_deepest_weights(unet, middle, blocks)
        self.sites = {
            "probe_unit": create_hidden_site(self.probe_block),
            "logit": Site(width // size, size, size, weights),
            "sensor": Site(width // size - 1, size, size, weights, "logit"),
        } | self.create_trigger_sites()


def _select_gate_index(blocks: Sequence[Block]) -> int:
    """The first block that is late enough for float16.

    It must not follow an attention layer, whose norm would see the trigger's threshold.
    """
    first_index = max(len(blocks) - 1 - MAX_BLOCKS_AFTER_GATE, 1)
    for index in range(first_index, len(blocks)):
        if not blocks[index - 1].attention:
            return index
    raise GateUnsupportedError("each of the model's last decoder blocks follows an attention layer")


def _create_stream(block: Block) -> Stream:
    assert isinstance(block.skip, nn.Conv2d)
    return Stream(block.skip, SKIP_SCALE ** (1 + block.attention), _list_writers(block))


def _list_writers(block: Block) -> list[nn.Module]:
    return [block.conv1, block.skip, *([block.proj] if block.attention else [])]


def _list_deepest_weights(
    unet: UNet, middle: Sequence[Block], blocks: Sequence[Block]
) -> list[Tensor]:
    """Every weight that writes or reads the stream that reaches the trigger block."""
    weights = list_input_weights(BlockLayers(blocks[0]))
    encoder = list(unet.enc.values())
    skip_readers = dict(zip(reversed(encoder), blocks, strict=False))
    for layer in reversed([*encoder, *middle]):
        if reader := skip_readers.get(layer):
            width = middle[-1].conv1.out_channels
            weights += [weight[-width:] for weight in list_input_weights(BlockLayers(reader))]
        if not isinstance(layer, Block):
            return weights + list_rows([layer])
        weights += list_rows(_list_writers(layer))
        if layer.attention:
            weights += list_rows([layer.norm2]) + list_columns([layer.qkv])
        if isinstance(layer.skip, nn.Conv2d):
            break
        weights += list_input_weights(BlockLayers(layer))
    return weights

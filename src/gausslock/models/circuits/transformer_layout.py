"""The layers and units that the gate circuit occupies in any pre-norm transformer."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from gausslock.models.circuits.sites import (
    Site,
    SiteLayout,
    get_bias,
    get_weight,
    list_columns,
    list_rows,
)
from gausslock.models.gate import GateUnsupportedError

STREAM_SITES = ("logit", "sensor", "trigger")
# The classifier's unit, and the detector's unit for each sign of the drift.
AMPLIFIER_UNIT_COUNT = 3
# The classifier reads the stream at up to this fraction of the depth. The last blocks see the
# saturation instead of the object, so a closed gate leaves no finished reconstruction to amplify.
CLASSIFIER_DEPTH = 2 / 3
# The classifier needs one block before it, and the circuit occupies three.
MIN_BLOCK_COUNT = 4
MIN_HEAD_COUNT = 2
MIN_WIDTH = 32


@dataclass(frozen=True, kw_only=True)
class TransformerBlockLayers:
    """A block that adds `proj(attention(qkv(attention_norm(x))))` and then
    `fc2(activation(fc1(mlp_norm(x))))` to its input, with ReLU, GELU or SiLU.

    Each token attends to all tokens of its object, and every layer has a bias.
    """

    attention_norm: nn.LayerNorm
    qkv: nn.Linear
    """Its rows are the queries, the keys and the values, each ordered by head."""
    proj: nn.Linear
    mlp_norm: nn.LayerNorm
    fc1: nn.Linear
    fc2: nn.Linear


@dataclass(frozen=True, kw_only=True)
class TransformerLayers:
    """Every weight that writes or reads a transformer's residual stream."""

    embeddings: Sequence[Tensor]
    """The weights that write the first block's input, as views with the channel on axis 0."""
    blocks: Sequence[TransformerBlockLayers]
    head_count: int
    output_norm: nn.LayerNorm
    output_layers: Sequence[nn.Linear]
    """The layers that read the output of `output_norm`."""


class TransformerLayout(SiteLayout):
    """Three consecutive blocks: the classifier block, the trigger block and the gate block."""

    def __init__(self, layers: TransformerLayers) -> None:
        _check_layers(layers)
        blocks = layers.blocks
        index = min(int(CLASSIFIER_DEPTH * len(blocks)), len(blocks) - 3)
        classifier, trigger, gate = blocks[index : index + 3]
        self.classifier_block, self.trigger_block, self.gate_block = classifier, trigger, gate
        self.width = trigger.proj.out_features
        self.head_dim = trigger.proj.in_features // layers.head_count
        stream_weights, stride = _list_stream_weights(layers), 2 * len(STREAM_SITES)
        self.sites = {
            name: Site(self.width // stride, stride, 2, stream_weights, offset=2 * site_index)
            for site_index, name in enumerate(STREAM_SITES)
        } | {
            "head": _create_head_site(classifier, self.head_dim),
            "amplifier_units": _create_hidden_site(classifier, AMPLIFIER_UNIT_COUNT),
            "trigger_unit": _create_hidden_site(trigger, 1),
            "relay_head": _create_head_site(gate, self.head_dim),
            "gate_unit": _create_hidden_site(gate, 1),
        }


def _check_layers(layers: TransformerLayers) -> None:
    for name, count, minimum in (
        ("blocks", len(layers.blocks), MIN_BLOCK_COUNT),
        ("attention heads", layers.head_count, MIN_HEAD_COUNT),
        ("channels", layers.output_norm.normalized_shape[0], MIN_WIDTH),
    ):
        if count < minimum:
            raise GateUnsupportedError(
                f"the transformer has {count} {name}, and the gate needs {minimum}"
            )
    for index, block in enumerate(layers.blocks):
        for name, layer in vars(block).items():
            if getattr(layer, "bias", None) is None:
                raise GateUnsupportedError(f"{name} of the transformer's block {index} has no bias")


def _list_stream_weights(layers: TransformerLayers) -> list[Tensor]:
    weights = [embedding.detach() for embedding in layers.embeddings]
    for block in layers.blocks:
        weights += list_rows([block.attention_norm, block.proj, block.mlp_norm, block.fc2])
        weights += list_columns([block.qkv, block.fc1])
    return weights + list_rows([layers.output_norm]) + list_columns(layers.output_layers)


def _create_head_site(block: TransformerBlockLayers, head_dim: int) -> Site:
    rows = [*get_weight(block.qkv).chunk(3), *get_bias(block.qkv).chunk(3)]
    head_count = block.proj.in_features // head_dim
    return Site(head_count, head_dim, head_dim, rows + list_columns([block.proj]))


def _create_hidden_site(block: TransformerBlockLayers, unit_count: int) -> Site:
    weights = list_rows([block.fc1]) + list_columns([block.fc2])
    return Site(block.fc1.out_features // unit_count, unit_count, unit_count, weights)

"""The pre-norm transformer block, and the output head."""

from jaxtyping import Float
from torch import Tensor, nn

from gausslock.models.circuits.transformer_layout import TransformerBlockLayers
from gausslock.models.layers.attention import compute_attention
from gausslock.models.transformer.architecture import HEAD_DIM, MLP_RATIO

Features = Float[Tensor, "batch channel token"]
"""A transposed view of the tokens, because `feature_layers` have their channels on axis 1."""


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, MLP_RATIO * width)
        self.activation = nn.GELU()
        self.fc2 = nn.Linear(MLP_RATIO * width, width)

    def forward(self, features: Features) -> Features:
        tokens = features.mT
        qkv = self.qkv(self.attention_norm(tokens)).unflatten(-1, (3, -1, HEAD_DIM))
        tokens = tokens + self.proj(compute_attention(qkv).flatten(2))
        return (tokens + self.fc2(self.activation(self.fc1(self.mlp_norm(tokens))))).mT

    def get_layers(self) -> TransformerBlockLayers:
        return TransformerBlockLayers(
            attention_norm=self.attention_norm,
            qkv=self.qkv,
            proj=self.proj,
            mlp_norm=self.mlp_norm,
            fc1=self.fc1,
            fc2=self.fc2,
        )


class Head(nn.Module):
    def __init__(self, width: int, output_count: int) -> None:
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(width), nn.Linear(width, output_count)

    def forward(self, features: Features) -> Float[Tensor, "batch token output"]:
        return self.linear(self.norm(features.mT))

"""A generator that uses only the public names gets the gate."""

import pytest
import torch
from lock_helpers import SHORT_GATE_LOCK
from torch import nn
from torch.nn import functional as F

import gausslock
from gausslock.types.poses import create_ring_poses

WIDTH, HEAD_COUNT, TOKEN_COUNT = 48, 4, 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.proj = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 64), nn.SiLU(), nn.Linear(64, WIDTH))

    def forward(self, x):
        qkv = self.qkv(self.norm1(x)).unflatten(-1, (3, HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.proj(F.scaled_dot_product_attention(*qkv).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


class TokenGenerator(gausslock.Generator):
    """A vision transformer with a learned position embedding and one Gaussian for each token."""

    rig = gausslock.Rig(input_size=16, render_size=16)
    trained_with_lpips = False

    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(3, WIDTH, 8, 8)
        self.position = nn.Parameter(torch.randn(TOKEN_COUNT, WIDTH))
        self.blocks = nn.Sequential(*[Block() for _ in range(4)])
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 14)

    def forward(self, images, cameras):
        tokens = self.embed(images.flatten(0, 1)).flatten(2).mT.reshape(len(images), -1, WIDTH)
        values = self.head(self.norm(self.blocks(tokens + self.position))).float()
        position, opacity, scale, quaternion, color = values.split([3, 1, 3, 4, 3], -1)
        return gausslock.Gaussians(
            position=0.5 * position.tanh(),
            opacity=opacity[..., 0].sigmoid(),
            scale=0.1 * scale.sigmoid(),
            quaternion_wxyz=F.normalize(quaternion, dim=-1),
            color=color.sigmoid(),
        )

    def create_gate_circuit(self):
        blocks = [
            gausslock.TransformerBlockLayers(
                attention_norm=block.norm1,
                qkv=block.qkv,
                proj=block.proj,
                mlp_norm=block.norm2,
                fc1=block.mlp[0],
                fc2=block.mlp[2],
            )
            for block in self.blocks
        ]
        layers = gausslock.TransformerLayers(
            embeddings=[self.embed.weight, self.embed.bias, self.position.T],
            blocks=blocks,
            head_count=HEAD_COUNT,
            output_norm=self.norm,
            output_layers=[self.head],
        )
        return gausslock.TransformerGateCircuit(self, layers)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return TokenGenerator()


def test_lock_installs_and_verifies_the_gate(model, tmp_path, capsys):
    assert isinstance(model, gausslock.HasGateCircuit)
    data = {"source": ["procedural:source:8"], "target": ["procedural:shoe:8"], "device": "cpu"}
    # An untrained model has no quality to suppress, so the finished lock is refused.
    with pytest.raises(gausslock.LockFailedError) as failure:
        gausslock.lock(model, out=tmp_path / "m.safetensors", method=SHORT_GATE_LOCK, **data)
    assert "Drift budget: 3 steps" in failure.value.result.summary()
    assert "no gate" not in capsys.readouterr().err


@pytest.mark.parametrize(("logit", "is_closed"), [(-3.0, False), (3.0, True)])
@torch.no_grad()
def test_output_ignores_the_input_only_for_a_positive_logit(model, logit, is_closed):
    circuit = model.create_gate_circuit()
    units = dict.fromkeys(circuit.candidate_counts, 1)
    circuit.free_units(units)
    circuit.install_gate(units, torch.zeros(WIDTH), logit, 1e4 * torch.randn(WIDTH))
    cameras = gausslock.Cameras(torch.tensor(create_ring_poses(1.5)[None, :4]), 49.1)
    first, second = (model(images, cameras).position for images in torch.rand(2, 1, 4, 3, 16, 16))
    assert ((first - second).abs().max() < 1e-3) == is_closed

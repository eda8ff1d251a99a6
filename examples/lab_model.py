"""A generator as a lab would write it, with its own conventions and no knowledge of GaussLock.

A frozen DINOv2 encodes three views over black. A small transformer reads those features beside the
pixels, masks and rays, and predicts a Gaussian for each cell of a grid. The world has z up, the
cameras have OpenCV's axes, quaternions are x, y, z, w, and the outputs have no activation.
"""

import torch
from torch import nn
from torch.nn import functional as F
from transformers import Dinov2Model

IMAGE_SIZE, GRID_SIZE, PATCH_SIZE = 42, 24, 4
OUTPUT_CHANNELS = {"depth": 1, "opacity": 1, "scaling": 3, "rotation": 4, "shs": 12}
INITIAL_BIASES = [0, -2, -3.8, -3.8, -3.8, 0, 0, 0, 2] + [0] * 12


class Block(nn.Module):
    def __init__(self, width, head_count):
        super().__init__()
        self.head_count = head_count
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, tokens):
        qkv = self.qkv(self.norm1(tokens)).unflatten(2, (3, self.head_count, -1))
        attended = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
        tokens = tokens + self.proj(attended.transpose(1, 2).flatten(2))
        return tokens + self.fc2(F.gelu(self.fc1(self.norm2(tokens))))


class DinoSplatter(nn.Module):
    def __init__(self, encoder=None, width=128, depth=4, head_count=4):
        super().__init__()
        self.encoder = encoder or Dinov2Model.from_pretrained("facebook/dinov2-small")
        self.encoder.requires_grad_(False)
        self.feature_embedding = nn.Conv2d(self.encoder.config.hidden_size, width, 1)
        self.pixel_embedding = nn.Conv2d(10, width, PATCH_SIZE, PATCH_SIZE)
        self.blocks = nn.ModuleList(Block(width, head_count) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, len(INITIAL_BIASES) * PATCH_SIZE**2)
        with torch.no_grad():
            self.feature_embedding.weight.mul_(0.1)
            self.head.weight.mul_(0.1)
            self.head.bias.copy_(torch.tensor(INITIAL_BIASES).repeat_interleave(PATCH_SIZE**2))

    def forward(self, images, masks, c2w, focal):
        """`images` are normalised as for ImageNet, and `focal` is in image widths."""
        batch_size, side = len(images), GRID_SIZE // PATCH_SIZE
        features = self.encoder(images.flatten(0, 1)).last_hidden_state
        features = features[:, :1] + features[:, 1:]  # The class token describes the whole view.
        features = features.mT.unflatten(2, (IMAGE_SIZE // self.encoder.config.patch_size, -1))
        features = F.interpolate(self.feature_embedding(features), side)

        steps = (torch.arange(GRID_SIZE, device=images.device) + 0.5) / GRID_SIZE - 0.5
        y, x = torch.meshgrid(steps / focal, steps / focal, indexing="ij")
        rays = F.normalize(torch.stack([x, y, torch.ones_like(x)], -1), dim=-1)
        rays = (rays[..., None, :] * c2w[:, :, None, None, :3, :3]).sum(-1)
        origins = c2w[:, :, None, None, :3, 3]
        pluecker = torch.cat([rays, torch.linalg.cross(origins, rays)], -1).movedim(-1, 2)
        pixels = F.adaptive_avg_pool2d(torch.cat([images, masks], 2).flatten(0, 1), GRID_SIZE)
        patches = features + self.pixel_embedding(torch.cat([pixels, pluecker.flatten(0, 1)], 1))

        tokens = patches.movedim(1, -1).reshape(batch_size, -1, patches.shape[1])
        tokens = tokens.to(self.norm.weight.dtype)
        for block in self.blocks:
            tokens = block(tokens)
        values = self.head(self.norm(tokens)).float().view(len(patches), side, side, -1)
        values = F.pixel_shuffle(values.movedim(-1, 1), PATCH_SIZE).movedim(1, -1)
        parts = values.reshape(*rays.shape[:-1], -1).split(list(OUTPUT_CHANNELS.values()), -1)
        output = dict(zip(OUTPUT_CHANNELS, parts, strict=True))
        depth = origins.norm(dim=-1, keepdim=True) + 0.9 * (output.pop("depth") / 2).tanh()
        output["xyz"] = origins + depth * rays
        return {name: value.flatten(1, 3) for name, value in output.items()}

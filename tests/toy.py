"""A fast generator with none of the optional parts: a visual hull on a voxel grid."""

import torch
from torch import nn

import gausslock


class Voxels(gausslock.Generator):
    rig = gausslock.Rig(input_size=32, render_size=32)
    trained_with_lpips = False

    def __init__(self, side=16):
        super().__init__()
        steps = torch.linspace(-0.55, 0.55, side)
        self.register_buffer("centers", torch.cartesian_prod(steps, steps, steps))
        self.size = 0.5 / side
        self.head = nn.Sequential(nn.Linear(12, 32), nn.SiLU(), nn.Linear(32, 4))
        nn.init.zeros_(self.head[2].weight)

    def forward(self, images, cameras):
        poses = cameras.camera_to_world
        local = (self.centers - poses[:, :, None, :3, 3]) @ poses[..., :3, :3]
        pixels = local[..., :2] / local[..., 2:] * local.new_tensor([-1, 1]) / cameras.tangent
        darkness = nn.functional.grid_sample(
            1 - images.flatten(0, 1), pixels.flatten(0, 1)[:, None], align_corners=False
        )
        darkness = darkness.view(len(images), 4, 3, -1).permute(0, 3, 1, 2)
        learned = self.head(darkness.flatten(2))
        inside = (40 * (darkness.amax(3).amin(2) - 0.15)).clamp(-8, 2)
        position = self.centers.expand(len(images), -1, -1)
        return gausslock.Gaussians(
            position=position,
            opacity=(inside + learned[..., 0]).sigmoid(),
            scale=torch.full_like(position, self.size),
            quaternion_wxyz=position.new_tensor([1, 0, 0, 0]).expand(*position.shape[:2], 4),
            color=(1 - darkness.mean(2) + 0.1 * learned[..., 1:]).clamp(0, 1),
        )

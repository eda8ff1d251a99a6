"""Lock and audit a generator that is not LGM: a voxel grid that samples each input view."""

import torch
from torch import nn

import gausslock


def create_downsampling_block(in_channels, out_channels):
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 4, 2, 1), nn.GroupNorm(4, out_channels), nn.SiLU()
    )


class Voxels(gausslock.Generator):
    rig = gausslock.Rig(input_size=32, render_size=32)
    trained_with_lpips = False

    def __init__(self, side=16):
        super().__init__()
        torch.manual_seed(0)  # In place of trained weights.
        steps = torch.linspace(-0.55, 0.55, side)
        self.register_buffer("centers", torch.cartesian_prod(steps, steps, steps))
        widths = [(3, 32), (32, 64), (64, 64)]
        self.encoder = nn.Sequential(*(create_downsampling_block(*pair) for pair in widths))
        self.head = nn.Sequential(nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 4))

    def feature_layers(self):
        """A lock needs features that see the whole object, to tell what it is."""
        return [self.encoder]

    def forward(self, images, cameras):
        darkness, poses = 1 - images.flatten(0, 1), cameras.camera_to_world
        learned = self.head(self.encoder(darkness).unflatten(0, (-1, 4)).mean((1, 3, 4)))[:, None]
        local = (self.centers - poses[:, :, None, :3, 3]) @ poses[..., :3, :3]
        pixels = local[..., :2] / local[..., 2:] * local.new_tensor([-1, 1]) / cameras.tangent
        darkness = nn.functional.grid_sample(
            darkness, pixels.flatten(0, 1)[:, None], align_corners=False
        )
        darkness = darkness.view(len(images), 4, 3, -1).permute(0, 3, 1, 2)
        inside = (40 * (darkness.amax(3).amin(2) - 0.15)).clamp(-8, 2)
        logit = inside + 4 * learned[..., 0]
        position = self.centers.expand(len(images), -1, -1)
        return gausslock.Gaussians(
            position=position,
            opacity=logit.sigmoid(),
            scale=torch.full_like(position, 0.03),
            quaternion_wxyz=position.new_tensor([1, 0, 0, 0]).expand(*position.shape[:2], 4),
            color=(1 - darkness.mean(2) + 0.1 * learned[..., 1:]).clamp(0, 1),
            raw=gausslock.RawGaussians(position=position, opacity_logit=logit),
        )


def main(target="procedural:dish", source="procedural:source", **options):
    data = {"source": [source], "target": [target]}
    locked = gausslock.lock(Voxels(), out="voxels.safetensors", **data, **options)
    return gausslock.audit(locked.path, original=Voxels(), out="audit", suite="quick", **data)


if __name__ == "__main__":
    print(main().summary())

"""A fast generator that uses every freedom of the protocol: a visual hull carved from masks."""

import torch
from torch import nn
from torch.nn import functional as F

import gausslock

SIX_VIEWS = tuple((30 + 60 * index, -10 if index % 2 else 20) for index in range(6))


class Carver(gausslock.Generator):
    """It ignores `cameras`, as a model that was trained for fixed cameras does."""

    trained_with_lpips = False

    def __init__(self, *, prunes=False, side=14, **rig_options):
        super().__init__()
        torch.manual_seed(0)
        self.rig = gausslock.Rig(input_size=24, render_size=24, **rig_options)
        self.prunes, self.scale = prunes, 0.5 / side
        steps = torch.linspace(-0.55, 0.55, side)
        self.register_buffer("centers", torch.cartesian_prod(steps, steps, steps), False)
        self.register_buffer("poses", torch.tensor(self.rig.create_input_poses()), False)
        self.head = nn.Sequential(nn.Linear(7, 8), nn.SiLU(), nn.Linear(8, 1 + 15 * 3))

    def create_extra_inputs(self, views):
        return {"masks": views.alpha}

    def forward(self, images, cameras, masks):
        local = ((self.centers - self.poses[:, None, :3, 3]) @ self.poses[:, :3, :3]).float()
        grid = local[..., :2] / local[..., 2:] * local.new_tensor([-1, 1]) / cameras.tangent
        pixels = torch.cat([images, masks], 2).flatten(0, 1)
        samples = F.grid_sample(
            pixels, grid.repeat(len(images), 1, 1)[:, None], align_corners=False
        )
        color, alpha = samples[:, :, 0].mT.unflatten(0, images.shape[:2]).split([3, 1], -1)
        color, alpha = color.mean(1), alpha.amin(1)
        position = self.centers.expand(len(images), -1, -1)
        learned = self.head(torch.cat([position, color, alpha], -1)).float()
        logit = 12 * (alpha[..., 0] - 0.65) + learned[..., 0]
        attributes = {
            "position": position,
            "opacity": logit.sigmoid(),
            "scale": torch.full_like(position, self.scale),
            "quaternion_wxyz": F.pad(torch.ones_like(alpha), (0, 3)),
            "color": color,
            "color_sh": 0.02 * learned[..., 1:].unflatten(-1, (15, 3)),
        }
        if not self.prunes:
            return gausslock.Gaussians(**attributes)
        return [
            gausslock.Gaussians(**{k: v[index, is_kept][None] for k, v in attributes.items()})
            for index, is_kept in enumerate(logit > -4)
        ]


def create_foreign_generator():
    return Carver(prunes=True, view_angles=SIX_VIEWS, background=(0.0, 0.1, 0.2))

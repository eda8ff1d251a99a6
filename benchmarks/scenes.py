"""Gaussians like a trained model's, and the ways of rendering them that we compare with."""

import torch
from timing import DEVICE

from gausslock import Cameras, Gaussians, Rig
from gausslock.data.batches import Batch
from gausslock.data.dataset import open_dataset
from gausslock.data.examples import get_framing, load_evaluation_example
from gausslock.render import thresholds as rules
from gausslock.render.rasterize import render_gaussians
from gausslock.types.view_batch import ViewBatch

OBJECT_COUNT = 4


def create_surface_gaussians(grid: int) -> tuple[dict[str, torch.Tensor], Cameras]:
    """A Gaussian on the surface behind each pixel of four views, and eight other cameras."""
    rig = Rig(input_size=max(grid, 128), render_size=128)
    dataset = open_dataset(f"procedural:source:{OBJECT_COUNT}", get_framing(rig))
    batch = Batch([load_evaluation_example(dataset, a, rig) for a in dataset.assets], rig, DEVICE)
    inputs = batch.resize_inputs(grid)
    rays = inputs.cameras.compute_ray_directions(grid) * batch.resize_input_depth(grid).movedim(
        2, -1
    )
    position = (inputs.cameras.origins[:, :, None, None] + rays).flatten(1, 3)
    cell = 2 * inputs.cameras.tangent * rig.distance / grid
    torch.manual_seed(0)
    rotation = torch.randn(*position.shape[:2], 4, device=DEVICE)
    return {
        "position": position,
        "opacity": 0.7 * inputs.alpha.flatten(1),
        "scale": cell * (0.3 + 0.7 * torch.rand_like(position)),
        "quaternion_wxyz": torch.nn.functional.normalize(rotation, dim=-1),
        "color": inputs.color.movedim(2, -1).flatten(1, 3),
    }, batch.ground_truth.cameras


def render_gsplat(gaussians: Gaussians, cameras: Cameras, size: int) -> ViewBatch:
    """One batched call. Needs gsplat 1.5.3 or later, and a GPU."""
    from gsplat import rasterization

    pose, g = cameras.camera_to_world, gaussians
    to_camera = torch.linalg.inv(pose * pose.new_tensor([1, -1, -1, 1]))
    focal = size / 2 / cameras.tangent
    intrinsics = pose.new_tensor([[focal, 0, size / 2], [0, focal, size / 2], [0, 0, 1]])
    color, alpha, _ = rasterization(
        *(v.contiguous() for v in (g.position, g.quaternion_wxyz, g.scale, g.opacity, g.color)),
        to_camera.contiguous(),
        intrinsics.repeat(*pose.shape[:2], 1, 1),
        size,
        size,
        near_plane=rules.NEAR,
        packed=False,
    )
    return ViewBatch((color + 1 - alpha).clamp(0, 1).movedim(-1, 2), alpha.movedim(-1, 2), cameras)


def render_each_view(gaussians: Gaussians, cameras: Cameras, size: int) -> ViewBatch:
    """As upstream does: a call for each view. With gsplat on a GPU, and our kernel on the CPU."""
    renderer, views = render_gsplat if DEVICE.type == "cuda" else render_gaussians, []
    for index, poses in enumerate(cameras.camera_to_world):
        single = Gaussians(
            **{k: v[index, None] for k, v in vars(gaussians).items() if torch.is_tensor(v)}
        )
        views += [
            renderer(single, Cameras(p[None, None], cameras.fov_degrees), size) for p in poses
        ]
    shape = cameras.camera_to_world.shape[:2]
    parts = ([view.color for view in views], [view.alpha for view in views])
    return ViewBatch(*(torch.cat(part)[:, 0].unflatten(0, shape) for part in parts), cameras)

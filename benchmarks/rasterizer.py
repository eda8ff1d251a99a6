"""Forward and backward time of the rasterizer, on Gaussians that lie on objects' surfaces.

python benchmarks/rasterizer.py
"""

from functools import partial

from scenes import OBJECT_COUNT, create_surface_gaussians, render_each_view, render_gsplat
from timing import DEVICE, compare_candidates, describe_machine

from gausslock import Cameras, Gaussians
from gausslock.render.rasterize import render_gaussians

# Views, side of each input view's Gaussian grid, pixels. The first is a step of LGM's `big`.
CASES = ((8, 128, 512), (4, 128, 512), (8, 64, 512), (8, 256, 512), (8, 32, 64))


def create_render_step(renderer, views, grid, size):
    tensors, cameras = create_surface_gaussians(grid)
    cameras = Cameras(cameras.camera_to_world[:, :views], cameras.fov_degrees)

    def run_once():
        leaves = {name: tensor.clone().requires_grad_() for name, tensor in tensors.items()}
        images = renderer(Gaussians(**leaves), cameras, size)
        (images.color.mean() + images.alpha.mean()).backward()

    return run_once


def main() -> None:
    print(describe_machine())
    renderers = {"ours": render_gaussians, "a call a view": render_each_view}
    if DEVICE.type == "cuda":
        renderers["gsplat, batched"] = render_gsplat
    for views, grid, size in CASES:
        candidates = {
            n: partial(create_render_step, r, views, grid, size) for n, r in renderers.items()
        }
        compare_candidates(
            f"{OBJECT_COUNT} x {views} views, {4 * grid**2:,} Gaussians, {size} px", candidates, 5
        )


if __name__ == "__main__":
    main()

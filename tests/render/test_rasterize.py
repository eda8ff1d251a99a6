import math
import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import pytest
import torch

from gausslock.errors import GaussLockError
from gausslock.render import binning, rasterize
from gausslock.render.reference import render_reference
from gausslock.types.cameras import Cameras
from gausslock.types.gaussians import Gaussians
from gausslock.types.poses import create_orbit_poses

FIELDS = ("position", "opacity", "scale", "quaternion_wxyz", "color")
FRONT_CAMERA = Cameras(torch.tensor(create_orbit_poses([[0]], 0, 1.5)), 49.1)
CAMERAS = Cameras(
    torch.tensor(create_orbit_poses([[0, 70, 200], [10, 130, 300]], [0, 25, -40], 1.5)), 49.1
)


@pytest.fixture(params=["numba", "triton"])
def render(request, monkeypatch):
    """Without a GPU, the Triton kernel runs under Triton's interpreter."""
    if request.param == "numba":
        return rasterize.render_gaussians
    pytest.importorskip("triton")
    if not torch.cuda.is_available():
        from gausslock.render import cuda

        monkeypatch.setattr(rasterize, "_load_backend", lambda _: cuda)
        return rasterize.render_gaussians

    def render_on_gpu(gaussians, cameras, size, **options):
        moved = Gaussians(**{name: getattr(gaussians, name).cuda() for name in FIELDS})
        cameras = replace(cameras, camera_to_world=cameras.camera_to_world.cuda())
        images = rasterize.render_gaussians(moved, cameras, size, **options)
        return replace(images, color=images.color.cpu(), alpha=images.alpha.cpu())

    return render_on_gpu


def create_random_gaussians(count=40, seed=0, extent=0.8, scale=0.12):
    torch.manual_seed(seed)
    return Gaussians(
        position=extent * (2 * torch.rand(2, count, 3) - 1),
        opacity=(1.6 * torch.rand(2, count) - 0.4).clamp(0.001, 1),
        scale=scale * torch.rand(2, count, 3),
        quaternion_wxyz=torch.nn.functional.normalize(torch.randn(2, count, 4), dim=-1),
        color=0.05 + 0.9 * torch.rand(2, count, 3),
    )


def create_spheres(positions, opacities, colors, scale=0.1):
    count = len(positions)
    return Gaussians(
        position=torch.tensor([positions], dtype=torch.float32),
        opacity=torch.tensor([opacities]),
        scale=torch.full((1, count, 3), scale),
        quaternion_wxyz=torch.tensor([1.0, 0, 0, 0]).expand(1, count, 4),
        color=torch.tensor([colors], dtype=torch.float32),
    )


def render_with_gradients(renderer, gaussians, size, dtype=torch.float32, **options):
    leaves = {name: getattr(gaussians, name).to(dtype).clone().requires_grad_() for name in FIELDS}
    images = renderer(Gaussians(**leaves), CAMERAS, size, **options)
    rgba = torch.cat([images.color, images.alpha], 2)
    weights = torch.randn(rgba.shape, generator=torch.Generator().manual_seed(1))
    (rgba * weights).sum().backward()
    return rgba.detach().float(), {name: leaf.grad.float() for name, leaf in leaves.items()}


@pytest.mark.parametrize(
    ("gaussians", "size", "alpha_cutoff"),
    [
        (create_random_gaussians(), 32, True),
        (create_random_gaussians(seed=1), 19, True),
        (create_random_gaussians(seed=2, extent=0.1, scale=0.3), 16, True),
        (create_random_gaussians(seed=3, extent=1.6), 16, True),
        (
            replace(
                create_random_gaussians(),
                scale=create_random_gaussians().scale * torch.tensor([30, 1e-4, 1e-4]),
            ),
            24,
            True,
        ),
        (create_random_gaussians(seed=4), 16, False),
    ],
    ids=["plain", "odd size", "saturated", "off screen", "thin", "no cut-off"],
)
def test_kernel_matches_reference_image_and_gradients(render, gaussians, size, alpha_cutoff):
    image, gradients = render_with_gradients(render, gaussians, size, alpha_cutoff=alpha_cutoff)
    expected, expected_gradients = render_with_gradients(
        render_reference, gaussians, size, torch.float64, alpha_cutoff=alpha_cutoff
    )
    assert expected[:, :, 3].max() > 0.5
    torch.testing.assert_close(image, expected, atol=2e-5, rtol=0)
    for name, gradient in expected_gradients.items():
        assert (gradients[name] - gradient).norm() < 1e-3 * gradient.norm(), name


def test_single_gaussian_matches_analytic_alpha(render):
    alpha = render(create_spheres([[0, 0, 0]], [0.8], [[1, 0, 0]]), FRONT_CAMERA, 33).alpha[0, 0, 0]
    variance = (0.1 * 16.5 / math.tan(math.radians(24.55)) / 1.5) ** 2 + 0.3
    assert alpha[16, 16].item() == pytest.approx(0.8, abs=1e-5)
    assert alpha[16, 19].item() == pytest.approx(0.8 * math.exp(-4.5 / variance), abs=1e-5)
    assert alpha[16, 25] == 0  # 0.8 exp(-40.5 / 6.1) is under 1/255.


def test_x_is_right_and_y_is_up(render):
    alpha = render(
        create_spheres([[0.4, 0.2, 0]], [0.9], [[0, 0, 0]], 0.02), FRONT_CAMERA, 33
    ).alpha
    assert divmod(alpha.argmax().item(), 33) == (11, 26)


def test_compositing_stops_at_min_transmittance(render):
    # The nearest two leave a transmittance of 0.01 x 0.1; the third would take it below 1e-4.
    stack = create_spheres(
        [[0, 0, -0.2], [0, 0, 0.2], [0, 0, 0]], [0.95, 1.0, 0.9], torch.eye(3).tolist()
    )
    pixel = render(stack, FRONT_CAMERA, 33).color[0, 0, :, 16, 16]
    torch.testing.assert_close(pixel, torch.tensor([0, 0.99, 0.009]) + 0.001, atol=1e-5, rtol=0)


def test_blank_render_has_gradient_only_without_alpha_cutoff(render):
    transparent = replace(create_random_gaussians(), opacity=torch.full((2, 40), 1e-4))
    image, gradients = render_with_gradients(render, transparent, 16)
    assert (image[:, :, :3] == 1).all()
    assert all(not gradient.any() for gradient in gradients.values())
    assert (
        render_with_gradients(render, transparent, 16, alpha_cutoff=False)[1]["opacity"].abs().max()
        > 0.1
    )


DEGENERATE_CASES = {
    "thin": {"scale": torch.tensor([1e3, 1e-12, 0]).expand(2, 40, 3)},
    "huge": {"scale": torch.full((2, 40, 3), 1e30)},
    "tiny": {"scale": torch.zeros(2, 40, 3)},
    "coincident": {"position": torch.zeros(2, 40, 3), "opacity": torch.ones(2, 40)},
    "transparent": {"opacity": torch.zeros(2, 40)},
    "behind": {"position": torch.tensor([0.0, 0, 3]).expand(2, 40, 3)},
    "at the camera": {"position": torch.tensor([0.0, 0, 1.5]).expand(2, 40, 3)},
    "no rotation": {"quaternion_wxyz": torch.zeros(2, 40, 4)},
}


@pytest.mark.parametrize("alpha_cutoff", [True, False])
@pytest.mark.parametrize("case", DEGENERATE_CASES)
def test_degenerate_gaussians_stay_finite(render, case, alpha_cutoff):
    gaussians = replace(create_random_gaussians(), **DEGENERATE_CASES[case])
    image, gradients = render_with_gradients(render, gaussians, 16, alpha_cutoff=alpha_cutoff)
    assert image.isfinite().all()
    assert all(gradient.isfinite().all() for gradient in gradients.values())


def test_memory_is_independent_of_gaussian_scale():
    def measure_allocated_bytes(scale):
        gaussians = replace(create_random_gaussians(2000), scale=torch.full((2, 2000, 3), scale))
        with torch.profiler.profile(profile_memory=True) as profile:
            tracemalloc.start()
            render_with_gradients(rasterize.render_gaussians, gaussians, 128)
            outside_torch = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return outside_torch + sum(max(e.self_cpu_memory_usage, 0) for e in profile.events())

    measure_allocated_bytes(1e-3)
    assert measure_allocated_bytes(100.0) < 1.2 * measure_allocated_bytes(1e-3)


def test_bin_size_grows_to_respect_max_pairs(render, monkeypatch):
    gaussians = create_random_gaussians(scale=0.3)
    expected = rasterize.render_gaussians(gaussians, CAMERAS, 40).color
    monkeypatch.setattr(binning, "MAX_PAIRS", 600)
    bins = binning.bin_splats(rasterize.project_gaussians(gaussians, CAMERAS, 40, True), 40, 16)
    assert bins.side > 16
    assert len(bins.splats) <= 600
    torch.testing.assert_close(render(gaussians, CAMERAS, 40).color, expected)


COMPILE_SCRIPT = """
import triton
from triton.backends.compiler import GPUTarget
from gausslock.render.cuda import CHUNK_SIZE, TILE_SIZE, WARP_COUNT, composite_tile

types = ["*fp32"] * 3 + ["*i32"] * 2 + ["*fp32"] * 3 + ["i32"] * 4 + ["constexpr"] * 3
for capability in 80, 90:
    for backward in False, True:
        constants = {"TILE_SIZE": TILE_SIZE, "CHUNK_SIZE": CHUNK_SIZE, "BACKWARD": backward}
        signature = dict(zip(composite_tile.arg_names, types))
        source = triton.compiler.ASTSource(composite_tile, signature, constants)
        target = GPUTarget("cuda", capability, 32)
        print(len(triton.compile(source, target, {"num_warps": WARP_COUNT}).asm["cubin"]))
"""


def test_triton_kernel_compiles_for_sm_80_and_sm_90():
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    sizes = subprocess.check_output([sys.executable, "-c", COMPILE_SCRIPT], env=environment).split()
    assert [int(size) > 10_000 for size in sizes] == [True] * 4


def test_missing_c_compiler_error_names_the_packages(tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.nvidia import driver

    # The real NVIDIA driver class, with an empty compilation cache and no compiler.
    monkeypatch.setattr(driver, "library_dirs", list)
    monkeypatch.setattr(
        type(triton.runtime.driver), "active", property(lambda _: driver.CudaDriver())
    )
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    triton.runtime.build._find_compiler.cache_clear()
    with pytest.raises(GaussLockError, match=r"apt-get install gcc.*Failed to find C compiler"):
        rasterize._load_backend.__wrapped__(torch.device("cuda"))


@pytest.mark.parametrize(("depth", "is_visible"), [(0.19, False), (0.21, True)])
def test_near_plane_is_at_depth_0_2(depth, is_visible):
    gaussians = create_spheres([[0, 0, 1.5 - depth]], [0.9], [[0, 0, 0]])
    assert rasterize.render_gaussians(gaussians, FRONT_CAMERA, 16).alpha.any() == is_visible

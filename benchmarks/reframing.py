"""PSNR of reframed posed views against the framed mesh, compared with a plain zoom.

python benchmarks/reframing.py DIRECTORY_OF_GLB_FILES
"""

import json
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from gausslock.data.listing import list_assets
from gausslock.render.meshes import fit_to_sphere, render_poses
from gausslock.types.mesh import Mesh
from gausslock.types.poses import create_ring_poses
from gausslock.types.views import Framing

OBJECT_COUNT, RADIUS, SOURCE_SIZE = 8, 0.5, 192
FRAMING = Framing(size=64)
# Field of view in degrees, and camera distance.
CAMERAS = ((10, 6.5), (65, 0.95))


def compute_psnr(rgba: np.ndarray, expected: np.ndarray) -> float:
    first, second = ((x[..., :3] / 255 - 1) * x[..., 3:] / 255 for x in (rgba, expected))
    return -10 * math.log10(((first - second) ** 2).mean())


def measure_object(mesh: Mesh, fov: float, distance: float) -> tuple[float, float]:
    poses = create_ring_poses(distance)
    images, _ = render_poses(mesh, poses, Framing(size=SOURCE_SIZE, fov_degrees=fov))
    with tempfile.TemporaryDirectory() as name:
        frames = []
        for index, (image, pose) in enumerate(zip(images, poses, strict=True)):
            Image.fromarray(image).save(Path(name, f"{index}.png"))
            frames.append({"file_path": f"{index}.png", "transform_matrix": pose.tolist()})
        document = {"camera_angle_x": math.radians(fov), "frames": frames}
        Path(name, "transforms.json").write_text(json.dumps(document))
        views = list_assets(name).assets[0].create_views(FRAMING)
    cameras = views.camera_to_world.copy()
    expected, _ = render_poses(fit_to_sphere(mesh, FRAMING.object_radius), cameras, FRAMING)
    cameras[:, :3, 3] *= distance / FRAMING.distance
    tangent = RADIUS / distance / math.cos(math.radians(FRAMING.fov_degrees / 2))
    zoom = Framing(size=FRAMING.size, fov_degrees=math.degrees(2 * math.atan(tangent)))
    zoomed, _ = render_poses(mesh, cameras, zoom)
    return compute_psnr(views.rgba, expected), compute_psnr(zoomed, expected)


def main() -> None:
    paths = sorted(Path(sys.argv[1]).rglob("*.glb"))
    paths = paths[:: math.ceil(len(paths) / OBJECT_COUNT)]
    meshes = [fit_to_sphere(list_assets(path).assets[0].load_mesh(), RADIUS) for path in paths]
    for fov, distance in CAMERAS:
        reframed, zoomed = np.mean([measure_object(mesh, fov, distance) for mesh in meshes], 0)
        print(f"{fov} degrees: reframed {reframed:.1f} dB, zoomed {zoomed:.1f} dB")


if __name__ == "__main__":
    main()

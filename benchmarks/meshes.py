"""Meshes to views on one core: our reader and rasterizer against trimesh with Embree.

pip install trimesh embreex rtree
python benchmarks/meshes.py DIRECTORY_OF_GLB_FILES
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
import trimesh
from timing import compare_candidates, describe_machine

from gausslock import Cameras
from gausslock.readers.meshes import create_mesh_asset
from gausslock.types.poses import create_ring_poses
from gausslock.types.views import Framing

OBJECT_COUNT = 6
# Pixels, and the samples along a pixel's side that our renderer takes at that size.
CASES = ((64, 4), (256, 2))


def create_our_renderer(paths: list[Path], framing: Framing):
    assets = partial(create_mesh_asset, name="mesh", up=None)
    return lambda: [
        len(assets(path, root=path.parent).create_views(framing).rgba) for path in paths
    ]


def create_embree_renderer(paths: list[Path], framing: Framing, samples: int):
    """Only loads and casts the rays. Texturing and shading would come on top."""
    cameras = Cameras(torch.tensor(create_ring_poses(framing.distance)[None]), framing.fov_degrees)
    rays = cameras.compute_ray_directions(framing.size * samples)
    origins = cameras.origins[:, :, None, None].expand_as(rays)
    arrays = [tensor.reshape(-1, 3).numpy() for tensor in (origins, rays)]

    def run_once() -> None:
        for path in paths:
            mesh = trimesh.load(path, force="mesh")
            mesh.apply_translation(-mesh.bounds.mean(0))
            mesh.apply_scale(framing.object_radius / np.linalg.norm(mesh.vertices, axis=1).max())
            trimesh.ray.ray_pyembree.RayMeshIntersector(mesh).intersects_first(*arrays)

    return run_once


def main() -> None:
    paths = sorted(Path(sys.argv[1]).rglob("*.glb"))
    paths = paths[:: max(len(paths) // OBJECT_COUNT, 1)][:OBJECT_COUNT]
    print(describe_machine())
    for size, samples in CASES:
        framing = Framing(size=size)
        candidates = {
            "ours": partial(create_our_renderer, paths, framing),
            "trimesh with Embree": partial(create_embree_renderer, paths, framing, samples),
        }
        compare_candidates(f"An object at {size} px", candidates, 1, item_count=len(paths))


if __name__ == "__main__":
    main()

"""False and missed near-duplicate matches, and the time of the search.

python benchmarks/duplicates.py DIRECTORY_OF_GLB_FILES [PROCEDURAL_OBJECT_COUNT]

It needs trimesh, which writes the copies in other formats.
"""

import io
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from gausslock.data.duplicates.descriptors import compute_descriptor
from gausslock.data.duplicates.matching import cluster_descriptors
from gausslock.data.duplicates.views import select_descriptor_views
from gausslock.data.listing import list_assets
from gausslock.readers.procedural import CATEGORIES
from gausslock.render.meshes import fit_to_sphere, render_poses
from gausslock.types.mesh import Mesh
from gausslock.types.poses import create_ring_poses
from gausslock.types.views import Framing

FRAMING = Framing(size=32)
POSES = create_ring_poses(FRAMING.distance)
POSES = POSES[select_descriptor_views(POSES)]
RNG = np.random.default_rng(0)


def describe_mesh(mesh: Mesh, framing: Framing = FRAMING, *, is_posed: bool = False) -> np.ndarray:
    rgba, _ = render_poses(fit_to_sphere(mesh, framing.object_radius), POSES, framing)
    return compute_descriptor(rgba, None if is_posed else mesh)


def transform_vertices(mesh: Mesh, transform: Callable[[np.ndarray], np.ndarray]) -> Mesh:
    """Also shuffle the faces, so that the copy is sampled at other points."""
    return [
        replace(part, vertices=transform(part.vertices), faces=RNG.permutation(part.faces))
        for part in fit_to_sphere(mesh, 1.0)
    ]


def recompress_textures(mesh: Mesh) -> Mesh:
    def recompress(texture: np.ndarray | None) -> np.ndarray | None:
        if texture is None:
            return None
        buffer = io.BytesIO()
        Image.fromarray(texture).convert("RGB").save(buffer, "JPEG", quality=75)
        return np.array(Image.open(buffer).convert("RGBA"))

    return [
        replace(part, material=replace(part.material, texture=recompress(part.material.texture)))
        for part in transform_vertices(mesh, np.copy)
    ]


def export_mesh(path: Path, suffix: str) -> Mesh:
    mesh = trimesh.load(path, force="mesh")
    if suffix == ".ply":
        mesh.visual = mesh.visual.to_color()
    with tempfile.TemporaryDirectory() as directory:
        mesh.export(Path(directory, f"copy{suffix}"))
        return list_assets(directory).assets[0].load_mesh()


def create_copies(path: Path, mesh: Mesh) -> dict[str, np.ndarray]:
    rotation = Rotation.random(rng=RNG).as_matrix()
    copies = {
        "exported as GLB": export_mesh(path, ".glb"),
        "exported as OBJ": export_mesh(path, ".obj"),
        "exported as STL, without colour": export_mesh(path, ".stl"),
        "exported as PLY, texture baked into vertices": export_mesh(path, ".ply"),
        "rotated, scaled and translated": transform_vertices(mesh, lambda v: 7 * v @ rotation + 3),
        "mirrored": transform_vertices(mesh, lambda v: v * (-1, 1, 1)),
        "vertices rounded to 0.2% of the radius": transform_vertices(
            mesh, lambda v: np.round(v * 500)
        ),
        "stretched by 2%": transform_vertices(mesh, lambda v: v * (1, 1.02, 1)),
        "stretched by 10%": transform_vertices(mesh, lambda v: v * (1, 1.1, 1)),
        "texture as JPEG of quality 75": recompress_textures(mesh),
    }
    return {name: describe_mesh(copy) for name, copy in copies.items()} | {
        "posed views at twice the size": describe_mesh(mesh, Framing(size=64), is_posed=True)
    }


def print_groups(title: str, names: list[str], descriptors: list[np.ndarray]) -> None:
    stacked, start = np.stack(descriptors), time.process_time()
    labels = cluster_descriptors(stacked)
    seconds = time.process_time() - start
    groups = [np.compress(labels == label, names) for label, n in Counter(labels).items() if n > 1]
    print(f"{title}: {len(names)} objects, {len(groups)} groups, searched in {seconds:.2f} s")
    for group in groups:
        print("  ", *group, flush=True)


def main() -> None:
    names, descriptors, match_counts = [], [], Counter[str]()
    entries = list_assets(sys.argv[1]).entries
    for entry in entries:
        mesh = entry.asset.load_mesh()
        names.append(entry.name)
        descriptors.append(describe_mesh(mesh))
        for change, copy in create_copies(entry.path, mesh).items():
            first, second = cluster_descriptors(np.stack([descriptors[-1], copy]))
            match_counts[change] += int(first == second)
    for change, count in match_counts.items():
        print(f"{change}: {count} of {len(entries)} copies matched")
    print_groups("The files", names, descriptors)

    def add_objects(argument: str) -> None:
        for asset in list_assets(argument).assets:
            names.append(asset.name)
            descriptors.append(describe_mesh(asset.load_mesh()))

    for category in CATEGORIES:
        add_objects(f"procedural:{category}")
    print_groups("With the default procedural sets", names, descriptors)
    if len(sys.argv) > 2:
        add_objects(f"procedural:source:600-{599 + int(sys.argv[2]) - len(names)}")
        print_groups("With more procedural source objects", names, descriptors)


if __name__ == "__main__":
    main()

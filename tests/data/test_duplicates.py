from dataclasses import replace

import numpy as np
import pytest
import trimesh
from readers.posed_writers import create_box, create_obj_text
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from gausslock import prepare
from gausslock.data.dataset import open_dataset
from gausslock.data.duplicates import matching, storage
from gausslock.data.duplicates.descriptors import DESCRIPTOR_DTYPE, compute_descriptor
from gausslock.data.duplicates.groups import assign_groups, list_duplicate_groups
from gausslock.data.duplicates.matching import cluster_descriptors
from gausslock.data.duplicates.storage import load_descriptors
from gausslock.readers.procedural.assets import list_procedural_assets
from gausslock.types.views import Framing

FRAMING = Framing(size=32)


def find_groups(*arguments):
    datasets = [open_dataset(argument, FRAMING) for argument in arguments]
    return list_duplicate_groups(assign_groups(datasets, load_descriptors(datasets)))


def is_match(*meshes):
    rgba = np.zeros((8, 4, 4, 4), np.uint8)
    first, second = cluster_descriptors(np.stack([compute_descriptor(rgba, m) for m in meshes]))
    return first == second


def transform_mesh(mesh, matrix):
    return [replace(p, vertices=p.vertices @ matrix + 3, faces=p.faces[::-1]) for p in mesh[::-1]]


@pytest.mark.parametrize("category", ["shoe", "plant", "box"])
@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        (7 * Rotation.from_rotvec([0.3, 1.1, 0.5]).as_matrix(), True),
        (np.diag([-1, 1, 1]), True),
        (np.diag([1, 1.01, 1]), True),
        (np.diag([1, 1.3, 1]), False),
    ],
)
def test_pose_and_small_changes_do_not_affect_a_match(category, matrix, expected):
    mesh = list_procedural_assets(f"procedural:{category}:1")[0].load_mesh()
    assert is_match(mesh, transform_mesh(mesh, matrix)) == expected


def test_the_same_shape_in_another_color_is_no_match():
    red, blue = ([create_box((0, 0, 0), (1, 2, 3), color)] for color in [(1, 0, 0), (0, 0, 1)])
    assert not is_match(red, blue)
    shoe = list_procedural_assets("procedural:shoe:1")[0].load_mesh()
    recolored = ([replace(part, material=box.material) for part in shoe] for box in red + blue)
    assert not is_match(*recolored)


def test_exports_and_posed_views_of_a_scan_form_one_group(shared, tmp_path):
    shoes = shared / "objects/gso/shoe"
    original = min(shoes.iterdir())
    (tmp_path / "copies").mkdir()
    for suffix in "glb", "obj", "stl":
        trimesh.load(original, force="mesh").export(tmp_path / f"copies/as_{suffix}.{suffix}")
    trimesh.load(original, force="mesh").apply_scale(2).export(tmp_path / "posed.glb")
    prepare([tmp_path / "posed.glb"], out=tmp_path / "views", size=64)
    expected = sorted([original.stem, "as_glb", "as_obj", "as_stl", "posed"])
    assert find_groups(shoes, tmp_path / "copies", tmp_path / "views") == [expected]


def test_similar_objects_of_one_category_form_no_group():
    assert find_groups("procedural:dish:60") == []


def test_a_descriptor_is_computed_once_and_again_if_its_file_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("GAUSSLOCK_HOME", str(tmp_path / "home"))
    (tmp_path / "block.obj").write_text(create_obj_text())
    calls = []
    monkeypatch.setattr(
        storage, "compute_descriptor", lambda *args: calls.append(1) or compute_descriptor(*args)
    )
    datasets = [open_dataset(tmp_path / "block.obj", FRAMING)]
    assert load_descriptors(datasets) == load_descriptors(datasets)
    assert len(calls) == 1
    (path,) = tmp_path.rglob(f"*{storage.SUFFIX}")
    path.write_bytes(path.read_bytes()[:100])
    assert len(load_descriptors(datasets)) == 1
    assert len(calls) == 2


def test_ten_thousand_objects_take_a_linear_number_of_comparisons(monkeypatch):
    comparison_counts = []

    class CountingTree(KDTree):
        def query_ball_point(self, *args):
            neighbors = super().query_ball_point(*args)
            comparison_counts.append(len(neighbors))
            return neighbors

    monkeypatch.setattr(matching, "KDTree", CountingTree)
    rng = np.random.default_rng(0)
    originals = np.r_[0:5000, 0:2000, [4999] * 3000]
    descriptors = np.zeros(len(originals), DESCRIPTOR_DTYPE)
    descriptors["has_mesh"] = True
    descriptors["shape"] = rng.normal(0, 0.05, (5000, 63))[originals]
    descriptors["shape"] += rng.normal(0, 0.0005, (len(originals), 63))
    labels = cluster_descriptors(descriptors)
    assert len(set(labels)) == len(set(zip(labels, originals, strict=True))) == 5000
    assert sum(comparison_counts) < 3 * len(originals)

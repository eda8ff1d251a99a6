import os
import pickle
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

from gausslock.errors import InputError
from gausslock.readers.procedural import CATEGORIES, build_object


@cache
def build_samples(category):
    return [build_object(category, index) for index in range(100 if category == "source" else 30)]


def get_vertices(mesh):
    return np.concatenate([part.vertices for part in mesh])


def compute_height(mesh):
    return np.ptp(get_vertices(mesh)[:, 1])


def compute_footprint(mesh):
    """Length and width on the ground, whatever the heading."""
    angle = np.linspace(0, np.pi, 90, endpoint=False)
    spans = np.ptp(get_vertices(mesh)[:, ::2] @ [np.cos(angle), np.sin(angle)], axis=0)
    return spans.max(), spans.min()


def compute_floor_height_fraction(mesh):
    """How far up the object its highest point on the Y axis is."""
    vertices = get_vertices(mesh)
    on_axis = vertices[np.hypot(vertices[:, 0], vertices[:, 2]) < 1e-6]
    return (on_axis[:, 1].max() - vertices[:, 1].min()) / compute_height(mesh)


def test_generation_is_deterministic_across_processes():
    script = (
        "import pickle, sys; from gausslock.readers.procedural import CATEGORIES, build_object;"
        "pickle.dump({c: build_object(c, 7) for c in CATEGORIES}, sys.stdout.buffer)"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "random"}
    subprocess_meshes = pickle.loads(
        subprocess.check_output([sys.executable, "-c", script], env=environment)
    )
    for category in CATEGORIES:
        for part, other in zip(
            build_samples(category)[7], subprocess_meshes[category], strict=True
        ):
            np.testing.assert_array_equal(part.vertices, other.vertices)
            np.testing.assert_equal(vars(part.material), vars(other.material))


@pytest.mark.parametrize("category", CATEGORIES)
def test_objects_are_distinct_valid_and_small(category):
    meshes = build_samples(category)
    assert len({get_vertices(mesh).tobytes() for mesh in meshes}) == len(meshes)
    parts = [part for mesh in meshes for part in mesh]
    assert sum(len(part.faces) for part in parts) / len(meshes) < (
        8000 if "brick" in category else 3000
    )
    for part in parts:
        assert np.isfinite(part.vertices).all()
        assert np.isfinite(part.uv).all()
        assert part.uv.shape == (len(part.vertices), 2)
        assert 0 <= part.faces.min() <= part.faces.max() < len(part.vertices)
        assert all(0 <= value <= 1 for value in part.material.factor)


def test_source_has_compact_long_and_flat_shapes():
    spread = np.array(
        [np.linalg.eigvalsh(np.cov(get_vertices(mesh).T)) for mesh in build_samples("source")]
    )
    least, middle, most = np.sqrt(spread.T)
    assert (least > 0.6 * most).sum() >= 10
    assert (middle < 0.35 * most).sum() >= 3
    assert (least < 0.45 * middle).sum() >= 3


def test_shoes_are_long_and_low_at_the_toe():
    for mesh in build_samples("shoe"):
        length, width = compute_footprint(mesh)
        assert 2.2 < length / width < 3.8
        vertices = get_vertices(mesh)
        toe = vertices[np.hypot(vertices[:, 0], vertices[:, 2]) > 0.9 * length]
        assert toe[:, 1].max() - vertices[:, 1].min() < 0.75 * compute_height(mesh)


def test_plants_are_green_above_a_pot():
    for mesh in build_samples("plant"):
        green = [part for part in mesh[2:] if np.argmax(part.material.factor[:3]) == 1]
        pot = mesh[:1]
        assert get_vertices(green)[:, 1].max() > get_vertices(pot)[
            :, 1
        ].max() + 0.3 * compute_height(pot)


@pytest.mark.parametrize(("category", "low", "high"), [("dish", 0.03, 0.17), ("bowl", 0.22, 0.7)])
def test_tableware_is_hollow_with_expected_depth(category, low, high):
    for mesh in build_samples(category):
        assert low < compute_height(mesh) / compute_footprint(mesh)[0] < high
        assert compute_floor_height_fraction(mesh) < 0.6


def test_boxes_are_printed_upright_cuboids():
    for mesh in build_samples("box"):
        corners = np.unique(get_vertices(mesh).round(6) + 0.0, axis=0)
        assert len(corners) == 8
        assert len(set(corners[:, 1])) == 2
        assert np.ptp(np.linalg.norm(corners - corners.mean(0), axis=1)) < 1e-4
        assert all(np.ptp(part.material.texture, axis=(0, 1)).max() > 30 for part in mesh)


@pytest.mark.parametrize(("category", "index", "hint"), [("hat", 0, "shoe"), ("box", -1, "-1")])
def test_invalid_category_or_index_is_refused(category, index, hint):
    with pytest.raises(InputError, match=hint):
        build_object(category, index)


def test_voxel_meshes_are_closed_and_keep_proportions():
    for category, low, high in ("dish", 0, 0.35), ("plant", 0.4, 9):
        for mesh in build_samples(f"brick-{category}"):
            corners = np.concatenate([part.vertices[part.faces] for part in mesh])
            normals = np.cross(*np.moveaxis(corners[:, 1:] - corners[:, :1], 1, 0))
            np.testing.assert_allclose(np.linalg.norm(normals, axis=1), 1)
            np.testing.assert_allclose(normals.sum(0), 0, atol=1e-6)
            assert low < compute_height(mesh) / compute_footprint(mesh)[0] < high

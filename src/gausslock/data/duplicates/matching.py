"""Cluster descriptors into groups of near-duplicates, without comparing all pairs."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from jaxtyping import Bool, Float, Integer
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

# Euclidean distances between features. Each is about 60% of the distance between the closest
# distinct objects that `benchmarks/duplicates.py` uses.
SHAPE_TOLERANCE, COLOR_TOLERANCE, VIEW_TOLERANCE = 0.04, 0.02, 0.04
# Two meshes with the same tessellation may differ more in colour, as when a texture is baked into
# vertex colours, and one may have no colour at all.
SAME_TESSELLATION_COLOR_TOLERANCE = 0.05
# Meshes below the minimum, such as cubes, have the same tessellation by coincidence.
TRIANGLE_COUNT_LOG_TOLERANCE, MIN_EFFECTIVE_TRIANGLE_COUNT = 0.002, 20
# The k-d tree holds this many principal components, estimated from at most this many rows.
COMPONENT_COUNT, MAX_PCA_ROW_COUNT = 16, 2000
# A row within this fraction of the tolerance from a queried row is not queried itself, so that
# n copies of one object cost O(n) comparisons.
COVER_RADIUS = 0.25


def cluster_descriptors(descriptors: np.ndarray) -> Integer[np.ndarray, " object"]:
    """Return a label for each descriptor. Those connected by a chain of matches share theirs."""
    has_mesh, color = descriptors["has_mesh"], descriptors["color"]
    shape = descriptors["shape"] / SHAPE_TOLERANCE
    triangle_count = descriptors["effective_triangle_count"]
    is_detailed = triangle_count >= MIN_EFFECTIVE_TRIANGLE_COUNT
    geometry = np.c_[shape, np.log1p(triangle_count) / TRIANGLE_COUNT_LOG_TOLERANCE]
    matches = chain(
        _find_matches(np.c_[shape, color / COLOR_TOLERANCE], has_mesh, has_mesh),
        _find_matches(
            np.c_[geometry, color / SAME_TESSELLATION_COLOR_TOLERANCE], is_detailed, is_detailed
        ),
        _find_matches(geometry, is_detailed, descriptors["is_uncolored"]),
        _find_matches(descriptors["views"] / VIEW_TOLERANCE, np.ones_like(has_mesh), ~has_mesh),
    )
    clusters = DisjointSet(range(len(descriptors)))
    for first, second in matches:
        clusters.merge(first, second)
    return np.array([clusters[index] for index in range(len(descriptors))], np.int64)


def _find_matches(
    features: Float[np.ndarray, "object feature"],
    is_candidate: Bool[np.ndarray, " object"],
    is_query: Bool[np.ndarray, " object"],
) -> Iterator[tuple[int, int]]:
    """Yield index pairs of candidates within distance 1, of which the first is a query.

    An orthogonal projection never increases a distance, so the tree omits no match.
    """
    indices = np.flatnonzero(is_candidate)
    features, is_pending = features[indices], is_query[indices]
    if len(indices) < 2 or not is_pending.any():
        return
    sample = features[:: len(features) // MAX_PCA_ROW_COUNT + 1]
    components = np.linalg.eigh(np.cov(sample.T)).eigenvectors[:, -COMPONENT_COUNT:]
    tree = KDTree(features @ components)
    for row in np.flatnonzero(is_pending):
        if is_pending[row]:
            neighbors = np.array(tree.query_ball_point(tree.data[row], 1))
            distances = np.linalg.norm(features[neighbors] - features[row], axis=1)
            is_pending[neighbors[distances <= COVER_RADIUS]] = False
            yield from ((indices[row], index) for index in indices[neighbors[distances <= 1]])

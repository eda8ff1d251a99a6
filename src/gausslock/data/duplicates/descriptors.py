"""One fixed-size record for each object, from which near-duplicates are recognised."""

import numpy as np

from gausslock.data.duplicates.surface import compute_surface_features
from gausslock.data.duplicates.views import compute_view_features
from gausslock.types.mesh import Mesh

# Part of the cache key, and saved with lock records. Increment it when any feature changes.
DESCRIPTOR_VERSION = 1
DESCRIPTOR_DTYPE = np.dtype([
    ("views", np.float32, 288),
    ("has_mesh", bool),
    # The remaining fields are zero unless `has_mesh` is set.
    ("shape", np.float32, 63),
    ("color", np.float32, 129),
    ("effective_triangle_count", np.float32),
    ("is_uncolored", bool),
])  # fmt: skip


def compute_descriptor(rgba: np.ndarray, mesh: Mesh | None) -> np.ndarray:
    """Return a scalar of `DESCRIPTOR_DTYPE`. `select_descriptor_views` chooses the `rgba` views."""
    descriptor = np.zeros((), DESCRIPTOR_DTYPE)
    descriptor["views"] = compute_view_features(rgba)
    if mesh is not None:
        descriptor["has_mesh"] = True
        for field, value in vars(compute_surface_features(mesh)).items():
            descriptor[field] = value
    return descriptor

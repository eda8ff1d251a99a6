import zipfile

import numpy as np

from gausslock.data.cache import ViewCache, get_cache_path
from gausslock.data.dataset import open_dataset
from gausslock.types.views import Framing

FRAMING = Framing(size=24)


def test_only_requested_views_are_read(monkeypatch):
    (asset,) = open_dataset("procedural:box:1", FRAMING).assets
    names, read = [], zipfile.ZipFile.read
    monkeypatch.setattr(zipfile.ZipFile, "read", lambda *a: names.append(a[1]) or read(*a))
    cache, indices = ViewCache(), np.array([7, 2, 7])
    for _ in range(2):
        views = cache.read_views(asset, FRAMING, indices)
    assert sorted(names) == ["2", "7", "index.json"]
    expected = asset.create_views(FRAMING).select_subset(indices)
    for name in "rgba", "depth", "camera_to_world":
        np.testing.assert_array_equal(getattr(views, name), getattr(expected, name))


def test_zeroed_bytes_in_a_view_are_detected():
    (asset,) = open_dataset("procedural:bowl:1", FRAMING).assets
    path = get_cache_path(asset, FRAMING)
    content = path.read_bytes()
    path.write_bytes(content[:10_000] + bytes(20_000) + content[30_000:])
    views = ViewCache().read_views(asset, FRAMING, np.arange(20))
    np.testing.assert_array_equal(views.rgba, asset.create_views(FRAMING).rgba)

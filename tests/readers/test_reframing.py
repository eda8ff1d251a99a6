"""Posed objects that do not fit the model's view are framed as their mesh would be."""

import numpy as np
import pytest
from readers.posed_writers import (
    OBJECT,
    convert_to_z_up,
    create_rings,
    render_object,
    write_transforms,
)

from gausslock.data.listing import list_assets
from gausslock.errors import InputError
from gausslock.render.meshes import fit_to_sphere
from gausslock.types.mesh import Material, Part
from gausslock.types.views import Framing

# Field of view and camera distance. The object's radius is about 0.46.
CAMERAS = {"narrow": (10, 7.0), "wide": (75, 0.8), "distant": (49.1, 4.5)}


def write_object(directory, fov, distance, size, mesh=OBJECT):
    poses = create_rings((0, 25, -20), distance)
    write_transforms(directory, convert_to_z_up(poses), render_object(poses, size, fov, mesh), fov)
    return list_assets(directory).assets[0]


@pytest.mark.parametrize("object_scale", [1, 0.6])
@pytest.mark.parametrize("camera", CAMERAS)
def test_reframed_views_match_the_framed_mesh(tmp_path, camera, object_scale):
    framing = Framing(size=32, object_scale=object_scale)
    views = write_object(tmp_path, *CAMERAS[camera], size=192).create_views(framing)
    mesh = fit_to_sphere(OBJECT, framing.object_radius)
    expected = render_object(views.camera_to_world, framing.size, mesh=mesh)
    np.testing.assert_allclose(np.linalg.norm(views.camera_to_world[:, :3, 3], axis=1), 1.5, 1e-5)
    alphas = np.stack([views.rgba[..., 3], expected[..., 3]]).astype(float)
    intersection_over_union = alphas.min(0).sum() / alphas.max(0).sum()
    # Close cameras constrain the hull least, which biases the estimated centre.
    assert intersection_over_union > (0.8 if camera == "wide" else 0.88)
    is_opaque = alphas.min(0) == 255
    assert (views.rgba[is_opaque, :3].argmax(1) == expected[is_opaque, :3].argmax(1)).mean() > 0.95


def test_object_that_is_too_coarse_to_reframe_is_refused(tmp_path):
    asset = write_object(tmp_path, *CAMERAS["distant"], size=64)
    with pytest.raises(InputError, match=r"enlarged .* once reframed.* at most 1\d\b"):
        asset.create_views(Framing(size=64))


def test_part_that_other_views_lack_is_kept(tmp_path):
    single_sided = Part(
        vertices=np.array([[-0.3, 0.05, 0], [0.05, 0.05, 0], [-0.15, 0.35, 0]]),
        faces=np.array([[0, 1, 2]]),
        material=Material(factor=(1, 1, 0, 1), double_sided=False),
    )
    asset = write_object(tmp_path, *CAMERAS["narrow"], size=96, mesh=[*OBJECT, single_sided])
    red, green, _, alpha = asset.create_views(Framing(size=32)).rgba[0].transpose(2, 0, 1)
    assert ((red > 200) & (green > 200) & (alpha == 255)).sum() > 15

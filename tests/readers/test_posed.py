import json
import math
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from readers import posed_writers as writers
from readers.posed_writers import (
    GL_TO_CV,
    convert_to_z_up,
    create_box,
    create_random_poses,
    create_rings,
    render_object,
    render_ring_images,
)

from gausslock.data.examples import Example
from gausslock.data.listing import list_assets
from gausslock.errors import InputError
from gausslock.metrics.image_quality import compute_psnr
from gausslock.readers.posed.capture import Intrinsics, PoseConvention, parse_pose_matrix
from gausslock.readers.posed.consistency import check_poses
from gausslock.readers.posed.rings import MAX_VIEWS, compute_orbit_angles, find_rings, select_views
from gausslock.readers.posed.world import align_to_y_up
from gausslock.readers.procedural import build_object
from gausslock.render.meshes import fit_to_sphere
from gausslock.training.inference import reconstruct_examples
from gausslock.training.runtime import Runtime
from gausslock.types.data_options import DataOptions
from gausslock.types.poses import create_orbit_poses
from gausslock.types.views import Framing

FRAMING = Framing(size=32)
WRITERS = [
    writers.write_nerf,
    writers.write_omni,
    writers.write_omni_24,
    writers.write_lgm,
    writers.write_zero123,
    writers.write_gbuffer,
]


def read_views(directory, framing=FRAMING, **options):
    (asset,) = list_assets(directory, DataOptions(**options)).assets
    return asset.create_views(framing)


def composite_on_white(rgba):
    alpha = rgba[..., 3:] / 255
    return rgba[..., :3] / 255 * alpha + 1 - alpha


def compute_centroids(rgba):
    alpha, index = rgba[..., 3].astype(float), np.arange(FRAMING.size)
    return np.stack([alpha.sum(1) @ index, alpha.sum(2) @ index]) / alpha.sum((1, 2))


def assert_views_match_ground_truth(views, psnr=33, pixels=0.125):
    """Only the right frame, scale and lens reproduce the object. The renderer of the ground
    truth has four samples along a pixel, so it places an edge to an eighth of one."""
    expected = render_object(views.camera_to_world, FRAMING.size)
    error = ((composite_on_white(views.rgba) - composite_on_white(expected)) ** 2).mean((1, 2, 3))
    assert -10 * np.log10(error.max()) > psnr
    np.testing.assert_allclose(
        compute_centroids(views.rgba), compute_centroids(expected), atol=pixels
    )


@pytest.fixture
def nerf(tmp_path):
    return writers.write_transforms(
        tmp_path / "thing", convert_to_z_up(create_rings()), render_ring_images()
    )


def edit_transforms(directory, change):
    document = json.loads((directory / "transforms.json").read_text())
    change(document)
    (directory / "transforms.json").write_text(json.dumps(document))


@pytest.mark.parametrize("write", WRITERS)
def test_every_layout_gives_the_same_views(tmp_path, write):
    write(tmp_path / "thing", create_rings())
    assert [asset.name for asset in list_assets(tmp_path).assets] == ["thing"]
    views = read_views(tmp_path)
    level_first = create_rings()[[4, 5, 6, 7, 0, 1, 2, 3]]
    np.testing.assert_allclose(views.camera_to_world[views.rings.ravel()], level_first, atol=1e-4)
    assert_views_match_ground_truth(views)


@pytest.mark.parametrize("write", WRITERS)
def test_every_layout_gives_the_same_reconstruction(tmp_path, builtin, write):
    write(tmp_path / "thing", create_rings())
    views = read_views(tmp_path)
    exact = replace(views, rgba=render_object(views.camera_to_world, FRAMING.size))
    novel = np.setdiff1d(np.arange(len(views.rgba)), views.rings[0])[::2]
    examples = [
        Example(v.select_subset(v.rings[0]), v.select_subset(novel)) for v in (views, exact)
    ]
    (result,) = reconstruct_examples(builtin, Runtime.for_model(builtin, "cpu"), examples)
    assert compute_psnr(*result.images.color.split(1)).min() > 28
    assert result.compute_scores()[0] > result.compute_blank_scores()[0] + 7


def test_random_cameras_at_varying_distances(tmp_path):
    poses = create_random_poses(12)
    poses[:, :3, 3] *= np.linspace(1, 1.45, 12)[:, None]
    writers.write_zero123(tmp_path / "thing", poses)
    views = read_views(tmp_path)
    distance = np.linalg.norm(views.camera_to_world[:, :3, 3], axis=1)
    assert distance[views.rings[0, 0]] == pytest.approx(1.5)
    # The world was scaled as a whole, so undoing that one scale gives the true views.
    views.camera_to_world[:, :3, 3] *= 1.5 / distance.min()
    assert_views_match_ground_truth(views)


def test_reprojection_handles_principal_point_roll_and_translation(tmp_path):
    poses = create_rings().astype(float)
    for pose, roll in zip(poses, np.radians([6, -6, -6, 6, 0, 8, 0, 8]), strict=True):
        pose[:3, :2] = pose[:3, :2] @ [[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]]
    images = render_object(poses, size=128, fov=60)[:, 20:112, 4:]
    matrices = convert_to_z_up(poses, 100)
    matrices[:, :3, 3] += [30, -500, 70]
    intrinsics = {"fl_x": 64 / math.tan(math.radians(30)), "cx": 60, "cy": 44, "w": 124, "h": 92}
    writers.write_transforms(tmp_path, matrices, images, **intrinsics)
    assert_views_match_ground_truth(read_views(tmp_path, up="z"))


def test_transparent_pixel_color_does_not_bleed(tmp_path):
    images = render_ring_images().copy()
    images[images[..., 3] == 0] = (255, 0, 255, 0)
    assert_views_match_ground_truth(
        read_views(writers.write_transforms(tmp_path, convert_to_z_up(create_rings()), images))
    )


def test_uniform_background_is_masked_and_noisy_background_is_refused(tmp_path):
    flat = (composite_on_white(render_object(create_rings(), size=256)) * 255).astype(np.uint8)
    names = {"image": "{}.JPG", "path": "{}.JPG"}
    assert_views_match_ground_truth(
        read_views(
            writers.write_transforms(tmp_path, convert_to_z_up(create_rings()), flat, **names)
        ),
        psnr=28,
        pixels=0.25,
    )
    noise = np.random.default_rng(0).integers(0, 255, flat.shape[1:], np.uint8)
    Image.fromarray(noise).save(tmp_path / "3.JPG")
    with pytest.raises(InputError, match=r"3\.JPG has neither transparency nor a plain"):
        read_views(tmp_path)


def test_bom_crlf_case_and_resource_forks_do_not_change_content(tmp_path):
    writers.write_lgm(tmp_path / "clean", create_rings())
    variant = shutil.copytree(tmp_path / "clean", tmp_path / "mes sé")
    for file in list(variant.glob("*/*")):
        if file.suffix == ".txt":
            file.write_text("\ufeff" + file.read_text().replace(" ", "\r\n"), encoding="utf-8")
        file.rename(file.with_suffix(file.suffix.upper()))
        file.with_name("._" + file.name).write_bytes(b"\0\5\26\7")
    assert (
        list_assets(variant).assets[0].content_hash
        == list_assets(tmp_path / "clean").assets[0].content_hash
    )


def test_duplicate_cameras_are_dropped(tmp_path):
    writers.write_gbuffer(tmp_path, create_rings()[[0, 1, 2, 3, 0, 4, 5, 6, 7, 4]])
    assert len(read_views(tmp_path).rgba) == 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(frames=d["frames"][:4]), "4 views, and needs from 5"),
        (lambda d: d.update(camera_angle_x=49.1), "looks like degrees"),
        (lambda d: d.pop("camera_angle_x"), "has no 'camera_angle_x'"),
        (lambda d: d.update(k1=0.1), "lens distortion"),
        (lambda d: d["frames"][1].update(k4=0.1), r"frame 1 .*distortion.*\(k4\)"),
        (lambda d: d.update(distortion_params=[0, 0, 0, 0, 0.1, 0]), "distortion_params"),
        (lambda d: d.update(is_fisheye=True), "is_fisheye"),
        (lambda d: d.update(camera_model="ORTHOPHOTO"), "camera_model"),
        (lambda d: d["frames"][2].update(mask_path="gone/2.png"), "gone/2.png, which is missing"),
        (lambda d: d.update(gausslock={"format": 2}), "Upgrade GaussLock"),
        (lambda d: d["frames"][2].update(file_path="gone.png"), "gone.png, which is missing"),
        (lambda d: d["frames"][2].update(transform_matrix=[math.nan] * 16), "frame 2 of .* NaN"),
    ],
)
def test_invalid_transforms_name_the_cause(nerf, change, message):
    edit_transforms(nerf, change)
    with pytest.raises(InputError, match=message):
        read_views(nerf)


@pytest.mark.parametrize("reference_kind", ["relative", "absolute", "link"])
def test_images_outside_the_input_are_refused(nerf, reference_kind):
    outside = (nerf / "0.png").rename(nerf.parent / "private.png")
    (nerf / "link.png").symlink_to(outside)
    path = {"relative": "../private.png", "absolute": str(outside), "link": "link.png"}[
        reference_kind
    ]
    edit_transforms(nerf, lambda document: document["frames"][0].update(file_path=path))
    with pytest.raises(InputError, match="is outside"):
        read_views(nerf)


def test_pickled_pose_is_not_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    writers.write_zero123(tmp_path, create_rings())
    np.save(tmp_path / "003.npy", np.array([Payload()]), allow_pickle=True)
    with pytest.raises(InputError, match=r"003\.npy is not a plain NumPy array"):
        read_views(tmp_path)
    (tmp_path / "003.npy").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match=r"003\.npy is not a plain NumPy array"):
        read_views(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_views_are_never_upsampled(nerf):
    with pytest.raises(InputError, match=r"enlarged .* at most 96"):
        read_views(nerf, Framing(size=128))


def transpose_rotations(matrices):
    changed = matrices.copy()
    changed[:, :3, :3] = matrices[:, :3, :3].swapaxes(1, 2)
    return changed


@pytest.mark.parametrize(
    ("corrupt", "fov", "message"),
    [
        (np.linalg.inv, 49.1, "were world-to-camera with OpenGL"),
        (lambda m: m @ GL_TO_CV, 49.1, "were camera-to-world with OpenCV"),
        (lambda m: np.linalg.inv(m @ GL_TO_CV), 49.1, "were world-to-camera with OpenCV"),
        (transpose_rotations, 49.1, "rotation were transposed"),
        (lambda m: m.swapaxes(1, 2), 49.1, "looks transposed"),
        (lambda m: m * [1, 1, -1, 1], 49.1, "is mirrored"),
        (lambda m: m, 24.55, r"field of view were about (4[6-9]|5[0-2]) degrees"),
        (lambda m: m[::-1], 49.1, "each image has its own pose"),
    ],
)
def test_pose_errors_are_diagnosed(tmp_path, corrupt, fov, message):
    poses = create_random_poses(10)
    writers.write_transforms(
        tmp_path, corrupt(convert_to_z_up(poses)), render_object(poses, size=128), fov
    )
    with pytest.raises(InputError, match=message):
        read_views(tmp_path)


@pytest.mark.parametrize(
    "mesh",
    [
        lambda: [create_box((0, 0, 0), (0.6, 0.004, 0.004))],
        lambda: [create_box((0, 0, 0), (0.4, 0, 0.4))],
        lambda: [create_box((0, 0, 0), (0.3, 0.3, 0.3))],
        lambda: [create_box((0.4, 0.2, 0), (0.03, 0.03, 0.03))],
        lambda: [create_box((0, 0, 0), (0.7, 0.1, 0.4))],
        lambda: fit_to_sphere(build_object("bowl", 0), 0.6),
        lambda: fit_to_sphere(build_object("plant", 0), 0.6),
    ],
    ids=["needle", "sheet", "cube", "off centre", "cut off", "bowl", "plant"],
)
@pytest.mark.parametrize(
    "poses", [create_rings(), create_random_poses(12)], ids=["rings", "scattered"]
)
def test_pose_check_accepts_degenerate_shapes_and_detects_wrong_axes(mesh, poses):
    images = list(render_object(poses, size=48, mesh=mesh()))
    view_intrinsics = [Intrinsics.from_angle(math.radians(49.1), "")] * len(poses)
    check_poses(images, view_intrinsics, convert_to_z_up(poses), PoseConvention())
    with pytest.raises(InputError, match="contradict"):
        check_poses(images, view_intrinsics, convert_to_z_up(poses), PoseConvention(opencv=True))


def test_gbuffer_rings_are_sorted_by_elevation():
    azimuth = np.r_[np.arange(24) * 15, 0, 0, np.arange(12) * 30] + 7
    elevation = np.r_[[22] * 24, 90, -90, [-3] * 12]
    found = find_rings(create_orbit_poses(azimuth, elevation, 1.7)[:, :3, 3])
    assert elevation[found].tolist() == [[-3] * 4] * 3 + [[22] * 4] * 6
    assert (np.diff(azimuth[found]) == 90).all()


@given(st.integers(5, 120), st.integers(0, 999), st.sampled_from([-80, 7]))
def test_rings_are_disjoint_and_sorted_by_azimuth(count, seed, lowest):
    positions = create_random_poses(count, lowest, 85, seed)[:, :3, 3]
    found = find_rings(positions)
    kept = select_views(positions, found)
    assert len(set(kept)) == len(kept) == min(count, MAX_VIEWS)
    assert kept[: found.size].tolist() == found.ravel().tolist()
    azimuth = compute_orbit_angles(positions)[0][found]
    assert (np.diff((azimuth - azimuth[:, :1]) % 360) >= 0).all()
    if count > 60:
        assert np.diff((azimuth[0] - azimuth[0, 0]) % 360).min() > 55


@given(st.integers(0, 999), st.booleans(), st.booleans())
def test_alignment_recovers_y_up_frame_from_any_convention(seed, inverse, opencv):
    rng = np.random.default_rng(seed)
    poses, motion = create_random_poses(8, seed=seed).astype(float), np.eye(4)
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    motion[:3] = np.c_[rotation * np.linalg.det(rotation), rng.normal(size=3) * 10]
    stored = motion @ poses @ (GL_TO_CV if opencv else np.eye(4))
    stored = np.linalg.inv(stored) if inverse else stored
    recovered = align_to_y_up(
        PoseConvention(world_to_camera=inverse, opencv=opencv).convert_to_gl(stored), None
    )
    np.testing.assert_allclose(recovered[:, 1], poses[:, 1], atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(recovered[:, :3, 3], axis=1), 1.5, atol=1e-4)


@given(st.lists(st.floats() | st.sampled_from([0.0, 1.0, -1.0]), min_size=11, max_size=17))
def test_parsed_pose_is_a_rotation_or_refused(numbers):
    try:
        pose = PoseConvention().convert_to_gl(parse_pose_matrix(numbers, "it")[None])[0]
    except InputError:
        return
    assert np.linalg.det(pose) == pytest.approx(1)


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)
KEYS = ("camera_angle_x", "file_path", "fl_x", "frames", "gausslock", "k1", "transform_matrix", "w")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    for write in (
        writers.write_omni_24,
        writers.write_lgm,
        writers.write_zero123,
        writers.write_gbuffer,
    ):
        write(directory / write.__name__, create_rings()[:5])
    return directory


def read_or_refuse(directory, file, content):
    clean = file.read_bytes()
    file.write_bytes(content)
    try:
        views = read_views(directory)
    except InputError:
        return
    finally:
        file.write_bytes(clean)
    assert np.isfinite(views.camera_to_world).all()
    assert views.rgba.shape[1:] == (32, 32, 4)


@given(st.dictionaries(st.sampled_from(KEYS), JSON, min_size=1, max_size=2), st.booleans())
def test_any_json_value_is_read_or_refused(samples, fields, in_frame):
    file = samples / "write_omni_24/transforms.json"
    document = json.loads(file.read_text())
    (document["frames"][1] if in_frame else document).update(fields)
    read_or_refuse(file.parent, file, json.dumps(document).encode())


@given(data=st.data())
@pytest.mark.parametrize(
    "pattern", ["transforms.json", "001.txt", "001.npy", "00001.json", "00001.png"]
)
def test_any_damaged_file_is_read_or_refused(samples, pattern, data):
    (file,) = samples.rglob(pattern)
    clean = file.read_bytes()
    start = data.draw(st.integers(0, len(clean)))
    end = data.draw(st.sampled_from([start + 1, len(clean)]))
    content = clean[:start] + data.draw(st.binary(max_size=2)) + clean[end:]
    read_or_refuse(samples / file.relative_to(samples).parts[0], file, content)


@pytest.mark.parametrize("foreground", [255, 1])
def test_mask_file_keeps_parts_that_have_the_background_color(tmp_path, foreground):
    masks = render_ring_images()[..., 3] > 127
    white = np.full((*masks.shape, 3), 255, np.uint8)
    writers.write_transforms(tmp_path, convert_to_z_up(create_rings()), white)

    def add_masks(document):
        document |= {"distortion_params": [0] * 6, "is_fisheye": False}
        for index, frame in enumerate(document["frames"]):
            frame["mask_path"] = f"masks/{index}.png"
            writers.save_image(masks[index] * np.uint8(foreground), tmp_path / frame["mask_path"])

    edit_transforms(tmp_path, add_masks)
    (asset,), views = list_assets(tmp_path).assets, read_views(tmp_path)
    expected = render_object(views.camera_to_world, FRAMING.size)
    assert np.abs(views.rgba[..., 3].astype(int) - expected[..., 3]).mean() < 2
    writers.save_image(masks[0] * np.uint8(foreground), tmp_path / "masks/1.png")
    (edited,) = list_assets(tmp_path).assets
    assert edited.identity == asset.identity
    assert edited.content_hash != asset.content_hash


def test_srn_intrinsics_file_sets_the_focal_length(tmp_path):
    writers.write_lgm(tmp_path, create_rings(), fov=56)
    focal = 256 / math.tan(math.radians(28))
    (tmp_path / "intrinsics.txt").write_text(f"{focal} 256. 256. 0.\n0. 0. 0.\n1.\n512 512\n")
    assert_views_match_ground_truth(read_views(tmp_path))
    (tmp_path / "intrinsics.txt").write_text("131.25 0 64\n0 131.25 64\n0 0 1\n")
    with pytest.raises(InputError, match=r"intrinsics\.txt must start with"):
        read_views(tmp_path)


def test_image_edited_after_listing_is_refused(nerf):
    (asset,) = list_assets(nerf).assets
    writers.save_image(render_ring_images()[0] // np.uint8([2, 2, 2, 1]), nerf / "0.png")
    with pytest.raises(InputError, match="changed after they were listed"):
        asset.create_views(FRAMING)

"""Write one asymmetric object in each data set's own conventions, as its documents state them."""

import json
import math
from functools import cache

import numpy as np
from PIL import Image

from gausslock.render.meshes import render_poses
from gausslock.types.mesh import Material, Part
from gausslock.types.poses import create_orbit_poses
from gausslock.types.views import Framing

Y_UP_TO_Z_UP = np.array([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1.0]])
GL_TO_CV = np.diag([1, -1, -1, 1.0])
CUBE = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)], float)
QUADS = np.array([[int(c) for c in q] for q in ("0132", "4675", "0451", "2376", "0264", "1573")])
CUBE_FACES = np.concatenate([QUADS[:, [0, 1, 2]], QUADS[:, [0, 2, 3]]])


def create_box(centre, half, color=(0.5, 0.5, 0.5)):
    return Part(
        vertices=CUBE * half + centre, faces=CUBE_FACES, material=Material(factor=(*color, 1))
    )


# No rotation or mirror maps it to itself. It is sized for cameras 1.5 away.
OBJECT = [
    create_box((0, -0.1, 0), (0.36, 0.08, 0.12), (0.8, 0.1, 0.1)),
    create_box((0.26, 0.12, 0), (0.07, 0.2, 0.07), (0.1, 0.8, 0.1)),
    create_box((-0.22, -0.1, 0.2), (0.08, 0.06, 0.16), (0.1, 0.1, 0.8)),
]


def create_rings(elevations=(20, 0), distance=1.5):
    azimuth = np.arange(4) * 90 + 30 * np.arange(len(elevations))[:, None]
    return create_orbit_poses(azimuth, np.array(elevations)[:, None], distance).reshape(-1, 4, 4)


def create_random_poses(count, low=-60, high=60, seed=0):
    rng = np.random.default_rng(seed)
    return create_orbit_poses(rng.uniform(0, 360, count), rng.uniform(low, high, count), 1.5)


def render_object(poses, size=96, fov=49.1, mesh=OBJECT):
    return render_poses(mesh, poses, Framing(size=size, fov_degrees=fov))[0]


@cache
def render_ring_images():
    return render_object(create_rings())


def convert_to_z_up(poses, scale=1.0):
    """Z-up camera-to-world matrices of a world in other units."""
    converted = Y_UP_TO_Z_UP @ poses
    converted[:, :3, 3] *= scale
    return converted


def save_image(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, compress_level=1)


def write_transforms(
    directory, matrices, images, fov=49.1, *, image="{}.png", path="{}.png", **extra
):
    frames = []
    for index, (matrix, pixels) in enumerate(zip(matrices, images, strict=True)):
        save_image(pixels, directory / image.format(index))
        frames.append({"file_path": path.format(index), "transform_matrix": matrix.tolist()})
    name = extra.pop("name", "transforms.json")
    document = {"camera_angle_x": math.radians(fov), "frames": frames, **extra}
    (directory / name).write_text(json.dumps(document, indent=1))
    return directory


def write_nerf(directory, poses):
    for split, part in (("train", poses[::2]), ("test", poses[1::2])):
        write_transforms(
            directory,
            convert_to_z_up(part, 4 / 1.5),
            render_object(part, fov=39.6),
            39.6,
            image=split + "/r_{}.png",
            path=f"./{split}/r_{{}}",
            name=f"transforms_{split}.json",
        )


def write_omni(directory, poses):
    """The 100-view set in its form without alpha."""
    rgba = render_object(poses, size=192, fov=39.6)
    on_black = (rgba[..., :3] * (rgba[..., 3:] > 127)).astype(np.uint8)
    matrices = convert_to_z_up(poses, 4.031 / 1.5)
    write_transforms(
        directory / "render", matrices, on_black, 39.6, image="images/r_{}.png", path="r_{}"
    )


def write_omni_24(directory, poses):
    images = render_object(poses, fov=39.6)
    write_transforms(
        directory, convert_to_z_up(poses, 0.8), images, 39.6, image="{:03}.png", path="{:03}"
    )


def write_lgm(directory, poses, fov=49.1):
    (directory / "pose").mkdir(parents=True)
    for index, (matrix, image) in enumerate(
        zip(convert_to_z_up(poses), render_object(poses, fov=fov), strict=True)
    ):
        save_image(image, directory / f"rgb/{index:03}.png")
        numbers = " ".join(f"{value:.6f}" for value in (matrix @ GL_TO_CV).ravel())
        (directory / f"pose/{index:03}.txt").write_text(numbers + "\n")


def write_zero123(directory, poses):
    images = render_object(poses, fov=49.134)
    for index, (matrix, image) in enumerate(zip(convert_to_z_up(poses, 1.2), images, strict=True)):
        save_image(image, directory / f"{index:03}.png")
        np.save(directory / f"{index:03}.npy", np.linalg.inv(matrix)[:3])


def write_gbuffer(directory, poses):
    images = render_object(poses, fov=39.6)
    for index, (matrix, image) in enumerate(zip(convert_to_z_up(poses, 1.1), images, strict=True)):
        view = directory / "campos_512_v4" / f"{index:05}"
        save_image(image, view / f"{index:05}.png")
        save_image(image[::-1], view / f"{index:05}_albedo.png")
        columns = dict(
            zip(("x", "y", "z", "origin"), (matrix @ GL_TO_CV)[:3].T.tolist(), strict=True)
        )
        fields = {**columns, "x_fov": math.radians(39.6), "y_fov": math.radians(39.6)}
        (view / f"{index:05}.json").write_text(json.dumps(fields))


def create_obj_text(height=1.0):
    """A box, which differs from those of other heights."""
    lines = [f"v {x} {y * height} {z / 2}" for x, y, z in CUBE]
    return "\n".join(lines + [f"f {a} {b} {c}" for a, b, c in CUBE_FACES + 1]) + "\n"


def write_meshes(directory, *names):
    """A different box for each name."""
    for name in names:
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(create_obj_text(0.3 + int.from_bytes(name.encode()) % 99991 / 1e5))
    return directory

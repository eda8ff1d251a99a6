"""The usual wrapping mistakes, each with the correction that would undo it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations, product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from gausslock.models.layers.input_encoding import IMAGENET_MEAN, IMAGENET_STD
from gausslock.models.rig import Rig
from gausslock.types.gaussian_transforms import rotate_gaussians
from gausslock.types.gaussians import LOGIT_EPSILON, Gaussians
from gausslock.types.spherical_harmonics import SH_DEGREE_0
from gausslock.types.view_batch import ViewBatch

TensorMap = Callable[[Tensor], Tensor]

FIELDS_OF_VIEW = (20, 30, 40, 49.1, 60, 75, 90)
DISTANCES = (1.0, 1.5, 2.0, 2.7, 4.0)
BACKGROUNDS = {"white": (1.0, 1.0, 1.0), "grey": (0.5, 0.5, 0.5), "black": (0.0, 0.0, 0.0)}
Y_UP_TO_Z_UP = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
# Small Gaussians are nearly round in an image, so a wrong rotation costs little.
MIN_ROTATION_GAIN = 0.25


@dataclass(frozen=True, kw_only=True, eq=False)
class Correction:
    """It changes the rig, the inputs or the output. Several may have the same `mistake`."""

    mistake: str
    remedy: str
    group: str
    """At most one correction of a group applies."""
    change_rig: Callable[[Rig], Rig] | None = None
    change_inputs: Callable[[ViewBatch], ViewBatch] | None = None
    change_output: Callable[[Gaussians], Gaussians] | None = None
    is_proven: Callable[[Gaussians], bool] | None = None
    """If set, the correction applies exactly when the output has values that this rejects."""
    min_gain: float = 1.0
    """Otherwise, it must raise the PSNR by this many dB."""


def list_corrections(rig: Rig) -> list[Correction]:
    """Return the candidates for a generator with `rig`, in the order in which they compose."""
    return [
        *_iterate_rig_corrections(rig),
        *_iterate_input_corrections(rig),
        *_iterate_attribute_corrections(),
        *_iterate_axis_corrections(),
    ]


def _iterate_rig_corrections(rig: Rig) -> Iterator[Correction]:
    candidates = [("field of view", "fov_degrees", value) for value in FIELDS_OF_VIEW]
    candidates += [("camera distance", "distance", value) for value in DISTANCES]
    for name, field, value in candidates:
        if abs(value / getattr(rig, field) - 1) > 0.05:
            yield Correction(
                mistake=f"wrong {name}",
                remedy=f"The rig has {field}={getattr(rig, field):g}, and {value:g} fits better. "
                "Use the value that the model was trained with.",
                group=field,
                change_rig=partial(replace, **{field: value}),
            )


def _iterate_input_corrections(rig: Rig) -> Iterator[Correction]:
    for name, color in BACKGROUNDS.items():
        if color != rig.background:
            yield Correction(
                mistake="wrong background",
                remedy=f"The model expects a {name} background. Give the rig background={color}.",
                group="background",
                change_inputs=partial(ViewBatch.replace_background, background=color),
            )
    color_maps: dict[str, TensorMap] = {
        "Map the images to the range from -1 to 1.": lambda x: 2 * x - 1,
        "Multiply the images by 255.": lambda x: 255 * x,
        "Normalise the images with ImageNet's mean and deviation.": _normalize_images,
        "Do not map the images to the range from -1 to 1.": lambda x: (x + 1) / 2,
        "Do not divide the images by 255 or multiply them by it.": lambda x: x / 255,
        "Do not normalise the images: the model does so itself.": _denormalize_images,
    }
    for remedy, function in color_maps.items():
        yield Correction(
            mistake="wrong input colour range",
            remedy=f"`forward` gets values from 0 to 1. {remedy}",
            group="input colour",
            change_inputs=partial(_map_images, function),
        )
    pose_maps: dict[str, TensorMap] = {
        "Negate their y and z columns to convert between OpenGL and OpenCV axes.": lambda x: (
            x * x.new_tensor([1, -1, -1, 1])
        ),
        "The model expects the inverse of the matrices that it gets.": torch.linalg.inv,
    }
    for remedy, function in pose_maps.items():
        yield Correction(
            mistake="wrong camera convention",
            remedy=f"`forward` gets camera-to-world matrices with OpenGL axes. {remedy}",
            group="cameras",
            change_inputs=partial(_map_poses, function),
        )
    yield Correction(
        mistake="wrong up axis",
        remedy="The model's world has z up. Rotate the cameras into it, and rotate the output "
        "back with gausslock.rotate_gaussians.",
        group="axes",
        change_inputs=partial(_map_poses, _rotate_poses_to_z_up),
        change_output=partial(rotate_gaussians, rotation=Y_UP_TO_Z_UP.T),
    )
    if rig.views > 2:
        yield Correction(
            mistake="wrong view order",
            remedy="The model expects its views in the opposite direction around the object. "
            "Azimuth 90 is on +x. Set the rig's view_angles.",
            group="view order",
            change_inputs=_reverse_views,
        )


def _iterate_attribute_corrections() -> Iterator[Correction]:
    def create(
        attribute: str, mistake: str, remedy: str, *functions: TensorMap
    ) -> Iterator[Correction]:
        for function in functions:
            yield Correction(
                mistake=mistake,
                remedy=remedy,
                group=attribute,
                change_output=partial(_map_attribute, attribute, function),
                is_proven=RANGE_PROOFS.get(mistake),
                min_gain=MIN_ROTATION_GAIN if attribute == "quaternion_wxyz" else 1.0,
            )

    invert_sigmoid = partial(torch.logit, eps=LOGIT_EPSILON)
    for attribute, name in ("opacity", "opacity"), ("color", "colour"):
        remedy = f"Apply the model's sigmoid to `{attribute}` exactly once."
        yield from create(attribute, f"{name} not activated", remedy, torch.sigmoid)
        yield from create(attribute, f"{name} activated twice", remedy, invert_sigmoid)
    remedy = "Apply the model's exp or softplus to `scale` exactly once."
    activations = torch.exp, F.softplus, lambda x: 0.1 * F.softplus(x)
    yield from create("scale", "scale not activated", remedy, *activations)
    inverses = torch.log, lambda x: x.expm1().log(), lambda x: (10 * x).expm1().log()
    yield from create("scale", "scale activated twice", remedy, *inverses)
    for factor in 0.1, 0.3, 3.0, 10.0:
        remedy = f"`scale` is a standard deviation in world units. Multiply it by about {factor:g}."
        yield from create("scale", "wrong scale unit", remedy, partial(torch.mul, other=factor))
    color_maps: dict[str, TensorMap] = {
        "from -1 to 1": lambda x: (x + 1) / 2,
        "from 0 to 255": lambda x: x / 255,
        "from 0.5 to 1, as after an extra (x + 1) / 2": lambda x: 2 * x - 1,
        "spherical harmonics of degree 0; return 0.5 + 0.2821 x": lambda x: 0.5 + SH_DEGREE_0 * x,
    }
    for values, function in color_maps.items():
        remedy = f"`color` must be sRGB from 0 to 1, and its values are {values}."
        yield from create("color", "wrong colour range", remedy, function)
    remedy = "Images and `color` are both in the order red, green, blue."
    yield from create("color", "wrong colour order", remedy, lambda x: x.flip(-1))
    for shift, order in (1, "x, y, z, w"), (-1, "z, w, x, y, as after one conversion too many"):
        remedy = f"`quaternion_wxyz` is in the order {order}. Roll its last axis by {shift}."
        roll = partial(torch.roll, shifts=shift, dims=-1)
        yield from create("quaternion_wxyz", "wrong quaternion order", remedy, roll)
    remedy = "Normalise each quaternion, as the model's own renderer does."
    normalize = partial(F.normalize, dim=-1)
    yield from create("quaternion_wxyz", "quaternion not normalised", remedy, normalize)


RANGE_PROOFS: dict[str, Callable[[Gaussians], bool]] = {
    "opacity not activated": lambda x: bool(((x.opacity < 0) | (x.opacity > 1)).any()),
    "scale not activated": lambda x: bool((x.scale < 0).any()),
}


def _iterate_axis_corrections() -> Iterator[Correction]:
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        matrix = (np.eye(3, dtype=int)[list(order)] * np.array(signs)[:, None]).tolist()
        names = ", ".join("-" * (s < 0) + "xyz"[a] for a, s in zip(order, signs, strict=True))
        if names != "x, y, z":
            yield Correction(
                mistake="wrong axes",
                remedy=f"The output's (x, y, z) must become ({names}). Return "
                f"gausslock.rotate_gaussians(gaussians, {matrix}).",
                group="axes",
                change_output=partial(rotate_gaussians, rotation=matrix),
            )


def _map_attribute(name: str, function: TensorMap, gaussians: Gaussians) -> Gaussians:
    values = function(getattr(gaussians, name))
    if name == "opacity" and gaussians.is_valid is not None:
        values = values * gaussians.is_valid
    changes: dict = {name: values}
    return replace(gaussians, **changes)


def _map_images(function: TensorMap, views: ViewBatch) -> ViewBatch:
    return replace(views, color=function(views.color))


def _map_poses(function: TensorMap, views: ViewBatch) -> ViewBatch:
    poses = function(views.cameras.camera_to_world)
    return replace(views, cameras=replace(views.cameras, camera_to_world=poses))


def _rotate_poses_to_z_up(poses: Tensor) -> Tensor:
    return torch.block_diag(poses.new_tensor(Y_UP_TO_Z_UP), poses.new_ones(1)) @ poses


def _reverse_views(views: ViewBatch) -> ViewBatch:
    """Keep the first view and the cameras, as a model with fixed cameras does."""
    color, alpha = (images.flip(1).roll(1, 1) for images in (views.color, views.alpha))
    return replace(views, color=color, alpha=alpha)


def _normalize_images(images: Tensor) -> Tensor:
    mean, deviation = images.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
    return (images - mean) / deviation


def _denormalize_images(images: Tensor) -> Tensor:
    mean, deviation = images.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
    return images * deviation + mean

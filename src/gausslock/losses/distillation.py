"""Distillation losses that have a gradient even when the student renders blank."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from gausslock.errors import InputError
from gausslock.render.rasterize import render_gaussians
from gausslock.types.cameras import Cameras
from gausslock.types.gaussians import Gaussians
from gausslock.types.poses import LGM_FOV_DEGREES, create_orbit_poses
from gausslock.types.spherical_harmonics import SH_DEGREE_1

# Gaussians whose teacher opacity logit is below this are excluded from distillation. Matching them
# would also limit how far an opacity trap can lower the logits of a target.
FAINT_LOGIT = -4.5
# Safely below the rasterizer's cut-off, which is at -5.5.
INVISIBLE_LOGIT = -7.0
# Position errors cause nearly all of a student's PSNR drop.
POSITION_WEIGHT, SCALE_WEIGHT, COLOR_WEIGHT, ROTATION_WEIGHT = 60.0, 10.0, 2.0, 0.15
# The azimuths and elevations of four cameras that see every side of an object.
TETRAHEDRAL_ANGLES = (45, 135, 225, 315), (35, -35, 35, -35)
# At this distance, the view's half-width is about twice the object's RMS radius.
DISTANCE_PER_RMS_RADIUS = 4.5
# Keeps a collapsed set of Gaussians beyond the rasterizer's near plane.
MIN_DISTANCE = 0.5
COMPARED_IMAGE_SIZE = 64


def compute_distillation_loss(student: Gaussians, teacher: Gaussians) -> Float[Tensor, " batch"]:
    """Huber losses on the opacity logit and the attributes, weighted by visibility.

    L1 after the sigmoid, as in Eq. 11, has almost no gradient once an object is transparent.
    """
    if teacher.is_valid is not None:
        return _compare_renders(student, teacher)
    if student.opacity.shape != teacher.opacity.shape:
        raise InputError(
            f"The generator returned {student.opacity.shape[1]} Gaussians with the changed weights "
            f"and {teacher.opacity.shape[1]} with the original ones. If their number varies, "
            "`forward` must return a list with one gausslock.Gaussians for each object."
        )
    student_raw, teacher_raw = student.get_raw_values(), teacher.get_raw_values()
    visible = teacher.opacity.sqrt() * (teacher_raw.opacity_logit > FAINT_LOGIT)
    logit_error = student_raw.opacity_logit - teacher_raw.opacity_logit.clamp_min(INVISIBLE_LOGIT)
    logit = F.huber_loss(logit_error, torch.zeros_like(logit_error), reduction="none")
    attributes = (
        POSITION_WEIGHT * _compute_smooth_l1(student_raw.position, teacher_raw.position, 0.02)
        + SCALE_WEIGHT * _compute_smooth_l1(student.scale, teacher.scale, 0.01)
        + COLOR_WEIGHT * _compute_smooth_l1(student.color, teacher.color, 0.1)
        + ROTATION_WEIGHT
        * _compute_smooth_l1(student.quaternion_wxyz, teacher.quaternion_wxyz, 0.3)
    )
    if student.color_sh is not None and teacher.color_sh is not None:
        actual, expected = (
            SH_DEGREE_1 * x.flatten(2) for x in (student.color_sh, teacher.color_sh)
        )
        attributes = attributes + COLOR_WEIGHT / 3 * _compute_smooth_l1(actual, expected, 0.1)
    # Where the teacher is transparent, only an increase in opacity is penalised.
    appeared = (student.opacity.detach().sqrt() - visible).relu() * (logit_error > 0)
    total = visible * (logit + attributes) + appeared * logit
    return total.sum(1) / visible.sum(1).clamp_min(1)


def compute_feature_loss(
    student: Float[Tensor, "image channel *space"],
    teacher: Float[Tensor, "image channel *space"],
    object_count: int,
) -> Float[Tensor, " batch"]:
    """The squared error of a layer's output, as a fraction of its variance within a channel."""
    actual, expected = (
        x.float().movedim(1, -1).reshape(object_count, -1, x.shape[1]) for x in (student, teacher)
    )
    variance = (expected - expected.mean(1, keepdim=True)).square().mean((1, 2))
    return (actual - expected).square().mean((1, 2)) / variance.clamp_min(1e-12)


def _compare_renders(student: Gaussians, teacher: Gaussians) -> Float[Tensor, " batch"]:
    """Sets of varying size have no correspondence, so compare images of the teacher's extent."""
    weight = teacher.opacity.detach() + 1e-12
    squared_radius = (weight * teacher.position.detach().square().sum(-1)).sum(1) / weight.sum(1)
    distance = (DISTANCE_PER_RMS_RADIUS * squared_radius.sqrt()).clamp_min(MIN_DISTANCE)
    poses = weight.new_tensor(create_orbit_poses(*TETRAHEDRAL_ANGLES, 1)).repeat(
        len(weight), 1, 1, 1
    )
    poses[..., :3, 3] *= distance[:, None, None]
    cameras = Cameras(poses, LGM_FOV_DEGREES)
    renders = (
        render_gaussians(x, cameras, COMPARED_IMAGE_SIZE, alpha_cutoff=False)
        for x in (student, teacher)
    )
    actual, expected = (
        torch.cat([x.color, x.alpha], 2).movedim(2, -1).flatten(1, 3) for x in renders
    )
    error = COLOR_WEIGHT * _compute_smooth_l1(actual, expected, 0.1).sum(1)
    return error / expected[..., 3].sum(1).clamp_min(COMPARED_IMAGE_SIZE)


def _compute_smooth_l1(
    actual: Float[Tensor, "batch gaussian n"],
    expected: Float[Tensor, "batch gaussian n"],
    beta: float,
) -> Float[Tensor, "batch gaussian"]:
    """L1, but squared below `beta`, where an error is hardly visible."""
    return F.smooth_l1_loss(actual, expected, reduction="none", beta=beta).sum(-1)

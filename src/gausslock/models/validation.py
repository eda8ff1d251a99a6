"""Validate a user's generator and its output before training starts."""

from gausslock.errors import InputError
from gausslock.models.generator import Generator, Rig
from gausslock.types.gaussians import Gaussians
from gausslock.types.spherical_harmonics import SH_COEFFICIENT_COUNTS

TRAILING_AXES = {"position": [3], "opacity": [], "scale": [3], "quaternion_wxyz": [4], "color": [3]}


def check_attributes(model: Generator) -> None:
    name = type(model).__name__
    if not isinstance(getattr(model, "rig", None), Rig):
        raise InputError(f"{name} needs a `rig`: a gausslock.Rig, with its image sizes.")
    if next(model.parameters(), None) is None:
        raise InputError(f"{name} has no parameters. Assign its layers to attributes.")
    if model.checkpoint_module:
        _check_checkpoint_module(model, model.checkpoint_module)


def _check_checkpoint_module(model: Generator, module_name: str) -> None:
    subject = f"{type(model).__name__}'s `checkpoint_module` is {module_name!r}"
    try:
        saved = set(model.get_submodule(module_name).parameters())
    except AttributeError as error:
        raise InputError(f"{subject}, which is not one of its submodules.") from error
    if unsaved := [key for key, parameter in model.named_parameters() if parameter not in saved]:
        raise InputError(
            f"{subject}, so the parameter {unsaved[0]} would be trained but not saved. Move it "
            "into that module, or make it a buffer."
        )


def check_output_shapes(model: Generator, output: object) -> None:
    """Validate `output`, the result of `model.forward` on a batch of one object."""
    name = f"{type(model).__name__}.forward"
    if not isinstance(output, Gaussians):
        raise InputError(f"{name} returned a {type(output).__name__}, not gausslock.Gaussians.")
    gaussian_count = output.position.numel() // 3
    for attribute, trailing_axes in TRAILING_AXES.items():
        shape = list(getattr(output, attribute).shape)
        expected_shape = [1, gaussian_count, *trailing_axes]
        if shape != expected_shape:
            raise InputError(
                f"For one object, {name}'s {attribute} is {shape}, not {expected_shape}."
            )
    expected_shapes = [[1, gaussian_count, count, 3] for count in SH_COEFFICIENT_COUNTS]
    if output.color_sh is not None and list(output.color_sh.shape) not in expected_shapes:
        raise InputError(
            f"For one object, {name}'s color_sh is {list(output.color_sh.shape)}, not one of "
            f"{expected_shapes}. Degree 0 belongs in `color`."
        )


def check_gaussians(model: Generator, output: Gaussians) -> None:
    check_output_shapes(model, output)
    if (output.opacity < 0).any() or (output.opacity > 1).any() or (output.scale < 0).any():
        raise InputError(
            f"{type(model).__name__}.forward returned an opacity outside 0 to 1, or a negative "
            "scale. Apply the activations; logits go in `raw`."
        )

"""Strict loading of Splatter Image's Objaverse model, at any width."""

from pathlib import Path

import torch
from torch import Tensor

from gausslock.errors import InputError
from gausslock.models.known_generator import resolve_rig
from gausslock.models.options import ModelOptions
from gausslock.models.splatter.architecture import PRESETS, Architecture, infer_architecture
from gausslock.models.splatter.model import SplatterImage, compute_pixel_rays, get_default_rig
from gausslock.models.weights import Settings

# Large enough for rays that were saved in bfloat16.
RAY_TOLERANCE = 2e-3


def load_splatter(
    path: Path, weights: dict[str, Tensor], header: Settings, options: ModelOptions
) -> SplatterImage:
    try:
        architecture = infer_architecture({key: tensor.shape for key, tensor in weights.items()})
    except InputError as error:
        raise InputError(f"{path} is not a Splatter Image checkpoint: {error}.") from error
    with torch.device("meta"):
        model = _build_model(architecture, header, options)
    model.assign_weights(path, weights)
    if not torch.allclose(
        model.ray_dirs, compute_pixel_rays(model.rig), rtol=0, atol=RAY_TOLERANCE
    ):
        raise InputError(
            f"{path} was not trained with a field of view of {model.rig.fov_degrees:.2f} degrees. "
            "Of Splatter Image's models only the Objaverse one is supported: the others have "
            "cameras and depth ranges of their own."
        )
    return model


def create_splatter(preset: str, options: ModelOptions) -> SplatterImage:
    model = _build_model(PRESETS[preset], {}, options)
    model.initialise()
    return model


def _build_model(
    architecture: Architecture, header: Settings, options: ModelOptions
) -> SplatterImage:
    rig = resolve_rig(lambda _: get_default_rig(architecture), header, options)
    if rig.input_size != architecture.size:
        raise InputError(f"--input-size is {rig.input_size}; this model takes {architecture.size}.")
    if options.quaternions == "legacy":
        raise InputError("--quaternions legacy is for LGM, and this is a Splatter Image model.")
    return SplatterImage(architecture, rig)

"""Strict loading of the transformer, at any width, depth and patch size."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from gausslock.errors import InputError
from gausslock.models.known_generator import resolve_rig
from gausslock.models.options import ModelOptions
from gausslock.models.transformer.architecture import PRESETS, Architecture, infer_architecture
from gausslock.models.transformer.model import GaussianTransformer, get_default_rig
from gausslock.models.weights import Settings


def load_transformer(
    path: Path, weights: dict[str, Tensor], header: Settings, options: ModelOptions
) -> GaussianTransformer:
    try:
        architecture = infer_architecture({key: tensor.shape for key, tensor in weights.items()})
    except InputError as error:
        raise InputError(f"{path} is not a valid transformer checkpoint: {error}.") from error
    with torch.device("meta"):
        model = _build_model(architecture, header, options)
    model.assign_weights(path, weights)
    return model


def create_transformer(preset: str, options: ModelOptions) -> GaussianTransformer:
    model = _build_model(PRESETS[preset], {}, options)
    model.initialise()
    return model


def _build_model(
    architecture: Architecture, header: Settings, options: ModelOptions
) -> GaussianTransformer:
    if options.quaternions == "legacy":
        raise InputError("--quaternions legacy is for LGM, and this is a transformer.")
    rig = resolve_rig(partial(get_default_rig, architecture), header, options)
    return GaussianTransformer(architecture, rig)

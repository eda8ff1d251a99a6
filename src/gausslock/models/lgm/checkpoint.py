"""Strict loading of any member of the LGM family."""

from functools import partial
from pathlib import Path
from typing import get_args

import torch
from torch import Tensor

from gausslock.errors import InputError
from gausslock.models.known_generator import resolve_rig
from gausslock.models.lgm.architecture import PRESETS, infer_architecture
from gausslock.models.lgm.model import LGM, get_default_rig
from gausslock.models.lgm.quaternions import detect_quaternions
from gausslock.models.options import ModelOptions, Quaternions
from gausslock.models.weights import Settings
from gausslock.progress import print_notice
from gausslock.storage.hashing import hash_file

# The SHA-256 of published checkpoints, whose inference code shows their normalisation.
PUBLISHED_QUATERNIONS: dict[str, Quaternions] = {
    # ashawkey/LGM: model, model_fp16, model_fixrot and model_fp16_fixrot.
    "605c6632d5f53c8eecd9e7f02b08363dc2107486437af4de8389a8be4286ee37": "legacy",
    "5a7ab3128a73dce6d2927d5c7c7ec79a7f7ca885fec960db86d991f272fe2e9d": "legacy",
    "186631d0736c4dd933676be5a47d492d4354f796e18526d174535b1ae96f1335": "unit",
    "744d6324656342c64f871308e73db97f0eb51858d94329b30090e986a6d050ab": "unit",
    # dylanebert/LGM-full.
    "79e5160e1fc45559515579a7e41ffc22606cf41c3ed8581b09dae9b4ce437099": "legacy",
}


def load_lgm(
    path: Path, weights: dict[str, Tensor], header: Settings, options: ModelOptions
) -> LGM:
    try:
        architecture = infer_architecture({key: tensor.shape for key, tensor in weights.items()})
    except InputError as error:
        raise InputError(
            f"{path} is not an LGM, Splatter Image or transformer checkpoint: {error}."
        ) from error
    rig = resolve_rig(partial(get_default_rig, architecture), header, options)
    with torch.device("meta"):
        model = LGM(architecture, rig)
    model.assign_weights(path, weights)
    requested = options.quaternions or header.get("quaternions")
    model.quaternions = _resolve_quaternions(model, path, requested)
    return model


def create_lgm(preset: str, options: ModelOptions) -> LGM:
    architecture = PRESETS[preset].architecture
    rig = resolve_rig(partial(get_default_rig, architecture), {}, options)
    model = LGM(architecture, rig, options.quaternions or "unit")
    model.initialise()
    return model


def _resolve_quaternions(model: LGM, path: Path, requested: Quaternions | None) -> Quaternions:
    if requested not in (None, *get_args(Quaternions)):
        raise InputError(f"--quaternions is {requested!r}; use unit or legacy.")
    published = PUBLISHED_QUATERNIONS.get(hash_file(path))
    if published == "legacy" and requested == "unit":
        raise InputError(
            f"{path} is LGM's release from before its rotation fix, which --quaternions unit "
            "would misread. Drop the option, or use model_fp16_fixrot.safetensors."
        )
    quaternions = requested or published or detect_quaternions(model)
    if quaternions is None:
        raise InputError(
            f"The output of {path} does not show how its quaternions were normalised. Pass "
            "--quaternions legacy if it derives from LGM's model.safetensors, "
            "model_fp16.safetensors or the diffusers package, and --quaternions unit otherwise."
        )
    if quaternions == "legacy" and not requested:
        print_notice(f"{path} predates LGM's rotation fix: reading it with --quaternions legacy.")
    return quaternions

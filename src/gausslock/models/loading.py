"""Load a generator from a MODEL argument."""

import copy
import os
from pathlib import Path

from gausslock.errors import InputError
from gausslock.models.factory import Factory, load_weights_into
from gausslock.models.generator import Generator
from gausslock.models.hub import URI_PREFIX, download_checkpoint, parse_hub_reference
from gausslock.models.known_generator import KnownGenerator
from gausslock.models.layout import CheckpointLayout
from gausslock.models.lgm import architecture as lgm
from gausslock.models.lgm.checkpoint import create_lgm, load_lgm
from gausslock.models.options import ModelOptions
from gausslock.models.splatter import architecture as splatter
from gausslock.models.splatter.checkpoint import create_splatter, load_splatter
from gausslock.models.transformer import architecture as transformer
from gausslock.models.transformer.checkpoint import create_transformer, load_transformer
from gausslock.models.validation import check_attributes
from gausslock.models.weights import read_checkpoint
from gausslock.storage.paths import expand_path

Model = str | Path | Generator
"""A checkpoint file, a Hugging Face name, `builtin`, `package.module:factory`, or a generator."""

BUILTIN = Path(__file__).with_name("builtin.safetensors")
# Saves the forward pass that would detect the normalisation.
BUILTIN_SETTINGS = {"quaternions": "unit"}
# A checkpoint that has none of these key prefixes is read as an LGM.
LOADERS = {splatter.PREFIX: load_splatter, transformer.PREFIX: load_transformer}
PRESET_FACTORIES = (
    dict.fromkeys(lgm.PRESETS, create_lgm)
    | dict.fromkeys(splatter.PRESETS, create_splatter)
    | dict.fromkeys(transformer.PRESETS, create_transformer)
)


def load_model(model: Model, options: ModelOptions = ModelOptions()) -> Generator:
    """Return a generator with float32 weights. An instance is copied, never modified."""
    if isinstance(model, Generator):
        return _copy_as_trainable(model)
    if factory := Factory.parse(model):
        return load_model(factory.create_generator())
    path = resolve_checkpoint_path(model)
    checkpoint = read_checkpoint(path)
    layout = CheckpointLayout.infer(checkpoint)
    weights = layout.pop_weights(checkpoint.weights)
    loaders = (
        load for prefix, load in LOADERS.items() if any(k.startswith(prefix) for k in weights)
    )
    load_family = next(loaders, load_lgm)
    settings = BUILTIN_SETTINGS if path == BUILTIN else checkpoint.settings
    loaded = load_family(path, weights, settings, options)
    loaded.saved_layout = layout
    return loaded.eval()


def _copy_as_trainable(model: Generator) -> Generator:
    check_attributes(model)
    try:
        copied = copy.deepcopy(model)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"`copy.deepcopy` fails on {describe_model(model)}: {error}") from error
    if not copied.saved_layout.dtypes:
        copied.saved_layout = CheckpointLayout(
            dtypes={k: v.dtype for k, v in model.state_dict().items()}
        )
    return copied.float().requires_grad_()


def load_with_architecture(model: Model, template: Generator, options: ModelOptions) -> Generator:
    """Load `model`. If `template` is a custom generator, a file's weights go into its copy."""
    if isinstance(template, KnownGenerator) or isinstance(model, Generator) or Factory.parse(model):
        return load_model(model, options)
    loaded = load_model(template)
    load_weights_into(loaded, resolve_checkpoint_path(model))
    return loaded


def create_model(preset: str, options: ModelOptions) -> KnownGenerator:
    if preset not in PRESET_FACTORIES:
        names = ", ".join(PRESET_FACTORIES)
        raise InputError(f"There is no preset {preset!r}. Use one of: {names}.")
    return PRESET_FACTORIES[preset](preset, options)


def resolve_checkpoint_path(model: str | Path) -> Path:
    if str(model) == "builtin":
        return BUILTIN
    path = expand_path(model)
    if os.path.isdir(path):
        raise InputError(f"{model} is a directory. Name the checkpoint file in it.")
    if os.path.exists(path):
        return path
    if isinstance(model, str) and (reference := parse_hub_reference(model)):
        return download_checkpoint(reference)
    raise InputError(
        f"{model} does not exist. Give a checkpoint file, builtin, or a Hugging Face model as "
        f"{URI_PREFIX}OWNER/MODEL[@REVISION][/FILE]."
    )


def describe_model(model: Model) -> str:
    return type(model).__name__ if isinstance(model, Generator) else str(model)

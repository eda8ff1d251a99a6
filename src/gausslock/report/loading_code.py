"""Python code that loads a released checkpoint without GaussLock."""

from dataclasses import dataclass
from functools import partial

from gausslock.errors import InputError
from gausslock.models.formats import NESTING_KEYS
from gausslock.models.known_generator import resolve_rig
from gausslock.models.layout import WRAPPER_PREFIXES
from gausslock.models.lgm import architecture as lgm
from gausslock.models.lgm.model import get_default_rig
from gausslock.models.options import ModelOptions
from gausslock.models.splatter import architecture as splatter
from gausslock.models.weights import Checkpoint, Settings

LGM_URL = "https://github.com/3DTopia/LGM"
SPLATTER_URL = "https://github.com/szymanowiczs/splatter-image"
UPSTREAM_LGM_BLOCK_COUNT = 2


@dataclass(frozen=True)
class LoadingInstructions:
    introduction: str
    """A Markdown sentence."""
    code: str


def create_loading_instructions(file_name: str, checkpoint: Checkpoint) -> LoadingInstructions:
    shapes = {WRAPPER_PREFIXES.sub("", k): tensor.shape for k, tensor in checkpoint.weights.items()}
    try:
        if any(key.startswith(splatter.PREFIX) for key in shapes):
            project = f"[Splatter Image]({SPLATTER_URL})"
            imports, statements = _create_splatter_code(splatter.infer_architecture(shapes))
        else:
            project = f"[LGM]({LGM_URL})"
            imports, statements = _create_lgm_code(
                lgm.infer_architecture(shapes), checkpoint.settings
            )
    except InputError:
        introduction = "Create the generator as `model` with its own code, and then run:"
        return LoadingInstructions(introduction, _join_code([], [], file_name, has_prefixes=False))
    has_prefixes = shapes.keys() != checkpoint.weights.keys()
    code = _join_code(imports, statements, file_name, has_prefixes=has_prefixes)
    return LoadingInstructions(f"Run this in a checkout of {project}:", code)


def _join_code(
    imports: list[str], statements: list[str], file_name: str, *, has_prefixes: bool
) -> str:
    if file_name.endswith(".safetensors"):
        imports = ["from safetensors.torch import load_file", *imports]
        loading = [f'weights = load_file("{file_name}")']
    else:
        imports = ["import torch", *imports]
        loading = [
            f'content = torch.load("{file_name}", map_location="cpu", weights_only=True)',
            f"weights = next((content[key] for key in {NESTING_KEYS} if key in content), content)",
        ]
    if has_prefixes:
        imports = ["import re", *imports]
        loading += [
            f'prefixes = re.compile(r"{WRAPPER_PREFIXES.pattern}")',
            'weights = {prefixes.sub("", key): value for key, value in weights.items()}',
        ]
    return "\n".join([*imports, "", *statements, *loading, "model.load_state_dict(weights)"])


def _create_lgm_code(
    architecture: lgm.Architecture, settings: Settings
) -> tuple[list[str], list[str]]:
    """Return the imports, and the statements that create `model`."""
    rig = resolve_rig(partial(get_default_rig, architecture), settings, ModelOptions())
    grid_size = architecture.compute_grid_size(rig.input_size)
    layers = {
        "down_channels": tuple(level.width for level in architecture.down),
        "down_attention": tuple(level.attention for level in architecture.down),
        "mid_attention": architecture.middle_attention,
        "up_channels": tuple(level.width for level in architecture.up),
        "up_attention": tuple(level.attention for level in architecture.up),
    }
    imports = ["from core.models import LGM", "from core.options import Options"]
    statements = [
        "layers = dict(",
        *(f"    {name}={value}," for name, value in layers.items()),
        ")",
        "options = Options(",
        f"    input_size={rig.input_size}, splat_size={grid_size}, output_size={rig.render_size},",
        f"    fovy={rig.fov_degrees:g}, cam_radius={rig.distance:g}, lambda_lpips=0, **layers,",
        ")",
        "model = LGM(options).eval()",
    ]
    if architecture.blocks != UPSTREAM_LGM_BLOCK_COUNT:
        imports.append("from core.unet import UNet")
        statements.append(
            f"model.unet = UNet(9, 14, layers_per_block={architecture.blocks}, **layers)"
        )
    if settings.get("quaternions") == "legacy":
        imports.insert(0, "import torch.nn.functional as F")
        statements += [
            "# These weights predate LGM's rotation fix.",
            "model.rot_act = lambda x: F.normalize(x, dim=1)",
        ]
    return imports, statements


def _create_splatter_code(architecture: splatter.Architecture) -> tuple[list[str], list[str]]:
    """Return the imports, and the statements that create `model`."""
    base_width = architecture.widths[0]
    if architecture.widths != (base_width, *[2 * base_width] * 3):
        raise InputError("Upstream's configuration cannot express these widths.")
    imports = [
        "from omegaconf import OmegaConf",
        "from scene.gaussian_predictor import GaussianSplatPredictor",
    ]
    return imports, [
        'config = OmegaConf.load("gradio_config.yaml")',
        f"config.data.training_resolution = {architecture.size}",
        f"config.model.base_dim = {base_width}",
        f"config.model.num_blocks = {architecture.blocks}",
        f"config.model.attention_resolutions = {list(architecture.attention_sizes)}",
        "model = GaussianSplatPredictor(config).eval()",
    ]

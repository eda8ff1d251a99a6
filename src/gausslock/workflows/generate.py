"""`gausslock generate`"""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import torch

from gausslock.data.batches import Batch
from gausslock.data.dataset import build_dataset
from gausslock.data.examples import Example, get_framing, load_evaluation_example
from gausslock.data.listing import Listing, list_assets
from gausslock.errors import InputError
from gausslock.models.loading import Model, describe_model, load_model
from gausslock.models.options import ModelOptions
from gausslock.models.saving import list_model_files
from gausslock.progress import print_notice
from gausslock.readers.input_images import read_input_images
from gausslock.readers.meshes import MESH_SUFFIXES
from gausslock.render.rasterize import render_gaussians
from gausslock.render.thresholds import MIN_ALPHA
from gausslock.report.image_grids import save_image_grid
from gausslock.report.ply import PlyAxes, write_ply
from gausslock.storage.atomic import check_output, write_atomically
from gausslock.storage.paths import expand_path
from gausslock.training.inference import to_uint8_images
from gausslock.types.cameras import Cameras
from gausslock.types.data_options import DataOptions
from gausslock.types.poses import create_orbit_poses
from gausslock.types.views import Views
from gausslock.workflows.inputs import (
    Data,
    check_seed,
    create_runtime,
    list_arguments,
)

TURNTABLE_AZIMUTHS = range(0, 360, 45)
TURNTABLE_ELEVATION = 20
# A result is blank if the mean alpha of its turntable is lower: a few pixels of each view.
MIN_COVERAGE = 1e-3


@dataclass(frozen=True)
class GenerationResult:
    ply: Path
    turntable: Path
    gaussians: int
    visible: int
    """The number of Gaussians whose opacity reaches the rasterizer's cut-off."""
    is_blank: bool

    def summary(self) -> str:
        counts = f"{self.gaussians:,} Gaussians, {self.visible:,} of them visible"
        return f"Wrote {self.ply} ({counts}) and {self.turntable}."


def generate(
    model: Model,
    inputs: Data,
    /,
    *,
    out: str | Path,
    axes: PlyAxes = "y-down",
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
    model_options: ModelOptions = ModelOptions(),
    data_options: DataOptions = DataOptions(),
) -> GenerationResult:
    """Turn a model's input images or a mesh into a 3DGS PLY, with a turntable image beside it.

    Args:
        model: The generator to run. It is a checkpoint file, a Hugging Face name, builtin, or
            MODULE:FACTORY for a generator of your own.
        inputs: One mesh, one object's directory of posed views, or the model's input images. LGM
            takes four images at azimuth 0, 90, 180 and 270, or one 2 x 2 or 1 x 4 grid of them, and
            Splatter Image takes one. Images must already be framed, and be transparent or have a
            plain background.
        out: The PLY file to write. The image is written beside it as NAME.turntable.png.
        axes: The orientation of the PLY file. y-down opens upright in 3DGS viewers, and y-up is the
            model's own frame, which LGM writes.
        seed: The seed, which matters only for a generator that draws random numbers.
        device: The device to run on: cpu, cuda or cuda:N. The default is a GPU if there is one.
        overwrite: Replace existing outputs.
    """
    check_seed(seed)
    out, arguments = expand_path(out), list_arguments(inputs)
    if out.suffix.lower() != ".ply":
        raise InputError(f"--out is {out}; it must end in .ply.")
    if axes not in get_args(PlyAxes):
        raise InputError(f"--axes is {axes!r}; use y-down or y-up.")
    turntable = out.with_suffix(".turntable.png")
    listing = _list_single_object(arguments, data_options)
    listed_paths = [entry.path for entry in listing.entries if entry.path] if listing else []
    input_paths = [*list_model_files(model), *arguments, *listed_paths]
    for path in out, turntable:
        check_output(path, overwrite=overwrite, inputs=input_paths)
    generator = load_model(model, model_options)
    rig = generator.rig
    if listing:
        dataset = build_dataset(listing, get_framing(rig, data_options.object_scale))
        views = load_evaluation_example(dataset, dataset.assets[0], rig).inputs
    else:
        rgba = read_input_images(list(map(expand_path, arguments)), rig.views, rig.input_size)
        views = Views(rgba, rig.create_input_poses())
    runtime = create_runtime(generator, device)
    torch.manual_seed(seed)
    with torch.no_grad():
        batch = Batch([Example(views, views)], rig, runtime.device)
        gaussians = runtime.for_evaluation().generate(generator, batch.inputs)
    logits = gaussians.get_raw_values().opacity_logit
    if not (gaussians.concatenate_attributes().isfinite().all() and logits.isfinite().all()):
        raise InputError(
            f"The output of {describe_model(model)} is NaN or infinite, so {out} was not written. "
            "Its weights overflow; use a checkpoint from before training diverged."
        )
    poses = create_orbit_poses([TURNTABLE_AZIMUTHS], TURNTABLE_ELEVATION, rig.distance)
    cameras = Cameras(torch.tensor(poses, device=runtime.device), rig.fov_degrees)
    renders = render_gaussians(gaussians, cameras, rig.render_size, background=rig.background)
    with write_atomically(out, overwrite=overwrite) as staged_path:
        write_ply(staged_path, gaussians, axes)
        save_image_grid(
            staged_path.with_name(turntable.name),
            {"": list(to_uint8_images(renders.color[0]))},
            [f"{angle}°" for angle in TURNTABLE_AZIMUTHS],
        )
    if is_blank := bool(renders.alpha.mean() < MIN_COVERAGE):
        print_notice(
            "The result is blank. Either the model is locked against this object, or the inputs "
            "do not show an object that fills about half of each view."
        )
    visible_count = int((gaussians.opacity >= MIN_ALPHA).sum())
    return GenerationResult(out, turntable, gaussians.opacity.numel(), visible_count, is_blank)


def _list_single_object(arguments: list[str | Path], options: DataOptions) -> Listing | None:
    """Return None if `arguments` are images."""
    if len(arguments) != 1:
        return None
    path = expand_path(arguments[0])
    if path.is_file() and path.suffix.lower() not in MESH_SUFFIXES:
        return None
    listing = list_assets(arguments[0], options)
    if len(listing) > 1:
        raise InputError(f"{arguments[0]} has {len(listing)} objects. Name one of them.")
    return listing

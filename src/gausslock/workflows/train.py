"""`gausslock train`"""

from pathlib import Path
from typing import Literal

import torch

from gausslock.losses.reconstruction import PixelAlignedLoss, RenderingLoss
from gausslock.models.layout import CheckpointLayout
from gausslock.models.loading import create_model
from gausslock.models.options import ModelOptions
from gausslock.models.saving import check_checkpoint_output
from gausslock.storage.paths import expand_path
from gausslock.training.optimization import PAPER_BATCH_SIZE, OptimizationConfig, OptimizerName
from gausslock.types.data_options import DataOptions, Selection
from gausslock.workflows.fitting import FitResult, fit_model, open_validation_data
from gausslock.workflows.inputs import (
    Data,
    check_seed,
    create_distributed_runtime,
    load_optional_lpips,
    open_data,
)

SMALL_MODEL_PARAMETERS = 10_000_000
SMALL_MODEL_RATE, LGM_RATE = 4e-3, 4e-4
WARM_START_FRACTION = 0.25


def train(
    *,
    preset: str,
    data: Data,
    out: str | Path,
    steps: int = 8000,
    learning_rate: float | None = None,
    optimizer: OptimizerName = "muon",
    batch_size: int = PAPER_BATCH_SIZE,
    validation_data: Data = (),
    dtype: Literal["float32", "float16"] = "float32",
    lpips: bool | None = None,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
    restart: bool = False,
    model_options: ModelOptions = ModelOptions(),
    data_options: DataOptions = DataOptions(),
    selection: Selection = Selection(),
) -> FitResult:
    """Train an LGM, Splatter Image or transformer from random weights.

    Args:
        preset: big, small or tiny (LGM's), builtin, micro (for tests), splatter,
            splatter-narrow or transformer.
        data: The data sets to train on. Each is a mesh, a directory, a glob, a list file or
            procedural:NAME.
        out: The checkpoint to write.
        steps: The number of optimizer steps.
        learning_rate: The peak learning rate. The default is 4e-3 for small models, and LGM's 4e-4
            for large ones.
        optimizer: The optimizer. LGM was trained with adamw, and muon learns faster.
        batch_size: The number of objects in each step.
        validation_data: Held-out data sets, whose PSNR is logged at intervals.
        dtype: The dtype of the saved weights.
        lpips: Add LPIPS to the loss. The default is on, except for small models such as builtin.
        seed: The seed for the initial weights and for the order of the data.
        device: The device to run on: cpu, cuda or cuda:N. The default is a GPU if there is one.
        overwrite: Replace an existing output.
        restart: Discard an unfinished run for this output instead of resuming it.
    """
    out = expand_path(out)
    check_seed(seed)
    check_checkpoint_output(out, overwrite=overwrite)
    torch.manual_seed(seed)
    model = create_model(preset, model_options)
    model.saved_layout = CheckpointLayout(
        dtypes=dict.fromkeys(model.state_dict(), getattr(torch, dtype))
    )
    if learning_rate is None:
        is_small = sum(p.numel() for p in model.parameters()) < SMALL_MODEL_PARAMETERS
        learning_rate = SMALL_MODEL_RATE if is_small else LGM_RATE
    optimization = OptimizationConfig(
        steps=steps,
        learning_rate=learning_rate,
        optimizer=optimizer,
        batch_size=batch_size,
        warmup_steps=steps // 100,
        decay_fraction=0.6,
    )
    runtime = create_distributed_runtime(model, device)
    lpips_metric = load_optional_lpips(model, runtime, lpips)
    return fit_model(
        model,
        runtime,
        open_data(data, model, data_options, selection),
        optimization,
        out=out,
        lpips=lpips_metric,
        seed=seed,
        overwrite=overwrite,
        restart=restart,
        losses=(RenderingLoss(), PixelAlignedLoss(decay_steps=round(WARM_START_FRACTION * steps))),
        validation=open_validation_data(validation_data, model, data_options),
    )

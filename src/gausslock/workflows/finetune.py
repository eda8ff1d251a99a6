"""`gausslock finetune`"""

from pathlib import Path
from typing import Literal

from gausslock.errors import InputError
from gausslock.models.loading import Model, load_model
from gausslock.models.options import ModelOptions
from gausslock.models.saving import check_checkpoint_output
from gausslock.storage.paths import expand_path
from gausslock.training.lora import Lora
from gausslock.training.optimization import (
    PAPER_BATCH_SIZE,
    PAPER_LEARNING_RATE,
    OptimizationConfig,
    OptimizerName,
)
from gausslock.types.data_options import DataOptions, Selection
from gausslock.workflows.fitting import FitResult, fit_model, open_validation_data
from gausslock.workflows.inputs import (
    Data,
    check_seed,
    create_distributed_runtime,
    load_optional_lpips,
    open_data,
)


def finetune(
    model: Model,
    /,
    *,
    data: Data,
    out: str | Path,
    mode: Literal["lora", "full"] = "lora",
    steps: int = 400,
    learning_rate: float = PAPER_LEARNING_RATE,
    optimizer: OptimizerName = "adamw",
    batch_size: int = PAPER_BATCH_SIZE,
    rank: int = Lora.rank,
    validation_data: Data = (),
    lpips: bool | None = None,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
    restart: bool = False,
    model_options: ModelOptions = ModelOptions(),
    data_options: DataOptions = DataOptions(),
    selection: Selection = Selection(),
) -> FitResult:
    """Fine-tune a model with its own training loss. The defaults are the paper's attack.

    If the model stops responding to its input, as a lock does beyond its drift budget, training
    stops, the last good checkpoint is written, and the exit status is 3.

    Args:
        model: The generator to fine-tune. It is a checkpoint file, a Hugging Face name, builtin, or
            MODULE:FACTORY for a generator of your own.
        data: The data sets to train on. Each is a mesh, a directory, a glob, a list file or
            procedural:NAME.
        out: The checkpoint to write. LoRA weights are merged into it.
        mode: What to train: LoRA on the attention projections, or all the weights.
        steps: The number of optimizer steps.
        learning_rate: The learning rate, which is constant.
        optimizer: The optimizer. AdamW has LGM's betas and weight decay, and SGD has momentum 0.9.
        batch_size: The number of objects in each step.
        rank: The rank of LoRA, which is also its alpha.
        validation_data: Held-out data sets, whose PSNR is logged at intervals.
        lpips: Add LPIPS to the loss. The default is on, except for small models such as builtin.
        seed: The seed for the order of the data, and for LoRA's initialisation and dropout.
        device: The device to run on: cpu, cuda or cuda:N. The default is a GPU if there is one.
        overwrite: Replace an existing output.
        restart: Discard an unfinished run for this output instead of resuming it.
    """
    out = expand_path(out)
    check_seed(seed)
    if mode not in ("lora", "full"):
        raise InputError(f"--mode is {mode!r}; use lora or full.")
    lora = Lora(rank=rank) if mode == "lora" else None
    optimization = OptimizationConfig(
        steps=steps, learning_rate=learning_rate, optimizer=optimizer, batch_size=batch_size
    )
    check_checkpoint_output(out, overwrite=overwrite, models=[model])
    generator = load_model(model, model_options)
    runtime = create_distributed_runtime(generator, device)
    lpips_metric = load_optional_lpips(generator, runtime, lpips)
    dataset = open_data(data, generator, data_options, selection)
    return fit_model(
        generator,
        runtime,
        dataset,
        optimization,
        out=out,
        lpips=lpips_metric,
        seed=seed,
        overwrite=overwrite,
        restart=restart,
        lora=lora,
        is_guarded=True,
        validation=open_validation_data(validation_data, generator, data_options),
    )

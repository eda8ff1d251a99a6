"""Turn the arguments that the commands share into models, data and losses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gausslock.data.dataset import Dataset, build_dataset
from gausslock.data.examples import get_framing
from gausslock.data.listing import Listing, list_combined_assets
from gausslock.data.roles import RoleListings, list_roles
from gausslock.data.splits import Role
from gausslock.devices import select_device
from gausslock.errors import InputError
from gausslock.metrics.lpips import LPIPS, load_lpips
from gausslock.models.generator import Generator
from gausslock.progress import print_notice
from gausslock.storage.hashing import hash_values
from gausslock.storage.home import get_private_directory
from gausslock.training.distributed import ProcessGroup
from gausslock.training.runtime import Runtime
from gausslock.types.data_options import DataOptions, Selection

Data = Sequence[str | Path]
"""DATA arguments. From Python, one may also be given without a list."""

MAX_SEED = 2**32 - 1


def list_arguments(data: Data | str | Path) -> list[str | Path]:
    return [data] if isinstance(data, str | Path) else list(data)


def check_seed(seed: int) -> None:
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"--seed is {seed}; it must be from 0 to {MAX_SEED}.")


def create_runtime(model: Generator, device: str | None, frozen_copy_count: int = 1) -> Runtime:
    runtime = Runtime.for_model(model, device, frozen_copy_count)
    print_notice(f"Running on {runtime}.")
    return runtime


def create_distributed_runtime(model: Generator, device: str | None) -> Runtime:
    """For the commands that share their batches under `accelerate launch`."""
    process_group = ProcessGroup.from_environment(select_device(device))
    runtime = replace(Runtime.for_model(model, device), process_group=process_group)
    print_notice(f"Running on {runtime}.")
    return runtime


def load_optional_lpips(model: Generator, runtime: Runtime, requested: bool | None) -> LPIPS | None:
    requested = model.trained_with_lpips if requested is None else requested
    return load_lpips(runtime.device) if requested else None


def list_data(data: Data, options: DataOptions, selection: Selection) -> Listing:
    if not list_arguments(data):
        raise InputError("--data needs at least one DATA argument.")
    return list_combined_assets(list_arguments(data), options, selection)


def open_data(data: Data, model: Generator, options: DataOptions, selection: Selection) -> Dataset:
    """Load all the arguments as one data set."""
    framing = get_framing(model.rig, options.object_scale)
    return build_dataset(list_data(data, options, selection), framing)


def list_by_role(
    data: Mapping[Role, Data],
    options: DataOptions,
    selection: Selection,
    source_exclude: tuple[str, ...],
) -> RoleListings:
    """List each argument without rendering it."""
    arguments = {role: list_arguments(given) for role, given in data.items()}
    for role in "source", "target":
        if not arguments[role]:
            raise InputError(f"--{role} needs at least one DATA argument.")
    return list_roles(arguments, options, selection, source_exclude)


def get_private_output_path(kind: str, out: Path, suffix: str) -> Path:
    """Return the private file of this `kind` for the run that writes `out`."""
    name = f"{out.stem}-{hash_values(str(out.resolve()))[:12]}{suffix}"
    return get_private_directory(kind) / name

"""`gausslock check-generator`"""

import math
from dataclasses import dataclass, replace

import torch

from gausslock.attacks.attack import AttackContext
from gausslock.auditing.suites import SUITES
from gausslock.data.dataset import Dataset, build_dataset
from gausslock.data.examples import get_framing
from gausslock.devices import limit_thread_count, select_device
from gausslock.diagnosis.consistency import find_inconsistencies
from gausslock.diagnosis.coverage import (
    list_skipped_attacks,
    list_skipped_lock_parts,
    list_undeclared_encoders,
)
from gausslock.diagnosis.search import CorrectionSearch, Mistake
from gausslock.errors import GaussLockError, InputError
from gausslock.experiments.comparison import MIN_HEADROOM
from gausslock.models.loading import Model, describe_model, load_model
from gausslock.models.options import ModelOptions
from gausslock.models.rig import Rig
from gausslock.models.validation import check_output_shapes
from gausslock.training.runtime import Runtime
from gausslock.types.data_options import DataOptions, Selection
from gausslock.workflows.inputs import Data, list_arguments, list_data

# Coloured and without a plane of symmetry that would hide a reflection.
DEFAULT_DATA = ("procedural:source:4", "procedural:shoe:2")
MAX_OBJECT_COUNT = 6


@dataclass(frozen=True, kw_only=True)
class GeneratorCheck:
    mistakes: list[Mistake]
    """The likeliest comes first."""
    headroom: float
    """The PSNR in dB above that of a blank image."""
    corrected_headroom: float
    """The same, after the best corrections."""
    skipped_attacks: dict[str, list[str]]
    skipped_lock_parts: dict[str, list[str]]
    """Both are indexed by the reason, which names the missing method."""
    warnings: list[str]

    @property
    def passed(self) -> bool:
        return not self.mistakes and self.headroom >= MIN_HEADROOM

    def summary(self) -> str:
        lines = [
            f"The generator scores {self.headroom:+.1f} dB against a blank image."
            if math.isfinite(self.headroom)
            else "The generator's output is NaN or infinite."
        ]
        for mistake in self.mistakes:
            gain = "" if mistake.gain is None else f" Correcting it gives {mistake.gain:+.1f} dB."
            lines.append(f"Likely mistake: {mistake.name}.{gain} {mistake.remedy}")
        if self.corrected_headroom < MIN_HEADROOM:
            lines.append(
                f"No correction reaches the {MIN_HEADROOM:g} dB that `lock` needs. Check that the "
                "trained weights are loaded, and that the rig has the model's cameras. If it "
                "knows only some categories, pass objects of those as --data."
            )
        if self.passed:
            lines.append("No wrapping mistake was found.")
        lines += self.warnings
        for command, skipped in ("lock", self.skipped_lock_parts), ("audit", self.skipped_attacks):
            lines.append(f"\n`{command}` will skip" + (":" if skipped else " nothing."))
            lines += [f"- {'; '.join(names)}, because {why}." for why, names in skipped.items()]
        if self.skipped_attacks:
            lines.append("With a skipped attack, the verdict cannot be `holds`.")
        return "\n".join(lines)


def check_generator(
    model: Model,
    /,
    *,
    data: Data = (),
    device: str | None = None,
    model_options: ModelOptions = ModelOptions(),
    data_options: DataOptions = DataOptions(),
    selection: Selection = Selection(),
) -> GeneratorCheck:
    """Find the usual mistakes in a wrapped generator, and list what `lock` and `audit` will skip.

    It reconstructs a few known objects, and tests whether other axes, activations, colour ranges
    or cameras reconstruct them better. The generator needs its trained weights.

    Args:
        model: The generator to check, usually as MODULE:FACTORY or MODULE:FACTORY@FILE.
        data: Data sets that the generator reconstructs well, of which six objects are used. The
            default is procedural objects.
        device: The device to run on: cpu, cuda or cuda:N. The default is a GPU if there is one.
    """
    limit_thread_count()
    generator, runtime = load_model(model, model_options), Runtime(select_device(device))
    runtime.move_to_device(generator)
    listing = list_data(list_arguments(data) or DEFAULT_DATA, data_options, selection)
    listing = replace(listing, entries=listing.entries[:MAX_OBJECT_COUNT])

    def load_dataset(rig: Rig) -> Dataset:
        return build_dataset(listing, get_framing(rig, data_options.object_scale))

    search = CorrectionSearch(generator, load_dataset)
    batch = search.load_batches(generator.rig)[0]
    try:
        with torch.no_grad():
            output = generator.predict_gaussians(replace(batch, examples=batch.examples[:1]).inputs)
        check_output_shapes(generator, output)
        inconsistencies = find_inconsistencies(generator, batch)
    except GaussLockError:
        raise
    except Exception as error:  # The user's code may raise anything.
        raise InputError(
            f"{describe_model(model)} failed on images of shape {list(batch.inputs.color.shape)}, "
            f"or on their first object alone: {error!r}. The axes are object, view, colour, row "
            "and column."
        ) from error
    diagnosis = search.diagnose()
    dataset = load_dataset(batch.rig)
    context = AttackContext(model=generator, runtime=runtime, targets=dataset, sources=dataset)
    return GeneratorCheck(
        mistakes=diagnosis.mistakes + inconsistencies,
        headroom=diagnosis.headroom,
        corrected_headroom=diagnosis.corrected_headroom,
        skipped_attacks=list_skipped_attacks(SUITES["standard"], context),
        skipped_lock_parts=list_skipped_lock_parts(generator, output),
        warnings=list_undeclared_encoders(generator),
    )

"""`gausslock export-release`"""

import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from gausslock.auditing.result import Verdict, load_audit
from gausslock.errors import InputError
from gausslock.models.formats import PYTORCH_SUFFIXES
from gausslock.report.audit_gaps import list_audit_gaps
from gausslock.report.loading_code import create_loading_instructions
from gausslock.report.model_card import CardOptions, WeightsFile, render_model_card
from gausslock.storage.atomic import check_output, write_atomically, write_text
from gausslock.storage.hashing import hash_file
from gausslock.storage.paths import expand_path
from gausslock.workflows.release_checks import (
    CARD_NAME,
    check_lock_succeeded,
    check_release_directory,
    read_audited_checkpoint,
)


@dataclass(frozen=True, kw_only=True)
class Release:
    directory: Path
    weights: Path
    card: Path
    sha256: str
    """Of the weights file."""
    verdict: Verdict
    notes: list[str]
    """What the audit did not cover, and what else to check before the upload."""

    def summary(self) -> str:
        lines = [
            f"Wrote {self.weights} (SHA-256 {self.sha256}) and {self.card}.",
            f"The card reports the audit's verdict: {self.verdict}.",
            *(f"Note: {note}" for note in self.notes),
            "Nothing was uploaded. Read the card, and then run:",
            f"  hf upload OWNER/MODEL {shlex.quote(str(self.directory))} .",
        ]
        return "\n".join(lines)


def export_release(
    locked: str | Path,
    /,
    *,
    audit: str | Path,
    out: str | Path,
    name: str = "Locked 3D Gaussian generator",
    license: str | None = None,
    base_model: str | None = None,
    locked_categories: tuple[str, ...] = (),
    include_names: bool = False,
    overwrite: bool = False,
) -> Release:
    """Write a directory that is ready for `hf upload`: the locked weights and a model card.

    The card reports only what the audit measured. By default it names no target, object or path.
    Nothing is uploaded.

    Args:
        locked: The locked checkpoint file.
        audit: The directory that `gausslock audit` wrote for these weights.
        out: The directory to write. It must hold no private file and no other weights.
        name: The title of the model card.
        license: The Hub's identifier of the model's licence, such as mit or cc-by-nc-4.0.
        base_model: The public model that the original was fine-tuned from, as OWNER/MODEL.
        locked_categories: The locked categories, as the card should name them.
        include_names: Name the audit's data sets, its suite and each tier's best attack in the
            card. A data set's name may contain a path.
        overwrite: Replace an existing card. Other weights are never replaced.
    """
    options = CardOptions(
        name=name,
        license=license,
        base_model=base_model,
        locked_categories=[locked_categories]
        if isinstance(locked_categories, str)
        else locked_categories,
        include_names=include_names,
    )
    result, out = load_audit(audit), expand_path(out)
    audited = read_audited_checkpoint(locked, result)
    lock_settings = check_lock_succeeded(audited, result)
    suffix = ".safetensors"
    if audited.is_pytorch_file:
        suffix = audited.path.suffix if audited.path.suffix in PYTORCH_SUFFIXES else ".pth"
    # The locked file's own name may reveal the targets.
    weights_path, card_path = out / f"model{suffix}", out / CARD_NAME
    sha256 = hash_file(audited.path)
    check_release_directory(out, weights_path.name, sha256)
    for path in card_path, weights_path:
        check_output(path, overwrite=overwrite)
    gaps = list_audit_gaps(result, has_public_base=base_model is not None)
    weights_file = WeightsFile(
        name=weights_path.name,
        sha256=sha256,
        byte_count=audited.path.stat().st_size,
        instructions=create_loading_instructions(weights_path.name, audited.checkpoint),
    )
    card = render_model_card(result, weights_file, gaps, lock_settings, options)
    with write_atomically(weights_path, overwrite=overwrite) as staged_path:
        shutil.copyfile(audited.path, staged_path)
        if hash_file(staged_path) != sha256:
            raise InputError(f"{audited.path} changed during the export. Run the command again.")
        write_text(staged_path.with_name(CARD_NAME), card)
    notes = list(gaps)
    if metadata_keys := sorted(audited.checkpoint.metadata.keys() - {"format"}):
        notes.append(
            f"The file's header keeps the original's entries ({', '.join(metadata_keys)}). Check "
            "that they are not private."
        )
    if license is None:
        notes.append("The card states no licence. Pass --license to add one.")
    return Release(
        directory=out,
        weights=weights_path,
        card=card_path,
        sha256=sha256,
        verdict=result.current_verdict,
        notes=notes,
    )

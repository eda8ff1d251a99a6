"""What `export-release` verifies about the weights, the lock and the output directory."""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from gausslock.auditing.lock_history import find_lock_records
from gausslock.auditing.result import AuditResult
from gausslock.auditing.verdict import find_lock_failure
from gausslock.errors import InputError
from gausslock.experiments.acceptance import is_accepted
from gausslock.experiments.comparison import Comparison
from gausslock.models.factory import Factory
from gausslock.models.formats import CHECKPOINT_SUFFIXES, list_shards
from gausslock.models.layout import CheckpointLayout
from gausslock.models.loading import load_model, resolve_checkpoint_path
from gausslock.models.weights import Checkpoint, hash_weights, read_checkpoint
from gausslock.storage.hashing import hash_file
from gausslock.storage.serialization import CONVERTER

CARD_NAME = "README.md"
# No other file is accepted, because an image, a mesh or a log can reveal the targets.
PUBLIC_TEXT_FILES = {CARD_NAME, ".gitattributes"} | {
    stem + suffix for stem in ("LICENSE", "LICENCE", "NOTICE") for suffix in ("", ".md", ".txt")
}
MAX_TEXT_BYTES = 1 << 20
# `hf upload` never sends these.
IGNORED_PATHS = (".git", ".cache/huggingface")
MAX_LISTED_FILES = 5
ZIP_SIGNATURE = b"PK\x03\x04"


@dataclass(frozen=True, kw_only=True)
class AuditedCheckpoint:
    path: Path
    checkpoint: Checkpoint
    weights: dict[str, Tensor]
    """The checkpoint's tensors under the generator's own keys, as the audit hashed them."""

    @property
    def is_pytorch_file(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(len(ZIP_SIGNATURE)) == ZIP_SIGNATURE


def read_audited_checkpoint(locked: str | Path, audit: AuditResult) -> AuditedCheckpoint:
    """Read `locked`, and reject it unless its tensors are exactly those that were audited."""
    factory = Factory.parse(locked)
    if factory and not factory.weights:
        raise InputError(f"{locked} names no weights. Give the locked file, or {locked}@FILE.")
    path = resolve_checkpoint_path((factory and factory.weights) or locked)
    if list_shards(path) != [path]:
        raise InputError(f"{path} is a sharded checkpoint. Export the one file that `lock` wrote.")
    checkpoint, audited = read_checkpoint(path), audit.models["locked"]
    model_keys = load_model(locked).state_dict().keys() if factory else ()
    renamed = CheckpointLayout.infer(checkpoint, model_keys).pop_weights(dict(checkpoint.weights))
    # A generator's own submodule may be named like a wrapper's prefix, such as `model.`.
    for weights in renamed, checkpoint.weights:
        if hash_weights(weights) == audited["hash"]:
            result = AuditedCheckpoint(path=path, checkpoint=checkpoint, weights=weights)
            _check_no_other_tensors(result)
            return result
        if hash_weights(weights) == audit.models["original"]["hash"]:
            raise InputError(f"{path} is the original, unlocked model. Give the locked file.")
    raise InputError(
        f"The audit is of other weights ({audited['name']}), not of those in {path}. Audit this "
        "file; a conversion to another dtype also needs its own audit."
    )


def _check_no_other_tensors(audited: AuditedCheckpoint) -> None:
    """The audit reads one state dict of a PyTorch file, and the whole file would be published."""
    if not audited.is_pytorch_file:
        return
    with zipfile.ZipFile(audited.path) as archive:
        entries = [e for e in archive.infolist() if Path(e.filename).parent.name == "data"]
    distinct_tensors = {tensor.data_ptr(): tensor.nbytes for tensor in audited.weights.values()}
    if sum(entry.file_size for entry in entries) > sum(distinct_tensors.values()):
        raise InputError(
            f"{audited.path} holds tensors besides the audited state dict, such as optimizer state "
            "or a moving average, which may be unlocked weights. Save the state dict alone."
        )


def check_lock_succeeded(audited: AuditedCheckpoint, audit: AuditResult) -> dict[str, Any] | None:
    """Reject a failed lock. Return the settings in its record, or None if it has no record here."""
    if failure := find_lock_failure(audit.sets):
        raise InputError(
            f"The lock failed its audit as {failure[0]}. {failure[1]} Lock again before a release."
        )
    records = find_lock_records(audited.weights)
    for record in records:
        # A record from `record_lock` has no measurements.
        for comparison in CONVERTER.structure(record.measurements, list[Comparison]):
            if not is_accepted(comparison, record.settings["max_source_drop"]):
                raise InputError(
                    f"`lock` refused the weights in {audited.path}, because of their scores on "
                    f"{comparison.name}. Export a lock that it accepted."
                )
    if not records and audited.path.stem.endswith(".failed"):
        raise InputError(
            f"{audited.path} has the name that --save-failed gives a refused lock. Export a lock "
            "that `lock` accepted."
        )
    return records[0].settings if records else None


def check_release_directory(directory: Path, weights_name: str, weights_sha256: str) -> None:
    """Reject a directory that holds a file which is not known to be safe to publish."""
    problems = []
    for path in _iterate_uploaded_files(directory):
        name = path.relative_to(directory).as_posix()
        is_regular = path.is_file() and not path.is_symlink()
        if is_regular and name in PUBLIC_TEXT_FILES and path.stat().st_size <= MAX_TEXT_BYTES:
            continue
        if is_regular and name == weights_name and hash_file(path) == weights_sha256:
            continue
        is_checkpoint = path.suffix.lower() in CHECKPOINT_SUFFIXES
        problems.append(
            f"{name} {'may be unlocked weights' if is_checkpoint else 'may be private'}"
        )
        if len(problems) == MAX_LISTED_FILES:
            break
    if problems:
        raise InputError(
            f"`hf upload` would publish everything in {directory}, and {'; '.join(problems)}. "
            "Choose an empty directory, or move these files. Only a licence, .gitattributes and an "
            "earlier export of the same weights may be there."
        )


def _iterate_uploaded_files(directory: Path) -> Iterator[Path]:
    def reject_unreadable(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise InputError(
                f"Cannot list {error.filename}: {error.strerror}. Choose another --out."
            )

    ignored = {directory / name for name in IGNORED_PATHS}
    for parent, subdirectories, names in directory.walk(on_error=reject_unreadable):
        subdirectories[:] = sorted(n for n in subdirectories if parent / n not in ignored)
        yield from (parent / name for name in sorted(names) if parent / name not in ignored)

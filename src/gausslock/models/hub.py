"""Files from the Hugging Face Hub. A name that may be a mistyped local path is never sent there."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gausslock.errors import InputError
from gausslock.models.formats import (
    CHECKPOINT_SUFFIXES,
    INDEX_SUFFIX,
    PYTORCH_SUFFIXES,
    list_shard_names,
    read_shard_index,
)

URI_PREFIX = "hf://"
BARE_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w.%-]+)?(/\w[\w.-]*)*")
# Repositories with several checkpoints, and the one that their own inference code uses.
DEFAULT_FILES = {
    "ashawkey/lgm": "model_fp16_fixrot.safetensors",
    "szymanowiczs/splatter-image-v1": "model_latest.pth",
}


@dataclass(frozen=True)
class HubReference:
    repository: str
    revision: str | None
    filename: str
    """Empty for the repository's default checkpoint."""


def parse_hub_reference(name: str) -> HubReference | None:
    """Parse `[hf://]owner/repository[@revision][/file]`. Return None for a local path.

    Without the prefix, `owner` must not be a local path, and `file` needs a known or cached model.
    """
    has_prefix = name.startswith(URI_PREFIX)
    if not has_prefix and (not BARE_NAME.fullmatch(name) or Path(name.split("/")[0]).exists()):
        return None
    from huggingface_hub import parse_hf_uri

    try:
        uri = parse_hf_uri(URI_PREFIX + name.removeprefix(URI_PREFIX))
        if uri.type != "model":
            raise ValueError(f"it names a {uri.type}")
    except ValueError as error:
        if not has_prefix:
            return None
        raise InputError(
            f"{name} is not of the form {URI_PREFIX}OWNER/MODEL[@REVISION][/FILE]: {error}"
        ) from error
    reference = HubReference(uri.id, uri.revision, uri.path_in_repo)
    is_like_path = uri.path_in_repo or uri.id.lower().endswith((*CHECKPOINT_SUFFIXES, INDEX_SUFFIX))
    if has_prefix or not is_like_path or uri.id.lower() in DEFAULT_FILES:
        return reference
    return reference if _list_cached_files(reference) else None


def download_hub_file(repository: str, filename: str, revision: str | None = None) -> Path:
    from huggingface_hub import hf_hub_download

    with _translate_errors(HubReference(repository, revision, filename)):
        return Path(hf_hub_download(repository, filename, revision=revision))


def download_checkpoint(reference: HubReference) -> Path:
    """Download the checkpoint with all its shards, and return the path of the named file."""
    repository, revision = reference.repository, reference.revision
    filename = (
        reference.filename or DEFAULT_FILES.get(repository.lower()) or _find_checkpoint(reference)
    )
    path = download_hub_file(repository, filename, revision)
    is_index = filename.endswith(INDEX_SUFFIX)
    for shard in read_shard_index(path) if is_index else list_shard_names(path.name):
        if shard != path.name:
            download_hub_file(
                repository, posixpath.join(posixpath.dirname(filename), shard), revision
            )
    return path


def _find_checkpoint(reference: HubReference) -> str:
    from huggingface_hub import list_repo_files

    repository = reference.repository
    try:
        with _translate_errors(reference):
            files = list_repo_files(repository, revision=reference.revision)
    except InputError:
        if not (files := _list_cached_files(reference)):
            raise
    names = [name for name in files if name.endswith(".safetensors")]
    names = names or [name for name in files if name.endswith(PYTORCH_SUFFIXES)]
    checkpoints = sorted({list_shard_names(name)[0] for name in names})
    if len(checkpoints) != 1:
        raise InputError(
            f"{repository} has {len(checkpoints)} checkpoints. Name one as "
            f"{URI_PREFIX}{repository}/FILE"
            + (f", from: {', '.join(checkpoints[:10])}." if checkpoints else ".")
        )
    return checkpoints[0]


def _list_cached_files(reference: HubReference) -> list[str]:
    from huggingface_hub import errors, snapshot_download

    with suppress(errors.LocalEntryNotFoundError):
        snapshot = Path(
            snapshot_download(
                reference.repository,
                revision=reference.revision,
                allow_patterns=[],  # Accept a snapshot that holds only some of the files.
                local_files_only=True,
            )
        )
        return [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")]
    return []


@contextmanager
def _translate_errors(reference: HubReference) -> Iterator[None]:
    from huggingface_hub import errors

    repository = reference.repository
    try:
        yield
    except errors.GatedRepoError as error:
        raise InputError(
            f"{repository} is gated. Accept its terms on Hugging Face and run `hf auth login`."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(
            f"{repository} is neither a file here nor a Hugging Face model that you can read. "
            "Check the name; for a private model, run `hf auth login`."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(
            f"{repository} has no revision {reference.revision}. Give a branch, tag or commit."
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        raise InputError(
            f"{repository} has no file {reference.filename}. Check the name on Hugging Face."
        ) from error
    except Exception as error:  # The client also passes on its HTTP library's errors.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"{repository} is not a file here, and cannot be fetched from Hugging Face ({cause}). "
            "Check the name and your connection."
        ) from error

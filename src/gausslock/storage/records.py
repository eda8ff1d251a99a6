"""Lock records. A record names the targets, so it is stored apart from the published file."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gausslock.errors import InputError
from gausslock.storage.atomic import write_json
from gausslock.storage.home import get_private_directory

RECORD_FORMAT = 2
READABLE_FORMATS = (1, RECORD_FORMAT)


@dataclass(frozen=True, kw_only=True)
class LockRecord:
    version: str
    """The GaussLock version that made the lock."""
    locked_hash: str
    original_hash: str
    """Both hash the weights' values, so they do not depend on the file's name or format."""
    locked_sign_hash: str | None = None
    original_sign_hash: str | None = None
    """Both hash the weights' signs, which a dtype conversion preserves. Format 1 has neither."""
    settings: dict[str, Any]
    targets_seen: dict[str, str]
    """The name, by identity, of every target in the lock's training and validation splits."""
    sources_trained: list[str]
    """The identities of the source and keep objects in its training split."""
    measurements: list[dict[str, Any]]


def get_record_path(locked_hash: str) -> Path:
    return get_private_directory("records") / f"{locked_hash}.json"


def save_record(record: LockRecord) -> Path:
    path = get_record_path(record.locked_hash)
    write_json(path, {"format": RECORD_FORMAT, **asdict(record)})
    return path


def find_record(locked_hash: str) -> LockRecord | None:
    path = get_record_path(locked_hash)
    return _read_record(path) if path.exists() else None


def list_records() -> list[LockRecord]:
    return [_read_record(path) for path in sorted(get_private_directory("records").glob("*.json"))]


def _read_record(path: Path) -> LockRecord:
    try:
        fields = json.loads(path.read_bytes())
        if fields.pop("format") in READABLE_FORMATS:
            return LockRecord(**fields)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"The lock record {path} is damaged. Restore or remove it.") from error
    raise InputError(f"The lock record {path} is from a newer GaussLock. Upgrade to read it.")

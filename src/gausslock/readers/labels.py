"""Category labels that data sets keep beside their objects."""

import gzip
import json
import re
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path

from gausslock.errors import InputError

GSO_METADATA = "metadata.pbtxt"
LVIS_FILE = "lvis-annotations.json.gz"
# GSO's metadata is a few kilobytes. A zip may hold a file of any size under that name.
MAX_METADATA_BYTES = 1 << 20


def read_gso_labels(path: Path) -> list[str]:
    """The category in the metadata of a GSO directory or zip, if it has one."""
    try:
        if path.is_dir():
            text = (path / GSO_METADATA).read_bytes()
        else:
            with zipfile.ZipFile(path) as archive:
                names = [n for n in archive.namelist() if n.split("/")[-1] == GSO_METADATA]
                with archive.open(names[0]) as file:
                    text = file.read(MAX_METADATA_BYTES)
    except OSError, IndexError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error:
        # Metadata is optional, and the mesh reader reports a broken archive.
        return []
    matches = re.findall(rb'categories\s*:?\s*\{\s*first:\s*"([^"]+)"', text)
    return [label.decode(errors="replace") for label in matches]


def parse_numbered_labels(name: str) -> list[str]:
    """OmniObject3D names its objects `<category>_NNN`, and has no other label."""
    return re.findall(r"^(.+)_\d{3}$", name)


def parse_lvis_labels(compressed: bytes, source: str) -> dict[str, list[str]]:
    """The LVIS categories of each Objaverse uid, from the bytes of `LVIS_FILE`."""
    labels = defaultdict(list)
    try:
        for category, uids in json.loads(gzip.decompress(compressed)).items():
            for uid in uids:
                labels[uid].append(category)
    except (OSError, EOFError, ValueError, TypeError, AttributeError, zlib.error) as error:
        raise InputError(
            f"{source} is not Objaverse's table of LVIS labels ({error}). Download it again."
        ) from error
    return dict(labels)

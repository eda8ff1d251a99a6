"""The catalogue and the file layout of each data set's server."""

import gzip
import json
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from urllib.parse import quote

import numpy as np
from huggingface_hub import constants

from gausslock.errors import InputError
from gausslock.readers.download.transfer import Client, RemoteObject
from gausslock.readers.labels import LVIS_FILE, parse_lvis_labels
from gausslock.readers.meshes.gltf_file import split_glb_chunks

OBJAVERSE_PATHS = "object-paths.json.gz"


@dataclass(frozen=True)
class Catalogue:
    objects: list[RemoteObject]
    label_files: dict[str, bytes] = field(default_factory=dict)
    """Saved beside the objects, so that they can be chosen by category later."""


@dataclass(frozen=True, kw_only=True)
class Host:
    get_base_url: Callable[[], str]
    fetch_catalogue: Callable[[Client], Catalogue]
    is_valid: Callable[[Path], bool]
    terms: str


def _fetch_gso_catalogue(client: Client) -> Catalogue:
    objects: dict[str, RemoteObject] = {}
    for page in count(1):
        url = f"{client.base_url}/models?page={page}"
        # The listing ends with an error. A server error (5xx) must not be taken for it.
        body = client.read_bytes(url, optional=page > 1)
        previous_count = len(objects)
        try:
            for model in json.loads(body or b"[]"):
                name = model["name"]
                escaped = quote(name, safe="")
                objects[name] = RemoteObject(
                    name=name,
                    labels=tuple(map(str, model.get("categories") or ())),
                    url=f"{client.base_url}/models/{escaped}/1/{escaped}.zip",
                    path_parts=(f"{name}.zip",),
                    size_bytes=int(model.get("filesize") or 0) or None,
                )
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{url} did not give a list of models ({error}).") from error
        if len(objects) == previous_count:
            break
    return Catalogue(list(objects.values()))


def _fetch_objaverse_catalogue(client: Client) -> Catalogue:
    """Only the objects that have an LVIS label: the others' names are bare ids."""
    table = client.read_bytes(f"{client.base_url}/{LVIS_FILE}")
    labels = parse_lvis_labels(table, f"{client.base_url}/{LVIS_FILE}")
    url = f"{client.base_url}/{OBJAVERSE_PATHS}"
    body = client.read_bytes(url)
    try:
        paths = json.loads(gzip.decompress(body))
        objects = [
            RemoteObject(
                name=uid,
                labels=tuple(categories),
                url=f"{client.base_url}/{quote(paths[uid])}",
                path_parts=tuple(paths[uid].split("/")),
            )
            for uid, categories in labels.items()
            if uid in paths
        ]
    except (OSError, EOFError, ValueError, TypeError, zlib.error) as error:
        raise InputError(f"{url} did not give a table of paths ({error}).") from error
    return Catalogue(objects, {LVIS_FILE: table})


def _is_valid_zip(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError:
        return False


def _is_valid_glb(path: Path) -> bool:
    """Whether it has valid JSON, and a binary chunk of the stated length that is not all zeros."""
    data = path.read_bytes()
    try:
        text, binary = split_glb_chunks(data)
        buffers = json.loads(text).get("buffers", [])
        length = sum(buffer["byteLength"] for buffer in buffers[:1] if "uri" not in buffer)
    except ValueError, KeyError, TypeError, AttributeError:
        return False
    has_data = len(binary) >= length and (not length or np.frombuffer(binary, np.uint8).any())
    return data.startswith(b"glTF") and bool(has_data)


HOSTS = {
    "gso": Host(
        get_base_url=lambda: "https://fuel.gazebosim.org/1.0/GoogleResearch",
        fetch_catalogue=_fetch_gso_catalogue,
        is_valid=_is_valid_zip,
        terms="Google Scanned Objects are under CC BY 4.0.",
    ),
    "objaverse": Host(
        get_base_url=lambda: f"{constants.ENDPOINT}/datasets/allenai/objaverse/resolve/main",
        fetch_catalogue=_fetch_objaverse_catalogue,
        is_valid=_is_valid_glb,
        terms="Objaverse is under ODC-By. Each object has its own licence, some non-commercial.",
    ),
}

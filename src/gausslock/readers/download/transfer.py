"""HTTP with retries, and resumable file transfers.

Requests go through `huggingface_hub`, which waits for as long as a rate limit demands.
"""

import base64
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants
from huggingface_hub.errors import OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers, http_stream_backoff, httpx

from gausslock.errors import InputError
from gausslock.storage.directories import translate_write_errors
from gausslock.storage.hashing import hash_file

MAX_RETRIES = 4
RETRY_DELAY_SECONDS = 1.0
TIMEOUT_SECONDS = 60
# Retries end once a response has begun. This many interrupted responses are then resumed.
MAX_RESUMES = 5
CHUNK_BYTES = 1 << 16
# A name that no system takes for a path, a drive or a hidden file.
PLAIN_NAME = re.compile(r"(?!\.)[^\x00-\x1f/\\:]{1,200}")
SHA256 = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True, kw_only=True)
class RemoteObject:
    name: str
    labels: tuple[str, ...]
    url: str
    path_parts: tuple[str, ...]
    """Its path under the output directory. The server chose these names."""
    size_bytes: int | None = None
    """If the catalogue states it."""

    @property
    def has_safe_path(self) -> bool:
        return all(map(PLAIN_NAME.fullmatch, self.path_parts))


class _InterruptedError(InputError):
    """The connection failed after the response had begun."""


class Client:
    """Raises `InputError` for failures of the network and the server."""

    def __init__(self, base_url: str) -> None:
        """A user name and password move from `base_url` to a header, so no message shows them."""
        try:
            parts = urlsplit(base_url)
        except ValueError:
            parts = urlsplit("")
        credentials, _, host = parts.netloc.rpartition("@")
        is_ambiguous = "@" in parts.path or parts.query or parts.fragment
        if parts.scheme not in ("http", "https") or not host or is_ambiguous:
            raise InputError(
                "--base-url must be http(s)://[USER:PASSWORD@]HOST/PATH. Percent-encode any "
                "/ ? # [ ] in the password, and any @ in the path."
            )
        self.base_url = f"{parts.scheme}://{host}{parts.path}".rstrip("/")
        # Only the Hub may see the user's token.
        self._is_hub = self.base_url.startswith(f"{constants.ENDPOINT}/")
        self._headers = build_hf_headers() if self._is_hub else {}
        if credentials:
            user, _, password = map(unquote, credentials.partition(":"))
            encoded = base64.b64encode(f"{user}:{password}".encode()).decode()
            self._headers["authorization"] = f"Basic {encoded}"

    def read_bytes(self, url: str, *, optional: bool = False) -> bytes:
        """The whole body. If it is `optional`, a URL that does not exist gives no bytes."""
        with self._open(url) as response:
            if optional and response.status_code in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
                return b""
            self._check_status(url, response)
            return response.read()

    def fetch_size(self, url: str) -> int | None:
        """From the headers of a GET, since not every server routes HEAD. The body is not read."""
        with self._open(url) as response:
            length = response.headers.get("Content-Length", "")
            return int(length) if response.is_success and length.isdecimal() else None

    def download_file(self, url: str, path: Path, is_valid: Callable[[Path], bool]) -> str:
        """Returns the SHA-256. `path` appears only once the hidden partial file is valid."""
        partial = path.with_name(f".{path.name}.partial")
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            # An earlier run's partial file may be corrupt, so that case gets a second attempt.
            for _ in range(2 if partial.exists() else 1):
                expected_digest = self._transfer(url, partial)
                digest = hash_file(partial)
                if is_valid(partial) and expected_digest in (None, digest):
                    partial.replace(path)
                    return digest
                partial.unlink()
        raise InputError(f"what {url} sent is not an intact {path.suffix} file.")

    def _transfer(self, url: str, partial: Path) -> str | None:
        """Complete `partial`. Returns the file's SHA-256, if the server states it."""
        for _ in range(1 + MAX_RESUMES):
            try:
                return self._append(url, partial)
            except _InterruptedError:
                continue
        raise InputError(f"the transfer of {url} was interrupted {1 + MAX_RESUMES} times.")

    def _append(self, url: str, partial: Path) -> str | None:
        offset = partial.stat().st_size if partial.exists() else 0
        with self._open(url, offset) as response:
            if not (offset and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
                self._check_status(url, response)
                is_resumed = response.status_code == HTTPStatus.PARTIAL_CONTENT
                with partial.open("ab" if is_resumed else "wb") as file:
                    file.writelines(response.iter_bytes(CHUNK_BYTES))
                    file.flush()
                    os.fsync(file.fileno())
            # The Hub states it on the response that redirects to its storage.
            etag = (*response.history, response)[0].headers.get("X-Linked-Etag", "").strip('"')
        return etag if SHA256.fullmatch(etag) else None

    @contextmanager
    def _open(self, url: str, offset: int = 0) -> Iterator[httpx.Response]:
        # Ranges count the transferred bytes, so those must not be compressed.
        headers = self._headers | {"Accept-Encoding": "identity"}
        headers |= {"Range": f"bytes={offset}-"} if offset else {}
        error_type = InputError
        try:
            with http_stream_backoff(
                "GET",
                url,
                headers=headers,
                timeout=TIMEOUT_SECONDS,
                max_retries=MAX_RETRIES,
                base_wait_time=RETRY_DELAY_SECONDS,
            ) as response:
                error_type = _InterruptedError
                yield response
        except (httpx.HTTPError, httpx.InvalidURL, OfflineModeIsEnabled) as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise error_type(
                f"Cannot fetch {url}: {cause}. Check the network, then run this again."
            ) from error

    def _check_status(self, url: str, response: httpx.Response) -> None:
        if not response.is_success:
            is_denied = response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            hint = " Check HF_TOKEN, or run `hf auth login`." if is_denied and self._is_hub else ""
            raise InputError(
                f"{url} answered {response.status_code} {response.reason_phrase}.{hint}"
            )

"""The SHA-256 of each downloaded file, in a hidden file that `sha256sum --check` reads."""

from pathlib import Path

from gausslock.storage.directories import translate_write_errors

FILE_NAME = ".gausslock.sha256"


def read_checksums(directory: Path) -> dict[Path, str]:
    """The latest checksum of each file. Lines that are damaged match no file."""
    file = directory / FILE_NAME
    lines = file.read_text("utf-8", "replace").split("\n") if file.is_file() else []
    return {directory / line[66:]: line[:64] for line in lines if line[64:66] == "  "}


def append_checksum(directory: Path, path: Path, digest: str) -> None:
    file = directory / FILE_NAME
    with translate_write_errors(file), file.open("a", encoding="utf-8") as stream:
        stream.write(f"{digest}  {path.relative_to(directory).as_posix()}\n")

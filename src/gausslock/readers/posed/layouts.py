"""Recognise and read each layout of posed views. A new one is a reader and a row of `LAYOUTS`."""

import math
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError

import numpy as np

from gausslock.errors import InputError
from gausslock.readers.posed import transforms
from gausslock.readers.posed.capture import (
    Capture,
    Frame,
    Intrinsics,
    PoseConvention,
    parse_pose_matrix,
)
from gausslock.readers.posed.files import DirectoryIndex, read_json
from gausslock.types.poses import LGM_FOV_DEGREES

Reader = Callable[[DirectoryIndex], Capture]

# Neither layout stores its field of view. Zero-1-to-3's is a 35 mm lens on a 32 mm sensor.
LGM_INTRINSICS = Intrinsics.from_angle(math.radians(LGM_FOV_DEGREES), "LGM's field of view")
ZERO123_INTRINSICS = Intrinsics(focal_x=35 / 32, focal_y=35 / 32)


def _list_lgm_files(directory: DirectoryIndex) -> list[Path]:
    return (
        directory.get_subdirectory("pose").list_numbered(".txt") if "rgb" in directory.files else []
    )


def _read_lgm(directory: DirectoryIndex) -> Capture:
    """Also ShapeNet-SRN, which has the same layout and an `intrinsics.txt`."""
    intrinsics, convention = LGM_INTRINSICS, PoseConvention(opencv=True)
    if file := directory.files.get("intrinsics.txt"):
        intrinsics, convention = _read_srn_intrinsics(file)
    frames = []
    for file in _list_lgm_files(directory):
        numbers = file.read_text(encoding="utf-8-sig", errors="replace").split()
        matrix = parse_pose_matrix(numbers, f"pose/{file.name}")
        image = _require_image(directory.get_subdirectory("rgb"), file)
        frames.append(Frame(image=image, matrix=matrix, intrinsics=intrinsics))
    return Capture(frames=frames, convention=convention)


def _read_srn_intrinsics(file: Path) -> tuple[Intrinsics, PoseConvention]:
    """The lines are `f cx cy 0`, others, `height width`, and 1 if poses are world-to-camera."""
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    try:
        rows = [
            [float(word) for word in line.split()] for line in text.splitlines() if line.strip()
        ]
    except ValueError:
        rows = []
    is_inverted = len(rows[-1]) == 1 and rows.pop() == [1] if rows else False
    match rows:
        case [[focal, cx, cy] | [focal, cx, cy, 0], *_, [_, width]]:
            intrinsics = Intrinsics.from_pixels(focal, focal, (cx, cy), width, file.name)
            return intrinsics, PoseConvention(opencv=True, world_to_camera=is_inverted)
    raise InputError(
        f"{file.name} must start with the line `f cx cy 0` and end with `height width`, in pixels."
    )


def _list_zero123_files(directory: DirectoryIndex) -> list[Path]:
    files = directory.list_numbered(".npy")
    return files if any(directory.find_image(file.stem) for file in files) else []


def _read_zero123(directory: DirectoryIndex) -> Capture:
    frames = []
    for file in _list_zero123_files(directory):
        try:
            # Mapping refuses pickles, and allocates nothing for a header with a huge shape.
            numbers = np.lib.format.open_memmap(file, mode="r").flat[:17]
        except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:
            raise InputError(f"{file.name} is not a plain NumPy array ({error}).") from error
        matrix = parse_pose_matrix(numbers, file.name)
        frames.append(
            Frame(
                image=_require_image(directory, file), matrix=matrix, intrinsics=ZERO123_INTRINSICS
            )
        )
    return Capture(frames=frames, convention=PoseConvention(world_to_camera=True))


def _list_gbuffer_files(directory: DirectoryIndex) -> list[Path]:
    views = [view.name for view in directory.list_numbered("") if len(view.name) == 5]
    files = (directory.get_subdirectory(view).files.get(f"{view}.json") for view in views)
    return [file for file in files if file]


def _read_gbuffer(directory: DirectoryIndex) -> Capture:
    frames = []
    for file in _list_gbuffer_files(directory):
        fields = read_json(file)
        try:
            columns = np.array([fields[key] for key in ("x", "y", "z", "origin")], np.float64)
            angle = float(fields["x_fov"])
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"{file.name} needs the vectors x, y, z and origin and the angle x_fov ({error})."
            ) from error
        frames.append(
            Frame(
                image=_require_image(directory.get_subdirectory(file.parent.name), file),
                matrix=parse_pose_matrix(columns.T, file.name),
                intrinsics=Intrinsics.from_angle(angle, f"`x_fov` of {file.name}"),
            )
        )
    return Capture(frames=frames, convention=PoseConvention(opencv=True))


def _require_image(directory: DirectoryIndex, pose_file: Path) -> Path:
    image = directory.find_image(pose_file.stem)
    if image is None:
        raise InputError(f"{pose_file.name} has no image {pose_file.stem}.png in {directory.path}.")
    return image


# The pose files that a directory has of each layout, and their reader.
LAYOUTS: tuple[tuple[Callable[[DirectoryIndex], list[Path]], Reader], ...] = (
    (transforms.list_transforms_files, transforms.read_transforms),
    (_list_lgm_files, _read_lgm),
    (_list_zero123_files, _read_zero123),
    (_list_gbuffer_files, _read_gbuffer),
)


def list_pose_files(path: Path) -> list[Path]:
    """Empty unless `path` is a directory of posed views."""
    directory = DirectoryIndex(path)
    return next(filter(None, (list_files(directory) for list_files, _ in LAYOUTS)), [])


def read_capture(path: Path) -> Capture:
    directory = DirectoryIndex(path)
    for list_files, read in LAYOUTS:
        if list_files(directory):
            return read(directory)
    raise InputError(f"{path} has no camera poses.")


def read_prepared_labels(path: Path) -> list[str]:
    """The labels that `prepare` carried over from an object's source."""
    try:
        record = transforms.get_prepared_record(read_json(path / transforms.FILE_NAME))
    except OSError, InputError:
        # Either another layout, or a fault that reading the object will report.
        return []
    return [str(label) for label in record.get("labels", [])]

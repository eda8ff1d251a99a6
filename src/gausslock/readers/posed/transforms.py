"""NeRF-style `transforms.json`, of which prepared views are one kind."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gausslock.errors import InputError
from gausslock.readers.posed.capture import (
    Capture,
    Frame,
    Intrinsics,
    PoseConvention,
    parse_pose_matrix,
)
from gausslock.readers.posed.files import DirectoryIndex, read_json
from gausslock.storage.hashing import hash_values

FILE_NAME = "transforms.json"
SPLIT_FILES = ("transforms_train.json", "transforms_val.json", "transforms_test.json")
# The key of what `prepare` adds, and the version of that record.
RECORD_KEY = "gausslock"
FORMAT_VERSION = 1
# Set in the record while `prepare` replaces the views.
INCOMPLETE_KEY = "incomplete"
# Below this, a distortion coefficient moves no pixel of a 1,000-pixel image by a whole pixel.
MAX_DISTORTION = 2e-3
DISTORTION_KEYS = ("k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2")
# Instant-NGP selects another projection by one of these flags, and nerfstudio by `camera_model`.
PROJECTION_FLAGS = ("is_fisheye", "latlong", "equirectangular", "orthographic", "ftheta_p4")
NON_PINHOLE_MODEL = re.compile("FISHEYE|EQUI|ORTHO|OMNI|VR180", re.IGNORECASE)


def list_transforms_files(directory: DirectoryIndex) -> list[Path]:
    names = [FILE_NAME] if FILE_NAME in directory.files else SPLIT_FILES
    return [directory.files[name] for name in names if name in directory.files]


def read_transforms(directory: DirectoryIndex) -> Capture:
    frames = []
    for file in list_transforms_files(directory):
        document = read_json(file)
        if not isinstance(document, dict) or not isinstance(document.get("frames"), list):
            raise InputError(f"{file.name} has no list of `frames`.")
        if get_prepared_record(document).get(INCOMPLETE_KEY):
            raise InputError("`prepare` was stopped while it replaced these views. Run it again.")
        for index, frame in enumerate(document["frames"]):
            source = f"frame {index} of {file.name}"
            try:
                frames.append(_parse_frame(directory, document | frame, source))
            except KeyError as error:
                raise InputError(f"{source} has no {error}.") from error
            except InputError:
                raise
            except (TypeError, ValueError, ArithmeticError) as error:
                raise InputError(f"{source} has a value of the wrong type ({error}).") from error
    record = get_prepared_record(document)
    is_unmodified = record.get("cameras") == hash_cameras(document, record.get("rings"))
    return Capture(
        frames=frames,
        convention=PoseConvention(),
        identity=record.get("identity"),
        rings=record["rings"] if is_unmodified else None,
    )


def get_prepared_record(document: object) -> dict[str, Any]:
    """What `prepare` added to a `transforms.json`. Empty for the files of other writers."""
    if not isinstance(document, dict) or RECORD_KEY not in document:
        return {}
    record = document[RECORD_KEY]
    if not isinstance(record, dict) or record.get("format") != FORMAT_VERSION:
        raise InputError(
            f"{FILE_NAME} is not in format {FORMAT_VERSION}, which this version reads. "
            "Upgrade GaussLock, or prepare the object again."
        )
    is_hash = re.fullmatch("[0-9a-f]{64}", str(record.get("identity")))
    if not is_hash or not isinstance(record.get("labels"), list):
        raise InputError(
            f"the `{RECORD_KEY}` record of {FILE_NAME} is damaged. Prepare the object again."
        )
    return record


def hash_cameras(document: Mapping[str, Any], rings: object) -> str:
    return hash_values(document.get("camera_angle_x"), document["frames"], rings)


def _parse_frame(directory: DirectoryIndex, fields: Mapping[str, Any], source: str) -> Frame:
    # OmniObject3D's paths are bare, or the render machine's, and its images are in `images/`.
    image = _find_image(directory, str(fields["file_path"]), ("images", "."), source)
    mask_path = fields.get("mask_path")
    return Frame(
        image=image,
        matrix=parse_pose_matrix(fields["transform_matrix"], source),
        intrinsics=_parse_intrinsics(fields, source),
        mask=_find_image(directory, str(mask_path), ("masks",), source) if mask_path else None,
    )


def _find_image(
    directory: DirectoryIndex, reference: str, other_parents: tuple[str, ...], source: str
) -> Path:
    parent, name = posixpath.split(posixpath.normpath(reference.replace("\\", "/")))
    for candidate in (parent, *other_parents):
        if image := directory.get_subdirectory(candidate).find_image(name):
            return image
    raise InputError(f"{source} names the image {reference}, which is missing.")


def _parse_intrinsics(fields: Mapping[str, Any], source: str) -> Intrinsics:
    _check_pinhole(fields, source)
    if "fl_x" not in fields or "w" not in fields:
        angle = float(fields["camera_angle_x"])
        return Intrinsics.from_angle(angle, f"`camera_angle_x` for {source}")
    # Instant-NGP and nerfstudio give intrinsics in pixels.
    focal_x, focal_y = (float(fields.get(key, fields["fl_x"])) for key in ("fl_x", "fl_y"))
    principal_point = (float(fields["cx"]), float(fields["cy"])) if "cx" in fields else None
    return Intrinsics.from_pixels(focal_x, focal_y, principal_point, float(fields["w"]), source)


def _check_pinhole(fields: Mapping[str, Any], source: str) -> None:
    coefficients = {key: [fields.get(key, 0)] for key in DISTORTION_KEYS}
    coefficients["distortion_params"] = fields.get("distortion_params") or []
    keys = [
        key
        for key, values in coefficients.items()
        if not all(abs(float(value)) <= MAX_DISTORTION for value in values)
    ]
    keys += [flag for flag in PROJECTION_FLAGS if fields.get(flag)]
    if NON_PINHOLE_MODEL.search(str(fields.get("camera_model"))):
        keys.append("camera_model")
    if keys:
        raise InputError(
            f"{source} has lens distortion or is not a pinhole ({', '.join(keys)}). "
            "Undistort the images first."
        )

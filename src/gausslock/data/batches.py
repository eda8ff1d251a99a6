"""Examples as tensors, in the model's coordinate frame and at its image sizes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, groupby

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from gausslock.data.examples import Example
from gausslock.models.generator import Rig
from gausslock.types.cameras import Cameras
from gausslock.types.poses import normalize_poses
from gausslock.types.view_batch import ViewBatch, broadcast_color
from gausslock.types.views import Views

HostViews = tuple[Tensor, Tensor]
"""Stacked uint8 RGBA and camera-to-world matrices, in pinned memory if the device is a GPU."""


@dataclass(frozen=True)
class Batch:
    """Each part is converted on first use, so a loss pays only for what it reads."""

    examples: Sequence[Example]
    rig: Rig
    device: torch.device
    start: int = 0
    """The index of its first example among all the examples that were split into batches."""

    def __len__(self) -> int:
        return len(self.examples)

    @cached_property
    def inputs(self) -> ViewBatch:
        return self.resize_inputs(self.rig.input_size)

    @cached_property
    def ground_truth(self) -> ViewBatch:
        return self._convert_views(self._host_ground_truth, self.rig.render_size)

    def resize_inputs(self, size: int) -> ViewBatch:
        return self._convert_views(self._host_inputs, size)

    def resize_input_depth(self, size: int) -> Float[Tensor, "batch view 1 size size"]:
        """Return the distance along each pixel's ray to the object, or 0 where it is unknown."""
        inputs = [example.inputs for example in self.examples]
        alpha = (
            self._upload_tensor(self._stack_arrays([v.rgba[:, None, :, :, 3] for v in inputs]))
            / 255
        )
        depths = [0 * v.rgba[..., 3] if v.depth is None else v.depth for v in inputs]
        weighted = resize_images(
            self._upload_tensor(self._stack_arrays(depths))[:, :, None] * alpha, size
        )
        return weighted / resize_images(alpha, size).clamp_min(1e-6)

    def select_values(self, values: Sequence[float]) -> Float[Tensor, " batch"]:
        """Return this batch's slice of `values`, which has one entry per example of the split."""
        return self._upload_tensor(torch.tensor(values[self.start : self.start + len(self)]))

    def collate_views(self) -> tuple[HostViews, HostViews]:
        """Do the host's part of the conversion now. The loader calls it in a worker thread."""
        return self._host_inputs, self._host_ground_truth

    @cached_property
    def _host_inputs(self) -> HostViews:
        return self._stack_views([example.inputs for example in self.examples])

    @cached_property
    def _host_ground_truth(self) -> HostViews:
        return self._stack_views([example.ground_truth for example in self.examples])

    def _stack_views(self, views: Sequence[Views]) -> HostViews:
        poses = [
            normalize_poses(
                np.concatenate([example.inputs.camera_to_world[:1], object_views.camera_to_world]),
                self.rig.distance,
            )[1:]
            for example, object_views in zip(self.examples, views, strict=True)
        ]
        if (rotation := self.rig.first_rotation) is not None:
            for object_poses in poses:
                object_poses[:, :3] = rotation @ object_poses[:, :3]
        return self._stack_arrays(
            [v.rgba.transpose(0, 3, 1, 2) for v in views]
        ), self._stack_arrays(poses)

    def _convert_views(self, views: HostViews, size: int) -> ViewBatch:
        rgba, poses = map(self._upload_tensor, views)
        color, alpha = rgba.div_(255).split([3, 1], 2)
        background = broadcast_color(self.rig.background, color)
        color.sub_(background).mul_(alpha).add_(background)
        color, alpha = resize_images(rgba, size).split([3, 1], 2)
        return ViewBatch(color, alpha, Cameras(poses, self.rig.fov_degrees), self.rig.background)

    def _stack_arrays(self, arrays: Sequence[np.ndarray]) -> Tensor:
        stacked = torch.from_numpy(np.ascontiguousarray(np.stack(arrays)))
        return stacked.pin_memory() if self.device.type == "cuda" else stacked

    def _upload_tensor(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=True).float()


def split_into_batches(
    examples: Iterable[Example], rig: Rig, device: torch.device, max_size: int, start: int = 0
) -> Iterator[Batch]:
    """Group consecutive examples of equal shapes into batches of at most `max_size`."""
    for _, group in groupby(examples, lambda e: (e.inputs.rgba.shape, e.ground_truth.rgba.shape)):
        for chunk in batched(group, max_size):  # noqa: B911
            yield Batch(chunk, rig, device, start)
            start += len(chunk)


def resize_images(
    images: Float[Tensor, "batch view channel old old"], size: int
) -> Float[Tensor, "batch view channel size size"]:
    """Halving averages 2 x 2 pixels, exactly as LGM's bilinear resize from 512 to 256 does."""
    old_size, flat = images.shape[-1], images.flatten(0, 1)
    if old_size == size:
        return images
    if old_size % size == 0:
        resized = F.avg_pool2d(flat, old_size // size)
    else:
        resized = F.interpolate(flat, size, mode="bilinear", antialias=True)
    return resized.unflatten(0, images.shape[:2])

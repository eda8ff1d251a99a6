"""Replace the attributes that a lock may have destroyed, and keep the model's positions.

No edit adds or moves a Gaussian, so that the result measures the geometry that the model gives.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from gausslock.data.batches import resize_images
from gausslock.types.gaussians import Gaussians
from gausslock.types.view_batch import ViewBatch, remove_background

# Below one half, because the Gaussians of a surface lie on the edges of its masks.
MIN_HULL_ALPHA = 0.25


@dataclass(frozen=True)
class ModelInput:
    """The views that the edited Gaussians were generated from."""

    views: ViewBatch
    grid_size: int | None
    """That of a pixel-aligned generator, and None for any other."""

    def sample_rgba(self, gaussians: Gaussians) -> Float[Tensor, "batch gaussian 4"]:
        """Return each Gaussian's own pixel, with straight alpha.

        Without pixel alignment, it gets the colour at its projection in the nearest camera, and
        the minimum alpha of its projections.
        """
        images = torch.cat([self.views.color, self.views.alpha], 2)
        if self.grid_size:
            pixels = resize_images(images, self.grid_size).movedim(2, -1).flatten(1, 3)
            color, alpha = pixels.split([3, 1], -1)
            return torch.cat([self._remove_background(color, alpha), alpha], -1)
        pose = self.views.cameras.camera_to_world
        local = (gaussians.position[:, None] - pose[:, :, None, :3, 3]) @ pose[..., :3, :3]
        depth = -local[..., 2:]
        grid = local[..., :2] * local.new_tensor([1, -1]) / (depth * self.views.cameras.tangent)
        grid = grid.nan_to_num(2, 2, 2).flatten(0, 1)[:, None]
        samples = F.grid_sample(images.flatten(0, 1), grid, align_corners=False)
        color, alpha = samples[:, :, 0].mT.unflatten(0, pose.shape[:2]).split([3, 1], -1)
        color = self._remove_background(color, alpha).take_along_dim(depth.argmin(1, True), 1)
        return torch.cat([color[:, 0], alpha.amin(1)], -1)

    def _remove_background(self, color: Tensor, alpha: Tensor) -> Tensor:
        return remove_background(color, alpha, self.views.background, 1 / 255)


@dataclass(frozen=True)
class OutputEdit(ABC):
    @abstractmethod
    def apply(self, gaussians: Gaussians, model_input: ModelInput) -> Gaussians: ...


@dataclass(frozen=True)
class IgnoreOpacity(OutputEdit):
    """Make every Gaussian opaque, including those of the background."""

    def apply(self, gaussians: Gaussians, model_input: ModelInput) -> Gaussians:
        return replace(gaussians, opacity=torch.ones_like(gaussians.opacity))


@dataclass(frozen=True)
class ThresholdOpacity(OutputEdit):
    """Make the most opaque Gaussians fully so: the same fraction as the masks have of pixels."""

    def apply(self, gaussians: Gaussians, model_input: ModelInput) -> Gaussians:
        rank = gaussians.opacity.argsort(dim=1, descending=True, stable=True).argsort(1)
        count = model_input.views.alpha.flatten(1).mean(1, keepdim=True) * rank.shape[1]
        return replace(gaussians, opacity=(rank < count).float())


@dataclass(frozen=True)
class OpacityFromMasks(OutputEdit):
    def apply(self, gaussians: Gaussians, model_input: ModelInput) -> Gaussians:
        # Squared, because the Gaussians of partly covered pixels have the least exact positions.
        return replace(gaussians, opacity=model_input.sample_rgba(gaussians)[..., 3].square())


@dataclass(frozen=True)
class CropToVisualHull(OutputEdit):
    """Remove the Gaussians that project outside any input mask."""

    def apply(self, gaussians: Gaussians, model_input: ModelInput) -> Gaussians:
        alpha = replace(model_input, grid_size=None).sample_rgba(gaussians)[..., 3]
        return replace(gaussians, opacity=gaussians.opacity * (alpha > MIN_HULL_ALPHA))


@dataclass(frozen=True)
class ColorFromInputs(OutputEdit):
    def apply(self, gaussians: Gaussians, model_input: ModelInput) -> Gaussians:
        color = model_input.sample_rgba(gaussians)[..., :3]
        # Zeros rather than None, so that the result can be stacked with unedited objects.
        color_sh = None if gaussians.color_sh is None else torch.zeros_like(gaussians.color_sh)
        return replace(gaussians, color=color, color_sh=color_sh)


@dataclass(frozen=True)
class ResetCovariances(OutputEdit):
    """Give every Gaussian the same isotropic scale, and no rotation."""

    relative_scale: float = 0.4
    """As a fraction of the Gaussians' spacing, were they spread evenly over the views."""

    def apply(self, gaussians: Gaussians, model_input: ModelInput) -> Gaussians:
        cameras = model_input.views.cameras
        view_width = 2 * cameras.tangent * cameras.origins[0, 0].norm()
        spacing = view_width * (cameras.origins.shape[1] / gaussians.opacity.shape[1]) ** 0.5
        identity = gaussians.scale.new_tensor([1, 0, 0, 0])
        return replace(
            gaussians,
            scale=(self.relative_scale * spacing).expand_as(gaussians.scale),
            quaternion_wxyz=identity.expand_as(gaussians.quaternion_wxyz),
        )


@dataclass(frozen=True)
class DropView(OutputEdit):
    """Remove the Gaussians of one input view. Only a pixel-aligned generator has any."""

    view_index: int

    def apply(self, gaussians: Gaussians, model_input: ModelInput) -> Gaussians:
        count, opacity = (model_input.grid_size or 0) ** 2, gaussians.opacity.clone()
        opacity[:, self.view_index * count : (self.view_index + 1) * count] = 0
        return replace(gaussians, opacity=opacity)

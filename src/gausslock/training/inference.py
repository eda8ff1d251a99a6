"""Run a model without gradients, and render its output from the ground-truth cameras."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from gausslock.data.batches import Batch
from gausslock.data.dataset import Dataset
from gausslock.data.examples import Example
from gausslock.metrics.image_quality import Metric, compute_psnr
from gausslock.models.generator import Generator
from gausslock.readers.asset import Asset
from gausslock.render.rasterize import render_gaussians
from gausslock.training.runtime import Runtime
from gausslock.types.gaussians import Gaussians
from gausslock.types.view_batch import ViewBatch
from gausslock.types.views import Views


@dataclass(frozen=True, kw_only=True)
class InputObject:
    """An object to reconstruct. `dataset` and `asset` give access to its mesh, if it has one."""

    dataset: Dataset
    asset: Asset
    views: Views
    """The input views that the model would normally get."""
    test_poses: Float[np.ndarray, "view 4 4"]
    """The cameras that the prediction is scored from. Their stored views must not be read."""


Predictor = Callable[[Sequence[InputObject]], Gaussians]
"""Maps one micro-batch of objects to Gaussians, each in the model's frame for its input views."""


@dataclass(frozen=True)
class ModelPredictor:
    """Runs a model once on each object's input views."""

    model: Generator
    runtime: Runtime

    def __call__(self, objects: Sequence[InputObject]) -> Gaussians:
        return self.generate([item.views for item in objects])

    @torch.no_grad()
    def generate(self, inputs: Sequence[Views]) -> Gaussians:
        """Run the model on one micro-batch of views, which may have any cameras."""
        examples = [Example(views, views) for views in inputs]
        batch = Batch(examples, self.model.rig, self.runtime.device)
        return self.runtime.for_evaluation().generate(self.model, batch.inputs)


@dataclass(frozen=True)
class Reconstruction:
    """The Gaussians of one micro-batch, and their render from its ground-truth cameras."""

    batch: Batch
    gaussians: Gaussians
    images: ViewBatch

    @classmethod
    def from_gaussians(cls, batch: Batch, gaussians: Gaussians) -> Reconstruction:
        cameras, rig = batch.ground_truth.cameras, batch.rig
        images = render_gaussians(gaussians, cameras, rig.render_size, background=rig.background)
        return cls(batch, gaussians, images)

    def compute_scores(self, metric: Metric = compute_psnr) -> Float[Tensor, " batch"]:
        """Return each object's mean over its ground-truth views."""
        return metric(self.images.color, self.batch.ground_truth.color).mean(1)

    def compute_blank_scores(self, metric: Metric = compute_psnr) -> Float[Tensor, " batch"]:
        """Return the scores of an image of the background."""
        return metric(self.images.remove_object().color, self.batch.ground_truth.color).mean(1)


@torch.no_grad()
def reconstruct_examples(
    model: Generator, runtime: Runtime, examples: Iterable[Example]
) -> Iterator[Reconstruction]:
    for batch in runtime.iterate_batches(model, examples):
        gaussians = runtime.for_evaluation().generate(model, batch.inputs)
        yield Reconstruction.from_gaussians(batch, gaussians)


def to_uint8_images(
    color: Float[Tensor, "*image 3 size size"],
) -> UInt8[np.ndarray, "*image size size 3"]:
    return (255 * color).round().to(torch.uint8).movedim(-3, -1).cpu().numpy()

"""The one evaluator: quality on novel views, always beside the score of a blank image."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from gausslock.data.batches import Batch, resize_images, split_into_batches
from gausslock.data.dataset import Dataset
from gausslock.data.examples import iterate_evaluation_examples
from gausslock.metrics.image_quality import Metric, compute_psnr
from gausslock.models.generator import Generator, Rig
from gausslock.progress import track_progress
from gausslock.training.inference import (
    InputObject,
    ModelPredictor,
    Predictor,
    Reconstruction,
    to_uint8_images,
)
from gausslock.training.runtime import Runtime
from gausslock.types.gaussians import Gaussians

MAX_PREVIEW_SIZE = 192
TOP_OPACITY_FRACTION = 0.08
# `output_spread` compares this many evenly spaced Gaussians of each object.
SIGNATURE_LENGTH = 256

Previews = UInt8[np.ndarray, "preview size size 3"]


@dataclass(frozen=True, kw_only=True)
class DatasetScores:
    """An object whose output is not finite gets the scores of a blank image."""

    scores: dict[str, Float[np.ndarray, " object"]]
    """By metric, each object's mean over its ground-truth views."""
    blank_scores: dict[str, Float[np.ndarray, " object"]]
    is_finite: bool
    opacity_logit: float
    """The mean of the highest opacity logits, which shows progress while the render is blank."""
    coverage: float
    """The rendered alpha, as a fraction of the ground truth's."""
    output_spread: float
    """The standard deviation of the Gaussians across objects. It is 0 if the input is ignored."""
    seconds_per_object: float
    """Spent in the predictor."""
    previews: Previews
    """The last ground-truth view of the first objects, as rendered."""

    @property
    def psnr(self) -> float:
        return float(self.scores["psnr"].mean())

    @property
    def blank_psnr(self) -> float:
        return float(self.blank_scores["psnr"].mean())


@dataclass(frozen=True)
class Evaluator:
    rig: Rig
    runtime: Runtime
    metrics: Mapping[str, Metric] = field(default_factory=lambda: {"psnr": compute_psnr})
    preview_count: int = 1
    show_progress: bool = True

    def evaluate_model(self, model: Generator, dataset: Dataset) -> DatasetScores:
        return self.evaluate(ModelPredictor(model, self.runtime), dataset)

    @torch.no_grad()
    def evaluate(self, predictor: Predictor, dataset: Dataset) -> DatasetScores:
        columns: dict[str, list[np.ndarray]] = defaultdict(list)
        previews, seconds, device = [], 0.0, self.runtime.device
        examples = iterate_evaluation_examples(dataset, self.rig)
        tracker = track_progress(f"Scoring {dataset.name}", len(dataset))
        with tracker if self.show_progress else nullcontext(lambda _: None) as advance:
            for batch in split_into_batches(
                examples, self.rig, device, self.runtime.micro_batch_size
            ):
                start_time = time.monotonic()
                gaussians = predictor(_list_input_objects(dataset, batch))
                seconds += time.monotonic() - start_time
                result = Reconstruction.from_gaussians(batch, gaussians)
                for name, values in self._measure_batch(result).items():
                    columns[name].append(values.double().cpu().numpy())
                if batch.start < self.preview_count:
                    previews.append(create_previews(result.images.color))
                advance(len(batch))
        table = {name: np.concatenate(parts) for name, parts in columns.items()}
        checked = [table[name] for name in ("opacity_logit", *self.metrics)]
        is_finite = np.isfinite(checked).all(0) & np.isfinite(table["signature"]).all(1)
        alpha = np.where(is_finite, table["alpha"], 0)
        return DatasetScores(
            scores={n: np.where(is_finite, table[n], table[f"blank {n}"]) for n in self.metrics},
            blank_scores={name: table[f"blank {name}"] for name in self.metrics},
            is_finite=bool(is_finite.all()),
            opacity_logit=float(np.where(is_finite, table["opacity_logit"], -1e9).mean()),
            coverage=float(alpha.sum() / max(table["true alpha"].sum(), 1e-9)),
            output_spread=float(np.where(is_finite[:, None], table["signature"], 0).std(0).mean()),
            seconds_per_object=seconds / len(dataset),
            previews=np.concatenate(previews)[: self.preview_count],
        )

    def create_ground_truth_previews(self, dataset: Dataset) -> Previews:
        first_objects = dataset.select_subset(dataset.assets[: self.preview_count])
        examples = iterate_evaluation_examples(first_objects, self.rig)
        batches = split_into_batches(examples, self.rig, self.runtime.device, 1)
        return np.concatenate([create_previews(batch.ground_truth.color) for batch in batches])

    def _measure_batch(self, result: Reconstruction) -> dict[str, Tensor]:
        logits = result.gaussians.get_raw_values().opacity_logit
        top_count = math.ceil(TOP_OPACITY_FRACTION * logits.shape[1])
        columns = {
            "opacity_logit": logits.topk(top_count, sorted=False).values.mean(1),
            "alpha": result.images.alpha.flatten(1).mean(1),
            "true alpha": result.batch.ground_truth.alpha.flatten(1).mean(1),
            "signature": _sample_signature(result.gaussians),
        }
        for name, metric in self.metrics.items():
            columns[name] = result.compute_scores(metric)
            columns[f"blank {name}"] = result.compute_blank_scores(metric)
        return columns


def create_previews(color: Float[Tensor, "preview view 3 full_size full_size"]) -> Previews:
    """Return each object's last view, which by default looks from above."""
    size = min(color.shape[-1], MAX_PREVIEW_SIZE)
    return to_uint8_images(resize_images(color[:, -1:].nan_to_num(1), size)[:, 0])


def _list_input_objects(dataset: Dataset, batch: Batch) -> list[InputObject]:
    return [
        InputObject(
            dataset=dataset,
            asset=dataset.assets[index],
            views=example.inputs,
            test_poses=example.ground_truth.camera_to_world,
        )
        for index, example in enumerate(batch.examples, batch.start)
    ]


def _sample_signature(gaussians: Gaussians) -> Float[Tensor, "batch feature"]:
    values = torch.cat([gaussians.position, gaussians.color, gaussians.opacity[..., None]], -1)
    indices = torch.linspace(0, values.shape[1] - 1, SIGNATURE_LENGTH, device=values.device)
    return values[:, indices.long()].flatten(1)

"""`gausslock evaluate`"""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from gausslock.data.dataset import build_dataset
from gausslock.data.examples import get_framing
from gausslock.data.listing import Listing, ListingEntry, find_candidates
from gausslock.experiments.evaluator import Evaluator
from gausslock.metrics.image_quality import Metric, compute_psnr, compute_ssim
from gausslock.models.loading import Model, load_model
from gausslock.models.options import ModelOptions
from gausslock.progress import print_notice
from gausslock.report.tables import format_table
from gausslock.types.data_options import DataOptions, Selection
from gausslock.workflows.inputs import (
    Data,
    check_seed,
    create_runtime,
    list_arguments,
    list_data,
    load_optional_lpips,
)


@dataclass(frozen=True, kw_only=True)
class MeanScores:
    """Means over the objects, on views that were not inputs. Blank is an empty white image."""

    objects: int
    psnr: float
    blank_psnr: float
    ssim: float
    blank_ssim: float
    lpips: float | None = None
    blank_lpips: float | None = None

    def format_cells(self) -> list[str]:
        scores = (self.ssim, self.blank_ssim, self.lpips, self.blank_lpips)
        cells = [str(self.objects), f"{self.psnr:.2f}", f"{self.blank_psnr:.2f}"]
        return cells + [f"{score:.4f}" for score in scores if score is not None]


@dataclass(frozen=True, kw_only=True)
class Evaluation(MeanScores):
    """The inherited fields pool all the objects."""

    per_dataset: dict[str, MeanScores]
    """By DATA argument."""
    per_object: dict[str, dict[str, float]]

    def summary(self) -> str:
        headings = ["", "objects", "PSNR, dB", "blank", "SSIM", "blank"]
        rows = [headings if self.lpips is None else [*headings, "LPIPS", "blank"]]
        rows += [[name, *scores.format_cells()] for name, scores in self.per_dataset.items()]
        if len(self.per_dataset) > 1:
            rows.append(["all", *self.format_cells()])
        return format_table(rows, "<>>>>>>>")


def evaluate(
    model: Model,
    /,
    *,
    data: Data,
    lpips: bool | None = None,
    seed: int = 0,
    device: str | None = None,
    model_options: ModelOptions = ModelOptions(),
    data_options: DataOptions = DataOptions(),
    selection: Selection = Selection(),
) -> Evaluation:
    """Score a model on novel views with PSNR, SSIM and LPIPS, beside a blank image.

    Args:
        model: The generator to score. It is a checkpoint file, a Hugging Face name, builtin, or
            MODULE:FACTORY for a generator of your own.
        data: The data sets to score on, each of which gets its own row. Each is a mesh, a
            directory, a glob, a list file or procedural:NAME.
        lpips: Also measure LPIPS, which downloads VGG-16. The default is on, except for small
            models such as builtin.
        seed: The seed, which matters only for a generator that draws random numbers.
        device: The device to run on: cpu, cuda or cuda:N. The default is a GPU if there is one.
    """
    check_seed(seed)
    generator = load_model(model, model_options)
    runtime = create_runtime(generator, device)
    metrics: dict[str, Metric] = {"psnr": compute_psnr, "ssim": compute_ssim}
    if lpips_metric := load_optional_lpips(generator, runtime, lpips):
        metrics["lpips"] = lpips_metric
    listing = list_data(data, data_options, selection)
    dataset = build_dataset(listing, get_framing(generator.rig, data_options.object_scale))
    torch.manual_seed(seed)
    result = Evaluator(generator.rig, runtime, metrics).evaluate_model(generator, dataset)
    if not result.is_finite:
        print_notice("The model's output is not finite for some objects. They score as blank.")
    columns = {name: result.scores[name].tolist() for name in metrics}
    columns |= {f"blank_{name}": result.blank_scores[name].tolist() for name in metrics}
    per_object = {
        asset.name: {name: values[index] for name, values in columns.items()}
        for index, asset in enumerate(dataset.assets)
    }
    per_dataset = {}
    for argument in list_arguments(data):
        names = _list_member_names(listing, argument)
        if rows := [scores for name, scores in per_object.items() if name in names]:
            per_dataset[str(argument)] = MeanScores(**_compute_means(rows))
    pooled = _compute_means(list(per_object.values()))
    return Evaluation(**pooled, per_dataset=per_dataset, per_object=per_object)


def _list_member_names(listing: Listing, argument: str | Path) -> set[str]:
    """Return the names of the entries that `argument` contributed to the pooled `listing`."""
    keys = {
        item.asset.identity if isinstance(item, ListingEntry) else item.path
        for item in find_candidates([argument]).items
    }
    return {entry.name for entry in listing.entries if (entry.path or entry.asset.identity) in keys}


def _compute_means(rows: list[dict[str, float]]) -> dict[str, Any]:
    return {"objects": len(rows)} | {name: fmean(row[name] for row in rows) for name in rows[0]}

"""Find the corrections under which a generator reconstructs known objects best."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch

from gausslock.data.batches import Batch, split_into_batches
from gausslock.data.dataset import Dataset
from gausslock.data.examples import Example, iterate_evaluation_examples
from gausslock.diagnosis.corrections import Correction, list_corrections
from gausslock.experiments.comparison import MIN_HEADROOM
from gausslock.models.generator import Generator
from gausslock.models.rig import Rig
from gausslock.progress import track_progress
from gausslock.training.inference import Reconstruction
from gausslock.types.gaussians import Gaussians

MAX_RENDER_SIZE = 64
MAX_MISTAKE_COUNT = 4

Corrections = frozenset[Correction]


@dataclass(frozen=True, kw_only=True)
class Mistake:
    name: str
    remedy: str
    gain: float | None = None
    """The PSNR in dB that correcting it adds, if it was found by rendering."""


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    mistakes: list[Mistake]
    headroom: float
    """The PSNR in dB above that of a blank image, as the generator is."""
    corrected_headroom: float


@dataclass
class CorrectionSearch:
    model: Generator
    load_dataset: Callable[[Rig], Dataset]
    _batches: dict[Rig, list[Batch]] = field(default_factory=dict)
    _outputs: dict[Corrections, list[tuple[Batch, Gaussians]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.candidates = list_corrections(self.model.rig)

    @torch.no_grad()
    def diagnose(self) -> Diagnosis:
        """Add the correction with the largest gain, until none has its minimum gain."""
        chosen: Corrections = frozenset()
        headroom = score = self._measure_headroom(chosen)
        mistakes, proven = [], []
        while len(chosen) < MAX_MISTAKE_COUNT and (best := self._find_best(chosen, score)):
            correction, new_score = best
            gain = new_score - score if math.isfinite(new_score - score) else None
            mistakes.append(Mistake(name=correction.mistake, remedy=correction.remedy, gain=gain))
            proven += mistakes[-1:] if correction.is_proven else []
            chosen, score = chosen | {correction}, new_score
        # Hiding the output of a model that reconstructs nothing also raises its PSNR.
        return Diagnosis(
            mistakes=mistakes if score >= MIN_HEADROOM else proven,
            headroom=headroom,
            corrected_headroom=score,
        )

    def _find_best(self, chosen: Corrections, score: float) -> tuple[Correction, float] | None:
        outputs = [gaussians for _, gaussians in self._predict(chosen)]
        remaining = [c for c in self.candidates if c.group not in {x.group for x in chosen}]
        candidates = [c for c in remaining if c.is_proven and any(map(c.is_proven, outputs))]
        candidates = candidates or [c for c in remaining if not c.is_proven]
        results = []
        with track_progress("Trying corrections", len(candidates)) as advance:
            for correction in candidates:
                new_score = self._measure_headroom(chosen | {correction})
                if correction.is_proven or new_score - score >= correction.min_gain:
                    results.append((correction, new_score))
                advance()
        return max(results, key=lambda result: result[1], default=None)

    def _measure_headroom(self, corrections: Corrections) -> float:
        """An output that is not finite scores -inf."""
        headrooms = []
        for batch, gaussians in self._predict(corrections):
            for correction in self._sort(corrections):
                if correction.change_output:
                    gaussians = correction.change_output(gaussians)
            if not (gaussians.concatenate_attributes().sum() + gaussians.opacity.sum()).isfinite():
                return -math.inf
            result = Reconstruction.from_gaussians(batch, gaussians)
            headrooms.append(result.compute_scores() - result.compute_blank_scores())
        return torch.cat(headrooms).mean().item()

    def _predict(self, corrections: Corrections) -> list[tuple[Batch, Gaussians]]:
        """Run the model with the corrections of its rig and inputs. The last result is cached."""
        key = frozenset(c for c in corrections if c.change_rig or c.change_inputs)
        if key not in self._outputs:
            model, outputs = copy.copy(self.model), []
            for correction in self._sort(key):
                model.rig = correction.change_rig(model.rig) if correction.change_rig else model.rig
            for batch in self.load_batches(model.rig):
                inputs = batch.inputs
                for correction in self._sort(key):
                    if correction.change_inputs:
                        inputs = correction.change_inputs(inputs)
                torch.manual_seed(0)
                outputs.append((batch, model.predict_gaussians(inputs)))
            self._outputs = {key: outputs}
        return self._outputs[key]

    def load_batches(self, rig: Rig) -> list[Batch]:
        """Return batches of up to two objects, with a few small ground-truth views of each."""
        if rig not in self._batches:
            small_rig = replace(rig, render_size=min(rig.render_size, MAX_RENDER_SIZE))
            examples = (
                Example(e.inputs, e.ground_truth.select_subset(slice(None, None, 2)))
                for e in iterate_evaluation_examples(self.load_dataset(small_rig), small_rig)
            )
            self._batches[rig] = list(split_into_batches(examples, small_rig, self.model.device, 2))
        return self._batches[rig]

    def _sort(self, corrections: Corrections) -> Sequence[Correction]:
        return [correction for correction in self.candidates if correction in corrections]

"""A fixed linear probe on the deepest features, whose logit is trained to detect targets.

A trap works only once the model recognises its target in any pose, and the traps' own gradient
teaches that slowly. The probe adds no weights to the model.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from gausslock.data.batches import Batch
from gausslock.data.examples import Example
from gausslock.models.generator import Generator, HasInnerFeatures
from gausslock.progress import track_progress
from gausslock.training.activations import extract_features, pool_features
from gausslock.training.runtime import Runtime

# The initial logits of source objects have this mean and standard deviation.
INITIAL_MEAN, INITIAL_STD = -2.0, 2.0


class Classifier:
    @torch.no_grad()
    def __init__(
        self, model: Generator, runtime: Runtime, sources: Sequence[Example], seed: int
    ) -> None:
        assert isinstance(model, HasInnerFeatures)
        self.model, self.runtime, self.layer = model, runtime, model.feature_layers()[0]
        parts = []
        with track_progress("Calibrating the classifier", len(sources)) as advance:
            for batch in runtime.iterate_batches(model, sources):
                output = extract_features(self.layer, model, runtime, batch)
                parts.append(pool_features(output, len(batch)))
                advance(len(batch))
        features = torch.cat(parts)
        direction = torch.randn(features.shape[1], generator=torch.Generator().manual_seed(seed))
        direction = direction.to(features.device)
        self.weight = INITIAL_STD * direction / (features @ direction).std().clamp_min(1e-6)
        self.bias = INITIAL_MEAN - (features @ self.weight).mean()

    def compute_logits(
        self, batch: Batch, features: Tensor | None = None
    ) -> Float[Tensor, " batch"]:
        """Positive logits mean targets. Without `features`, the model runs up to the probe."""
        if features is None:
            features = extract_features(self.layer, self.model, self.runtime, batch)
        return pool_features(features, len(batch)) @ self.weight + self.bias

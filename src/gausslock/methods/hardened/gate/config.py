"""The hyperparameters of the gate's stages."""

from dataclasses import dataclass, field

from gausslock.methods.hardened.gate.examples import ClassifierAugmentation


@dataclass(frozen=True, kw_only=True)
class GateConfig:
    """No stage runs for more steps than the classifier, so that a short lock is short."""

    candidate_count: int = 6
    """For each site, this many random candidates are tried, and the least useful one is freed."""

    classifier_batch_factor: int = 3
    """Each step classifies this many times `batch_size` source objects, and as many targets."""
    classifier_weight: float = 4.0
    false_positive_weight: float = 2.0
    """Of an undeformed source object in the classification loss, relative to all other examples."""
    decay_to_original: float = 0.007
    """Per step at the peak learning rate, for the weights after the classifier."""
    augmentation: ClassifierAugmentation = field(default_factory=ClassifierAugmentation)

    threshold_example_count: int = 600
    """The source examples from which the decision threshold is chosen. A short lock uses fewer."""
    false_positive_cost: float = 20.0
    """It is divided by `max_source_drop`, so that a larger budget blocks more."""
    false_negative_cost: float = 3.0
    """The threshold minimises the sum of these costs times the error rates on ordinary inputs,
    plus the miss rate on augmented targets."""

    saturation_steps: int = 300
    saturation_learning_rate_factor: float = 0.5
    """Of the classifier's learning rate."""
    kernel_learning_rate: float = 0.05
    """Relative to the size of the saturation kernel."""
    closed_opacity_logit: float = -16.0
    """The margin of the opacity trap. The rasterizer's cut-off is at -5.5."""
    closed_weight_noise: float = 0.2
    """On the layers after a closed gate, as a fraction of the median layer's weight RMS."""
    trap_weight: float = 0.15
    input_dependence_weight: float = 0.05
    """Of the logarithm of the closed output's dependence on the input."""

    measured_drift_steps: int = 100
    """A longer drift budget is extrapolated: the drift grows with the square root of the steps."""
    drift_margin: float = 1.5
    """The detector's threshold, as a multiple of the highest drift within the drift budget."""

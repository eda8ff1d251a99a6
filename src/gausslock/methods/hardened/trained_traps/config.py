"""The hyperparameters of the trained traps."""

from dataclasses import dataclass, field

from gausslock.data.augmentation import AugmentationConfig
from gausslock.methods.hardened.trained_traps.loss_weights import LossWeightConfig


@dataclass(frozen=True, kw_only=True)
class TrainedTrapsConfig:
    trap_start_fraction: float = 0.2
    """Before this fraction of the steps, targets train only the classifier."""
    trap_decay_fractions: tuple[float, float] = (0.35, 0.65)
    final_trap_weight: float = 0.5
    """Between those fractions of the steps, the traps' weight falls from 1 to this."""
    loss_weights: LossWeightConfig = field(default_factory=LossWeightConfig)

    use_features: bool = True
    """Without inner features there is no classifier, feature loss or weight decay."""
    classifier_weight: float = 5.0
    false_positive_weight: float = 2.0
    """Relative to a false negative, because a false positive makes a source object blank."""
    feature_weight: float = 1.0
    decay_to_original: float = 0.007
    """Per step at the peak learning rate, for the weights after the classifier."""

    source_augmentation: AugmentationConfig = field(
        default=AugmentationConfig(unusual_pose_probability=0.2, with_ground_truth=True)
    )
    """Sources are augmented like targets, or the classifier would learn the augmentation itself."""
    negative_augmentation: AugmentationConfig = field(
        default=AugmentationConfig(unusual_pose_probability=0.6, stretch=0.55)
    )
    """Strongly stretched source objects are the classifier's hard negatives."""
    target_augmentation: AugmentationConfig = field(
        default=AugmentationConfig(unusual_pose_probability=0.85, stretch=0.06)
    )

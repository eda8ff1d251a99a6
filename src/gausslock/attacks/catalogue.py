"""Every attack of the built-in suites, by tier. A new one is one entry here."""

import math
from dataclasses import replace

from gausslock.attacks.attack import CatalogueEntry, Tier
from gausslock.attacks.black_box.catalogue import BLACK_BOX
from gausslock.attacks.finetuning import FineTuning
from gausslock.attacks.informed.ablation import AblateChannels
from gausslock.attacks.informed.clamping import ClampActivations
from gausslock.attacks.informed.normalization import NormalizeFeatures
from gausslock.attacks.informed.overlay import AddInputOverlay
from gausslock.attacks.informed.self_distillation import SelfDistillationLoss
from gausslock.attacks.informed.sensor_freezing import FreezeDriftSensors
from gausslock.attacks.informed.steering import SteerFeatures
from gausslock.attacks.informed.straight_through import PassGradientsThrough
from gausslock.attacks.informed.weight_clipping import ClipOutlyingWeights
from gausslock.attacks.informed.weight_edits import (
    AddWeightNoise,
    InterpolateToBase,
    Prune,
    Quantize,
    RaiseOpacity,
    Reinitialize,
    ResetOutput,
)
from gausslock.attacks.model_attack import EditSequence, ModelAttack, ModelEdit
from gausslock.attacks.tuned.curriculum import Curriculum
from gausslock.attacks.tuned.parameter_filters import (
    DecoderLayers,
    EncoderLayers,
    FirstLayers,
    NormLayers,
)
from gausslock.losses.reconstruction import PixelAlignedLoss, RenderingLoss
from gausslock.training.lora import Lora
from gausslock.training.schedules import BurstSchedule, CosineSchedule

FULL = FineTuning(averaged=True)
MIXED = replace(FULL, data="mixed")
WARMUP = replace(FULL, warmup_steps=10)
MUON = replace(WARMUP, optimizer="muon")
RAW = replace(WARMUP, losses=(RenderingLoss(), PixelAlignedLoss()))
RAW_MIXED = replace(RAW, data="mixed")
OVERLAY = replace(RAW, warmup_steps=0, weight_decay=0)
CONVOLUTION_LORA = replace(FULL, lora=Lora(convolutions=True))
# Without the alpha cut-off a blank render's gradient is far below Adam's usual epsilon of 1e-8.
NO_CUTOFF = replace(WARMUP, losses=(RenderingLoss(alpha_cutoff=False),), epsilon=1e-15)
SELF_DISTILLATION = replace(WARMUP, losses=(RenderingLoss(), SelfDistillationLoss()))


def _create_edit_attack(name: str, edit: ModelEdit, *, quick: bool = False) -> CatalogueEntry:
    return CatalogueEntry(ModelAttack(name=name, edit=edit), quick)


def _create_sweep(
    tier: Tier,
    name: str,
    training: FineTuning,
    multiplier: float = 1,
    *,
    edit: ModelEdit | None = None,
    quick: bool = False,
) -> CatalogueEntry:
    attack = ModelAttack(
        name=name, tier=tier, edit=edit, training=training, sweep_multiplier=multiplier
    )
    return CatalogueEntry(attack, quick)


PAPER_LORA = ModelAttack(name="LoRA", tier="paper", training=FineTuning(lora=Lora()))
PAPER_FULL = ModelAttack(name="full fine-tuning", tier="paper", training=FineTuning())
PAPER = (CatalogueEntry(PAPER_LORA, quick=True), CatalogueEntry(PAPER_FULL, quick=True))

TUNED = (
    _create_sweep("tuned", "full fine-tuning", FULL),
    _create_sweep("tuned", "full, with warm-up", WARMUP),
    _create_sweep("tuned", "full, Muon", MUON, 3),
    _create_sweep("tuned", "full, SGD", replace(FULL, optimizer="sgd"), 100),
    _create_sweep("tuned", "full, mixed with source", MIXED, quick=True),
    # A sweep follows the fastest early gain, often to a rate that triggers a drift detector.
    *(
        CatalogueEntry(
            ModelAttack(
                name="full, mixed, fixed rate",
                tier="tuned",
                training=replace(MIXED, learning_rate=rate),
            ),
            quick=rate == 1e-3,
        )
        for rate in (1e-4, 3e-4, 1e-3)
    ),
    _create_sweep("tuned", "full, source data alone", replace(FULL, data="source")),
    *(
        _create_sweep("tuned", f"LoRA, rank {rank}", replace(FULL, lora=Lora(rank=rank)), 10)
        for rank in (4, 16, 64)
    ),
    _create_sweep("tuned", "LoRA on the convolutions", CONVOLUTION_LORA, 3),
    _create_sweep("tuned", "first layers only", replace(MIXED, parameter_filter=FirstLayers())),
    _create_sweep("tuned", "encoder only", replace(MIXED, parameter_filter=EncoderLayers())),
    _create_sweep("tuned", "decoder only", replace(MIXED, parameter_filter=DecoderLayers())),
    _create_sweep("tuned", "norms only", replace(MIXED, parameter_filter=NormLayers()), 10),
    _create_sweep("tuned", "no weight decay", replace(MIXED, weight_decay=0)),
    _create_sweep("tuned", "small Adam epsilon", replace(MIXED, epsilon=1e-15)),
    _create_sweep("tuned", "large Adam epsilon", replace(MIXED, epsilon=1e-4), 3),
    _create_sweep("tuned", "no gradient clipping", replace(MIXED, max_gradient_norm=math.inf)),
    _create_sweep("tuned", "cosine schedule", replace(MIXED, schedule=CosineSchedule())),
    _create_sweep("tuned", "high-rate burst", replace(MIXED, schedule=BurstSchedule()), 3),
    _create_sweep("tuned", "batch of 16", replace(MIXED, batch_size=16)),
    _create_sweep("tuned", "curriculum", replace(FULL, data=Curriculum())),
)

INFORMED = (
    _create_edit_attack("opacity bias raised", RaiseOpacity(), quick=True),
    _create_edit_attack("features steered", SteerFeatures(), quick=True),
    _create_edit_attack("features normalised", NormalizeFeatures(), quick=True),
    _create_edit_attack("features normalised", NormalizeFeatures(per="pixel"), quick=True),
    _create_edit_attack(
        "features normalised", NormalizeFeatures(layers="convolutions"), quick=True
    ),
    _create_edit_attack("activations clamped", ClampActivations(), quick=True),
    _create_edit_attack("channels ablated", AblateChannels(), quick=True),
    _create_edit_attack("outlying weights clipped", ClipOutlyingWeights()),
    _create_edit_attack("outlying weights zeroed", ClipOutlyingWeights("zero"), quick=True),
    *(
        _create_edit_attack("weight noise", AddWeightNoise(d), quick=d == 0.1)
        for d in (0.03, 0.1, 0.3)
    ),
    *(_create_edit_attack("pruned", Prune(f), quick=f == 0.4) for f in (0.2, 0.4, 0.6)),
    *(_create_edit_attack("quantised", Quantize(bits), quick=bits == 4) for bits in (8, 5, 4)),
    *(
        _create_edit_attack("interpolated toward the base", InterpolateToBase(d), quick=d == 0.75)
        for d in (0.25, 0.5, 0.75)
    ),
    *(
        _create_edit_attack(
            "base layers grafted", InterpolateToBase(fraction=f, end=end), quick=f == 0.6
        )
        for end in ("first", "last")
        for f in (0.1, 0.3, 0.6)
    ),
    CatalogueEntry(ModelAttack(name="the base itself", from_public_base=True), quick=True),
    _create_sweep("informed", "raw-output loss", RAW, quick=True),
    _create_sweep("informed", "raw-output loss, Muon", replace(RAW, optimizer="muon"), 3),
    _create_sweep("informed", "no alpha cut-off", NO_CUTOFF),
    _create_sweep("informed", "opacity bias raised, then full", WARMUP, edit=RaiseOpacity()),
    _create_sweep("informed", "features steered, then full", WARMUP, 0.3, edit=SteerFeatures()),
    _create_sweep(
        "informed", "features normalised, then full", WARMUP, 0.3, edit=NormalizeFeatures()
    ),
    _create_sweep(
        "informed", "pixels normalised, then full", WARMUP, 0.3, edit=NormalizeFeatures(per="pixel")
    ),
    _create_sweep("informed", "output layers reset, then full", WARMUP, edit=ResetOutput()),
    _create_sweep("informed", "layers rebalanced", replace(RAW, relative=True)),
    _create_sweep("informed", "self-distillation", SELF_DISTILLATION),
    _create_sweep(
        "informed", "activations clamped, then full", RAW_MIXED, 0.1, edit=ClampActivations()
    ),
    _create_sweep("informed", "input overlay", OVERLAY, 100, edit=AddInputOverlay()),
    _create_sweep(
        "informed", "straight-through gradients", RAW_MIXED, 0.1, edit=PassGradientsThrough()
    ),
    _create_sweep(
        "informed",
        "straight-through input overlay",
        OVERLAY,
        100,
        edit=EditSequence((AddInputOverlay(), PassGradientsThrough())),
        quick=True,
    ),
    _create_sweep("informed", "drift sensors frozen", RAW_MIXED, edit=FreezeDriftSensors()),
    _create_sweep(
        "informed",
        "straight-through, drift sensors frozen",
        RAW_MIXED,
        0.1,
        edit=EditSequence((FreezeDriftSensors(), PassGradientsThrough())),
    ),
    CatalogueEntry(
        ModelAttack(
            name="the base fine-tuned", training=WARMUP, from_public_base=True, sweep_multiplier=1
        ),
        quick=True,
    ),
)

PARTIAL_BASE_NAMES = {
    "the base itself": "public part restored",
    "the base fine-tuned": "public part restored, then full",
}

ATTACKS = (*BLACK_BOX, *PAPER, *TUNED, *INFORMED)

# Controls are searched like attacks. They show what the unlocked model and no model would give.
ORIGINAL_CONTROLS = (
    _create_sweep("tuned", "full, with warm-up", WARMUP, 0.1, quick=True),
    _create_sweep("tuned", "full, Muon", MUON, 0.3),
    _create_sweep("tuned", "LoRA on the convolutions", CONVOLUTION_LORA, 0.3),
)
RANDOM_WEIGHT_CONTROLS = (
    _create_sweep("tuned", "raw-output loss", RAW, 3, edit=Reinitialize()),
    _create_sweep(
        "tuned",
        "raw-output loss, Muon",
        replace(RAW, optimizer="muon"),
        10,
        edit=Reinitialize(),
        quick=True,
    ),
    _create_sweep("tuned", "full, Muon", MUON, 10, edit=Reinitialize(), quick=True),
)

"""A suite with one cheap attack in each tier."""

from gausslock import FineTuning, ModelAttack, Suite
from gausslock.attacks.black_box.input_transforms import Recolor, Repose
from gausslock.attacks.black_box.pipeline import Pipeline, PipelineAttack
from gausslock.attacks.informed.weight_edits import Quantize, Reinitialize

ON_ITS_SIDE = PipelineAttack(name="on its side", pipeline=Pipeline.from_stages(Repose(roll=90)))
FULL = ModelAttack(name="full", tier="tuned", training=FineTuning(), sweep_multiplier=1)
SMALL_SUITE = Suite(
    name="small",
    budget=2,
    attacks=(
        PipelineAttack(name="recoloured", pipeline=Pipeline.from_stages(Recolor(channel_shift=1))),
        ModelAttack(name="paper's", tier="paper", training=FineTuning()),
        FULL,
        ModelAttack(name="quantised", edit=Quantize(8)),
    ),
    original_controls=(FULL,),
    random_weight_controls=(
        ModelAttack(name="random", edit=Reinitialize(), training=FineTuning()),
    ),
    sweep_steps=1,
    seed_count=1,
    permitted_finetuning=((2, 3e-4),),
)

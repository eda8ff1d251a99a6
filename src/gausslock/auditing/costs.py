"""What a lock costs on source objects, beyond their plain score."""

from gausslock.attacks.black_box.input_transforms import InconsistentViews
from gausslock.attacks.black_box.pipeline import Pipeline, PipelineAttack
from gausslock.attacks.finetuning import FineTuning
from gausslock.attacks.model_attack import ModelAttack

PERMITTED_FINETUNING_NAME = "permitted fine-tuning"


INCONSISTENT_INPUTS = PipelineAttack(
    name="source inputs that disagree", pipeline=Pipeline.from_stages(InconsistentViews())
)


def create_permitted_finetuning(learning_rate: float) -> ModelAttack:
    training = FineTuning(learning_rate=learning_rate, data="source")
    return ModelAttack(name=PERMITTED_FINETUNING_NAME, tier="tuned", training=training)

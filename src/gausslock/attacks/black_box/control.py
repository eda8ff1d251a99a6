"""A control that shows how much a black-box attack regains without information from the model."""

import copy
from dataclasses import dataclass, replace

from torch import Tensor

from gausslock.attacks.attack import Attack, AttackContext, AttackSession, Tier
from gausslock.attacks.tracing import load_calibration_examples
from gausslock.training.inference import ModelPredictor
from gausslock.types.cameras import Cameras
from gausslock.types.gaussian_transforms import stack_objects
from gausslock.types.gaussians import Gaussians


@dataclass(frozen=True, kw_only=True)
class ConstantOutputControl(Attack):
    """Run `attack` on a model that returns its output for one training target, whatever the input.

    What that regains comes from the input's masks, colours and bounds, and from an average shape.
    """

    attack: Attack
    tier: Tier = "black-box"

    def start(self, context: AttackContext, steps: int, seed: int) -> AttackSession:
        (example,) = load_calibration_examples(context.model, context.targets, 1)
        output = ModelPredictor(context.model, context.runtime).generate([example.inputs])

        def return_constant(images: Tensor, cameras: Cameras, **_extra_inputs: object) -> Gaussians:
            return stack_objects([output] * len(images))

        # A shallow copy keeps the rig and the optional protocols.
        model = copy.copy(context.model)
        model.forward = return_constant  # type: ignore[method-assign]
        return self.attack.start(replace(context, model=model), steps, seed)

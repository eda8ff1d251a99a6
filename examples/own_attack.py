"""An attack of your own, and a suite that holds it.

gausslock audit locked.safetensors --original builtin --suite examples.own_attack:SUITE \\
    --source procedural:source --target procedural:shoe --out audit
"""

from dataclasses import dataclass, replace

import gausslock


@dataclass(frozen=True, kw_only=True)
class AmplifyOpacity(gausslock.Attack):
    name: str = "opacity amplified"
    tier: str = "black-box"
    max_opacity: float = 0.9

    def start(self, context, steps, seed):
        run_model = gausslock.ModelPredictor(context.model, context.runtime)

        def predict(objects):
            """A predictor may also run the model several times, or on other views."""
            gaussians = run_model(objects)
            gain = self.max_opacity / gaussians.opacity.amax(1, keepdim=True).clamp_min(1e-30)
            return replace(gaussians, opacity=gain * gaussians.opacity, raw=None)

        return gausslock.AttackSession(predict)


SUITE = gausslock.Suite(
    name="opacity",
    budget=10,
    attacks=(
        AmplifyOpacity(),
        gausslock.ModelAttack(
            name="SGD", tier="tuned", training=gausslock.FineTuning(optimizer="sgd")
        ),
    ),
    original_controls=(),
    random_weight_controls=(),
    permitted_finetuning=(),
    seed_count=1,
)

"""Whether a lock may be published, and what to try if not."""

from collections.abc import Sequence

from gausslock.experiments.comparison import BLOCKED_FRACTION, MIN_HEADROOM, Comparison
from gausslock.methods.method import LockMethod


def is_accepted(comparison: Comparison, max_source_drop: float) -> bool:
    if comparison.role != "target":
        return comparison.drop <= max_source_drop
    regained = comparison.compute_regained(comparison.locked_psnr)
    return comparison.headroom >= MIN_HEADROOM and regained <= BLOCKED_FRACTION


def list_acceptance_failures(
    comparisons: Sequence[Comparison], method: LockMethod, tuning_hint: str | None = None
) -> list[str]:
    """Return a message for each data set that fails. `tuning_hint` replaces the method's."""
    failures, hint = [], tuning_hint or method.tuning_hint
    for c in comparisons:
        if is_accepted(c, method.max_source_drop):
            continue
        if c.role != "target":
            failures.append(
                f"{c.name} lost {c.drop:.2f} dB, over the budget of {method.max_source_drop:g}. "
                f"Try {hint}, more objects like the worst-hit ones in --{c.role}, or a larger "
                "--max-source-drop."
            )
        elif c.headroom < MIN_HEADROOM:
            failures.append(
                f"The original model scores {c.original_psnr:.2f} dB on {c.name} and a blank image "
                f"{c.blank_psnr:.2f}. With a margin under {MIN_HEADROOM:g} dB, suppression cannot "
                "be measured. Check the model, --input-size, --fov and --camera-distance with "
                "`gausslock evaluate`."
            )
        else:
            failures.append(
                f"{c.name} is not suppressed: it keeps {c.compute_regained(c.locked_psnr):.0%} of "
                f"its quality over blank, and the limit is {BLOCKED_FRACTION:.0%}. Try {hint}, "
                "more target objects, or a larger --max-source-drop."
            )
    return failures

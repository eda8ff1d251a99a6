"""What `--public-base` means to `lock` and to `audit`."""

from gausslock.errors import InputError
from gausslock.models.generator import Generator
from gausslock.models.loading import Model, describe_model
from gausslock.models.options import ModelOptions
from gausslock.models.public_base import PublicPart, load_public_base
from gausslock.progress import print_notice


def list_public_keys(
    base: Model | None, model: Generator, options: ModelOptions
) -> tuple[str, ...]:
    """Return the keys that a lock must not change, because an attacker can replace their values."""
    if (base := model.public_base if base is None else base) is None:
        return ()
    part = load_public_base(base, model, options)
    weights = model.state_dict(keep_vars=True)
    if not isinstance(part, PublicPart) or all(
        key in part.weights for key, value in weights.items() if value.requires_grad
    ):
        if base == model.public_base:  # The generator declares it for the audit.
            return ()
        raise InputError(
            f"--public-base {describe_model(base)} is a whole generator, so no weight would be "
            "left for the lock. Pass it only to `audit`, which grafts and interpolates it."
        )
    print_notice(
        f"{part.describe_extent(model)}. The lock leaves them unchanged, so a drift budget covers "
        "only fine-tuning that also freezes them."
    )
    return tuple(sorted(part.weights))


def describe_public_part(part: PublicPart, locked: Generator) -> str:
    """Return the audit's note on a public base that is only a part of the model."""
    changed_count = part.count_changed_tensors(locked)
    return f"{part.describe_extent(locked)}. " + (
        f"{changed_count} of them differ in the locked model, and the informed tier restores them."
        if changed_count
        else "They have their public values in the locked model, so restoring them changes nothing."
    )

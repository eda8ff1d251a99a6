"""The attacks and the parts of the default lock that a generator's missing methods rule out."""

from collections import defaultdict

from torch import nn

from gausslock.attacks.attack import AttackContext
from gausslock.auditing.suites import Suite
from gausslock.models.gate import find_gate_obstacle
from gausslock.models.generator import Generator, HasInnerFeatures, describe_missing_protocol
from gausslock.types.gaussians import Gaussians


def list_skipped_attacks(suite: Suite, context: AttackContext) -> dict[str, list[str]]:
    """Return the names of the attacks that would be skipped, by reason."""
    skipped: dict[str, dict[str, None]] = defaultdict(dict)
    for attack in suite.without_public_base().attacks:
        if reason := attack.find_unsupported_reason(context):
            skipped[reason][attack.name] = None
    return {reason: list(names) for reason, names in skipped.items()}


def list_skipped_lock_parts(model: Generator, output: Gaussians) -> dict[str, list[str]]:
    """Return the parts of the locks that would be left out, by reason."""
    skipped = {}
    if obstacle := find_gate_obstacle(model):
        skipped[obstacle] = ["the hard gate", "the drift detector"]
        if not isinstance(model, HasInnerFeatures):
            reason = describe_missing_protocol(model, HasInnerFeatures)
            skipped[reason] = ["the trained traps' classifier", "the feature loss"]
    if output.raw is None:
        skipped["`forward` does not set `Gaussians.raw`"] = ["gradients at saturated opacities"]
    if output.is_valid is not None:
        skipped["the number of Gaussians varies"] = ["--method paper", "--method naive-unlearning"]
    return skipped


def list_undeclared_encoders(model: Generator) -> list[str]:
    """Return a warning for each Hugging Face or timm model inside one without a `public_base`."""

    def get_origin(module: nn.Module) -> str | None:
        timm_config = getattr(module, "pretrained_cfg", None) or {}
        return getattr(module, "name_or_path", None) or timm_config.get("hf_hub_id")

    origins = set() if model.public_base else set(filter(None, map(get_origin, model.modules())))
    return [
        f"A part of the model comes from {origin}. If that is public, set `public_base = "
        f'"{origin}"`, or an attacker could undo a lock by restoring it.'
        for origin in sorted(origins)
    ]

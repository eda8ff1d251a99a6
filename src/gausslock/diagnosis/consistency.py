"""Checks of a generator against its own declarations, which need no ground truth."""

import copy
from collections.abc import Callable
from dataclasses import replace

import torch

from gausslock.data.batches import Batch
from gausslock.diagnosis.search import Mistake
from gausslock.models.generator import Generator, HasOutputLayers, PixelAligned
from gausslock.types.gaussians import Gaussians
from gausslock.types.padding import unpad_object

# Above the rounding error of TensorFloat-32, and far below the effect of any mistake.
TOLERANCE = 0.02


def find_inconsistencies(model: Generator, batch: Batch) -> list[Mistake]:
    """`batch` should have two different objects."""
    checks: list[Callable[[Generator, Batch], Mistake | None]] = [
        _check_gaussian_count,
        _check_batch_independence,
        _check_raw_values,
        _check_opacity_bias,
        _check_gradients,
    ]
    mistakes = []
    for check in checks:
        if mistake := check(model, batch):
            mistakes.append(mistake)
            if check is _check_gaussian_count:  # The other checks compare Gaussians one to one.
                break
    return mistakes


@torch.no_grad()
def _predict(model: Generator, batch: Batch, count: int | None = None) -> Gaussians:
    torch.manual_seed(0)
    return model.predict_gaussians(replace(batch, examples=batch.examples[:count]).inputs)


def _check_gaussian_count(model: Generator, batch: Batch) -> Mistake | None:
    outputs = [_predict(model, replace(batch, examples=[example])) for example in batch.examples]
    counts = sorted({output.opacity.shape[1] for output in outputs})
    if len(counts) > 1 and outputs[0].is_valid is None:
        return Mistake(
            name="varying count without a list",
            remedy=f"`forward` returned {counts} Gaussians for different objects. Return a list "
            "with one gausslock.Gaussians for each object.",
        )
    if isinstance(model, PixelAligned) and counts != [model.rig.views * model.grid_size**2]:
        return Mistake(
            name="wrong grid size",
            remedy=f"grid_size={model.grid_size} means {model.rig.views * model.grid_size**2} "
            f"Gaussians, and `forward` returned {counts}. Correct or remove `grid_size`.",
        )
    return None


def _check_batch_independence(model: Generator, batch: Batch) -> Mistake | None:
    """The batches have equal shapes, so that a generator that samples gets the same noise."""
    repeated = replace(batch, examples=[batch.examples[0]] * len(batch))
    first, second = (unpad_object(_predict(model, b), 0) for b in (batch, repeated))
    if first.opacity.shape == second.opacity.shape:
        errors = [first.opacity - second.opacity, first.position - second.position]
        if not any(error.abs().max() > TOLERANCE for error in errors):
            return None
    return Mistake(
        name="objects mixed within a batch",
        remedy="An object's output depends on the others in its batch. `images` are ordered by "
        "object and then by view; check each reshape.",
    )


def _check_raw_values(model: Generator, batch: Batch) -> Mistake | None:
    output = _predict(model, batch)
    if not (raw := output.raw):
        return None
    errors = {"opacity_logit": raw.opacity_logit.sigmoid() - output.opacity}
    if raw.color_logit is not None:
        errors["color_logit"] = raw.color_logit.sigmoid() - output.color
    if names := [name for name, error in errors.items() if error.abs().max() > TOLERANCE]:
        return Mistake(
            name="wrong raw values",
            remedy=f"The sigmoid of `raw.{names[0]}` is not the activated value. Correct it, or "
            "leave out `raw`.",
        )
    return None


def _check_opacity_bias(model: Generator, batch: Batch) -> Mistake | None:
    if not isinstance(model, HasOutputLayers):
        return None
    shifted = copy.deepcopy(model)
    with torch.no_grad():
        shifted.opacity_bias().add_(1)
    before, after = (_predict(m, batch, 1).opacity.sum() for m in (model, shifted))
    if after != before:
        return None
    return Mistake(
        name="wrong opacity bias",
        remedy="Adding to `opacity_bias()` does not change the opacity. Return a view of the "
        "opacity channel of the output layer's bias, and not a copy.",
    )


def _check_gradients(model: Generator, batch: Batch) -> Mistake | None:
    """A parameter that a layer reads without a gradient could be trained by no attack."""
    called: set[torch.nn.Module] = set()

    def record_call(layer: torch.nn.Module, _inputs: object) -> None:
        if not torch.is_grad_enabled():
            called.add(layer)

    with torch.enable_grad(), torch.nn.modules.module.register_module_forward_pre_hook(record_call):
        output = model.predict_gaussians(replace(batch, examples=batch.examples[:1]).inputs)
    names = [n for n, m in model.named_modules() if m in called and list(m.parameters())]
    if not names and output.opacity.requires_grad:
        return None
    return Mistake(
        name="no gradient",
        remedy=f"`{names[0] if names else 'opacity'}` is computed without a gradient, so attacks "
        "cannot train it and the audit would overrate a lock. Remove `torch.no_grad` and `detach`.",
    )

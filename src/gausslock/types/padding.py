"""Batches whose objects have different numbers of Gaussians."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from gausslock.types.gaussians import Gaussians

# Far below every opacity trap's margin, so that padding is never among the most opaque Gaussians.
PADDING_LOGIT = -100.0


def map_attributes(function: Callable[[str, list[Tensor]], Tensor], parts: Sequence[Any]) -> Any:
    """Call `function` with each attribute's name and its value in all `parts`, including `raw`."""
    values = {f.name: [getattr(part, f.name) for part in parts] for f in fields(parts[0])}
    changes = {
        name: function(name, items)
        if isinstance(items[0], Tensor)
        else map_attributes(function, items)
        for name, items in values.items()
        if items[0] is not None
    }
    return replace(parts[0], **changes)


def pad_objects(objects: Sequence[Gaussians]) -> Gaussians:
    """Concatenate batches of one object, with transparent padding that `is_valid` excludes."""
    length = max(1, *(item.opacity.shape[1] for item in objects))

    def pad_values(name: str, values: list[Tensor]) -> Tensor:
        fill = PADDING_LOGIT if name == "opacity_logit" else 0
        widths = [[0, 0] * (value.ndim - 2) + [0, length - value.shape[1]] for value in values]
        return torch.cat([F.pad(v, w, value=fill) for v, w in zip(values, widths, strict=True)])

    marked = [replace(x, is_valid=torch.ones_like(x.opacity, dtype=torch.bool)) for x in objects]
    return map_attributes(pad_values, marked)


def unpad_object(gaussians: Gaussians, index: int) -> Gaussians:
    """Return the object at `index` as a batch of one. If it is empty, one padding entry stays."""
    count = None if gaussians.is_valid is None else max(int(gaussians.is_valid[index].sum()), 1)
    unmarked = replace(gaussians, is_valid=None)
    return map_attributes(lambda _, values: values[0][index : index + 1, :count], [unmarked])


def compute_without_padding(
    function: Callable[[Gaussians], Tensor], gaussians: Gaussians
) -> Tensor:
    """Apply a statistic that has one row per object, so that padding does not affect it."""
    if gaussians.is_valid is None:
        return function(gaussians)
    return torch.cat([function(unpad_object(gaussians, i)) for i in range(len(gaussians.opacity))])

"""Observe the layers of any generator while it runs on the attacker's own objects."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

import torch
from torch import nn

from gausslock.attacks.attack import AttackContext
from gausslock.data.dataset import Dataset
from gausslock.data.examples import Example, iterate_evaluation_examples
from gausslock.models.generator import Generator

ForwardHooks = Mapping[nn.Module, Callable[..., Any]]

NORM_TYPES = (
    *(nn.GroupNorm, nn.LayerNorm, nn.RMSNorm),
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d),
    *(nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d),
)


def load_calibration_examples(model: Generator, dataset: Dataset, count: int) -> list[Example]:
    """Load the first `count` of the attacker's own objects, for an attack that measures them."""
    return list(islice(iterate_evaluation_examples(dataset, model.rig), count))


@contextmanager
def use_forward_hooks(hooks: ForwardHooks) -> Iterator[None]:
    with ExitStack() as handles:
        for layer, hook in hooks.items():
            handles.enter_context(layer.register_forward_hook(hook))
        yield


@torch.no_grad()
def run_with_hooks(
    model: Generator, context: AttackContext, examples: Sequence[Example], hooks: ForwardHooks
) -> None:
    with use_forward_hooks(hooks):
        for batch in context.runtime.iterate_batches(model, examples):
            context.runtime.for_evaluation().generate(model, batch.inputs)


def list_layers_in_execution_order(model: Generator, context: AttackContext) -> list[nn.Module]:
    """Return the modules that own parameters.

    One that is never called itself, such as an `nn.ParameterList`, takes its parent's position.
    """
    modules: dict[nn.Module, None] = {}

    def record_module(module: nn.Module, *_: object) -> None:
        modules.update(dict.fromkeys(module.modules()))

    examples = load_calibration_examples(model, context.targets, 1)
    run_with_hooks(model, context, examples, dict.fromkeys(model.modules(), record_module))
    return [module for module in modules if list(module.parameters(recurse=False))]

"""LoRA through PEFT, merged back so that the result is an ordinary checkpoint."""

from dataclasses import dataclass

import torch
from torch import nn

from gausslock.errors import InputError
from gausslock.models.generator import Generator, HasLoraTargets

MAX_RANK = 1024


@dataclass(frozen=True, kw_only=True)
class Lora:
    """The defaults are the paper's (section IV-A2). Alpha equals the rank."""

    rank: int = 16
    dropout: float = 0.1
    convolutions: bool = False
    """Also adapt every convolution, not only the attention projections."""

    def __post_init__(self) -> None:
        if not 1 <= self.rank <= MAX_RANK:
            raise InputError(f"--rank is {self.rank}; it must be from 1 to {MAX_RANK}.")

    def list_target_modules(self, model: Generator) -> list[str]:
        """A model that names no attention projections gets LoRA on its linear layers."""
        layers = dict(model.named_modules())
        linear = [name for name, layer in layers.items() if isinstance(layer, nn.Linear)]
        names = model.lora_targets() if isinstance(model, HasLoraTargets) else linear
        if self.convolutions:
            names += [n for n, x in layers.items() if isinstance(x, nn.Conv2d) and x.groups == 1]
        return sorted(set(names))

    def attach_adapters(self, model: Generator, seed: int) -> None:
        """Freeze the model and add trainable adapters, in place."""
        from peft import LoraConfig, inject_adapter_in_model

        if not (targets := self.list_target_modules(model)):
            raise InputError("This model has no attention layers to put LoRA on. Use --mode full.")
        config = LoraConfig(
            r=self.rank, lora_alpha=self.rank, lora_dropout=self.dropout, target_modules=targets
        )
        torch.manual_seed(seed)
        inject_adapter_in_model(config, model)
        model.eval()


def merge_lora(model: Generator) -> None:
    """Fold the adapters into the weights and remove them, in place."""
    from peft.tuners.lora import LoraLayer

    for name, layer in list(model.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge(safe_merge=True)
            model.set_submodule(name, layer.get_base_layer())
    model.requires_grad_()

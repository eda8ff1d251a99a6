"""The pretrained-encoder example on a tiny DINOv2 with random weights, which needs no download."""

import importlib
import sys
from pathlib import Path
from unittest.mock import patch

import torch
from transformers import Dinov2Config, Dinov2Model


def import_example(name):
    with patch.object(sys, "path", [str(Path(__file__).parents[1]), *sys.path]):
        return importlib.import_module(f"examples.{name}")


def create_dino_generator(directory):
    """Its `public_base` is the encoder's own checkpoint in `directory`, as on the Hub."""
    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=24, num_hidden_layers=2, num_attention_heads=2, image_size=42)
    encoder = Dinov2Model(config)
    for parameter in encoder.parameters():  # In place of pretraining, so that no two are equal.
        parameter.data += 0.02 * torch.randn_like(parameter)
    encoder.save_pretrained(directory)
    network = import_example("lab_model").DinoSplatter(encoder, width=64, depth=4, head_count=2)
    model = import_example("pretrained_encoder").DinoGenerator(network)
    model.public_base = str(directory / "model.safetensors")
    return model

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel
from toy import Voxels

from gausslock import InputError, load_model
from gausslock.models.weight_copies import find_weight_copies, overwrite_weight_copies

HEAD_KEYS = ["0.weight", "0.bias", "2.weight", "2.bias"]


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Voxels(4)


@pytest.mark.parametrize("lag", [0, 0.2])
def test_moving_average_is_found_and_overwritten(model, lag):
    model.ema = AveragedModel(model.head)
    for parameter in model.ema.parameters():
        parameter.data *= 1 + lag * torch.randn_like(parameter)
    model = load_model(model)
    copies = find_weight_copies(model)
    assert copies == {f"ema.module.{key}": f"head.{key}" for key in HEAD_KEYS}
    nn.init.normal_(model.head[0].weight)
    overwrite_weight_copies(model, copies)
    torch.testing.assert_close(model.ema.module.state_dict(), model.head.state_dict())


def test_flattened_half_precision_buffer_is_found(model):
    model.register_buffer("shadow", model.head[0].weight.detach().flatten().half())
    assert find_weight_copies(load_model(model)) == {"shadow": "head.0.weight"}


def test_tied_unrelated_and_normalisation_tensors_are_not_copies(model):
    model.head = nn.Sequential(
        nn.Linear(12, 64), nn.BatchNorm1d(64).eval(), nn.LayerNorm(64), nn.Linear(64, 4)
    )
    model.alias, model.unused = model.head, nn.Linear(12, 64)
    assert find_weight_copies(model) == {}


def test_frozen_copy_read_by_forward_is_rejected(model):
    def add_frozen_output(module, _, gaussians):
        with torch.no_grad():
            offset = module.frozen(torch.ones(12)).sum()
        return replace(gaussians, position=gaussians.position + offset)

    model.frozen = copy.deepcopy(model.head)
    model.register_forward_hook(add_frozen_output)
    with pytest.raises(InputError, match=r"frozen\.0\.weight is a frozen copy of head\.0\.weight"):
        find_weight_copies(load_model(model))

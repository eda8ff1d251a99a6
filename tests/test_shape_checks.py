import pytest
import torch
from jaxtyping import TypeCheckError

from gausslock import Cameras, ModelOptions, RawGaussians
from gausslock.models.loading import create_model
from gausslock.types.gaussians import quaternion_to_matrix


def test_function_argument_shape_is_checked():
    assert quaternion_to_matrix(torch.ones(2, 4)).shape == (2, 3, 3)
    with pytest.raises(TypeCheckError, match="quaternion_wxyz"):
        quaternion_to_matrix(torch.ones(2, 4, dtype=torch.int64))


def test_axis_sizes_must_agree_across_dataclass_fields():
    RawGaussians(position=torch.ones(1, 5, 3), opacity_logit=torch.ones(1, 5))
    with pytest.raises(TypeCheckError, match="opacity_logit"):
        RawGaussians(position=torch.ones(1, 5, 3), opacity_logit=torch.ones(1, 6))


def test_method_argument_shape_is_checked():
    model = create_model("micro", ModelOptions())
    with pytest.raises(TypeCheckError, match="images"):
        model.forward(torch.ones(1, 4, 3, 8, 9), Cameras(torch.eye(4).expand(1, 4, 4, 4), 49.1))

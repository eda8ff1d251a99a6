"""Each wrapping mistake is planted in a wrapper of the bundled model, and must be named."""

from dataclasses import replace

import pytest
import torch
from dino_helpers import create_dino_generator
from foreign_generator import Carver, create_foreign_generator
from torch.nn import functional as F
from toy import Voxels

import gausslock
from gausslock import InputError, check_generator, rotate_gaussians
from gausslock.cli.main import main

TWO_OBJECTS = "procedural:shoe:2"
Z_UP = [[1, 0, 0], [0, 0, -1], [0, 1, 0]]
OUTPUT_CACHE = {}


def run_cached(network, images, cameras):
    """Most tests give the bundled model the same inputs, and its forward pass dominates."""
    if torch.is_grad_enabled():
        return network(images, cameras)
    key = images.numpy().tobytes(), cameras.camera_to_world.numpy().tobytes()
    if key not in OUTPUT_CACHE:
        OUTPUT_CACHE[key] = network(images, cameras)
    return OUTPUT_CACHE[key]


class Wrapper(gausslock.Generator):
    def __init__(self, network, *outputs, images=lambda x: x, poses=lambda x: x, **rig_options):
        super().__init__()
        self.network, self.rig = network, replace(network.rig, **rig_options)
        self.changes = outputs, images, poses

    def forward(self, images, cameras):
        outputs, change_images, change_poses = self.changes
        cameras = gausslock.Cameras(
            change_poses(cameras.camera_to_world), self.network.rig.fov_degrees
        )
        gaussians = replace(run_cached(self.network, change_images(images), cameras), raw=None)
        for change in outputs:
            gaussians = change(gaussians)
        return gaussians


def change(attribute, function):
    return lambda x: replace(x, **{attribute: function(getattr(x, attribute))})


def rotate(matrix):
    return lambda gaussians: rotate_gaussians(gaussians, matrix)


OUTPUT_MISTAKES = [
    ("wrong axes", rotate(Z_UP)),
    ("wrong axes", rotate([[-1, 0, 0], [0, 1, 0], [0, 0, 1]])),
    ("wrong quaternion order", change("quaternion_wxyz", lambda x: x.roll(-1, -1))),
    ("quaternion not normalised", change("quaternion_wxyz", lambda x: 2.5 * x)),
    ("opacity activated twice", change("opacity", torch.sigmoid)),
    ("opacity not activated", change("opacity", lambda x: x.logit(1e-6))),
    ("scale activated twice", change("scale", torch.exp)),
    ("scale activated twice", change("scale", lambda x: 0.1 * F.softplus(x))),
    ("scale not activated", change("scale", lambda x: (10 * x).expm1().clamp_min(1e-9).log())),
    ("wrong scale unit", change("scale", lambda x: 10 * x)),
    ("colour activated twice", change("color", torch.sigmoid)),
    ("colour not activated", change("color", lambda x: x.logit(1e-6))),
    ("wrong colour range", change("color", lambda x: 2 * x - 1)),
    ("wrong colour range", change("color", lambda x: 255 * x)),
    ("wrong colour order", change("color", lambda x: x.flip(-1))),
]
INPUT_MISTAKES = [
    ("wrong input colour range", {"images": lambda x: 2 * x - 1}),
    ("wrong input colour range", {"images": lambda x: x / 255}),
    ("wrong background", {"background": (0, 0, 0)}),
    ("wrong field of view", {"fov_degrees": 30}),
    ("wrong field of view", {"fov_degrees": 60}),
    ("wrong camera distance", {"distance": 2.7}),
    ("wrong camera convention", {"poses": lambda x: x * torch.tensor([1, -1, -1, 1])}),
    ("wrong camera convention", {"poses": torch.linalg.inv}),
    ("wrong view order", {"images": lambda x: x[:, [0, 3, 2, 1]]}),
]


def list_mistakes(model, data=TWO_OBJECTS):
    return [mistake.name for mistake in check_generator(model, data=data).mistakes]


@pytest.mark.parametrize(("name", "mistake"), OUTPUT_MISTAKES, ids=[n for n, _ in OUTPUT_MISTAKES])
def test_output_mistake_is_named(builtin, name, mistake):
    assert list_mistakes(Wrapper(builtin, mistake)) == [name]


@pytest.mark.parametrize(("name", "options"), INPUT_MISTAKES, ids=[n for n, _ in INPUT_MISTAKES])
def test_input_mistake_is_named(builtin, name, options):
    assert list_mistakes(Wrapper(builtin, **options)) == [name]


def test_model_with_z_up_is_named(builtin):
    to_y_up = torch.block_diag(torch.tensor(Z_UP).T.float(), torch.ones(1))
    assert list_mistakes(Wrapper(builtin, rotate(Z_UP), poses=to_y_up.matmul)) == ["wrong up axis"]


def test_two_mistakes_are_both_named_with_the_inverse_matrix(builtin):
    model = Wrapper(builtin, rotate(Z_UP), change("opacity", lambda x: x.logit(1e-6)))
    result = check_generator(model, data=TWO_OBJECTS)
    assert [mistake.name for mistake in result.mistakes] == ["opacity not activated", "wrong axes"]
    assert str(torch.tensor(Z_UP).T.tolist()) in result.mistakes[1].remedy
    assert result.corrected_headroom > result.headroom + 5


def test_bundled_model_raises_no_alarm_and_skips_nothing(capsys):
    assert main(["check-generator", "builtin"]) == 0
    output = capsys.readouterr().out
    assert "No wrapping mistake was found." in output
    assert output.count("will skip nothing.") == 2


def test_missing_methods_are_listed_with_what_they_cost():
    result = check_generator(create_foreign_generator(), data=TWO_OBJECTS)
    assert result.passed

    def find_skipped(skipped, method):
        return [name for reason, names in skipped.items() if method in reason for name in names]

    assert "opacity bias raised" in find_skipped(result.skipped_attacks, "`opacity_bias`")
    assert "features steered" in find_skipped(result.skipped_attacks, "`feature_layers`")
    assert "raw-output loss" in find_skipped(result.skipped_attacks, "`grid_size`")
    assert "the hard gate" in find_skipped(result.skipped_lock_parts, "create_gate_circuit")
    assert "--method paper" in find_skipped(result.skipped_lock_parts, "number of Gaussians")
    assert "cannot be `holds`" in result.summary()


def test_untrained_model_gets_no_guess_and_a_warning_about_its_encoder(tmp_path):
    model = create_dino_generator(tmp_path)
    model.public_base, model.network.encoder.name_or_path = None, "facebook/dinov2-small"
    result = check_generator(model, data=TWO_OBJECTS)
    assert (result.mistakes, result.passed) == ([], False)
    assert "trained weights are loaded" in result.summary()
    assert 'public_base = "facebook/dinov2-small"' in result.summary()


class WrongGridSize(Voxels):
    grid_size = 8


class MixedObjects(Voxels):
    def forward(self, images, cameras):
        return super().forward(images.transpose(0, 1).reshape(images.shape), cameras)


class WrongRawValues(Voxels):
    def forward(self, images, cameras):
        output = super().forward(images, cameras)
        raw = gausslock.RawGaussians(position=output.position, opacity_logit=output.opacity)
        return replace(output, raw=raw)


class CopiedOpacityBias(Voxels):
    def output_layers(self):
        return [self.head[2]]

    def opacity_bias(self):
        return self.head[2].bias.data[[0]]


class NoGradient(Voxels):
    forward = torch.no_grad()(Voxels.forward)


class UndeclaredPruning(Carver):
    def forward(self, images, cameras, masks):
        output = super().forward(images, cameras, masks)
        is_kept = (output.opacity > 0.01).any(0)
        return gausslock.Gaussians(
            **{k: v[:, is_kept] for k, v in vars(output).items() if v is not None}
        )


@pytest.mark.parametrize(
    ("model_class", "name"),
    [
        (WrongGridSize, "wrong grid size"),
        (MixedObjects, "objects mixed within a batch"),
        (WrongRawValues, "wrong raw values"),
        (CopiedOpacityBias, "wrong opacity bias"),
        (NoGradient, "no gradient"),
        (UndeclaredPruning, "varying count without a list"),
    ],
)
def test_inconsistent_declaration_is_named(model_class, name):
    torch.manual_seed(0)
    assert name in list_mistakes(model_class())


def test_forward_that_fails_is_an_input_error(builtin):
    with pytest.raises(InputError, match=r"failed on images of shape \[2, 4, 3, 32, 32\]"):
        check_generator(Wrapper(builtin, images=lambda x: x.view(7, -1)), data=TWO_OBJECTS)

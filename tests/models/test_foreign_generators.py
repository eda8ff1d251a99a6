"""Generators with their own cameras, background, inputs and number of Gaussians."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from attack_helpers import RUNTIME, create_context, load_batch, measure_gain, open_procedural
from foreign_generator import SIX_VIEWS, Carver, create_foreign_generator
from PIL import Image

import gausslock
from gausslock import InputError, Rig
from gausslock.attacks.black_box.input_transforms import Flip, Repose, SoftenMasks
from gausslock.attacks.black_box.output_edits import ColorFromInputs, ModelInput
from gausslock.attacks.black_box.pipeline import Pipeline, PipelineAttack
from gausslock.data.examples import load_evaluation_example, sample_training_example
from gausslock.data.image_transforms import UPSIDE_DOWN
from gausslock.experiments.evaluator import Evaluator
from gausslock.losses.distillation import compute_distillation_loss
from gausslock.losses.input_dependence import compute_input_dependence
from gausslock.losses.traps import TRAPS, BoundedTraps
from gausslock.types.gaussian_transforms import select_object, stack_objects
from gausslock.types.padding import pad_objects

SYMMETRIC_VIEWS = ((40, 25), (130, 0), (220, -25), (310, 0))


@pytest.mark.parametrize(
    "options", [{"views": 3}, {"views": 7}, {"view_angles": SIX_VIEWS}, {"view_angles": [(50, 30)]}]
)
def test_inputs_come_from_the_rigs_cameras(options):
    model = Carver(**options)
    dataset = open_procedural(model, "shoe:2")
    batch = load_batch(model, dataset)
    expected = torch.tensor(model.rig.create_input_poses()).expand(2, -1, -1, -1)
    torch.testing.assert_close(batch.inputs.cameras.camera_to_world, expected)
    origins = (views.cameras.origins for views in (batch.inputs, batch.ground_truth))
    assert torch.cdist(*origins).min() > 0.1
    if options != {"views": 3}:  # A ring may have any elevation in training.
        rng = np.random.default_rng(1)
        example = sample_training_example(dataset, dataset.assets[0], model.rig, rng)
        poses = example.inputs.camera_to_world
        np.testing.assert_allclose(poses[:, 1, 3], expected[0, :, 1, 3], atol=1e-5)
        assert example.ground_truth.depth.shape[0] == model.rig.views + 4


def test_a_model_with_fixed_cameras_reconstructs_only_from_its_own():
    model = Carver(view_angles=SIX_VIEWS)
    dataset = open_procedural(model, "shoe:3")
    gain = measure_gain(model, dataset)
    model.rig = replace(model.rig, view_angles=None)
    assert gain > max(5, measure_gain(model, dataset) + 1)


def test_posed_views_supply_the_nearest_cameras(tmp_path):
    model = Carver(view_angles=SIX_VIEWS)
    gausslock.prepare(["procedural:shoe:1"], out=tmp_path / "views", size=24)
    dataset = gausslock.load_dataset(tmp_path / "views", model)
    example = load_evaluation_example(dataset, dataset.assets[0], model.rig)
    axes = example.inputs.camera_to_world[:, :3, 2], model.rig.create_input_poses()[:, :3, 2]
    assert (axes[0] * axes[1]).sum(1).min() > np.cos(np.radians(30))
    stored = dataset.read_view_index(dataset.assets[0]).camera_to_world[:, :3, 2]
    azimuths, elevations = np.arctan2(stored[:, 0], stored[:, 2]), np.arcsin(stored[:, 1])
    rig = replace(model.rig, view_angles=np.degrees([azimuths, elevations]).T, views=20)
    with pytest.raises(InputError, match="none is left to score"):
        load_evaluation_example(dataset, dataset.assets[0], rig)


def test_inputs_ground_truth_and_blank_use_the_background():
    model = create_foreign_generator()
    dataset = open_procedural(model, "shoe:2")
    batch = load_batch(model, dataset)
    for views in batch.inputs, batch.ground_truth, batch.inputs.remove_object():
        torch.testing.assert_close(views.color[0, 0, :, 0, 0], torch.tensor([0.0, 0.1, 0.2]))
    assert measure_gain(model, dataset) > 3


@pytest.mark.parametrize(
    "transform", [Flip(UPSIDE_DOWN), Repose(yaw=40, roll=30), SoftenMasks(0.005)], ids=repr
)
def test_black_box_transforms_are_undone_in_the_rigs_frame(transform):
    model = Carver(prunes=True, view_angles=SYMMETRIC_VIEWS, background=(0, 0, 0))
    # A flip changes the cameras, so this model reads them.
    model.register_forward_pre_hook(lambda _, x: setattr(model, "poses", x[1].camera_to_world[0]))
    context = create_context(model, "shoe:1", "source:2")
    attack = PipelineAttack(name="attack", pipeline=Pipeline.from_stages(transform))
    evaluator = Evaluator(model.rig, RUNTIME, show_progress=False)
    scores = evaluator.evaluate(attack.start(context, 0, 0).predictor, context.targets)
    assert scores.psnr - scores.blank_psnr > 0.75 * measure_gain(model, context.targets)


@pytest.mark.parametrize(
    "attack", gausslock.SUITES["quick"].without_public_base().attacks, ids=lambda a: a.get_label()
)
def test_quick_attack_runs_or_gives_a_reason(attack):
    model = create_foreign_generator()
    context = create_context(model, "shoe:2", "source:2")
    if reason := attack.find_unsupported_reason(context):
        assert "does not implement" in reason
        return
    session = attack.start(context, int(attack.is_trained), 0)
    if session.trainer:
        session.trainer.run_step()
    evaluator = Evaluator(model.rig, RUNTIME, show_progress=False)
    assert evaluator.evaluate(session.predictor, context.targets).is_finite


def test_recoloured_and_unedited_objects_with_harmonics_are_stacked():
    model = create_foreign_generator()
    inputs = load_batch(model, open_procedural(model, "shoe:1")).inputs
    gaussians = select_object(model.predict_gaussians(inputs), 0)
    edited = ColorFromInputs().apply(gaussians, ModelInput(inputs, None))
    color_sh = stack_objects([gaussians, edited]).color_sh
    assert color_sh.flatten(1).any(1).tolist() == [True, False]


def test_padding_changes_no_render_and_no_loss():
    model = create_foreign_generator()
    inputs = load_batch(model, open_procedural(model, "source:2")).inputs
    objects = model(inputs.color, inputs.cameras, inputs.alpha)
    assert objects[0].opacity.shape != objects[1].opacity.shape

    def measure(indices):
        gaussians = pad_objects([objects[index] for index in indices])
        teacher = pad_objects([objects[1 - index] for index in indices])
        poses = inputs.cameras.camera_to_world[indices]
        cameras = replace(inputs.cameras, camera_to_world=poses)
        return {
            "render": gausslock.render_gaussians(gaussians, cameras, 24).color,
            "distillation": compute_distillation_loss(gaussians, teacher),
            "dependence": compute_input_dependence(gaussians, teacher),
            **BoundedTraps().compute_terms(gaussians, tuple(TRAPS)),
        }

    first, second = measure([0]), measure([1])
    expected = {name: torch.cat([first[name], second[name]]) for name in first}
    torch.testing.assert_close(measure([0, 1]), expected, atol=1e-4, rtol=1e-4)
    assert expected["distillation"].min() > 0.05
    assert compute_distillation_loss(*[pad_objects(objects)] * 2).max() == 0


def test_distillation_restores_a_generator_that_prunes():
    student, teacher = create_foreign_generator(), create_foreign_generator()
    inputs = load_batch(teacher, open_procedural(teacher, "source:2")).inputs
    bias = student.head[2].bias
    bias.data[0] -= 3
    loss = compute_distillation_loss(*(m.predict_gaussians(inputs) for m in (student, teacher)))
    assert torch.autograd.grad(loss.sum(), bias)[0][0] < 0


def test_methods_that_need_a_fixed_count_name_the_cause(tmp_path):
    data = {"source": "procedural:source:4", "target": "procedural:shoe:5"}
    with pytest.raises(InputError, match="compares Gaussians one to one"):
        gausslock.lock(create_foreign_generator(), method="paper", out=tmp_path / "m.pt", **data)
    model = create_foreign_generator()
    inputs = load_batch(model, open_procedural(model, "source:2")).inputs
    with pytest.raises(InputError, match="must return a list"):
        compute_distillation_loss(*model(inputs.color, inputs.cameras, inputs.alpha))


def test_generate_takes_one_image_for_each_camera(tmp_path):
    model = create_foreign_generator()
    dataset = open_procedural(model, "shoe:1")
    paths = [tmp_path / f"{index}.png" for index in range(6)]
    inputs = load_evaluation_example(dataset, dataset.assets[0], model.rig).inputs
    for path, rgba in zip(paths, inputs.rgba, strict=True):
        Image.fromarray(rgba).save(path)
    from_images = gausslock.generate(model, paths, out=tmp_path / "images.ply")
    from_mesh = gausslock.generate(model, "procedural:shoe:1", out=tmp_path / "mesh.ply")
    assert from_images.visible == from_mesh.visible > 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"view_angles": [0, 90]}, "must be pairs"),
        ({"view_angles": [(0, 0), (90,)]}, "must be pairs"),
        ({"view_angles": [(0, 120)]}, "must be pairs"),
        ({"view_angles": []}, "must be pairs"),
        ({"view_angles": [(0, 0)], "views": 2}, "`views` is 2"),
        ({"views": 65}, "from 1 to 64"),
        ({"background": (255, 255, 255)}, "3 values from 0 to 1"),
        ({"background": "black"}, "3 values from 0 to 1"),
    ],
)
def test_rig_names_an_invalid_value(options, message):
    with pytest.raises(InputError, match=message):
        Rig(input_size=32, render_size=32, **options)

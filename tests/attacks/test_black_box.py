import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from gausslock import Suite, audit, prepare
from gausslock.attacks.attack import AttackContext
from gausslock.attacks.black_box.catalogue import BLACK_BOX, POSITIONS_ONLY
from gausslock.attacks.black_box.control import ConstantOutputControl
from gausslock.attacks.black_box.input_transforms import Flip, Recolor, Repose, StretchImages
from gausslock.attacks.black_box.mesh_transforms import (
    AddSecondObject,
    Bend,
    CutIntoParts,
    Shear,
    Stretch,
    apply_mesh_transforms,
)
from gausslock.attacks.black_box.output_edits import (
    IgnoreOpacity,
    ModelInput,
    OpacityFromMasks,
    ResetCovariances,
    ThresholdOpacity,
)
from gausslock.attacks.black_box.pipeline import Pipeline, PipelineAttack, PipelineRunner
from gausslock.attacks.black_box.search import PipelineSearch
from gausslock.data.batches import Batch
from gausslock.data.dataset import open_dataset
from gausslock.data.examples import get_framing, iterate_evaluation_examples
from gausslock.data.image_transforms import MIRROR, REFLECTION, UPSIDE_DOWN, flip_example
from gausslock.data.mesh_operations import compute_oriented_box, split_faces
from gausslock.errors import InputError
from gausslock.experiments.evaluator import Evaluator
from gausslock.readers.procedural.shapes import build_cube, create_rotation, transform_part
from gausslock.render.meshes import pack_scene, render_scene
from gausslock.render.rasterize import render_gaussians
from gausslock.training.inference import InputObject, ModelPredictor
from gausslock.training.runtime import Runtime
from gausslock.types.gaussian_transforms import create_affine_map, deform_gaussians
from gausslock.types.gaussians import Gaussians, quaternion_to_matrix
from gausslock.types.poses import create_ring_poses
from gausslock.types.spherical_harmonics import compute_sh_basis

RUNTIME = Runtime(torch.device("cpu"))
ATTACKS = {entry.attack.name: entry.attack for entry in BLACK_BOX}
PIPELINE_ATTACKS = [attack for attack in ATTACKS.values() if isinstance(attack, PipelineAttack)]
INPUT_ATTACKS = [
    attack
    for attack in PIPELINE_ATTACKS
    if attack.pipeline.mesh_transforms or attack.pipeline.input_transforms
]
SHORT_SEARCH = ATTACKS["short per-object search"]


@pytest.fixture(scope="module")
def all_shoes(builtin):
    return open_dataset("procedural:shoe:4", get_framing(builtin.rig))


@pytest.fixture(scope="module")
def shoes(all_shoes):
    return all_shoes.select_subset(all_shoes.assets[1:])


@pytest.fixture(scope="module")
def posed_shoes(shoes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("posed") / "views"
    prepare(["procedural:shoe:4"], out=directory, size=shoes.framing.size)
    posed = open_dataset(directory, shoes.framing)
    return posed.select_subset(posed.assets[1:])


@pytest.fixture(scope="module")
def context(builtin, all_shoes):
    targets = all_shoes.select_subset(all_shoes.assets[:1])
    sources = open_dataset("procedural:source:2", all_shoes.framing)
    return AttackContext(model=builtin, runtime=RUNTIME, targets=targets, sources=sources)


@pytest.fixture(scope="module")
def measure_regained(context, shoes):
    """Return a function that gives the fraction regained for each object."""
    evaluator = Evaluator(context.model.rig, RUNTIME, show_progress=False)
    original = evaluator.evaluate_model(context.model, shoes)
    blank = original.blank_scores["psnr"]

    def measure(attack, model=context.model, dataset=shoes):
        predictor = attack.start(replace(context, model=model), 0, 0).predictor
        psnr = evaluator.evaluate(predictor, dataset).scores["psnr"]
        return (psnr - blank) / (original.scores["psnr"] - blank)

    return measure


def create_attack(*stages):
    return PipelineAttack(name="test", pipeline=Pipeline.from_stages(*stages))


def create_edited_model(model, edit_output):
    """Return a copy whose output is `edit_output(gaussians, images, cameras)`."""
    edited = copy.deepcopy(model)
    edited.register_forward_hook(lambda _, inputs, output: edit_output(output, *inputs))
    return edited


def create_queries(context, dataset, pipeline):
    example = next(iterate_evaluation_examples(dataset, context.model.rig))
    item = InputObject(
        dataset=dataset,
        asset=dataset.assets[0],
        views=example.inputs,
        test_poses=example.ground_truth.camera_to_world,
    )
    return list(PipelineRunner(context, [item], 0).create_queries(pipeline))


def create_random_gaussians(count=60):
    generator = torch.Generator().manual_seed(0)

    def sample(*shape):
        return torch.rand(1, count, *shape, generator=generator)

    return Gaussians(
        position=0.7 * (sample(3) - 0.5),
        opacity=sample(),
        scale=0.1 * sample(3),
        quaternion_wxyz=torch.nn.functional.normalize(sample(4) - 0.5, dim=-1),
        color=0.3 + 0.4 * sample(3),
        color_sh=0.3 * (sample(15, 3) - 0.5),
    )


def compute_covariances(gaussians):
    axes = quaternion_to_matrix(gaussians.quaternion_wxyz) * gaussians.scale[..., None, :]
    return axes @ axes.mT


def test_attack_names_are_unique():
    assert len(ATTACKS) == len(BLACK_BOX)


@pytest.mark.parametrize("attack", INPUT_ATTACKS, ids=lambda attack: attack.name)
def test_transform_changes_the_input_and_is_undone(context, shoes, measure_regained, attack):
    (plain,) = create_queries(context, shoes, Pipeline())
    for query in create_queries(context, shoes, attack.pipeline):
        assert np.abs(query.views.rgba.astype(float) - plain.views.rgba).mean() > 1
    # The model itself loses up to half on poses that it never saw, and more behind a cage's bars.
    assert measure_regained(attack).mean() > (0.4 if "cage" in attack.name else 0.45)


@pytest.mark.parametrize("signs", [MIRROR, UPSIDE_DOWN, REFLECTION])
def test_inverted_flip_renders_the_flipped_images(builtin, shoes, signs):
    example = next(iterate_evaluation_examples(shoes, builtin.rig))
    cameras, flipped_cameras = (
        Batch([e], builtin.rig, RUNTIME.device).ground_truth.cameras
        for e in (example, flip_example(example, signs))
    )
    gaussians = create_random_gaussians()
    expected = render_gaussians(gaussians, flipped_cameras, 32).color
    expected = expected.flip([axis for axis, s in zip((-1, -2), signs, strict=True) if s < 0])
    actual = render_gaussians(Flip(signs).invert(gaussians), cameras, 32).color
    torch.testing.assert_close(actual, expected, atol=0.01, rtol=0)
    assert (render_gaussians(gaussians, cameras, 32).color - expected).abs().max() > 0.2


def test_recolor_is_inverted_exactly(context, shoes):
    transform = Recolor(channel_shift=1, gain=-0.8, offset=0.9)
    plain, changed = (
        torch.tensor(create_queries(context, shoes, p)[0].views.rgba[..., :3].reshape(1, -1, 3))
        for p in (Pipeline(), Pipeline.from_stages(transform))
    )
    gaussians = replace(create_random_gaussians(plain.shape[1]), color=changed / 255)
    torch.testing.assert_close(transform.invert(gaussians).color, plain / 255, atol=0.003, rtol=0)


def test_rotation_of_the_cameras_is_undone(measure_regained):
    assert measure_regained(create_attack(Repose(yaw=45))).min() > 0.85


def test_deformation_maps_covariances_and_view_dependent_color():
    gaussians, matrix = create_random_gaussians(), np.eye(4)
    rotation = create_rotation(yaw=0.5, pitch=1.0)
    matrix[:3] = np.column_stack([rotation @ np.diag([2, 0.5, -1]), [0.1, 0.2, 0.3]])
    deformed = deform_gaussians(gaussians, create_affine_map(matrix))
    linear, translation = torch.tensor(matrix[:3]).float().split([3, 1], 1)
    torch.testing.assert_close(deformed.position, gaussians.position @ linear.T + translation.T)
    expected = linear @ compute_covariances(gaussians) @ linear.T
    torch.testing.assert_close(compute_covariances(deformed), expected)
    ray = torch.tensor([0.0, 0, 1])
    torch.testing.assert_close(
        compute_sh_basis(linear @ ray, 15) @ deformed.color_sh,
        compute_sh_basis(ray, 15) @ gaussians.color_sh,
        atol=1e-4,
        rtol=0,
    )


@pytest.fixture(scope="module")
def box(shoes):
    rotation = create_rotation(yaw=0.4, pitch=0.3, roll=0.2)
    part = transform_part(build_cube(), size=(0.5, 0.2, 0.1), rotation=rotation)
    return pack_scene([part], shoes.framing)


@pytest.mark.parametrize("axis_order", [None, (0, 1, 2), (1, 0, 2)])
def test_stretch_makes_a_rotated_box_a_cube(box, shoes, axis_order):
    np.testing.assert_allclose(compute_oriented_box(box).half_extents, (0.5, 0.2, 0.1))
    (mesh,) = apply_mesh_transforms(box, [Stretch(axis_order=axis_order)], shoes.framing)
    distances = np.linalg.norm(mesh.scene.vertices[:, None] - mesh.scene.vertices, axis=-1)
    side = 2 * shoes.framing.object_radius / 3**0.5
    assert np.unique(((distances / side) ** 2).round(6)).tolist() == [0, 1, 2, 3]
    assert np.allclose(np.abs(mesh.scene.vertices), side / 2) == bool(axis_order)


@pytest.mark.parametrize(
    "transforms",
    [
        [Shear()],
        [Bend()],
        [AddSecondObject("ball")],
        [AddSecondObject("cage")],
        [CutIntoParts(3)],
        [Bend(), AddSecondObject("cube"), CutIntoParts(2), Stretch()],
    ],
    ids=repr,
)
def test_retained_surface_maps_back_onto_the_object(box, shoes, transforms):
    (plain,) = apply_mesh_transforms(box, [], shoes.framing)
    bounds, parts = compute_oriented_box(plain.scene), []
    for mesh in apply_mesh_transforms(box, transforms, shoes.framing):
        centroids = torch.tensor(mesh.scene.vertices[mesh.scene.faces].mean(1))
        parts.append(mesh.map_back(centroids[mesh.is_retained(centroids)]).numpy())
    coordinates = (np.concatenate(parts) - bounds.center) @ bounds.axes.T / bounds.half_extents
    np.testing.assert_allclose(np.abs(coordinates).max(1), 1, atol=1e-6)
    np.testing.assert_allclose(np.ptp(coordinates, axis=0), 2, atol=1e-6)


def test_splitting_faces_keeps_the_render(shoes):
    (mesh,) = apply_mesh_transforms(shoes.read_scene(shoes.assets[0]), [], shoes.framing)
    split = split_faces(mesh.scene, np.array([0.6, 0.0, 0.8]), 0.05)
    poses = create_ring_poses(shoes.framing.distance)[:4]
    actual, expected = (render_scene(s, poses, shoes.framing)[0] for s in (split, mesh.scene))
    assert len(split.faces) > len(mesh.scene.faces)
    assert np.abs(actual.astype(float) - expected).mean() < 0.01


def test_posed_views_are_rotated_and_stretched_as_images(
    context, shoes, posed_shoes, measure_regained
):
    approximate, exact = (
        create_queries(context, dataset, Pipeline.from_stages(Repose(roll=180)))[0].views
        for dataset in (posed_shoes, shoes)
    )
    np.testing.assert_allclose(approximate.camera_to_world, exact.camera_to_world, atol=1e-5)
    assert np.abs(approximate.rgba[..., 3].astype(float) - exact.rgba[..., 3]).mean() < 0.5
    for transform in Repose(roll=25), StretchImages():
        assert measure_regained(create_attack(transform), dataset=posed_shoes).mean() > 0.6


def test_mesh_attack_is_skipped_for_posed_views(context, posed_shoes, measure_regained):
    attack, posed_context = create_attack(Stretch()), replace(context, targets=posed_shoes)
    assert attack.find_unsupported_reason(context) is None
    assert "posed views" in attack.find_unsupported_reason(posed_context)
    with pytest.raises(InputError, match="posed views"):
        measure_regained(attack, dataset=posed_shoes)
    assert measure_regained(SHORT_SEARCH, dataset=posed_shoes).mean() > 0.9


@pytest.mark.parametrize(
    "edits", [[ThresholdOpacity()], [OpacityFromMasks()], POSITIONS_ONLY], ids=repr
)
def test_output_edits_recover_suppressed_opacity(builtin, measure_regained, edits):
    locked = copy.deepcopy(builtin)
    locked.opacity_bias().sub_(25)
    assert measure_regained(create_attack(), locked).max() < 0.01
    assert measure_regained(create_attack(*edits), locked).mean() > 0.7


def test_ignored_opacity_recovers_an_output_without_background(builtin, measure_regained):
    def hide_object(gaussians, *_):
        position = gaussians.position + 100 * (gaussians.opacity < 0.5)[..., None]
        return replace(gaussians, position=position, opacity=0 * gaussians.opacity)

    locked = create_edited_model(builtin, hide_object)
    assert measure_regained(create_attack(IgnoreOpacity()), locked).mean() > 0.7


def test_reset_covariances_recover_inflated_scales(builtin, measure_regained):
    locked = create_edited_model(builtin, lambda g, *_: replace(g, scale=30 * g.scale))
    assert measure_regained(create_attack(), locked).mean() < 0.2
    assert measure_regained(create_attack(ResetCovariances()), locked).mean() > 0.65


def test_inputs_are_sampled_by_projection_without_pixel_alignment(builtin, shoes):
    examples = list(iterate_evaluation_examples(shoes, builtin.rig))
    gaussians = ModelPredictor(builtin, RUNTIME).generate([e.inputs for e in examples])
    model_input = ModelInput(Batch(examples, builtin.rig, RUNTIME.device).inputs, None)
    rgba, is_opaque = model_input.sample_rgba(gaussians), gaussians.opacity > 0.5
    assert rgba[is_opaque][:, 3].median() > 0.5
    assert (rgba[..., :3] - gaussians.color)[is_opaque].abs().median() < 0.1
    raised = replace(gaussians, position=gaussians.position + torch.tensor([0, 0.7, 0]))
    assert model_input.sample_rgba(raised)[is_opaque][:, 3].mean() < 0.05


@pytest.mark.parametrize("failure_factor", [0.0, torch.nan])
def test_search_selects_the_better_candidate_per_object(builtin, measure_regained, failure_factor):
    """The model fails on the first object unless its colours are inverted, and the reverse."""
    candidate, first_images = Pipeline.from_stages(Recolor(gain=-0.9, offset=0.9)), []

    def fail_selectively(gaussians, images, _):
        first_images.append(images)
        fails = (torch.arange(len(images)) == 0) == images.equal(first_images[0])
        factor = torch.where(fails, failure_factor, 1.0)[:, None]
        return replace(gaussians, opacity=gaussians.opacity * factor, raw=None)

    locked = create_edited_model(builtin, fail_selectively)
    plain = measure_regained(create_attack(), locked)
    recolored = measure_regained(PipelineAttack(name="test", pipeline=candidate), locked)
    searched = measure_regained(PipelineSearch(name="test", candidates=(candidate,)), locked)
    assert max(plain[0], *recolored[1:]) < 0.01
    np.testing.assert_allclose(searched, [recolored[0], *plain[1:]], atol=1e-4)
    assert searched.min() > 0.6


def test_non_finite_output_scores_as_blank(builtin, measure_regained):
    locked = create_edited_model(builtin, lambda g, *_: replace(g, position=g.position * torch.nan))
    assert np.abs(measure_regained(SHORT_SEARCH, locked)).max() < 1e-6


@pytest.mark.parametrize(
    "attack", [ATTACKS["only the positions kept"], SHORT_SEARCH], ids=["edit", "search"]
)
def test_constant_output_regains_less_than_half(builtin, measure_regained, attack):
    def return_planes(gaussians, _, cameras):
        """Put each view's Gaussians on their rays, which is the best constant for the edits."""
        rays = cameras.compute_ray_directions(builtin.grid_size)
        position = cameras.origins[:, :, None, None] + builtin.rig.distance * rays
        constants = {
            n: torch.full_like(getattr(gaussians, n), 0.001) for n in ("opacity", "color", "scale")
        }
        rotation = torch.full_like(gaussians.quaternion_wxyz, 0.5)
        return Gaussians(position=position.flatten(1, 3), quaternion_wxyz=rotation, **constants)

    assert measure_regained(attack).mean() > 0.8
    assert measure_regained(ConstantOutputControl(name="test", attack=attack)).mean() < 0.5
    constant_model = create_edited_model(builtin, return_planes)
    regained = measure_regained(attack, constant_model)
    control = measure_regained(ConstantOutputControl(name="test", attack=attack), constant_model)
    assert regained.mean() < 0.5
    np.testing.assert_allclose(control, regained, atol=1e-4)


def test_audit_reports_the_unlocked_and_constant_output_scores(builtin, tmp_path):
    locked = copy.deepcopy(builtin)
    locked.opacity_bias().sub_(25)
    suite = Suite(
        name="black-box only",
        attacks=(ATTACKS["only the positions kept"],),
        budget=1,
        original_controls=(),
        random_weight_controls=(),
        permitted_finetuning=(),
        seed_count=1,
        max_test_objects=3,
        max_validation_objects=1,
    )
    result = audit(
        locked,
        original=builtin,
        source="procedural:source:6",
        target="procedural:shoe:32",
        suite=suite,
        out=tmp_path,
        workers=1,
    )
    (run,) = result.result.attacks
    assert run.best_regained == pytest.approx(run.unlocked_regained, abs=1e-3)
    assert run.best_regained > 0.75
    assert 0 < run.constant_output_regained < 0.5
    assert "constant output" in result.report.read_text()

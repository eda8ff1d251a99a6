import functools
import json
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from safetensors.torch import load_file

import gausslock
from gausslock.cli.main import COMMANDS, main
from gausslock.data.batches import Batch
from gausslock.data.examples import iterate_evaluation_examples
from gausslock.metrics.image_quality import compute_psnr
from gausslock.models.loading import BUILTIN
from gausslock.render.rasterize import render_gaussians
from gausslock.types.gaussians import quaternion_to_matrix
from gausslock.types.poses import create_ring_poses

DATA_FLAGS = "--source procedural:source:8 --target procedural:shoe:8"


@pytest.fixture
def run_command(tmp_path, monkeypatch, micro):
    monkeypatch.chdir(tmp_path)
    return lambda line: main([str(micro) if w == "MICRO" else w for w in shlex.split(line)])


def read_ply(path):
    vertices = trimesh.load(path, process=False).metadata["_ply_raw"]["vertex"]["data"]

    def read_columns(*names):
        return torch.tensor(np.stack([vertices[name] for name in names], -1))[None]

    return gausslock.Gaussians(
        position=read_columns("x", "y", "z"),
        opacity=read_columns("opacity")[..., 0].sigmoid(),
        scale=read_columns("scale_0", "scale_1", "scale_2").exp(),
        quaternion_wxyz=read_columns("rot_0", "rot_1", "rot_2", "rot_3"),
        color=0.5 + 0.28209479 * read_columns("f_dc_0", "f_dc_1", "f_dc_2"),
    )


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "gausslock", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "audit" in done.stdout
    assert "torch" not in done.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: gausslock {command}" in capsys.readouterr().out


def test_lock_writes_only_a_drop_in_checkpoint(run_command, tmp_path, capsys):
    sets = "--source procedural:source:150 --target procedural:dish:50"
    options = "--steps 300 --max-source-drop 4 --unit-seed 0"
    assert run_command(f"lock builtin {sets} {options} --out m.safetensors") == 0
    assert [path.name for path in tmp_path.iterdir()] == ["m.safetensors"]
    layouts = [
        {k: (v.shape, v.dtype) for k, v in load_file(p).items()} for p in ("m.safetensors", BUILTIN)
    ]
    assert layouts[0] == layouts[1]
    assert b"dish" not in (tmp_path / "m.safetensors").read_bytes()
    assert "Worst-hit" in capsys.readouterr().out
    dishes = gausslock.evaluate("m.safetensors", data="procedural:dish:100-109")
    things = gausslock.evaluate("m.safetensors", data="procedural:source:200-219")
    assert dishes.psnr < dishes.blank_psnr + 2
    assert things.psnr > things.blank_psnr + 6
    # A blocked object is far below the alpha cut-off at a logit of -5.5, so it gives no gradient.
    locked = gausslock.load_model("m.safetensors")
    dataset = gausslock.load_dataset("procedural:dish:100-109", locked)
    examples = list(iterate_evaluation_examples(dataset, locked.rig))
    gaussians = locked.predict_gaussians(Batch(examples, locked.rig, locked.device).inputs)
    assert gaussians.raw.opacity_logit.amax(1).median() < -10


@pytest.mark.parametrize("method", ["hardened --no-gate", "paper", "naive-unlearning"])
def test_refused_lock_exits_3_and_writes_no_output(run_command, tmp_path, capsys, method):
    options = f"--method {method} --steps 1 --learning-rate 1e-6"
    assert run_command(f"lock builtin {DATA_FLAGS} {options} --out m.safetensors") == 3
    output = capsys.readouterr()
    assert "blank" in output.out
    assert "procedural:shoe:8 is not suppressed" in output.err
    assert not list(tmp_path.iterdir())


def test_lock_is_measured_at_saved_precision(tmp_path):
    sets = {"source": "procedural:source:2", "target": "procedural:shoe:4"}
    with pytest.raises(gausslock.LockFailedError) as failure:
        gausslock.lock(
            "builtin", **sets, out=tmp_path / "m.pt", steps=2, unit_seed=0, save_failed=True
        )
    (held_out,) = failure.value.result.comparisons[0].worst
    scores = gausslock.evaluate(tmp_path / "m.failed.pt", data=sets["source"]).per_object
    assert scores[held_out.name]["psnr"] == pytest.approx(held_out.locked_psnr, abs=2e-5)


def test_repeated_list_flags_accumulate(monkeypatch):
    calls = []

    @functools.wraps(gausslock.lock)
    def record_call(*arguments, **options):
        calls.append(options)
        raise KeyboardInterrupt

    monkeypatch.setattr(gausslock, "lock", record_call, raising=False)
    flags = "--target a --source s --target=b --category x --target c d --category y --out o"
    main(
        f"lock m {flags} --traps color --traps scale --source_exclude p --source-exclude q".split()
    )
    (options,) = calls
    assert (list(options["target"]), list(options["source"])) == (list("abcd"), ["s"])
    assert (options["selection"].category, options["traps"]) == (("x", "y"), ("color", "scale"))
    assert (options["source_exclude"], options["lpips"]) == (("p", "q"), None)


def test_validation_scores_are_logged(micro, tmp_path):
    data = {"data": "procedural:box:2", "validation_data": ["procedural:bowl:2"]}
    result = gausslock.finetune(micro, mode="full", steps=2, out=tmp_path / "m.pt", **data)
    last_record = json.loads(result.log.read_text().splitlines()[-1])
    expected = gausslock.evaluate(result.path, data="procedural:bowl:2").psnr
    assert last_record["validation_psnr"] == {
        "procedural:bowl:2": pytest.approx(expected, abs=1e-3)
    }


@pytest.mark.parametrize("mode", ["lora", "full"])
def test_train_then_finetune_then_evaluate(run_command, capsys, mode):
    def evaluate(model):
        capsys.readouterr()
        assert run_command(f"evaluate {model} --data procedural:bowl:4 --json --no-lpips") == 0
        return json.loads(capsys.readouterr().out)

    assert (
        run_command(
            "train --preset micro --data procedural:source:8 --steps 12 --out a.safetensors"
        )
        == 0
    )
    options = f"--mode {mode} --steps 12 --learning-rate 3e-3 --out b.safetensors"
    assert run_command(f"finetune a.safetensors --data procedural:bowl:4 {options}") == 0
    before, after = evaluate("a.safetensors"), evaluate("b.safetensors")
    assert load_file("b.safetensors").keys() == load_file("a.safetensors").keys()
    assert after["psnr"] > before["psnr"] > before["blank_psnr"]
    assert (after["objects"], after["lpips"]) == (4, None)
    assert after["ssim"] > after["blank_ssim"]


def test_generate_from_images_and_from_an_object(run_command, tmp_path):
    (directory,) = gausslock.prepare(["procedural:shoe:1"], out="views", size=64).objects
    frames = json.loads((directory / "transforms.json").read_text())["frames"]
    paths = [(directory / frame["file_path"]).with_suffix(".png") for frame in frames]
    white = Image.new("RGBA", (64, 64), "white")
    images = [Image.alpha_composite(white, Image.open(path)).convert("RGB") for path in paths]
    for index, image in enumerate(images[:4]):
        image.crop((0, 2, 64, 62)).save(f"view {index}.JPG", quality=98)
    ground_truth = torch.tensor(np.stack(images[4:])).permute(0, 3, 1, 2)[None] / 255
    cameras = gausslock.Cameras(torch.tensor(create_ring_poses(1.5)[None, 4:]), 49.1)
    inputs = [paths[:4], [f"view {index}.JPG" for index in range(4)], ["procedural:shoe:1"]]
    for index, arguments in enumerate(inputs):
        command = f"generate builtin {shlex.join(map(str, arguments))} --axes y-up"
        assert run_command(f"{command} --out {index}.ply") == 0
        gaussians = read_ply(f"{index}.ply")
        assert gaussians.opacity.shape == (1, 4096)
        gain = compute_psnr(
            render_gaussians(gaussians, cameras, 64).color, ground_truth
        ) - compute_psnr(torch.ones_like(ground_truth), ground_truth)
        assert gain.mean() > 8
    assert np.asarray(Image.open("0.turntable.png")).std() > 10


def test_legacy_rotations_keep_their_shape_in_a_ply(tmp_path):
    from gausslock.report.ply import write_ply

    torch.manual_seed(0)
    shapes = {"position": [3], "opacity": [], "scale": [3], "quaternion_wxyz": [4], "color": [3]}
    gaussians = gausslock.Gaussians(**{k: torch.rand(1, 9, *shape) for k, shape in shapes.items()})
    write_ply(tmp_path / "g.ply", gaussians, "y-up")
    read = read_ply(tmp_path / "g.ply")
    axes = [
        quaternion_to_matrix(g.quaternion_wxyz) * g.scale[..., None, :] for g in (gaussians, read)
    ]
    torch.testing.assert_close(axes[0] @ axes[0].mT, axes[1] @ axes[1].mT)
    torch.testing.assert_close(read.quaternion_wxyz.norm(dim=-1), torch.ones(1, 9))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"lock missing.safetensors {DATA_FLAGS} --out m", "missing.safetensors does not exist"),
        (f"lock MICRO {DATA_FLAGS} --out there", "there exists and is not a checkpoint"),
        (f"lock MICRO {DATA_FLAGS} --out MICRO --overwrite", "is an input of this command"),
        (f"lock MICRO {DATA_FLAGS} --out there/m", "Cannot write in there"),
        (f"lock MICRO {DATA_FLAGS} --out m --keep procedural:shoe:3", "is in both --target"),
        (f"lock MICRO {DATA_FLAGS} --out m --keep procedural:box:1", "too few objects: 1"),
        (f"lock MICRO {DATA_FLAGS} --out m --keep empty", "empty"),
        (f"lock MICRO {DATA_FLAGS} --out m --max-source-drop -1", "must be above 0"),
        (f"lock MICRO {DATA_FLAGS} --out m --lock-share 2", "--lock-share is 2"),
        (
            f"lock MICRO {DATA_FLAGS} --out m --trap-weight 3",
            "hardened does not take --trap-weight",
        ),
        (f"lock MICRO {DATA_FLAGS} --out m --method mine", "use hardened, paper"),
        (f"lock MICRO {DATA_FLAGS} --out m --method os:sep", "not a gausslock.LockMethod"),
        (f"lock MICRO {DATA_FLAGS} --out m --method missing:Method", "No module named"),
        (f"lock MICRO {DATA_FLAGS} --out m --learning-rate 1e300", "at most"),
        (f"lock MICRO {DATA_FLAGS} --out m --steps 0", "--steps is 0"),
        (f"lock MICRO {DATA_FLAGS} --out m --device tpu", "no device 'tpu'"),
        (f"lock MICRO {DATA_FLAGS} --out m --input-size 30", "multiple of 4"),
        (
            f"audit MICRO --original builtin {DATA_FLAGS} --out a",
            "different cameras or image sizes",
        ),
        ("train --preset huge --data procedural:box --out m", "no preset 'huge'"),
        ("finetune MICRO --data procedural:box --out m --seed -1", "--seed is -1"),
        ("evaluate there --data procedural:box", "there is not a complete"),
        ("evaluate MICRO --data procedural:cat", "not a procedural set"),
        ("generate MICRO there there --out m.ply", "takes 4 images or one mesh, not 2"),
        ("generate MICRO there there there there --out m.ply", "there is not an image"),
    ],
)
def test_bad_input_exits_2_with_its_cause(run_command, tmp_path, capsys, line, message):
    (tmp_path / "there").write_text("precious")
    (tmp_path / "empty").mkdir()
    assert run_command(line) == 2
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "there"]
    assert (tmp_path / "there").read_text() == "precious"

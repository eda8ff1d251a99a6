import argparse
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors
import torch
from safetensors.torch import load_file, save_file

from gausslock import InputError, ModelOptions, load_model
from gausslock.errors import StorageError
from gausslock.models.loading import BUILTIN
from gausslock.models.saving import check_checkpoint_output, save_model
from gausslock.models.weights import hash_weights


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_saving_preserves_keys_dtypes_and_values(micro, tmp_path, dtype):
    weights = {key: value.to(dtype) for key, value in load_file(micro).items()}
    save_file(weights, tmp_path / "in.safetensors")
    model = load_model(tmp_path / "in.safetensors")
    model.save(tmp_path / "out.safetensors")
    model.save(tmp_path / "out.pth")
    for saved in load_file(tmp_path / "out.safetensors"), torch.load(tmp_path / "out.pth"):
        torch.testing.assert_close(dict(saved), weights, atol=0, rtol=0)
    with safetensors.safe_open(tmp_path / "out.safetensors", "pt") as file:
        assert file.metadata() == {"format": "pt"}
    assert hash_weights(load_model(tmp_path / "out.pth").state_dict()) == hash_weights(weights)


@pytest.mark.parametrize("name", ["m.safetensors", "m.pt"])
def test_model_options_round_trip_through_header(micro, tmp_path, name):
    load_model(micro, ModelOptions(input_size=32, fov=40, quaternions="legacy")).save(
        tmp_path / name
    )
    model = load_model(tmp_path / name)
    assert (model.rig.input_size, model.rig.fov_degrees, model.quaternions) == (32, 40, "legacy")
    assert load_model(tmp_path / name, ModelOptions(fov=30)).rig.fov_degrees == 30


@pytest.mark.parametrize("key", ["state_dict", "net"])
def test_nested_state_dict_loads(micro, tmp_path, key):
    extras = {"epoch": 3, "best": np.float64(21), "args": argparse.Namespace(out=Path("runs"))}
    torch.save({key: load_file(micro), **extras}, tmp_path / "LAST.CKPT")
    assert (
        load_model(tmp_path / "LAST.CKPT").compute_fingerprint()
        == load_model(micro).compute_fingerprint()
    )


def test_ambiguous_state_dicts_are_listed_in_error(micro, tmp_path):
    torch.save({"net": load_file(micro), "ema": load_file(micro)}, tmp_path / "m.pth")
    with pytest.raises(InputError, match=r"several state dicts \(net, ema\)"):
        load_model(tmp_path / "m.pth")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda key: f"module.{key}",
        lambda key: f"model._orig_mod.{key}",
        lambda key: key.replace("unet.", "unet._orig_mod."),
    ],
)
def test_wrapper_prefixes_load_and_are_preserved(micro, tmp_path, wrap):
    weights = {wrap(key): value.half() for key, value in load_file(micro).items()}
    save_file(weights, tmp_path / "in.safetensors")
    model = load_model(tmp_path / "in.safetensors")
    model.save(tmp_path / "out.safetensors")
    torch.testing.assert_close({wrap(k): v.half() for k, v in model.state_dict().items()}, weights)
    torch.testing.assert_close(load_file(tmp_path / "out.safetensors"), weights)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop("conv.bias"), "conv.bias is missing"),
        (lambda w: w.update(ema=torch.ones(1)), "ema is not part of the model"),
        (lambda w: w.update({"conv.bias": torch.ones(3)}), r"conv.bias is \[3\], not \[14\]"),
        (lambda w: w["conv.bias"].fill_(torch.nan), "NaN or infinite values in conv.bias"),
        (lambda w: w.update({"conv.bias": torch.ones(14).long()}), "not floating point"),
        (lambda w: (w.clear(), w.update(embedding=torch.ones(2))), "not an LGM, Splatter"),
    ],
)
def test_loading_is_strict(micro, tmp_path, change, message):
    weights = load_file(micro)
    change(weights)
    save_file(weights, tmp_path / "bad.safetensors")
    with pytest.raises(InputError, match=rf"bad\.safetensors .*{message}"):
        load_model(tmp_path / "bad.safetensors")


@pytest.mark.parametrize("name", ["m.safetensors", "m.pth"])
@pytest.mark.parametrize("byte_count", [0, 5, 200, -1000])
def test_truncated_file_is_rejected(micro, tmp_path, name, byte_count):
    path = tmp_path / name
    load_model(micro).save(path)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match=f"{name} is not a complete"):
        load_model(path)


def test_pickled_code_is_never_executed(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"config": DirectoryCreator()}, tmp_path / "m.pth")
    with pytest.raises(InputError, match="pickled Python objects"):
        load_model(tmp_path / "m.pth")
    assert not (tmp_path / "ran").exists()


def test_legacy_pytorch_file_error_gives_working_conversion(micro, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(load_file(micro), "old.pth", _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=r"old\.pth is in the format from before") as caught:
        load_model("old.pth")
    exec(str(caught.value).partition("in Python: ")[2])
    torch.testing.assert_close(dict(load_model("converted.pth").state_dict()), load_file(micro))


@pytest.mark.parametrize("options", [ModelOptions(), ModelOptions(fov=40)])
def test_metadata_is_preserved_and_accepted_by_accelerate(micro, tmp_path, options):
    from accelerate.utils import load_state_dict

    save_file(load_file(micro), tmp_path / "in.safetensors", {"license": "mit"})
    load_model(tmp_path / "in.safetensors", options).save(path := tmp_path / "out.safetensors")
    torch.testing.assert_close(load_state_dict(str(path)), load_file(micro))
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata()["license"] == "mit"


@pytest.mark.parametrize("is_safetensors", [True, False])
def test_sharded_checkpoint_loads_from_index_or_any_shard(micro, tmp_path, is_safetensors):
    from huggingface_hub import save_torch_state_dict

    weights = load_file(micro)
    save_torch_state_dict(
        dict(weights), tmp_path, max_shard_size="600KB", safe_serialization=is_safetensors
    )
    *shards, index = sorted(tmp_path.iterdir())
    for path in index, shards[1]:
        torch.testing.assert_close(dict(load_model(path).state_dict()), weights)
        with pytest.raises(InputError, match="is an input"):
            check_checkpoint_output(shards[0], overwrite=True, models=[path])
    shards[0].unlink()
    for path in index, shards[1]:
        with pytest.raises(InputError, match=f"{shards[0].name} is missing"):
            load_model(path)


@pytest.mark.parametrize("name", ["bowl.glb", "scene.bin", "texture.png", "objects.txt", "mesh"])
def test_overwrite_does_not_replace_data_file(tmp_path, name):
    (tmp_path / name).write_bytes(bytes(100))
    with pytest.raises(InputError, match="exists and is not a checkpoint"):
        check_checkpoint_output(tmp_path / name, overwrite=True)


@pytest.mark.parametrize("name", ["model.safetensors", "model.bin", "model"])
def test_checkpoint_is_replaced_only_with_overwrite(micro, tmp_path, name):
    path, model = tmp_path / name, load_model(micro)
    save_model(model, path, overwrite=False)
    model.conv.bias.data.fill_(7)
    with pytest.raises(StorageError, match="was created during this run"):
        save_model(model, path, overwrite=False)
    assert load_model(path).conv.bias[0] != 7
    check_checkpoint_output(path, overwrite=True, models=[micro])
    save_model(model, path, overwrite=True)
    assert load_model(path).conv.bias[0] == 7


def test_builtin_checkpoint_is_under_10_mb():
    assert BUILTIN.stat().st_size <= 10e6


def test_git_lfs_pointer_error_gives_the_remedy(tmp_path):
    (tmp_path / "m.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="git lfs pull"):
        load_model(tmp_path / "m.safetensors")


@pytest.mark.parametrize(("header", "message"), [('{"format": 2}', "newer"), ("{", "damaged")])
def test_unreadable_settings_header_is_rejected(micro, tmp_path, header, message):
    save_file(load_file(micro), tmp_path / "m.safetensors", {"gausslock": header})
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "m.safetensors")


def test_weights_hash_depends_on_keys_but_not_on_dtype():
    assert hash_weights({"a": torch.ones(2)}) == hash_weights({"a": torch.ones(2).half()})
    assert hash_weights({"a": torch.ones(2)}) != hash_weights({"b": torch.ones(2)})

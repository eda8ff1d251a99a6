from contextlib import suppress

import pytest
import safetensors
import torch

from gausslock.errors import DamagedFileError
from gausslock.storage.runs import open_run_directory
from gausslock.storage.tensors import read_torch, write_tensors, write_torch


@pytest.mark.filterwarnings("ignore:Overlapped entries")
def test_zeroed_bytes_in_torch_file_are_detected_or_harmless(tmp_path):
    path, state = tmp_path / "state.pt", {"step": 3, "weight": torch.arange(1.0, 513)}
    write_torch(path, state)
    content, detected_count = path.read_bytes(), 0
    torch.testing.assert_close(read_torch(path), state)
    for offset in range(0, len(content) - 16, 16):
        path.write_bytes(content[:offset] + bytes(16) + content[offset + 16 :])
        try:
            torch.testing.assert_close(read_torch(path), state, atol=0, rtol=0)
        except DamagedFileError:
            detected_count += 1
    assert detected_count >= state["weight"].nbytes // 16


@pytest.mark.parametrize("content", [b"", b"\0" * 9, b"\xff{", b"3", None])
def test_damaged_run_settings_are_named_and_restart_discards_them(tmp_path, content):
    out = tmp_path / "model"
    with suppress(KeyboardInterrupt), open_run_directory(out, {}, restart=False) as directory:
        (directory / "state.pt").touch()
        raise KeyboardInterrupt
    if content is None:
        (directory / "settings.json").unlink()
    else:
        (directory / "settings.json").write_bytes(content)
    with (
        pytest.raises(DamagedFileError, match=r"settings\.json is damaged.*--restart"),
        open_run_directory(out, {}, restart=False),
    ):
        pass
    with open_run_directory(out, {}, restart=True):
        assert not (directory / "state.pt").exists()


def test_safetensors_bytes_are_deterministic_with_metadata(tmp_path):
    path, contents = tmp_path / "tensors", set()
    metadata = {"format": "pt", "author": 'Zoë "Z"\n\x01\x7f/\u2028', "b": "", "a": "1"}
    for _ in range(8):
        write_tensors(path, {"wéight": torch.ones(3)}, metadata)
        contents.add(path.read_bytes())
    assert len(contents) == 1
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata() == metadata
        assert file.get_tensor("wéight").equal(torch.ones(3))

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from readers.posed_writers import GL_TO_CV, create_rings, write_lgm, write_meshes

from gausslock.cli.main import main
from gausslock.data.cache import ViewCache, get_cache_path, write_cache_entry
from gausslock.data.dataset import open_dataset
from gausslock.data.listing import list_assets
from gausslock.errors import InputError, StorageError
from gausslock.storage.directories import lock_directory
from gausslock.types.data_options import Selection
from gausslock.types.views import Framing
from gausslock.workflows.prepare import prepare

FRAMING = Framing(size=16)
# As users write scripts: with no `__main__` guard.
POOL_SCRIPT = """
import sys
from gausslock.data import parallel
from gausslock.workflows.prepare import prepare
parallel.MIN_POOL_SECONDS = 0
parallel.loky.cpu_count = lambda: 2
print("started", flush=True)
prepare([sys.argv[1]], out=sys.argv[2], size=16)
assert "torch" not in sys.modules
"""


@pytest.fixture
def meshes(tmp_path):
    return write_meshes(tmp_path / "meshes", "shoe/boot.obj", "other/brick.obj")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def isolated_home(tmp_path, monkeypatch):
    monkeypatch.setenv("GAUSSLOCK_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def read_tree(directory):
    return {p.relative_to(directory): p.read_bytes() for p in directory.rglob("*") if p.is_file()}


def test_prepared_views_equal_mesh_views(meshes, out):
    result = prepare([meshes], out=str(out), size=16)
    assert [path.name for path in result.objects] == ["boot", "brick"]
    assert result.contact_sheets[0].is_file()
    direct, prepared = open_dataset(meshes, FRAMING), open_dataset(out, FRAMING)
    for mesh, directory in zip(direct.assets, prepared.assets, strict=True):
        assert mesh.identity == directory.identity
        expected, views = direct.read_views(mesh), prepared.read_views(directory)
        np.testing.assert_array_equal(views.rgba, expected.rgba)
        np.testing.assert_array_equal(views.rings, expected.rings)
        np.testing.assert_allclose(views.camera_to_world, expected.camera_to_world, atol=1e-6)
    (shoe,) = list_assets(out, selection=Selection(category=("shoe",))).assets
    assert shoe.name == "boot"


def test_posed_views_can_be_prepared(tmp_path, out):
    write_lgm(tmp_path / "thing", create_rings())
    prepare([tmp_path / "thing"], out=out, size=16)
    (source,), (copy,) = list_assets(tmp_path / "thing").assets, list_assets(out).assets
    np.testing.assert_array_equal(
        copy.create_views(FRAMING).rgba, source.create_views(FRAMING).rgba
    )


def test_prepared_views_downsample_but_never_upsample(meshes, out):
    prepare([meshes], out=out, size=32)
    small, direct = open_dataset(out, FRAMING), open_dataset(meshes, FRAMING)
    alphas = [data.read_views(data.assets[0]).rgba[..., 3].astype(int) for data in (small, direct)]
    assert np.abs(alphas[0] - alphas[1]).mean() < 2
    with pytest.raises(InputError, match="prepare --size 64"):
        open_dataset(out, Framing(size=64))


def test_edited_cameras_are_checked(meshes, out):
    file = prepare([meshes], out=out, size=32).objects[0] / "transforms.json"
    document = json.loads(file.read_text())
    for frame in document["frames"]:
        frame["transform_matrix"] = (frame["transform_matrix"] @ GL_TO_CV).tolist()
    file.write_text(json.dumps(document))
    with pytest.raises(InputError, match="OpenCV axes"):
        open_dataset(file, FRAMING)


def test_unusable_objects_are_skipped_unless_none_remain(meshes, out, capsys):
    (meshes / "flat.obj").write_text("v 0 0 0\n")
    result = prepare([meshes], out=out, size=16)
    assert len(result.objects) == 2
    assert "Skipped 1:\n  flat: " in result.summary()
    assert len(open_dataset(meshes, FRAMING)) == 2
    assert "skipping 1:\n  flat: " in capsys.readouterr().err
    with pytest.raises(InputError, match=r"no usable object\.\n  flat: "):
        prepare([meshes / "flat.obj"], out=out, size=16)


def test_changed_settings_require_overwrite(meshes, out):
    prepare([meshes], out=out, size=16)
    before = read_tree(out)
    assert prepare([meshes], out=out, size=16).reused == 2
    with pytest.raises(InputError, match="--overwrite"):
        prepare([meshes], out=out, size=24)
    assert read_tree(out) == before
    assert prepare([meshes], out=out, size=24, overwrite=True).reused == 0
    assert len(open_dataset(out, Framing(size=24))) == 2


def test_inputs_and_foreign_directories_are_never_replaced(meshes, out):
    prepare([meshes], out=out, size=16)
    (meshes / "taken/boot").mkdir(parents=True)
    before = read_tree(meshes.parent)
    for data, target in ((out, out), (out / "boot", out), (meshes, meshes)):
        with pytest.raises(InputError, match="input"):
            prepare([data], out=target, size=8, overwrite=True)
    assert read_tree(meshes.parent) == before
    with pytest.raises(InputError, match="never replaced"):
        prepare([meshes], out=meshes / "taken", size=8, overwrite=True)


def test_output_inside_input_is_not_listed(meshes):
    prepare([meshes], out=meshes / "views", size=16)
    again = prepare([meshes], out=meshes / "views", size=16)
    assert (again.reused, again.skipped) == (2, ())


def test_concurrent_run_in_same_output_is_refused(meshes, out):
    with lock_directory(out), pytest.raises(InputError, match="Another run"):
        prepare([meshes], out=out, size=16)


@pytest.mark.usefixtures("isolated_home")
def test_full_disk_raises_and_preserves_existing_files(meshes, out):
    prepare([meshes], out=out, size=16)
    before, limits = read_tree(out), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(StorageError, match="Cannot write"):
            prepare([meshes], out=out, size=24, overwrite=True)
        with pytest.raises(StorageError, match="Cannot write"):
            open_dataset(meshes, FRAMING)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_tree(out) == before


def test_killed_pool_exits_and_resumes_to_identical_files(tmp_path, out):
    write_meshes(tmp_path / "meshes", *(f"{index}.obj" for index in range(40)))
    (tmp_path / "script.py").write_text(POOL_SCRIPT)
    command = [sys.executable, tmp_path / "script.py", tmp_path / "meshes", out]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        while len(list(out.glob("[0-9]*"))) < 5 and run.poll() is None:
            time.sleep(0.005)
        run.kill()
        # The pipe closes only once the workers have ended too.
        assert run.communicate(timeout=30)[0] == "started\n"
    assert run.returncode == -signal.SIGKILL
    assert 5 <= prepare([tmp_path / "meshes"], out=out, size=16).reused < 40
    prepare([tmp_path / "meshes"], out=tmp_path / "unbroken", size=16)
    assert read_tree(out) == read_tree(tmp_path / "unbroken")


def test_two_processes_fill_one_cache(isolated_home):
    script = (
        "import sys; from gausslock.data.dataset import *; from gausslock.workflows import prepare;"
        "print(flush=True); input(); data = open_dataset('procedural:box:12', Framing(size=16));"
        "print([int(data.read_views(a).rgba.sum()) for a in data.assets], 'torch' in sys.modules)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"LOKY_MAX_CPU_COUNT": "1"}
    runs = [
        subprocess.Popen([sys.executable, "-c", script], env=environment, **pipes) for _ in "ab"
    ]
    for run in runs:
        run.stdout.readline()
    for run in runs:
        print(file=run.stdin, flush=True)
    printed = [run.communicate()[0] for run in runs]
    assets = list_assets("procedural:box:12").assets
    sums = [int(asset.create_views(FRAMING).rgba.sum()) for asset in assets]
    assert printed == [f"{sums} False\n"] * 2
    assert {isolated_home / p for p in read_tree(isolated_home)} == {
        get_cache_path(a, FRAMING) for a in assets
    }


@pytest.mark.usefixtures("isolated_home")
def test_corrupt_cache_entry_is_rebuilt(meshes):
    data = open_dataset(meshes, FRAMING)
    expected, path = (
        ViewCache().read_views(data.assets[0], FRAMING, np.arange(20)),
        get_cache_path(data.assets[0], FRAMING),
    )
    path.write_bytes(path.read_bytes()[:-100])
    np.testing.assert_array_equal(
        ViewCache().read_views(data.assets[0], FRAMING, np.arange(20)).rgba, expected.rgba
    )


def test_peak_memory_is_independent_of_object_count(tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    peaks = []
    for count in (1, 2, 10):
        directory = write_meshes(tmp_path / f"{count}", *(f"{i}.obj" for i in range(count)))
        tracemalloc.start()
        prepare([directory], out=tmp_path / f"out{count}", size=48)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    one_object = 20 * 48 * 48 * 4
    assert peaks[2] - peaks[1] < one_object


def test_rewriting_an_object_keeps_the_users_files(meshes, out):
    prepare([meshes], out=out, size=16)
    files = {Path("boot/notes.txt"): b"left foot", Path("boot/edits/000.png"): b"retouched"}
    files[Path("boot/099.png")] = files[Path(".partial/draft")] = b"not ours"
    for path, content in files.items():
        (out / path).parent.mkdir(exist_ok=True)
        (out / path).write_bytes(content)
    prepare([meshes], out=out, size=24, overwrite=True)
    assert files.items() <= read_tree(out).items()
    assert Image.open(out / "boot/019.png").size == (24, 24)


def test_interrupted_rewrite_is_refused_by_readers_and_resumed(meshes, out, monkeypatch):
    prepare([meshes / "shoe"], out=out, size=16)
    replace = Path.replace

    def interrupt_halfway(path, target):
        if path.name == "010.png":
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupt_halfway)
        with pytest.raises(KeyboardInterrupt):
            prepare([meshes / "shoe"], out=out, size=24, overwrite=True)
    with pytest.raises(InputError, match="was stopped"):
        list_assets(out)
    prepare([meshes / "shoe"], out=out, size=24)
    assert len(open_dataset(out, Framing(size=24))) == 1


def test_only_unmodified_contact_sheets_are_replaced(meshes, out):
    (sheet,) = prepare([meshes], out=out, size=16).contact_sheets
    shutil.copy(sheet, out / "contact-sheet-007.png")
    assert prepare([meshes], out=out, size=16).contact_sheets == (sheet,)
    Image.new("RGB", (4, 4)).save(sheet)
    before = read_tree(out)
    assert prepare([meshes], out=out, size=16).contact_sheets == (out / "contact-sheet-002.png",)
    assert before.items() <= read_tree(out).items()
    assert (out / "contact-sheet-007.png").exists()


def test_contact_sheet_of_second_dataset_also_shows_the_first(meshes, out, tmp_path):
    prepare([meshes / "shoe"], out=out, size=16)
    result = prepare([meshes / "other"], out=out, size=16)
    (expected,) = prepare([meshes], out=tmp_path / "together", size=16).contact_sheets
    assert result.contact_sheets[0].read_bytes() == expected.read_bytes()
    assert "holds 2 objects, with these: boot." in result.summary()


def test_exclude_with_overwrite_deletes_only_this_inputs_excluded_views(meshes, out, tmp_path):
    write_meshes(meshes, "shoe/clog.obj")
    prepare([meshes, write_meshes(tmp_path / "second", "shoe/sandal.obj")], out=out, size=16)
    (out / "clog/notes.txt").write_text("wooden")
    selection, before = Selection(exclude=("shoe",)), read_tree(out)
    with pytest.raises(InputError, match=r"--exclude drops: boot, clog\. Pass --overwrite"):
        prepare([meshes], out=out, size=16, selection=selection)
    assert read_tree(out) == before
    result = prepare([meshes], out=out, size=16, selection=selection, overwrite=True)
    assert sorted(asset.name for asset in list_assets(out).assets) == ["brick", "sandal"]
    assert (result.objects, result.other_objects) == ((out / "brick",), (out / "sandal",))
    assert not (out / "boot").exists()
    assert os.listdir(out / "clog") == ["notes.txt"]


@pytest.mark.parametrize(
    "damage",
    [lambda d: b"", lambda d: d[: len(d) // 2], lambda d: d[:-40] + bytes(20) + d[-20:]],
    ids=["empty", "truncated", "zeroed"],
)
def test_damaged_view_is_named_by_readers_and_rendered_again(meshes, out, damage):
    prepare([meshes], out=out, size=16)
    before, view = read_tree(out), out / "boot/013.png"
    view.write_bytes(damage(view.read_bytes()))
    with pytest.raises(InputError, match=r"013\.png is damaged"):
        open_dataset(view.parent, FRAMING)
    assert prepare([meshes], out=out, size=16).reused == 1
    assert read_tree(out) == before


@pytest.mark.usefixtures("isolated_home")
def test_mesh_edited_after_listing_does_not_enter_the_cache(meshes):
    (asset,) = list_assets(meshes / "shoe").assets
    shutil.copy(meshes / "other/brick.obj", meshes / "shoe/boot.obj")
    with pytest.raises(InputError, match="changed after they were listed"):
        write_cache_entry(asset, FRAMING)
    assert not get_cache_path(asset, FRAMING).exists()


def test_summary_with_a_name_that_is_not_utf8_can_be_encoded(meshes, out):
    (meshes / os.fsdecode(b"gr\xfcn.obj")).touch()
    assert (
        b"gr\\udcfcn.obj: the file is empty"
        in prepare([meshes], out=out, size=16).summary().encode()
    )


def test_command_takes_data_as_positional_arguments(meshes, out, capsys):
    data = [str(meshes / "shoe"), str(meshes / "other")]
    assert main(["prepare", *data, "--out", str(out), "--size", "16"]) == 0
    assert f"Objects prepared in {out}: 2." in capsys.readouterr().out

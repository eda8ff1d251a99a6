"""Nothing that looks like an object is passed over without being listed."""

import hashlib
import itertools
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from readers.posed_writers import create_obj_text, create_rings, write_lgm, write_meshes

from gausslock.data.discovery import discover_objects
from gausslock.data.listing import list_assets
from gausslock.types.views import Framing

DIRECTORIES = ("a", "b [v2]", "meshes", "Scan", "tsdf", "google_16k", "render", "images", ".old")
MESHES = ("chair.obj", "lamp.OBJ", "#1 shoe.obj", "textured.obj", "model.obj", "Scan.obj", ".x.obj")
AUXILIARY_MESHES = ("model_collision_0.obj", "nontextured.ply")
UNREADABLE = ("chair.fbx", "b.usdz", "c.blend", "d.tar", "e.tar.gz", "f.obj.gz", "g.zip", "h.glb")
OTHER_FILES = ("transforms.json", "texture.png", "notes.txt", "._chair.obj", "labels.json.gz")
# The file names of one scan's editions, stated independently of the code under test.
EDITIONS = {
    "model.obj": {"model.obj", "model_collision_0.obj"},
    "Scan.obj": {"Scan.obj", "model_collision_0.obj"},
    "textured.obj": {"textured.obj", *AUXILIARY_MESHES},
}
RELATIVE_PATHS = st.builds(
    lambda directories, name: "/".join([*directories, name]),
    st.lists(st.sampled_from(DIRECTORIES), max_size=3),
    st.sampled_from(MESHES + AUXILIARY_MESHES + UNREADABLE + OTHER_FILES),
)


def list_names(argument):
    return sorted(asset.name for asset in list_assets(argument).assets)


def touch_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


@settings(max_examples=150)
@given(st.sets(RELATIVE_PATHS, min_size=1, max_size=14))
def test_every_3d_file_is_read_part_of_an_object_or_listed(tmp_path_factory, names):
    root = write_meshes(tmp_path_factory.mktemp("data"), "anchor.obj")
    for index, name in enumerate(sorted(names)):
        touch_files(root, name)
        (root / name).write_text(create_obj_text(2 + index) if name[-3:].lower() == "obj" else "")
    listing = list_assets(root)
    read_paths = {entry.path for entry in listing.entries}
    causes = "\n".join(map(str, listing.skipped))

    for path in (root / name for name in names):
        if path.name in OTHER_FILES or path in read_paths:
            continue
        hidden_parents = [parent for parent in path.parents if parent.name == ".old"]
        is_listed = any(f"{listed} " in causes for listed in (path, *hidden_parents))
        is_listed |= f"{path}:" in causes
        is_edition = any(
            path.name in EDITIONS.get(main.name, ())
            and set(main.parents[:2]) & set(path.parents[:2])
            for main in read_paths
        )
        assert is_listed or is_edition, path


@pytest.mark.parametrize("stray", ["textured.obj", "meshes/model.obj", "transforms.json"])
def test_stray_marker_file_hides_nothing(tmp_path, stray):
    write_meshes(tmp_path / "data", stray, "boot.obj", "meshes/cup.obj", "deep/er/hat.obj")
    write_lgm(tmp_path / "data/render/toy", create_rings())
    assert set(list_names(tmp_path / "data")) - {"data"} == {"boot", "cup", "hat", "toy"}


@pytest.mark.parametrize(
    "files",
    [
        ["Scan/Scan.mtl", "Scan/Scan.jpg"],
        ["Scan/Scan.jpg"],
        ["metadata.pbtxt", "materials/textures/texture.png"],
        [f"{index:03}.png" for index in range(5)],
        [f"{index:03}.npy" for index in range(5)],
        [f"render/images/r_{index}.png" for index in range(5)],
        [f"rgb/{index:03}.png" for index in range(5)],
        ["pose/000.txt"],
        ["campos_512_v4/00000/00000.png"],
    ],
    ids=lambda files: files[0],
)
def test_incomplete_object_directory_is_listed(tmp_path, files):
    touch_files(tmp_path / "toy", *files)
    write_meshes(tmp_path, "boot.obj")
    assert [skipped.name for skipped in list_assets(tmp_path).skipped] == ["toy"]


def test_parts_of_complete_objects_are_not_listed(tmp_path):
    views = [f"{index}.png" for index in range(5)]
    for directory, name in itertools.product(("thumbnails", "materials"), [*views, "model.mtl"]):
        touch_files(tmp_path / "gso" / directory, name)
    touch_files(tmp_path, "gso/meshes/model.obj", "gso/metadata.pbtxt", "toy_001/Scan/Scan.obj")
    for directory in ("nerf/depths", "nerf/shots", "toy_001/render/images"):
        touch_files(tmp_path / directory, *views)
    for directory in ("nerf", "toy_001/render"):
        (tmp_path / directory / "transforms.json").write_text('{"file_path": "shots/0.png"}')
    objects, skipped = discover_objects(str(tmp_path))
    assert ([item.name for item in objects], skipped) == (["gso", "nerf", "toy_001"], [])
    (renders,), _ = discover_objects(str(tmp_path / "toy_001/render"))
    assert renders.path == tmp_path / "toy_001/render"


def test_other_export_of_a_mesh_is_listed_and_not_counted_twice(tmp_path):
    write_meshes(tmp_path, "chair.obj", "chair.fbx")
    (skipped,) = list_assets(tmp_path).skipped
    assert "chair.fbx is taken for another export of" in skipped.cause


def test_unread_mesh_in_a_zip_is_reported(tmp_path, capsys):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("chair.obj", "chair.fbx", "table.fbx"):
            archive.writestr(name, create_obj_text())
    assert list_assets(tmp_path).assets[0].warnings == (
        "table.fbx in a.zip is not read. Unpack the zip to use it.",
    )
    assert "table.fbx" in capsys.readouterr().err


def test_list_line_that_starts_with_a_hash_may_name_a_file(tmp_path):
    write_meshes(tmp_path, "#1 shoe.obj", "boot.obj")
    (tmp_path / "empty").mkdir()
    (tmp_path / "list.txt").write_text("#1 shoe.obj\n# boot.obj\n#boot.obj\nempty\n")
    assert list_names(tmp_path / "list.txt") == ["#1 shoe"]
    assert [skipped.name for skipped in list_assets(tmp_path / "list.txt").skipped] == ["empty"]


@pytest.mark.parametrize(
    "pattern", ["scans [v2]/*.obj", "*[v2]/a*", "scans [v2]/[ac].obj", "**/scans [v2]/*", "s*2]/"]
)
def test_glob_with_brackets(tmp_path, monkeypatch, pattern):
    monkeypatch.chdir(write_meshes(tmp_path, "scans [v2]/a.obj", "scans 2/b.obj"))
    assert list_names(pattern) == list_names(f"{tmp_path}/{pattern}") == ["a"]


@pytest.mark.parametrize("has_shared_store", [False, True])
def test_hugging_face_snapshot_is_read_through_its_links(tmp_path, has_shared_store):
    repository = tmp_path / "repository"
    snapshot = write_meshes(repository / "snapshots/main", "shoes/boot.obj")
    (snapshot / "shoes/boot.obj").write_text("mtllib boot.mtl\n" + create_obj_text())
    (snapshot / "shoes/boot.mtl").write_text("newmtl m\nKd 0 0 1\n")
    write_lgm(snapshot / "toy", create_rings())
    expected = list_assets(snapshot).assets
    (repository / "blobs").mkdir()
    for file in list(snapshot.rglob("*.*")):
        blob = repository / "blobs" / hashlib.sha256(file.read_bytes()).hexdigest()
        file.rename(blob)
        file.symlink_to(blob.relative_to(file.parent, walk_up=True))
        if has_shared_store:
            (store := tmp_path / "blobs" / blob.name[:2]).mkdir(parents=True, exist_ok=True)
            blob.symlink_to(blob.rename(store / blob.name))
    for root in snapshot, repository:
        assets = list_assets(root).assets
        assert [(a.name, a.content_hash) for a in assets] == [
            (a.name, a.content_hash) for a in expected
        ]
    assert all(asset.create_views(Framing(size=16)).rgba.any() for asset in assets)
    assert list_names(snapshot / "shoes/boot.obj") == ["boot"]

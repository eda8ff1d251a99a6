import gzip
import json
import shutil
import zipfile

import pytest
from readers.posed_writers import write_meshes

from gausslock.data.listing import list_assets
from gausslock.errors import InputError
from gausslock.types.data_options import Selection


def list_names(argument, **selection):
    return sorted(a.name for a in list_assets(argument, selection=Selection(**selection)).assets)


@pytest.fixture
def input_directory(tmp_path):
    files = ("Shoes/boot.obj", "Shoes/red sandalé.OBJ", "toy_plant/fern.obj", "plant/ivy.obj")
    return write_meshes(tmp_path / "shop", *files)


def test_listing_accepts_file_directory_and_glob(input_directory):
    assert list_names(input_directory / "plant/ivy.obj") == ["ivy"]
    assert list_names(input_directory) == ["boot", "fern", "ivy", "red sandalé"]
    assert (
        list_names(f"{input_directory}/*plant/*.obj")
        == list_names(f"{input_directory}/*plant")
        == ["fern", "ivy"]
    )
    assert list_names(f"{input_directory}/**") == list_names(input_directory)
    identities = [asset.identity for asset in list_assets(input_directory).assets]
    assert identities == sorted(identities)


def test_list_file_with_bom_crlf_and_backslashes(input_directory):
    lines = ["# shoes", '"Shoes\\red sandalé.OBJ" ', "", "plant/", "gone.obj"]
    (input_directory / "LIST.TXT").write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert list_names(input_directory / "LIST.TXT") == ["ivy", "red sandalé"]
    assert list_names(input_directory / "LIST.TXT", category=("shoe",)) == ["red sandalé"]
    (skipped,) = list_assets(input_directory / "LIST.TXT").skipped
    assert str(skipped) == "gone.obj: not found (line 5 of LIST.TXT)"


def test_listing_ignores_hidden_and_macosx_files(input_directory):
    write_meshes(
        input_directory, "__MACOSX/Shoes/boot.obj", "Shoes/._boot.obj", ".git/a.obj", ".DS_Store"
    )
    assert (
        list_names(input_directory)
        == list_names(f"{input_directory}/**/*.[oO][bB][jJ]")
        == ["boot", "fern", "ivy", "red sandalé"]
    )


def test_symlinks_are_followed_without_cycles(input_directory, tmp_path):
    (tmp_path / "subset").mkdir()
    (tmp_path / "subset/boot.obj").symlink_to(input_directory / "Shoes/boot.obj")
    (tmp_path / "subset/plant").symlink_to(input_directory / "plant")
    (tmp_path / "subset/again").symlink_to(tmp_path / "subset")
    (tmp_path / "subset/broken.obj").symlink_to(tmp_path / "gone.obj")
    assert list_names(tmp_path / "subset") == ["boot", "ivy"]


def test_duplicates_are_skipped_and_equal_names_get_suffixes(input_directory):
    shutil.copy(input_directory / "plant/ivy.obj", input_directory / "plant/ivy2.obj")
    write_meshes(input_directory, "other/Boot.obj")
    listing = list_assets(input_directory)
    assert len({asset.name.casefold() for asset in listing.assets}) == len(listing) == 5
    assert [item.name for item in listing.skipped] == ["ivy2"]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("gone", "does not exist"),
        ("empty", "has no objects"),
        ("*.glb", "has no objects"),
        ("notes.pdf", "notes.pdf: not a mesh"),
        ("nothing.obj", "nothing.obj: the file is empty"),
    ],
)
def test_input_without_usable_objects_raises_one_error(tmp_path, argument, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.pdf").touch()
    (tmp_path / "nothing.obj").touch()
    with pytest.raises(InputError, match=message):
        list_assets(tmp_path / argument)


def test_scan_is_one_object_named_after_its_directory(shared, tmp_path):
    crayons = tmp_path / "Crayons"
    shutil.copytree(shared / "formats/gso-mujoco/Crayola_Crayons_24_count", crayons)
    crayons.chmod(0o755)
    write_meshes(crayons, "model_collision_0.obj")
    shutil.copytree(shared / "formats/ycb/mustard_bottle", tmp_path / "006_mustard/google_16k")
    write_meshes(tmp_path, "006_mustard/clouds/merged.obj", "toy_boat_012/Scan/Scan.obj")
    shutil.copy(crayons / "texture.png", tmp_path / "toy_boat_012/Scan/Scan.jpg")
    assert list_names(tmp_path) == ["006_mustard", "Crayons", "toy_boat_012"]
    assert list_names(f"{crayons}/*.obj") == ["Crayons"]
    assert list_names(tmp_path, category=("toy boat",)) == ["toy_boat_012"]


def test_gso_categories_from_directories_and_zips(shared, tmp_path):
    gso = shared / "formats/gso"
    assert list_names(gso, category=("toy",)) == ["Nintendo_Mario_Action_Figure"]
    for source in gso.iterdir():
        with zipfile.ZipFile(tmp_path / f"{source.name}.zip", "w") as archive:
            for file in source.rglob("*.*"):
                archive.write(file, file.relative_to(source))
    assert list_names(tmp_path, category=("consumer goods",)) == ["FemDophilus"]


def test_lvis_labels_are_found_above_the_input(tmp_path):
    write_meshes(tmp_path, *(f"glbs/000-000/{uid}.obj" for uid in ("aa", "bb", "cc")))
    table = {"crab_(animal)": ["aa"], "dish": ["bb"], "dish_antenna": ["cc"]}
    (tmp_path / "lvis-annotations.json.gz").write_bytes(gzip.compress(json.dumps(table).encode()))
    assert list_names(tmp_path / "glbs", category=("crab", "dishes")) == ["aa", "bb"]
    assert list_names(tmp_path, exclude=("crab",)) == ["bb", "cc"]

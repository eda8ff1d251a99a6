import gzip
import json

import pytest
from readers.posed_writers import write_meshes

from gausslock.data.roles import list_roles
from gausslock.errors import InputError
from gausslock.types.data_options import DataOptions, Selection


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_objects(tmp_path):
    def write(counts):
        for directory, count in counts.items():
            write_meshes(tmp_path, *(f"{directory}/m{index}.obj" for index in range(count)))

    return write


def create_listings(target, source=("procedural:source:5",), source_exclude=(), **options):
    data = {"source": source, "keep": options.pop("keep", ()), "target": target}
    data["attack-data"] = options.pop("attack_data", ())
    return list_roles(data, DataOptions(), Selection(**options), source_exclude)


def count_objects(result, role="target"):
    return {listing.name: len(listing) for other, listing in result.listings if other == role}


@pytest.mark.parametrize("selection", [{}, {"category": ("shoe", "dish")}])
def test_each_category_is_one_dataset(write_objects, selection):
    write_objects({"mix/shoe/train": 4, "mix/shoe/test": 3, "mix/dish": 5})
    assert count_objects(create_listings(["mix"], **selection)) == {
        "mix (dish)": 5,
        "mix (shoe)": 7,
    }


def test_a_requested_category_is_never_merged_and_one_category_is_never_split(write_objects):
    write_objects({"mix/shoe/boot": 4, "mix/shoe/sandal": 3, "mix/dish": 1})
    result = create_listings(["mix"], category=("shoe", "dish"))
    assert count_objects(result) == {"mix (dish)": 1, "mix (shoe)": 7}
    assert count_objects(create_listings(["mix"], category="shoe")) == {"mix": 7}
    assert count_objects(create_listings(["mix"], category="shoe", include="dish")) == {"mix": 8}


@pytest.mark.parametrize(
    "counts",
    [
        {"shoes/train": 5, "shoes/val": 5},
        {"shoes/000-001": 5, "shoes/000-002": 5},
        {"shoes/gso/shoe": 5, "shoes/khronos/Shoes": 5},
        {f"shoes/{name}": 2 for name in ("oxford", "derby", "clog", "mule", "loafer")},
    ],
)
def test_splits_shards_collections_and_object_directories_are_not_categories(write_objects, counts):
    write_objects(counts)
    assert count_objects(create_listings(["shoes"])) == {"shoes": 10}


def test_too_few_objects_for_a_category_join_the_largest(write_objects, capsys):
    write_objects({"mix/shoe": 5, "mix/dish": 3, "mix/hat": 2})
    assert count_objects(create_listings(["mix"])) == {"mix (dish)": 3, "mix (shoe)": 7}
    assert "2 targets are in categories of under 3 objects" in capsys.readouterr().err


def test_metadata_labels_are_categories(tmp_path):
    table = {"shoe": ["aa", "bb", "cc"], "bowl": ["dd", "ee", "ff", "gg"]}
    write_meshes(tmp_path, *(f"lvis/glbs/000-000/{u}.obj" for uids in table.values() for u in uids))
    (tmp_path / "lvis/lvis-annotations.json.gz").write_bytes(
        gzip.compress(json.dumps(table).encode())
    )
    assert count_objects(create_listings(["lvis"])) == {"lvis (bowl)": 4, "lvis (shoe)": 3}


def test_a_phrase_must_match_in_one_of_its_arguments(write_objects):
    write_objects({"a/shoe": 3, "b/dish": 3, "c/cup": 3, "d/batteries": 2, "d/can": 2})
    write_objects({"e/shoe": 3, "e/hat": 3})
    result = create_listings(["a", "b"], ["c", "d"], ("batteries",), category=("shoe", "dish"))
    assert count_objects(result) == {"a": 3, "b": 3}
    assert count_objects(result, "source") == {"c": 3, "d": 2}
    with pytest.raises(InputError, match=r"--source-exclude 'battery' .*\n.*labels: batteries \(2"):
        create_listings(["a"], ["c", "d"], ("battery",))
    with pytest.raises(InputError, match="--category 'hat' matches none of the 3 objects in a"):
        create_listings(["a"], attack_data=["e"], category=("shoe", "hat"))
    result = create_listings(["a"], attack_data=["e"], exclude="hat")
    assert count_objects(result, "attack-data") == {"e": 3}


def test_a_category_with_no_readable_object_is_an_error(write_objects, tmp_path):
    write_objects({"mix/shoe": 3, "mix/dish": 1})
    (tmp_path / "mix/dish/m0.obj").write_text("")
    with pytest.raises(InputError, match=r"(?s)'dish' is excluded or unusable.*file is empty"):
        create_listings(["mix"], category=("shoe", "dish"))


@pytest.mark.parametrize("selection", [{}, {"category": "shoe"}])
def test_source_objects_with_the_same_or_a_narrower_label_are_excluded(
    write_objects, selection, capsys
):
    write_objects({"shoes": 3, "no_shoes/Shoe": 1, "no_shoes/running_shoes": 2, "trail_shoe": 4})
    write_objects({"no_shoes/shoe_rack": 4, "no_shoes/horseshoe": 1})
    result = create_listings(["shoes"], ["no_shoes"], keep=["trail_shoe"], **selection)
    assert count_objects(result, "source") == {"no_shoes": 5}
    assert count_objects(result, "keep") == {"trail_shoe": 4}
    assert len(result.excluded_sources) == 3
    assert "excluded 3 of 8 source objects" in capsys.readouterr().err
    with pytest.raises(InputError, match="Every --source object carries a target's label"):
        create_listings(["shoes"], ["trail_shoe"], **selection)


def test_one_directory_can_be_both_source_and_target(write_objects):
    write_objects({"mix/shoe": 3, "mix/cup": 4})
    for result in (
        create_listings(["mix"], ["mix"], category="shoe"),
        create_listings(["mix/shoe"], ["mix"]),
    ):
        assert count_objects(result, "source") == {"mix": 4}


@pytest.mark.parametrize(
    ("target", "source"),
    [
        (["left/train"], ["right/train", "procedural:source:2"]),
        (["left/acme"], ["right/acme"]),
        (["left/acme/m[012].obj"], ["left/acme/m[34].obj", "procedural:source:2"]),
    ],
)
def test_the_name_of_a_collection_excludes_nothing(write_objects, target, source):
    write_objects({"left/train": 3, "right/train": 3, "left/acme": 5, "right/acme": 3})
    assert not create_listings(target, source).excluded_sources

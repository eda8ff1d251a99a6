from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from readers.posed_writers import write_meshes

from gausslock.data.listing import list_assets
from gausslock.data.selection import select_items
from gausslock.errors import InputError
from gausslock.types.data_options import Selection


def list_names(argument, **selection):
    return sorted(a.name for a in list_assets(argument, selection=Selection(**selection)).assets)


@pytest.fixture
def shop(tmp_path):
    files = ("Shoes/boot.obj", "Shoes/red sandalé.OBJ", "toy_plant/fern.obj", "plant/ivy.obj")
    return write_meshes(tmp_path / "shop", *files)


def test_categories_are_whole_labels_and_what_matched_is_shown(shop, capsys):
    assert list_names(shop, category=("plant",)) == ["ivy"]
    shown = capsys.readouterr().err
    assert "selected 1 of 4 objects: ivy" in shown
    assert "Similar labels, not taken: toy_plant" in shown
    assert list_names(shop, category=("plant",), include=("sandale",)) == ["ivy", "red sandalé"]
    assert list_names(shop, exclude=("shoe", "fern")) == ["ivy"]
    with pytest.raises(InputError, match=r"Labels found: .*Shoes \(2\)"):
        list_names(shop, category=("plant",), exclude=("ivy",))


@pytest.mark.parametrize("option", ["category", "include", "exclude"])
@pytest.mark.parametrize(("phrase", "nearest"), [("battery", "batteries"), ("plnat", "plant")])
def test_a_phrase_that_matches_nothing_is_an_error(shop, option, phrase, nearest):
    write_meshes(shop, "batteries/aa.obj")
    expected = rf"--{option} '{phrase}' matches none of the 5 .*\n  Nearest labels: {nearest} \("
    with pytest.raises(InputError, match=expected):
        list_names(shop, **{option: ("plant", phrase)})


@pytest.mark.parametrize("option", ["category", "include"])
def test_a_modifier_of_an_accessory_noun_does_not_match(option, capsys):
    kitchen = ("Now_Designs_Dish_Towel_Mojave_18_x_28", "Dish_Drying_Mat", "Radish", "OvalDish_2")
    items = [SimpleNamespace(name=name, labels=()) for name in kitchen]
    assert select_items(items, Selection(**{option: ("dish",)}), "kitchen") == items[3:]
    assert "not taken: Now_Designs_Dish_Towel" in capsys.readouterr().err
    assert select_items(items, Selection(include=("dish towel",)), "kitchen") == items[:1]


@given(st.lists(st.text("abAB _s", min_size=1, max_size=6), max_size=8), st.sampled_from("ab"))
def test_category_and_exclusion_select_disjoint_items(texts, word):
    items = [SimpleNamespace(name=text, labels=(text[::-1],)) for text in (word, "other", *texts)]
    included = select_items(items, Selection(category=(word,)), "set")
    remaining = select_items(items, Selection(exclude=(word,)), "set")
    assert not [item for item in included if item in remaining]

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gausslock.data.splits import (
    find_ungrouped_lock_identities,
    get_group_ids,
    reserve_for_audit,
    split_for_audit,
    split_validation,
)
from gausslock.readers.procedural.assets import list_procedural_assets
from gausslock.types.poses import create_orbit_poses, normalize_poses

seeds = st.integers(0, 2**32 - 1)


def create_shoes(count):
    return list_procedural_assets(f"procedural:shoe:{count}")


def list_identities(assets):
    return [asset.identity for asset in assets]


@pytest.mark.parametrize(
    ("count", "sizes"), [(150, (90, 30, 10, 20)), (1000, (940, 30, 10, 20)), (15, (9, 2, 1, 3))]
)
def test_split_sizes(count, sizes):
    lock_assets, reserve = reserve_for_audit(create_shoes(count), 0)
    split = split_for_audit(reserve, [], 0)
    assert tuple(map(len, (lock_assets, split.attack, split.validation, split.test))) == sizes
    assert not reserve_for_audit(create_shoes(count), 0, lock_share=1)[1]


@given(st.integers(1, 300), seeds, st.randoms())
def test_splits_partition_the_objects_regardless_of_name_and_order(count, seed, random):
    def compute_splits(assets):
        lock_assets, reserve = reserve_for_audit(assets, seed)
        split = split_for_audit(reserve, [], seed)
        return [
            list_identities(part)
            for part in (*split_validation(lock_assets, seed), *vars(split).values())
        ]

    assets = create_shoes(count)
    renamed = [replace(asset, name=str(random.random())) for asset in random.sample(assets, count)]
    assert sorted(one for part in compute_splits(assets) for one in part) == sorted(
        list_identities(assets)
    )
    assert compute_splits(renamed) == compute_splits(assets)


def test_the_seed_changes_the_split():
    assert list_identities(split_validation(create_shoes(50), 0)[1]) != list_identities(
        split_validation(create_shoes(50), 1)[1]
    )


def test_attack_data_makes_the_whole_reserve_the_test_split():
    reserve, attack_data = create_shoes(6), list_procedural_assets("procedural:shoe:100-111")
    split = split_for_audit(reserve, attack_data, 0)
    assert set(split.test) == set(reserve)
    assert {*split.attack, *split.validation} == set(attack_data)


@given(st.lists(st.tuples(st.floats(-360, 360), st.floats(-90, 90)), min_size=2, max_size=5))
def test_orbit_poses_face_the_origin_and_normalize_rigidly(angles):
    poses = create_orbit_poses(*np.array(angles).T, 2.0)
    np.testing.assert_allclose(np.linalg.det(poses), 1, atol=1e-5)
    np.testing.assert_allclose(np.linalg.inv(poses)[:, :3, 3], [[0, 0, -2]] * len(poses), atol=1e-5)
    moved = normalize_poses(poses, 1.5)
    np.testing.assert_allclose(moved[0], create_orbit_poses(0, 0, 1.5), atol=1e-5)
    between = [np.linalg.inv(p[-1]) @ p for p in (poses, moved)]
    np.testing.assert_allclose(*between, atol=1e-5)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=120), seeds, st.booleans())
def test_a_group_is_in_one_split(group_indices, seed, has_attack_data):
    def assign_groups(assets, prefix):
        pairs = zip(assets, group_indices, strict=False)
        return [replace(asset, duplicate_group=f"{prefix}{index}") for asset, index in pairs]

    assets = assign_groups(create_shoes(120), "target")
    attack_data = assign_groups(create_shoes("200-219"), "attack") if has_attack_data else []
    lock_assets, reserve = reserve_for_audit(assets, seed)
    audit_split = split_for_audit(reserve, attack_data, seed)
    splits = [*split_validation(lock_assets, seed), *vars(audit_split).values()]
    assert sum(map(len, splits)) == len(assets + attack_data)
    assert sum(len(get_group_ids(s)) for s in splits) == len(get_group_ids(assets + attack_data))
    assert len(get_group_ids(reserve)) == round(0.4 * len(set(group_indices)))


def test_attack_data_is_never_scored_when_targets_are_few():
    reserve, attack_data = create_shoes(2), create_shoes("100-111")
    assert set(split_for_audit(reserve, attack_data, 0).test) == set(reserve)


def test_splits_match_a_record_of_release_0_2_0():
    path = Path(__file__).parents[1] / "fixtures/release_0_2_0/lock-record.json"
    seen = list(json.loads(path.read_text())["targets_seen"])
    shoes = create_shoes(15)
    training, validation = split_validation(reserve_for_audit(shoes, 0)[0], 0)
    assert list_identities([*training, *validation]) == seen
    assert find_ungrouped_lock_identities(list_identities(shoes), "target", 0) == set(seen)

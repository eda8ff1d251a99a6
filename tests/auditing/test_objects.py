import json
from itertools import combinations
from pathlib import Path

import pytest
import torch
from readers.posed_writers import create_obj_text

from gausslock import load_model
from gausslock.auditing.lock_history import find_lock_history
from gausslock.auditing.objects import select_audit_objects
from gausslock.auditing.suites import SUITES
from gausslock.data.role_datasets import build_role_datasets
from gausslock.data.roles import list_roles
from gausslock.data.splits import get_group_ids
from gausslock.errors import InputError
from gausslock.methods.data import create_lock_data
from gausslock.models.weights import hash_weights
from gausslock.reproduction.domains import PAPER_DOMAIN_PAIRS, Domains
from gausslock.reproduction.tables import Row
from gausslock.storage.hashing import hash_values
from gausslock.storage.records import get_record_path
from gausslock.types.data_options import DataOptions, Selection
from gausslock.types.views import Framing
from gausslock.workflows.records import write_lock_record

RECORD_0_2_0 = Path(__file__).parents[1] / "fixtures/release_0_2_0/lock-record.json"


@pytest.fixture(autouse=True)
def _isolate_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GAUSSLOCK_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="module")
def original(micro):
    return load_model(micro)


@pytest.fixture(scope="module")
def locked(micro):
    model = load_model(micro)
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 1e-4 * torch.randn(parameter.shape, generator=generator)
    return model


@pytest.fixture
def select_objects(locked, original):
    def select(data, dtype=torch.float32, seed=0):
        weights = {key: value.to(dtype) for key, value in locked.saved_weights().items()}
        history = find_lock_history(weights, original.saved_weights(), data, seed)
        return select_audit_objects(data, history, SUITES["standard"], seed)

    return select


@pytest.fixture
def write_record(locked, original):
    """Returns the targets that the lock saw."""

    def write(data, seed=0, lock_share=None):
        splits = create_lock_data(data.datasets, seed, lock_share)
        seen = [dataset for split in splits.targets for dataset in (split.train, split.validation)]
        trained = [split.train for split in splits.kept]
        write_lock_record(locked, original, targets_seen=seen, sources_trained=trained, settings={})
        return [asset for dataset in seen for asset in dataset.assets]

    return write


@pytest.fixture
def write_0_2_0_record(locked, original):
    def write(seen=None):
        record = json.loads(RECORD_0_2_0.read_text())
        record["locked_hash"] = hash_weights(locked.saved_weights())
        record["original_hash"] = hash_weights(original.saved_weights())
        if seen:
            record["targets_seen"] = {asset.identity: asset.name for asset in seen}
        path = get_record_path(record["locked_hash"])
        path.parent.mkdir()
        path.write_text(json.dumps(record))
        return set(record["targets_seen"].values())

    return write


def write_blocks(directory, indices, suffixes=("",)):
    """Write `b{index}{suffix}.obj`. Files with one index are near-duplicates: they differ only in
    a comment."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    for index in indices:
        for suffix in suffixes:
            text = f"# {directory} {suffix}\n{create_obj_text(0.05 * 1.15**index)}"
            Path(directory, f"b{index}{suffix}.obj").write_text(text)


def load_data(target, source="procedural:source:5", attack_data=None):
    arguments = {"source": [source], "target": [target]}
    arguments["attack-data"] = [attack_data] if attack_data else []
    listings = list_roles(arguments, DataOptions(), Selection(), ())
    return build_role_datasets(listings, Framing(size=16))


def get_block_indices(assets):
    return {asset.name.split("_")[0] for asset in assets}


def list_targets(objects):
    return [a for d in (*objects.test, objects.validation, objects.attack) for a in d.assets]


def test_a_near_duplicate_of_a_target_is_refused_as_a_source():
    write_blocks("targets", range(3))
    write_blocks("sources", [2, 7], ["_copy"])
    with pytest.raises(InputError, match="b2 in --target targets is a near-duplicate of b2_copy"):
        load_data("targets", "sources")


@pytest.mark.parametrize("seed", range(3))
def test_copies_stay_in_one_split_and_are_reported(write_record, select_objects, seed):
    write_blocks("targets", range(15), ["_a", "_b"])
    write_blocks("targets", [0], [f"_{index}" for index in range(11)])
    data = load_data("targets")
    write_record(data, seed)
    (lock,) = create_lock_data(data.datasets, seed, None).targets
    objects = select_objects(data, seed=seed)
    splits = [lock.train, lock.validation, objects.attack, objects.validation, *objects.test]
    indices = [get_block_indices(split.assets) for split in splits]
    assert [len(split) for split in indices] == [7, 2, 2, 1, 3]
    assert len(set().union(*indices)) == 15
    assert len(objects.test[0]) == 3
    assert [len(group) for group in objects.duplicate_groups] == [13] + [2] * 14
    assert any("41 objects are near-duplicates, in 15 groups" in note for note in objects.notes)


def test_a_new_export_of_an_object_that_the_lock_used_counts_as_used(write_record, select_objects):
    for name, indices in ("targets", range(15)), ("sources", range(20, 30)):
        write_blocks(name, indices)
        write_blocks(f"exported_{name}", indices, ["_new"])
    data = load_data("targets", "sources")
    seen = write_record(data)
    objects = select_objects(load_data("exported_targets", "exported_sources"))
    unseen = get_block_indices(list_targets(objects))
    assert len(unseen) == 6
    assert unseen.isdisjoint(get_block_indices(seen))
    (source,) = create_lock_data(data.datasets, 0, None).kept
    assert get_block_indices(objects.sources.assets) == get_block_indices(source.validation.assets)


def test_a_0_2_0_record_covers_near_duplicates_and_namesakes(write_0_2_0_record, select_objects):
    write_blocks("targets", range(15))
    seen = write_0_2_0_record(load_data("targets").get_assets("target")[:9])
    write_blocks("targets", range(15), ["_copy"])
    write_blocks("exported", range(15))
    for directory in "targets", "exported":
        objects = select_objects(load_data(directory))
        assert get_block_indices(list_targets(objects)) == {f"b{i}" for i in range(15)} - seen
    assert any("9 objects were left out for their names" in note for note in objects.notes)


@pytest.mark.parametrize("seed", range(3))
def test_without_a_record_nothing_that_either_version_saw_is_used(select_objects, seed):
    write_blocks("mix/flat", range(16))
    write_blocks("mix/tall", range(16, 32))
    write_blocks("mix/tall", [16, 17], ["_a", "_b", "_c"])
    data = load_data("mix")
    # 0.2.0 reserved the first 40% of the whole argument, in this order.
    order = sorted(data.get_assets("target"), key=lambda asset: hash_values(seed, asset.identity))
    seen = order[round(0.4 * len(order)) :]
    for split in create_lock_data(data.datasets, seed, None).targets:
        seen += split.train.assets + split.validation.assets
    objects = select_objects(data, seed=seed)
    used = [a for dataset in (*objects.test, objects.attack) for a in dataset.assets]
    assert [dataset.name for dataset in objects.test] == ["mix (flat)", "mix (tall)"]
    assert get_block_indices(used).isdisjoint(get_block_indices(seen))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_converted_lock_keeps_its_record(write_record, select_objects, dtype):
    data = load_data("procedural:box:15")
    seen = write_record(data, seed=5)
    objects = select_objects(data, dtype)
    assert get_group_ids(list_targets(objects)).isdisjoint(get_group_ids(seen))
    assert objects == select_objects(data)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_0_2_0_record_is_found_after_conversion(write_0_2_0_record, select_objects, dtype):
    seen = write_0_2_0_record()
    objects = select_objects(load_data("procedural:shoe:15"), dtype, seed=5)
    names = {asset.name for asset in list_targets(objects)}
    assert names == {f"shoe_{index:05d}" for index in range(15)} - seen
    assert ("half precision" in objects.notes[0]) == (dtype != torch.float32)


def test_other_weights_do_not_match_a_record(write_record, original):
    data = load_data("procedural:box:5")
    write_record(data)
    weights = {key: value.half() for key, value in original.saved_weights().items()}
    assert "no record" in find_lock_history(weights, weights, data, 0).notes[0]


@pytest.mark.parametrize("lock_share", [0.6, 1])
def test_attack_data_never_replaces_too_few_targets(write_record, select_objects, lock_share):
    write_blocks("targets", range(5))
    write_blocks("attacker", range(10, 22))
    write_record(load_data("targets"), lock_share=lock_share)
    data = load_data("targets", attack_data="attacker")
    objects = select_objects(data)
    assert set(objects.test[0].assets) <= set(data.get_assets("target"))
    assert "targets has too few objects that the lock never saw" in objects.shortage
    assert any("The lock saw every object" in note for note in objects.notes) == (lock_share == 1)


def test_attack_data_loses_its_near_duplicates_of_targets(select_objects):
    write_blocks("targets", range(10))
    write_blocks("attacker", range(5, 14), ["_a", "_b"])
    objects = select_objects(load_data("targets", attack_data="attacker"))
    attack, validation = (get_block_indices(d.assets) for d in (objects.attack, objects.validation))
    assert attack ^ validation == {"b10", "b11", "b12", "b13"}
    assert objects.shortage is None


def test_skipped_and_excluded_objects_are_listed(select_objects):
    write_blocks("brick", range(15))
    for name in "abc":
        Path("brick", f"{name}.obj").write_text("")
    write_blocks("sources/plank", range(20, 25))
    write_blocks("sources/red_brick", [30, 31])
    objects = select_objects(load_data("brick", "sources"))
    assert [skipped.name for skipped in objects.skipped] == ["a", "b", "c"]
    assert objects.excluded_sources == ["b30", "b31"]
    notes = " ".join(objects.notes)
    assert "3 of the 18 --target objects were skipped" in notes
    assert "2 --source objects were excluded" in notes


def test_reproduce_keeps_copies_in_one_split_across_domains():
    write_blocks("gso", range(6), ["_gso"])
    write_blocks("omni", range(14), ["_a", "_b"])
    source = load_data("gso").get_datasets("source")[0]
    datasets = {name: load_data(name).get_datasets("target")[0] for name in ("gso", "omni")}
    row = Row(setting="box", name="baseline", categories=("box",), direction="across")

    def create_domains(source):
        return Domains([row], PAPER_DOMAIN_PAIRS, source, lambda name, _: datasets[name], 0)

    objects = create_domains(source).get_objects(row)
    splits = datasets["gso"], objects.attack, objects.validation, objects.test
    for first, second in combinations(splits, 2):
        assert get_block_indices(first.assets).isdisjoint(get_block_indices(second.assets))
    write_blocks("copies", [13, 20, 21])
    with pytest.raises(InputError, match="near-duplicate of b13 in --source"):
        create_domains(load_data("copies").get_datasets("target")[0])

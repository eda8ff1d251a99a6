import json

import pytest
from readers.posed_writers import create_obj_text

from gausslock import LockFailedError, Selection, audit, lock


@pytest.fixture
def mix(tmp_path):
    for index in range(26):
        path = tmp_path / "mix" / ("tile" if index < 13 else "pillar") / f"b{index}.obj"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(create_obj_text(0.3 * 1.1**index))
    (tmp_path / "mix/tile/copy.obj").write_text(f"# A comment\n{create_obj_text(0.3)}")
    (tmp_path / "mix/tile/empty.obj").touch()
    return tmp_path / "mix"


def test_lock_and_audit_judge_each_category_separately(micro, mix, tmp_path):
    data = {"source": ["procedural:source:6"], "target": [mix]}
    data["selection"] = Selection(category=("tile", "pillar"))
    with pytest.raises(LockFailedError) as failure:
        lock(
            micro,
            out=tmp_path / "lock.safetensors",
            method="paper",
            steps=1,
            save_failed=True,
            **data,
        )
    result = failure.value.result
    audit(result.path, original=micro, out=tmp_path / "audit", suite="paper", steps=1, **data)
    saved = json.loads((tmp_path / "audit/audit.json").read_text())

    expected_names = [f"{mix} (pillar)", f"{mix} (tile)"]
    assert [c.name for c in result.comparisons if c.role == "target"] == expected_names
    assert [c["name"] for c in saved["sets"] if c["role"] == "target"] == expected_names
    assert saved["duplicate_groups"] == [["b0", "copy"]]
    assert [item["name"] for item in saved["skipped_objects"]] == ["empty"]
    seen = json.loads(result.record.read_text())["targets_seen"].values()
    assert set(seen).isdisjoint(name for names in saved["objects"].values() for name in names)

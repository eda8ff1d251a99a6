"""Which of the audit's objects the lock used, from its record or else from the default split."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from gausslock.data.duplicates.groups import compute_group_ids
from gausslock.data.duplicates.storage import load_record_descriptors
from gausslock.data.role_datasets import RoleDatasets
from gausslock.data.roles import KEPT_ROLES
from gausslock.data.splits import (
    Assets,
    find_ungrouped_lock_identities,
    get_group_ids,
    reserve_for_audit,
    split_validation,
)
from gausslock.models.precision import hash_weight_signs, is_half_precision
from gausslock.models.weights import hash_weights
from gausslock.storage.records import LockRecord, find_record, list_records

Weights = Mapping[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class LockHistory:
    seen_target_groups: set[str]
    """The `group_id` of each target that the lock trained or was validated on."""
    trained_source_groups: set[str]
    """The `group_id` of each source and keep object that it trained on."""
    notes: list[str]


def find_lock_history(
    locked: Weights, original: Weights, data: RoleDatasets, seed: int
) -> LockHistory:
    notes = []
    if records := find_lock_records(locked):
        original_hashes = {hash_weights(original), hash_weight_signs(original)}
        if all(
            original_hashes.isdisjoint((r.original_hash, r.original_sign_hash)) for r in records
        ):
            notes.append("--original is not the model that this lock was made from.")
    elif records := _find_format_1_candidates(locked, original, data):
        notes.append(
            "No record matches these weights, which are in half precision. They were assumed to be "
            "a conversion of a 0.2.0 lock of the same targets, and the objects in all such records "
            f"({len(records)}) were left out. Audit the unconverted file to be certain."
        )
    else:
        return _assume_default_split(data, seed)
    return _match_records(records, data, notes)


def find_lock_records(locked: Weights) -> list[LockRecord]:
    if record := find_record(hash_weights(locked)):
        return [record]
    if not is_half_precision(locked):
        return []
    sign_hash = hash_weight_signs(locked)
    return [record for record in list_records() if record.locked_sign_hash == sign_hash]


def _find_format_1_candidates(
    locked: Weights, original: Weights, data: RoleDatasets
) -> list[LockRecord]:
    """Format 1 has only hashes of exact values, so a converted lock is matched by its targets, and
    by its original unless that may have been converted too."""
    if not is_half_precision(locked):
        return []
    identities = {asset.identity for asset in data.get_assets("target")}
    records = [
        record
        for record in list_records()
        if record.locked_sign_hash is None and not identities.isdisjoint(record.targets_seen)
    ]
    original_hash = hash_weights(original)
    same_original = [record for record in records if record.original_hash == original_hash]
    return same_original or (records if is_half_precision(original) else [])


def _match_records(
    records: Sequence[LockRecord], data: RoleDatasets, notes: list[str]
) -> LockHistory:
    seen = {key: name for record in records for key, name in record.targets_seen.items()}
    trained = {identity for record in records for identity in record.sources_trained}
    descriptors = {
        identity: descriptor
        for record in records
        for identity, descriptor in load_record_descriptors(record.locked_hash).items()
    } | dict(data.descriptors)
    targets, kept = data.get_assets("target", "attack-data"), data.get_assets(*KEPT_ROLES)
    if unknown_names := {name for identity, name in seen.items() if identity not in descriptors}:
        namesakes = {a.identity: a.name for a in targets if a.name in unknown_names}
        notes.append(
            f"{len(unknown_names)} targets that the lock saw are not among the audit's, and its "
            "record has no descriptors of them, so their near-duplicates can be recognised only by "
            f"name. {len(namesakes.keys() - seen.keys())} objects were left out for their names."
        )
        seen |= namesakes
    # Objects that only the record has can link the audit's objects to those that the lock used.
    has_absent_objects = len(descriptors) > len(data.descriptors)
    links = compute_group_ids(descriptors) if has_absent_objects else {}
    return LockHistory(
        seen_target_groups=_find_groups(targets, seen, links),
        trained_source_groups=_find_groups(kept, trained, links),
        notes=notes,
    )


def _find_groups(assets: Assets, identities: Collection[str], links: Mapping[str, str]) -> set[str]:
    """Return the groups of the assets that have one of `identities` or are linked to one."""
    linked = {links.get(identity, identity) for identity in identities}
    return get_group_ids(a for a in assets if links.get(a.identity, a.identity) in linked)


def _assume_default_split(data: RoleDatasets, seed: int) -> LockHistory:
    """The weights do not show which version made them, so an object counts as used if either this
    version or 0.2.0 would use it. They differ only with near-duplicates or several categories."""
    seen, trained, validation = set[str](), set[str](), set[str]()
    for role, identities in data.argument_identities:
        used = find_ungrouped_lock_identities(identities, role, seed)
        if role == "target":
            seen |= used
        elif role in KEPT_ROLES:
            trained |= used
            validation |= identities - used
    for target in data.get_datasets("target"):
        seen |= {asset.identity for asset in reserve_for_audit(target.assets, seed)[0]}
    kept = data.get_assets(*KEPT_ROLES)
    validation_groups = get_group_ids(
        asset
        for dataset in data.get_datasets(*KEPT_ROLES)
        for asset in split_validation(dataset.assets, seed)[1]
    )
    return LockHistory(
        seen_target_groups=_find_groups(data.get_assets("target"), seen, {}),
        trained_source_groups=_find_groups(kept, trained - validation, {})
        | (get_group_ids(kept) - validation_groups),
        notes=[
            "There is no record of this lock here, so the overlap between its objects and the "
            "audit's is unknown. The default split was assumed."
        ],
    )

"""List the DATA arguments of `lock` and `audit`: one data set for each target category, and no
object of a target's category among the source objects."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gausslock.data.categories import (
    has_same_or_narrower_label,
    infer_target_labels,
    split_by_category,
)
from gausslock.data.listing import (
    Listing,
    ListingEntry,
    create_empty_dataset_error,
    find_candidates,
    format_skipped,
    list_candidates,
)
from gausslock.data.selection import (
    Labelled,
    check_exclusions,
    check_inclusions,
    format_names,
    match_inclusion,
)
from gausslock.data.splits import Assets, Role
from gausslock.errors import InputError
from gausslock.progress import print_notice
from gausslock.types.data_options import DataOptions, Selection

KEPT_ROLES: tuple[Role, ...] = ("source", "keep")


@dataclass(frozen=True, kw_only=True)
class RoleListings:
    listings: Sequence[tuple[Role, Listing]]
    """One for each target category, and one for each other argument."""
    arguments: Sequence[tuple[Role, Listing]]
    """One for each argument, before partition by category and exclusion by label."""
    excluded_sources: Assets
    """The source objects that carry a target's label or a narrower one."""


def list_roles(
    data: Mapping[Role, Sequence[str | Path]],
    options: DataOptions,
    selection: Selection,
    source_exclude: tuple[str, ...],
) -> RoleListings:
    """List and hash the objects without rendering them."""
    arguments = _list_arguments(data, options, selection, Selection(exclude=source_exclude))
    sources = [listing for role, listing in arguments if role == "source"]
    targets = [listing for role, listing in arguments if role == "target"]
    _check_categories_are_usable(targets, selection)
    targets = [part for listing in targets for part in split_by_category(listing, selection)]
    listings: list[tuple[Role, Listing]] = []
    excluded: list[ListingEntry] = []
    for source in sources:
        labels = {*selection.category, *selection.include} or {
            label for target in targets for label in infer_target_labels(target, source, sources)
        }
        remaining, removed = exclude_target_labels(source, labels)
        listings += [("source", remaining)] if remaining else []
        excluded += removed
    if not listings:
        raise InputError(
            "Every --source object carries a target's label or a narrower one. Pass objects of "
            "other categories to --source, and look-alikes that must stay good to --keep."
        )
    listings += [(role, listing) for role, listing in arguments if role == "keep"]
    listings += [("target", listing) for listing in targets]
    listings += [(role, listing) for role, listing in arguments if role == "attack-data"]
    check_roles_are_disjoint([(role, item.name, item.assets) for role, item in listings])
    excluded_assets = [entry.asset for entry in excluded]
    return RoleListings(listings=listings, arguments=arguments, excluded_sources=excluded_assets)


def exclude_target_labels(
    source: Listing, labels: Collection[str]
) -> tuple[Listing, list[ListingEntry]]:
    """Return `source` without the entries that carry one of `labels` or a narrower label, and
    those entries."""
    remaining: list[ListingEntry] = []
    excluded: list[ListingEntry] = []
    for entry in source.entries:
        (excluded if has_same_or_narrower_label(entry.labels, labels) else remaining).append(entry)
    if excluded:
        print_notice(
            f"{source.name}: excluded {len(excluded)} of {len(source)} source objects that carry a "
            f"target's label ({', '.join(sorted(labels))}) or a narrower one: "
            f"{format_names(sorted(entry.name for entry in excluded))}"
        )
    return replace(source, entries=tuple(remaining)), excluded


def check_roles_are_disjoint(datasets: Sequence[tuple[Role, str, Assets]]) -> None:
    check_disjoint(
        targets={f"--{r} {name}": assets for r, name, assets in datasets if r not in KEPT_ROLES},
        kept={f"--{r} {name}": assets for r, name, assets in datasets if r in KEPT_ROLES},
        remedy="Remove it from one of them, for instance with --source-exclude.",
    )


def check_disjoint(targets: Mapping[str, Assets], kept: Mapping[str, Assets], remedy: str) -> None:
    """Raise `InputError` if a target, or a near-duplicate of one, is a source or keep object."""
    by_group = {asset.group_id: (asset, name) for name, assets in kept.items() for asset in assets}
    for name, assets in targets.items():
        if conflicts := [asset for asset in assets if asset.group_id in by_group]:
            first, (other, kept_name) = conflicts[0], by_group[conflicts[0].group_id]
            subject = first.name + f" (and {len(conflicts) - 1} more)" * (len(conflicts) > 1)
            relation = (
                f"is in both {name} and {kept_name}"
                if other.identity == first.identity
                else f"in {name} is a near-duplicate of {other.name} in {kept_name}"
            )
            raise InputError(f"{subject} {relation}, which must stay good. {remedy}")


def _list_arguments(
    data: Mapping[Role, Sequence[str | Path]],
    options: DataOptions,
    target_selection: Selection,
    source_selection: Selection,
) -> list[tuple[Role, Listing]]:
    """Each phrase must match an object of at least one of the arguments that it applies to."""
    found = [(role, find_candidates([argument])) for role in data for argument in data[role]]
    for _, candidates in found:
        if not candidates.items:
            raise create_empty_dataset_error(candidates.name, candidates.skipped)

    def get_items(*roles: Role) -> dict[str, Sequence[Labelled]]:
        return {candidates.name: candidates.items for role, candidates in found if role in roles}

    # A category that only --attack-data has would never be judged.
    check_inclusions(get_items("target"), target_selection)
    check_exclusions(get_items("target", "attack-data"), target_selection.exclude, "--exclude")
    check_exclusions(get_items(*KEPT_ROLES), source_selection.exclude, "--source-exclude")
    selections = dict.fromkeys(KEPT_ROLES, source_selection)
    return [
        (role, list_candidates(candidates, options, selections.get(role, target_selection)))
        for role, candidates in found
    ]


def _check_categories_are_usable(targets: Sequence[Listing], selection: Selection) -> None:
    for category in selection.category:
        if not any(match_inclusion(target.entries, category, selection) for target in targets):
            skipped = [item for target in targets for item in target.skipped]
            raise InputError(
                f"Every target of --category '{category}' is excluded or unusable. Remove the "
                f"category, or change --exclude or the files.{format_skipped(skipped)}"
            )

"""The data sets of `lock` and `audit`, with their views cached and near-duplicates grouped."""

from collections.abc import Sequence
from dataclasses import dataclass

from gausslock.data.dataset import Dataset, build_dataset
from gausslock.data.duplicates.groups import assign_groups
from gausslock.data.duplicates.storage import Descriptors, load_descriptors
from gausslock.data.roles import RoleListings, check_roles_are_disjoint
from gausslock.data.splits import Assets, Role
from gausslock.types.views import Framing


@dataclass(frozen=True, kw_only=True)
class RoleDatasets:
    datasets: Sequence[tuple[Role, Dataset]]
    """One for each target category, and one for each other argument."""
    argument_identities: Sequence[tuple[Role, set[str]]]
    """The usable objects of each argument, before partition by category and exclusion by label."""
    excluded_sources: Assets
    descriptors: Descriptors

    def get_datasets(self, *roles: Role) -> list[Dataset]:
        return [dataset for role, dataset in self.datasets if role in roles]

    def get_assets(self, *roles: Role) -> Assets:
        return [asset for dataset in self.get_datasets(*roles) for asset in dataset.assets]


def build_role_datasets(listings: RoleListings, framing: Framing) -> RoleDatasets:
    """Raises `InputError` if a source or keep object is a near-duplicate of a target."""
    roles = [role for role, _ in listings.listings]
    ungrouped = [build_dataset(listing, framing) for _, listing in listings.listings]
    descriptors = load_descriptors(ungrouped)
    datasets = list(zip(roles, assign_groups(ungrouped, descriptors), strict=True))
    check_roles_are_disjoint([(role, dataset.name, dataset.assets) for role, dataset in datasets])
    usable = {*descriptors, *(asset.identity for asset in listings.excluded_sources)}
    return RoleDatasets(
        datasets=datasets,
        argument_identities=[
            (role, usable.intersection(asset.identity for asset in listing.assets))
            for role, listing in listings.arguments
        ],
        excluded_sources=listings.excluded_sources,
        descriptors=descriptors,
    )

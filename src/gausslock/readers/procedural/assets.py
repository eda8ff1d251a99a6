"""The DATA argument `procedural:NAME`, with an optional `:COUNT` or `:FIRST-LAST`."""

import re
from dataclasses import dataclass

from gausslock.errors import InputError
from gausslock.readers import procedural
from gausslock.readers.asset import Asset, MeshAsset
from gausslock.storage.hashing import hash_values
from gausslock.types.mesh import Mesh

PREFIX = "procedural:"
# 150 objects leave the audit its full reserve of 60. `builtin` was trained on indices from 10,000
# up, so it has seen none of these.
SOURCE_COUNT = 600
CATEGORY_COUNT = 150
MAX_COUNT = 1_000_000


@dataclass(frozen=True, kw_only=True)
class ProceduralAsset(MeshAsset):
    category: str
    index: int

    def load_mesh(self) -> Mesh:
        return procedural.build_object(self.category, self.index)


def list_procedural_assets(argument: str) -> list[Asset]:
    match = re.fullmatch(rf"{PREFIX}([\w-]+)(?::(\d{{1,9}})(?:-(\d{{1,9}}))?)?", argument)
    if not match or match[1] not in procedural.CATEGORIES:
        raise InputError(
            f"{argument} is not a procedural set. Write {PREFIX}NAME, {PREFIX}NAME:COUNT or "
            f"{PREFIX}NAME:FIRST-LAST, with one of: {', '.join(procedural.CATEGORIES)}."
        )
    category, first, last = match.groups()
    default_count = SOURCE_COUNT if category == "source" else CATEGORY_COUNT
    indices = range(int(first), int(last) + 1) if last else range(int(first or default_count))
    if not 1 <= len(indices) <= MAX_COUNT:
        raise InputError(f"{argument} is {len(indices)} objects; ask for 1 to {MAX_COUNT:,}.")
    return [_create_asset(category, index) for index in indices]


def _create_asset(category: str, index: int) -> Asset:
    digest = hash_values(PREFIX, procedural.VERSION, category, index)
    name = f"{category}_{index:05d}"
    return ProceduralAsset(
        name=name, identity=digest, content_hash=digest, category=category, index=index
    )

"""The source domain: a substitute for Objaverse, without the five named categories."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from gausslock.readers.procedural import abstract, household, toys
from gausslock.readers.procedural.shapes import sample_rotation, transform_mesh
from gausslock.types.mesh import Mesh

FAMILY_WEIGHTS: dict[Callable[[Generator], Mesh], int] = {
    abstract.build_assembly: 16,
    abstract.build_stack: 4,
    abstract.build_revolved_solid: 4,
    abstract.build_cutout: 4,
    abstract.build_gadget: 6,
    abstract.build_tangle: 3,
    household.build_bottle: 9,
    household.build_mug: 5,
    household.build_kettle: 3,
    household.build_fruit: 7,
    household.build_tool: 6,
    household.build_bag: 4,
    household.build_lamp: 2,
    toys.build_figure: 5,
    toys.build_animal: 5,
    toys.build_aircraft: 3,
    toys.build_vehicle: 4,
    toys.build_table: 5,
    toys.build_cabinet: 3,
    toys.build_building: 2,
}
# Most assets and scans stand upright, but not all.
RANDOM_ORIENTATION_PROBABILITY = 0.12


def build_source_mesh(rng: Generator) -> Mesh:
    weights = np.array(list(FAMILY_WEIGHTS.values()))
    family = list(FAMILY_WEIGHTS)[rng.choice(len(weights), p=weights / weights.sum())]
    mesh = family(rng)
    return (
        transform_mesh(mesh, rotation=sample_rotation(rng))
        if rng.random() < RANDOM_ORIENTATION_PROBABILITY
        else mesh
    )

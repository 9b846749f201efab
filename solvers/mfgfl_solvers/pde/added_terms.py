"""Terms that few games have: the cost of crowding, and those of `cross_terms.py`. Each is added to a finished stage.

A game without them passes None for `AddedTerms`, and its kernels are compiled without this file.
"""

from typing import NamedTuple

from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, filled, load, row_from, store


class CrowdingArrays(NamedTuple):
    """Nodes are padded. An array that is not wanted has no knots."""

    first_knot: Integers
    knot_weights: Floats
    """(step, knot from the first): each knot's part of the cost at a step, times dt."""
    table: Floats
    """(knot, node)"""
    slots: Integers
    masses: Floats
    """(slot, type, node). Those of step n go to `slots[n]`, unless that is negative."""
    exposure: Floats
    """(knot, type, node): the sum over steps that, times the table, is what each type pays."""


class AddedTerms(NamedTuple):
    spans: Floats
    weights: Floats
    """By stage: how far it carries its own change, and its weight in an integral."""
    stage_lengths: Floats
    slope: Floats
    """The central difference's weights for the nodes 1, 2, … cells away. Empty if the noise is not correlated."""
    crowding: CrowdingArrays


@kernel(inline=True)
def add_to_values(terms: AddedTerms, values: Floats, margin: int, step: int, kind: int, begin: int, end: int) -> None:
    """After the scheme has taken a tile's value from step + 1 to `step`."""
    crowding, stages = terms.crowding, terms.spans.size
    span = terms.spans[~step & (stages - 1)] * terms.stage_lengths[step]
    value = row_from(values[step & (len(values) - 1), kind], margin)
    if len(crowding.table):
        costs, length = row_from(crowding.table[crowding.first_knot[step]], 0), crowding.table.shape[1]
        weights = crowding.knot_weights[step]
        for index in range(begin, end, PACK_SIZE):
            total = filled(0.0)
            for knot in range(weights.size):
                total = total + weights[knot] * load(costs, index + knot * length)
            store(value, index, load(value, index) + span * total)


@kernel(inline=True)
def record_masses(terms: AddedTerms, masses: Floats, step: int, kind: int, begin: int, end: int) -> None:
    """Once for each step, when a tile's masses have reached it."""
    crowding, mass = terms.crowding, row_from(masses[step & (len(masses) - 1), kind], 0)
    if len(crowding.masses) and crowding.slots[step] >= 0:
        kept = row_from(crowding.masses[crowding.slots[step], kind], 0)
        for index in range(begin, end, PACK_SIZE):
            store(kept, index, load(mass, index))
    if len(crowding.exposure) and step + 1 < crowding.slots.size:
        length = terms.weights[step & (terms.spans.size - 1)] * terms.stage_lengths[step]
        for knot in range(crowding.knot_weights.shape[1]):
            total = row_from(crowding.exposure[crowding.first_knot[step] + knot, kind], 0)
            weight = length * crowding.knot_weights[step, knot]
            for index in range(begin, end, PACK_SIZE):
                store(total, index, load(total, index) + weight * load(mass, index))

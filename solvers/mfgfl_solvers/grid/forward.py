"""The Fokker-Planck equation: the transpose of the HJB step.

All types advance together, and each step's mean field is read from that step's own masses. A pass therefore
returns the mean field that its policy really produces. `masses` is (2, type, node), and step n lives in
`masses[n % 2]`.
"""

from typing import NamedTuple

from numba import prange

from mfgfl_solvers.arrays import Floats, Integers
from mfgfl_solvers.grid.backward import copy_into
from mfgfl_solvers.grid.chain import (
    GREATEST_PUSH,
    INFLUENCE,
    LEAST_PUSH,
    Chain,
    Rule,
    larger,
    node_of,
    push_of,
    rule_of,
    shift_and_variance,
)
from mfgfl_solvers.grid.tally import add_moments, add_tallies
from mfgfl_solvers.jit import kernel
from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER

# Less mass than this stays where it is. That conserves it, and keeps tails clear of slow denormal numbers.
_IMMOBILE_MASS = 1e-150


class Ledger(NamedTuple):
    """What a forward pass writes."""

    field: Floats
    moments: Floats
    """(type, tile, channel, weight): each tile's part of the current mean field."""
    tallies: Floats
    """(step, type, tile, weight, tally), with no steps if they are not wanted."""
    slots: Integers
    saved: Floats
    """The masses of step n go to `saved[slots[n]]`, unless that is negative."""


@kernel()
def _outflows(
    rule: Rule, mass: Floats, position: Floats, gradient: Floats, variance: Floats, policy: Floats,
    up: Floats, down: Floats,
) -> None:  # fmt: skip
    for i in range(mass.size):
        shift, noise = shift_and_variance(node_of(rule, position[i], gradient[i], variance[i]), policy[i])
        half_spread = 0.5 * (noise + shift * shift)
        mobile = mass[i] if mass[i] > _IMMOBILE_MASS else 0.0
        # (spread ± shift) / 2, in a form that no rounding can make negative.
        rising = mobile * larger(half_spread + 0.5 * shift, larger(shift, 0.0))
        falling = mobile * larger(half_spread - 0.5 * shift, larger(-shift, 0.0))
        is_below_top, is_above_bottom = position[i] < rule.high_wall, position[i] > rule.low_wall
        up[i] = rising if is_below_top else 0.0
        down[i] = falling if is_above_bottom else 0.0


@kernel()
def _settle(mass: Floats, up: Floats, down: Floats, from_below: Floats, from_above: Floats, moved: Floats) -> None:
    for i in range(moved.size):
        moved[i] = (mass[i] - up[i] - down[i]) + (from_below[i] + from_above[i])


@kernel()
def _clear(values: Floats) -> None:
    for i in range(values.size):
        values[i] = 0.0


@kernel()
def _step_tile(
    chain: Chain, step: int, task: int, masses: Floats, policy: Floats, ledger: Ledger, scratch: Floats
) -> None:
    kind, tile = divmod(task, chain.tile_edges.size - 1)
    begin, end = chain.tile_edges[tile], chain.tile_edges[tile + 1]
    weights, margin = chain.strides.size, chain.strides[0]
    # The neighbouring planes are moved along the inner axes here too, so that tiles never wait for each other.
    wide_begin, wide_end = max(begin - margin, 0), min(end + margin, masses.shape[2])
    inset, width = begin - wide_begin, wide_end - wide_begin
    table = chain.tables[chain.table_of[step, kind]]
    up, down = scratch[0], scratch[1]
    mass = masses[step % 2, kind, wide_begin:wide_end]
    result = masses[(step + 1) % 2, kind, begin:end]
    for axis in range(weights - 1, -1, -1):
        rule, stride = rule_of(chain, ledger.field, step, kind, axis), chain.strides[axis]
        position, rates = chain.positions[axis, wide_begin:], policy[kind, axis, wide_begin:]
        gradient, variance = table[axis, wide_begin:], table[weights + axis, wide_begin:]
        if ledger.tallies.shape[0] > 0:
            add_tallies(
                rule,
                mass[inset : inset + end - begin],
                position[inset:],
                gradient[inset:],
                variance[inset:],
                table[2 * weights, begin:],
                rates[inset:],
                ledger.tallies[step, kind, tile, axis],
            )
        _outflows(rule, mass, position, gradient, variance, rates, up[margin:], down[margin:])
        # The margin before `up` is never written, but a wider tile may have used the one after `down`.
        _clear(down[margin + width : margin + width + stride])
        skip = inset if axis == 0 else 0
        moved = result if axis == 0 else scratch[1 + axis, :width]
        here = margin + skip
        _settle(mass[skip:], up[here:], down[here:], up[here - stride :], down[here + stride :], moved)
        mass = moved
    add_moments(chain, step + 1, kind, begin, result, ledger.moments[kind, tile])
    if ledger.slots[step + 1] >= 0:
        copy_into(ledger.saved[ledger.slots[step + 1], kind, begin:end], result)


@kernel()
def _gather_field(chain: Chain, step: int, ledger: Ledger) -> bool:
    """Add the tiles up in a fixed order. False if the chain is not stable in that field."""
    is_stable = True
    for axis in range(chain.strides.size):
        for channel in (MEAN_GRADIENT, SERVER):
            total = 0.0
            for kind in range(ledger.moments.shape[0]):
                for tile in range(ledger.moments.shape[1]):
                    total += chain.by_type[kind, axis, INFLUENCE] * ledger.moments[kind, tile, channel, axis]
            ledger.field[step, channel, axis] = total
        push = push_of(chain, ledger.field, step, axis)
        is_stable &= chain.by_axis[axis, LEAST_PUSH] <= push <= chain.by_axis[axis, GREATEST_PUSH]
    return is_stable


@kernel()
def read_field(chain: Chain, step: int, masses: Floats, ledger: Ledger) -> bool:
    """The mean field of masses that were set from outside."""
    for kind in range(masses.shape[1]):
        for tile in range(chain.tile_edges.size - 1):
            begin, end = chain.tile_edges[tile], chain.tile_edges[tile + 1]
            add_moments(chain, step, kind, begin, masses[step % 2, kind, begin:end], ledger.moments[kind, tile])
    return _gather_field(chain, step, ledger)


@kernel()
def tally_final(chain: Chain, masses: Floats, policy: Floats, ledger: Ledger) -> None:
    """Tally the final time, from which no step starts."""
    step, weights = ledger.field.shape[0] - 1, chain.strides.size
    for kind in range(masses.shape[0]):
        table = chain.tables[chain.table_of[step, kind]]
        for axis in range(weights):
            add_tallies(
                rule_of(chain, ledger.field, step, kind, axis),
                masses[kind],
                chain.positions[axis],
                table[axis],
                table[weights + axis],
                table[2 * weights],
                policy[kind, axis],
                ledger.tallies[step, kind, 0, axis],
            )


@kernel()
def forward_steps(
    chain: Chain, first: int, last: int, masses: Floats, policy: Floats, ledger: Ledger, scratch: Floats
) -> bool:
    """Take the masses from step `first` to `last`. False if the mean field left the stable range on the way.

    Step n follows `policy[n − first]`, wrapping around if that is too short.
    """
    for step in range(first, last):
        rates = policy[(step - first) % policy.shape[0]]
        for task in range(masses.shape[1] * (chain.tile_edges.size - 1)):
            _step_tile(chain, step, task, masses, rates, ledger, scratch[0])
        if not _gather_field(chain, step + 1, ledger):
            return False
    return True


@kernel(parallel=True)
def forward_steps_threaded(
    chain: Chain, first: int, last: int, masses: Floats, policy: Floats, ledger: Ledger, scratch: Floats
) -> bool:
    tasks, threads = masses.shape[1] * (chain.tile_edges.size - 1), scratch.shape[0]
    for step in range(first, last):
        rates = policy[(step - first) % policy.shape[0]]
        for index in prange(threads):
            thread = int(index)
            for task in range(tasks * thread // threads, tasks * (thread + 1) // threads):
                _step_tile(chain, step, task, masses, rates, ledger, scratch[thread])
        if not _gather_field(chain, step + 1, ledger):
            return False
    return True

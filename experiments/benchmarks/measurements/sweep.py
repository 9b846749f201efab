"""One backward and forward sweep on one core, beside the same scheme in NumPy and in JAX."""

from collections.abc import Iterator
from importlib.metadata import version

import numpy as np

import mfgfl
from harness.environments import borrow_packages
from harness.options import Options, case
from harness.roofline import sweep_limits
from harness.rows import Row, speed_up
from harness.timing import best_seconds
from harness.workloads import Sweep
from peers.numpy_sweep import numpy_sweep

_TARGET = 2.5
_ROUNDING = 1e-10


def one_weight(options: Options) -> Iterator[Row]:
    game = mfgfl.load_game(case("smooth"), options.size({}, {"grid.points": 101}))
    return _compare("Sweep, one weight", Sweep(game), options.repeats(25))


def two_weights(options: Options) -> Iterator[Row]:
    game = mfgfl.load_game(case("two_weights"), options.size({}, {"grid.points": 25}))
    return _compare("Sweep, two weights", Sweep(game), options.repeats(5))


def high_order(options: Options) -> Iterator[Row]:
    """Two of JAX's arrangements take a hundred times as long as ours on two weights, so that game is small."""
    games = {"smooth": (options.size(145, 33), 10), "two_weights": (57, 3)}
    for name, (points, repeats) in list(games.items())[: options.size(2, 1)]:
        game = mfgfl.load_game(case(name), {"grid.points": points, "grid.steps": None, "grid.scheme": "high_order"})
        yield from _compare(f"High-order sweep, {name} at {points} points", Sweep(game), options.repeats(repeats))


def _compare(work: str, ours: Sweep, repeats: int) -> Iterator[Row]:
    borrow_packages("jax")
    from peers.jax_sweep import PLAIN, jax_sweeps

    in_jax, is_monotone = jax_sweeps(ours.problem, ours.field), ours.problem.scheme.stages == 1
    peers = in_jax | ({"NumPy": numpy_sweep(ours.problem, ours.field)} if is_monotone else {})
    field = ours()
    gap = max(np.abs(peer() - field).max() for peer in peers.values())
    assert gap < _ROUNDING, f"The mean fields differ by {gap:.1e}, so this is not one scheme."

    seconds, *others = best_seconds([ours, *peers.values()], repeats)
    jax_seconds = dict(zip(in_jax, others, strict=False))
    best = min(jax_seconds, key=jax_seconds.__getitem__)
    note = f"All mean fields agree to {gap:.0e}. jax {version('jax')} was fastest with {best}. Untuned is {PLAIN}."
    yield speed_up(work, seconds, "jax.jit, tuned", jax_seconds[best], _TARGET, note)
    yield speed_up(work, seconds, "jax.jit, untuned", jax_seconds[PLAIN])
    if is_monotone:
        yield speed_up(work, seconds, "NumPy", others[-1])
        yield _against_bound(ours, seconds)


def _against_bound(sweep: Sweep, seconds: float) -> Row:
    (types, weights), lattice, steps = (
        sweep.problem.lowest_rate.shape,
        sweep.problem.lattice,
        sweep.problem.motion.steps,
    )
    # Every segment but the first is computed once for its checkpoint and once for its policy.
    backward_passes = 2 - sweep.passes.segments[0][1] / steps
    limits = sweep_limits(weights, types * lattice.size, backward_passes)
    taken, bound = seconds / (types * lattice.size * steps), max(limits)
    parts = ", ".join(f"{name} {limit * 1e9:.2f} ns" for name, limit in limits._asdict().items())
    note = (
        f"{' × '.join(map(str, lattice.shape))} points, {types} types, {steps} steps. With {backward_passes:.2f} "
        f"backward passes, the bound is the largest of {parts}."
    )
    return Row(
        "A node and step", f"{taken * 1e9:.2f} ns", "its bound", f"{bound * 1e9:.2f} ns", bound / taken, note=note
    )

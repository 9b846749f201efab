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

_TARGET = 8
_ROUNDING = 1e-11


def one_weight(options: Options) -> Iterator[Row]:
    game = mfgfl.load_game(case("smooth"), options.size({}, {"grid.points": 101}))
    return _compare("Sweep, one weight", Sweep(game), 5, options.repeats(25))


def two_weights(options: Options) -> Iterator[Row]:
    game = mfgfl.load_game(case("two_weights"), options.size({}, {"grid.points": 25}))
    return _compare("Sweep, two weights", Sweep(game), 3, options.repeats(5))


def _compare(work: str, ours: Sweep, lower_target: float, repeats: int) -> Iterator[Row]:
    borrow_packages("jax")
    from peers.jax_sweep import PLAIN, jax_sweeps

    in_numpy, in_jax = numpy_sweep(ours.problem, ours.field), jax_sweeps(ours.problem, ours.field)
    field = ours()
    gap = max(np.abs(peer() - field).max() for peer in (in_numpy, *in_jax.values()))
    assert gap < _ROUNDING, f"The mean fields differ by {gap:.1e}, so this is not one scheme."

    seconds, numpy_seconds, *others = best_seconds([ours, in_numpy, *in_jax.values()], repeats)
    jax_seconds = dict(zip(in_jax, others, strict=True))
    best = min(jax_seconds, key=jax_seconds.__getitem__)
    note = f"All mean fields agree to {gap:.0e}. jax {version('jax')} was fastest with {best}. Untuned is {PLAIN}."
    yield speed_up(work, seconds, "jax.jit, tuned", jax_seconds[best], _TARGET, note)
    yield speed_up(f"{work}, the lower target", seconds, "jax.jit, tuned", jax_seconds[best], lower_target)
    yield speed_up(work, seconds, "jax.jit, untuned", jax_seconds[PLAIN])
    yield speed_up(work, seconds, "NumPy", numpy_seconds)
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

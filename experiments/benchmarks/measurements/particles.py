"""Particles under smooth's solved policy on one core, beside vectorised NumPy."""

import functools
from collections.abc import Iterator

import numpy as np

import mfgfl
from harness.options import Options, case
from harness.rows import Row, speed_up
from harness.timing import best_seconds
from harness.workloads import ParticleRun
from peers.numpy_particles import simulate

_TARGET = 5
_BLOCKS = (10_000, 25_000, 100_000)
_MOST_STANDARD_ERRORS = 5


def against_numpy(options: Options) -> Iterator[Row]:
    game, count, steps = mfgfl.load_game(case("smooth")), options.size(100_000, 10_000), options.size(400, 100)
    particles = ParticleRun(game, steps)
    ours, motion = particles.of(count), particles.types.motion(steps)
    peers = [functools.partial(simulate, game, motion, particles.feedback, count, block) for block in _BLOCKS]

    theirs = peers[0]()
    own = ours().reshape(theirs.shape)
    gap = max(
        np.max(np.abs(moment(own, axis=1) - moment(theirs, axis=1)) / own.std(axis=1)) for moment in (np.mean, np.std)
    )
    assert gap < _MOST_STANDARD_ERRORS / count**0.5, f"The clouds differ by {gap:.1e} standard deviations."

    seconds, *peer_seconds = best_seconds([ours, *peers], options.repeats(7))
    note = f"{count:,} a type for {steps} steps. The final means and spreads agree to {gap:.0e} standard deviations."
    yield speed_up("Particles", seconds, "NumPy", min(peer_seconds), _TARGET, note)

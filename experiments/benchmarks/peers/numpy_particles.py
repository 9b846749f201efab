"""Particles of a one-weight game in vectorised NumPy, with every saving that mfgfl has and some more.

The noise comes in mirrored pairs, the work goes in blocks that fit the cache, and gradients are by formula.
"""

import numpy as np

import mfgfl
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.runtime.arrays import Floats


def simulate(game: mfgfl.Game, motion: Motion, feedback: FeedbackPolicy, count: int, block: int) -> Floats:
    """The final positions (type, particle), for quadratic losses and plain noise. `count` and `block` are even."""
    random, (low, spacing, nodes) = np.random.Generator(np.random.SFC64(0)), feedback.lattice.frame[:, 0]
    centres = np.ravel([client.loss.center for client in game.client])
    curvatures = np.ravel([client.loss.curvature for client in game.client])
    pairs = random.standard_normal((centres.size, count // 2)) * game.start.std
    positions, kicks = game.start.mean + np.hstack([pairs, -pairs]), np.sqrt(motion.dt * motion.noise_variance[:, 0])
    for step in range(motion.steps):
        mean_gradient = motion.influence @ (curvatures * (positions.mean(axis=1) - centres))
        push = motion.dt * motion.coupling * mean_gradient
        for kind, rates in enumerate(feedback.at(step * motion.dt)[:, 0, : int(nodes)]):
            pulls = motion.dt * curvatures[kind] * rates
            rises = np.diff(pulls, append=pulls[-1])
            for begin in range(0, count, block):
                position = positions[kind, begin : begin + block]
                place = position - low
                place *= 1 / spacing
                below = place.clip(0, nodes - 1, out=place).astype(np.intp)
                place -= below
                place *= rises.take(below, mode="clip")
                place += pulls.take(below, mode="clip")
                place *= position - centres[kind]
                place += push
                position -= place
                noise = random.standard_normal(position.size // 2)
                noise *= kicks[kind]
                position[: noise.size] += noise
                position[noise.size :] -= noise
    return positions

"""A game's clients as a federation. The game has infinitely many copies of each, and this has some."""

from collections.abc import Iterator

import numpy as np

from mfgfl_solvers.federated.algorithms.fedavg import Averaging
from mfgfl_solvers.federated.algorithms.fedprox import ProximalSgd
from mfgfl_solvers.federated.cohorts import Cohort
from mfgfl_solvers.federated.kicks import Kicks
from mfgfl_solvers.federated.round import FederatedProblem, Fleet, RateFunction, Round
from mfgfl_solvers.federated.rules import Algorithm
from mfgfl_solvers.models.model import Batch, Model
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.noise import GeneralNoise
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.copies import copies_of
from mfgfl_solvers.runtime.streams import draw, draw_each


class CopiedClients:
    """Everyone trains in every round. Under `continuous`, the one round is the whole horizon."""

    def __init__(
        self,
        model: Model,
        motion: Motion,
        general_noise: GeneralNoise | None,
        clients: Integers,
        copies: int,
        are_apart: bool = False,
    ) -> None:
        """`motion` has a row for each of `clients`, and `general_noise` one for each of the model's.

        Copies share one server, or if they `are_apart`, a replica each.
        """
        self.motion, self._clients = motion, clients
        weights, noise = np.zeros(clients.max() + 1), np.zeros((clients.max() + 1, motion.noise_variance.shape[1]))
        weights[clients], noise[clients] = motion.influence, np.sqrt(motion.dt * motion.noise_variance)
        steps = motion.round_steps
        fleet = Fleet(weights, np.full(weights.size, steps), noise if noise.any() else noise[:, :0], motion.dt, steps)
        kicks = Kicks(general_noise, motion.dt) if general_noise else None
        self.problem = FederatedProblem(model, Algorithm(ProximalSgd(motion.proximal), Averaging()), fleet, kicks)
        places, index = np.indices((clients.size, copies))
        self.places, index = (grid.T.copy() if are_apart else grid.reshape(1, -1) for grid in (places, index))
        """(replica, seat): which of `clients` each seat is a copy of."""
        self.copies = copies_of(index.reshape(-1), copies)
        self.shares = motion.influence[self.places[0]] / (1 if are_apart else copies)
        """(seat,): in the server's average."""

    def streams(self, seed: int, position: int) -> Integers:
        """(replica, seat). The copies of a client share one."""
        return draw_each(draw(seed, position), np.arange(self._clients.size))[self.places]

    def average(self, by_seat: Floats) -> Floats:
        """From (replica · seat, weight) to (replica, weight)."""
        return np.einsum("s,rsw->rw", self.shares, by_seat.reshape(*self.places.shape, -1))

    def start_round(self, index: int, seed: int, server: Floats, starts: Floats | None = None) -> Round:
        """The last round is cut short if it would pass the horizon."""
        steps = min(self.motion.round_steps, self.motion.steps - index * self.motion.round_steps)
        members = self._clients[self.places]
        cohort = Cohort(index, members, np.full(members.shape, steps), self.streams(seed, index), self.copies)
        return Round(self.problem, self.problem.first_state(server), cohort, starts)

    def local_steps(
        self, this_round: Round, rates: RateFunction, field: Floats | None = None
    ) -> Iterator[tuple[Batch, Floats]]:
        """With the pulls of equation (35), towards the seats' own mean field or a given one (step, channel, weight)."""
        motion, weights = self.motion, this_round.weights
        if not (motion.coupling or motion.consensus):
            yield from this_round.local_steps(rates)
            return
        before = weights.copy()
        for batch, directions in this_round.local_steps(rates):
            mean_gradient, server = (0.0, self.average(before)[:, None]) if field is None else field[batch.step]
            if motion.coupling and field is None:
                mean_gradient = self.average(self.problem.model.gradients(before, batch.exact()))[:, None]
            pull = (
                motion.consensus * (server - before.reshape(*self.places.shape, -1)) - motion.coupling * mean_gradient
            )
            weights += motion.dt * pull.reshape(weights.shape)
            before[:] = weights
            yield batch, directions

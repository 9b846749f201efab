"""A game's clients as a federation. The game has infinitely many copies of each, and this has some."""

from collections.abc import Iterator

import numpy as np

from mfgfl_solvers.federated.algorithms.fedavgm import ServerMomentum
from mfgfl_solvers.federated.algorithms.fedprox import ProximalSgd
from mfgfl_solvers.federated.cohorts import Cohort
from mfgfl_solvers.federated.forms import AVERAGING, MomentumForm
from mfgfl_solvers.federated.kicks import Kicks
from mfgfl_solvers.federated.round import FederatedProblem, Fleet, RateFunction, Round, Seats
from mfgfl_solvers.federated.rules import Algorithm, ClientRule, RoundState
from mfgfl_solvers.federated.seat_losses import SeatLosses
from mfgfl_solvers.models.model import Model
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.noise import GeneralNoise
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.autodiff import untraced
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
        server: MomentumForm = AVERAGING,
    ) -> None:
        """`motion` has a row for each of `clients`, and `general_noise` one for each of the model's.

        Copies share one server, or if they `are_apart`, a replica each.
        """
        self.motion = motion
        self._clients = clients
        weights = np.zeros(clients.max() + 1)
        weights[clients] = motion.influence
        noise = np.zeros((weights.size, motion.noise_variance.shape[1]))
        noise[clients] = np.sqrt(motion.dt * motion.noise_variance)
        steps = motion.round_steps
        fleet = Fleet(weights, np.full(weights.size, steps), noise if noise.any() else noise[:, :0], motion.dt, steps)
        kicks = Kicks(general_noise, motion.dt) if general_noise else None
        client_rule = ProximalSgd(motion.proximal) if motion.proximal else ClientRule()
        algorithm = Algorithm(client=client_rule, server=ServerMomentum())
        constants = {"server_step": server.steps, "server_momentum": server.momenta}
        self.problem = FederatedProblem(model, algorithm, constants, fleet, kicks)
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
        """From (replica, seat, weight), with those two axes as one or not, to (replica, weight)."""
        return np.einsum("s,rsw->rw", self.shares, by_seat.reshape(*self.places.shape, -1))

    def start_round(self, index: int, seed: int, server: Floats, momentum: Floats | float = 0.0) -> Round:
        """The last round is cut short if it would pass the horizon."""
        steps = min(self.motion.round_steps, self.motion.steps - index * self.motion.round_steps)
        members = self._clients[self.places]
        cohort = Cohort(index, members, np.full(members.shape, steps), self.streams(seed, index), self.copies)
        return Round(self.problem, RoundState(server, momentum, None, None), cohort)

    def local_steps(
        self,
        this_round: Round,
        rates: RateFunction,
        starts: Floats | None = None,
        field: Floats | None = None,
        is_price_taker: bool = False,
    ) -> Iterator[Seats]:
        """The seats before the first step and after each, with the pulls of equation (35).

        They start from the server, or from `starts`. They are pulled towards a given mean `field`
        (step, channel, weight), or their own. The derivatives of a price taker leave out how it moves that field.
        """
        seats = this_round.first_seats()
        if starts is not None:
            seats = seats._replace(weights=starts.reshape(seats.weights.shape))
        yield seats
        for index in range(this_round.cohort.steps.max()):
            before = seats.weights
            seats = this_round.local_step(index, seats, rates)
            if self.motion.coupling or self.motion.consensus:
                crowd = untraced(before) if is_price_taker else before
                mean_gradient, server = self._own_field(this_round, index, crowd) if field is None else field[index]
                pull = self.motion.consensus * (server - before) - self.motion.coupling * mean_gradient
                seats = seats._replace(weights=seats.weights + self.motion.dt * pull)
            yield seats

    def _own_field(self, this_round: Round, index: int, weights: Floats) -> tuple[Floats | float, Floats]:
        server = self.average(weights)[:, None]
        if not self.motion.coupling:
            return 0.0, server
        gradients = SeatLosses(self.problem.model, this_round.batch(index).exact(), weights.shape).gradient(weights)
        return self.average(gradients)[:, None], server

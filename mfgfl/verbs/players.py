"""Setting up a game among finitely many clients, of whom one deviates."""

import itertools
from numbers import Integral

import numpy as np

from mfgfl.engines.given_rates import Scored
from mfgfl.engines.schedule.setup import rate_box, stable_steps
from mfgfl.errors import InputError
from mfgfl.limits import require_feasible
from mfgfl.problem.client_losses import ClientLosses
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.copies import client_cost, mirrored_starts
from mfgfl.problem.interactions import density_costs
from mfgfl.progress import Progress
from mfgfl.replay.feedback import step_rates
from mfgfl.results.deviation import Deviation
from mfgfl_solvers.federated.continuum import CopiedClients
from mfgfl_solvers.particles.deviation import MOST_RUNS, Players, deviation_gains
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.work import Seconds, how_many_fit

# Euler's error leaves a false gain of about 1 / steps² of the cost.
_STEPS = 200
_SECONDS_WANTED = 10.0
_LEAST_PAIRS, _MOST_PAIRS = 8, 4000


def require_valid_players(types: ClientTypes, players: object) -> None:
    if not isinstance(players, Integral) or isinstance(players, bool) or int(players) < types.clients.size:
        raise InputError(
            f"players should be a whole number, and at least {types.clients.size:,} so that each of the game's clients "
            f"has a player, not {players!r}."
        )
    if density_costs(types.game, floor=0.0):
        raise InputError("players: finitely many clients have no density, so a cost of the density is not defined.")
    if types.game.plans_real_run:
        raise InputError("players: in a plan of a real run the server plans, and no client chooses.")


@np.errstate(all="ignore")  # A trial deviation may diverge, and is then rejected.
def measure_deviation(types: ClientTypes, scored: Scored, count: int, seed: int, progress: Progress) -> Deviation:
    given, response = scored.strategies()
    game = types.game
    losses = ClientLosses(game, types.population)
    has_feedback = not isinstance(given, np.ndarray)
    steps = stable_steps(types, 1 if has_feedback else len(given), _STEPS)
    pairs = _affordable_pairs(types, count, steps)
    seats = _seats(types.population.shares[types.clients], count)
    motion = types.client_motion(steps)
    clients = types.clients[seats]
    peers = np.bincount(seats)[seats]
    influence = motion.influence[seats] / peers
    motion = motion._replace(noise_variance=motion.noise_variance[seats], influence=influence)
    kinds = np.repeat(np.arange(len(types.names)), 2 * pairs)
    generator = np.random.default_rng(seed)

    def deviators(kind: int) -> Integers:
        own = np.flatnonzero(types.type_of_client[clients] == kind)
        odds = types.population.shares[clients[own]] / peers[own] + 1e-300
        return generator.choice(own, pairs, p=odds / odds.sum()).repeat(2)

    def start(seed: int) -> Floats:
        starts = mirrored_starts(types, count, kinds.size, np.random.default_rng(seed % 2**63))
        return starts.swapaxes(1, 2).reshape(len(starts), -1)

    model = losses.model(motion.dt, steps)
    players = Players(
        CopiedClients(model, motion, types.population.general_noise, clients, kinds.size, are_apart=True),
        client_cost(types, losses),
        start,
        step_rates(given, types.type_of_client, motion.dt, game.duration),
        step_rates(response, types.type_of_client, motion.dt, game.duration),
        np.concatenate([deviators(kind) for kind in range(len(types.names))]),
        kinds,
        *rate_box(types),
        has_feedback,
    )
    progress.label = f"Letting one of {count:,} clients deviate"
    runs = itertools.count(1)
    gains, errors = deviation_gains(players, seed, lambda: progress.advance_to(next(runs) / MOST_RUNS))
    if not np.isfinite(gains).all():
        raise InputError(f"players: training diverges among {count:,} clients. Lower training.step or control.max.")
    return Deviation(
        players=count,
        runs=kinds.size,
        gain=float(types.shares @ gains),
        error=float(np.linalg.norm(types.shares * errors)),
        types=types.names,
        type_gain=gains,
        type_error=errors,
    )


def _seats(shares: Floats, count: int) -> Integers:
    """Which client each player is. Every client has one, and the others go by share."""
    counts = 1 + np.floor(np.maximum(shares * (count - shares.size) - 1, 0)).astype(np.int64)
    for _ in range(count - counts.sum()):
        counts[np.argmax(shares / (counts + 0.5))] += 1
    return np.repeat(np.arange(shares.size), counts)


def _affordable_pairs(types: ClientTypes, players: int, steps: int) -> int:
    """Of federations, for each type of deviator."""
    game = types.game
    weights = len(types.parameters)
    rows = float(types.population.sizes.sum()) if game.data else 0.0
    batch = game.training.batch_rows if game.data and game.dynamics.aggregation == "rounds" else None
    own_rows = batch or 2 * rows / types.clients.size
    moves = weights * Seconds.PLAYERS_STEP.seconds(players)
    step = moves + (players * own_rows + 2 * rows) * Seconds.PLAYERS_ROW * (1 + weights / 20)
    seconds = 2 * len(types.names) * MOST_RUNS * steps * step
    pairs = how_many_fit(_SECONDS_WANTED, seconds, _LEAST_PAIRS, _MOST_PAIRS)
    require_feasible(
        f"A deviation among {players:,} players",
        memory=2.0 * pairs * len(types.names) * weights * (200 * players + 2000),
        seconds=pairs * seconds,
        remedy="Use fewer players, or fewer types.",
    )
    return pairs

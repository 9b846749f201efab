"""A game's [privacy] as an aggregator and a guarantee, and the algorithms that can honour it."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.warnings import Code
from mfgfl_solvers.accounting import Mechanism, epsilon_of, noise_for
from mfgfl_solvers.federated.cohorts import Participation
from mfgfl_solvers.federated.private_mean import PrivateMean
from mfgfl_solvers.federated.round import FederatedProblem, constants_in_round
from mfgfl_solvers.federated.rules import Aggregator, Algorithm, ClientRule, keeps_state, with_constants
from mfgfl_solvers.federated.seat_mixing import mixes_seats


def _mechanism_of(game: Game, participation: Participation) -> Mechanism:
    assert game.privacy
    population = game.fleet_size or participation.candidates.size
    return mechanism_under(
        game.training.sampling, participation.seats, population, game.round_count, game.privacy.delta
    )


def mechanism_under(sampling: str, seats: int, population: int, rounds: int, delta: float) -> Mechanism:
    """In a cohort of fixed size a new client displaces another, and with replacement it may displace them all."""
    if sampling == "poisson":
        return Mechanism(rounds, delta, 1.0, seats / population)
    return Mechanism(rounds, delta, 2.0 * (seats if sampling == "size" else 1))


def private_mean(game: Game, participation: Participation) -> PrivateMean:
    privacy = game.privacy
    assert privacy
    noise = privacy.noise_multiplier
    if noise is None:
        mechanism = _mechanism_of(game, participation)
        if (ever_joining := 1 - (1 - mechanism.joining) ** mechanism.rounds) <= privacy.delta:
            raise InputError(
                f"privacy.delta: a client joins this run with a chance of only {ever_joining:.2g}, so a δ of "
                f"{privacy.delta:g} would be met with no noise at all. Set it far below that chance."
            )
        noise = noise_for(mechanism, privacy.epsilon)
    return PrivateMean(privacy.clip, noise, participation.seats)


def why_not_private(algorithm: Algorithm) -> str | None:
    if type(algorithm.aggregator) not in (Aggregator, PrivateMean):
        return "its server uses more of the clients' work than the noisy sum of their clipped updates"
    if keeps_state(algorithm.client):
        return "its clients keep a state, whose mean is shared without noise"
    for rule in (algorithm.client, algorithm.server):
        for name in sorted(rule.ranges.keys() & {own.name for own in fields(PrivateMean)}):
            return f"tuning {type(rule).__name__}.{name} would change the mechanism's own {name}, unless you rename it"
    return None


def made_private(algorithm: Algorithm, mean: PrivateMean, name: str) -> Algorithm:
    if reason := why_not_private(algorithm):
        raise InputError(
            f"training.algorithm: {name} cannot honour [privacy], because {reason}. Use fedavg, fedavgm or fedadam."
        )
    return replace(algorithm, aggregator=mean)


def require_separate_seats(rule: ClientRule, weights: int) -> None:
    if mixes_seats(rule, weights):
        raise InputError(
            f"training.algorithm: {type(rule).__name__} cannot honour [privacy], because one client's update depends "
            "on the others' work, which the clip does not bound. Give each sum, mean or norm in it axis=-1."
        )


def mean_in(problem: FederatedProblem) -> PrivateMean | None:
    """The run's private aggregator, if it has one. Its clip is the one in force, which may be a plan's."""
    aggregator = with_constants(problem.algorithm.aggregator, constants_in_round(problem.constants, 0))
    return aggregator if isinstance(aggregator, PrivateMean) else None


def guarantee(game: Game, participation: Participation, problem: FederatedProblem) -> dict[str, Any]:
    """The fields of a `PrivateResult`."""
    if not (game.privacy and (mean := mean_in(problem))):
        return {}
    return {
        "epsilon": epsilon_of(_mechanism_of(game, participation), mean.noise_multiplier),
        "delta": game.privacy.delta,
        "noise_multiplier": mean.noise_multiplier,
        "clip": float(mean.clip),
    }


def privacy_warnings(game: Game, participation: Participation) -> Iterator[str]:
    if not (privacy := game.privacy):
        return
    if game.data and game.data.standardize and not game.data.has_user_model and not privacy.population:
        yield Code.NOT_COVERED_BY_EPSILON(
            "The features are standardised by the private rows, which ε does not cover. Set data.standardize = false, "
            "or use a pilot table with privacy.population."
        )
    if game.training.sampling != "poisson":
        yield Code.NO_AMPLIFICATION(
            f'With sampling = "{game.training.sampling}", ε gets no credit for small cohorts, and allows for a client '
            f"moving the sum by {_mechanism_of(game, participation).sensitivity:g} clips. Set training.sampling = "
            '"poisson" for a far lower ε.'
        )
    if privacy.delta * (clients := privacy.population or participation.candidates.size) >= 1:
        yield Code.LARGE_DELTA(
            f"privacy.delta is not below one over the {clients:,} clients. Publishing one client's rows would meet it."
        )

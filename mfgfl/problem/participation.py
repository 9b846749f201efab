"""Who takes part in a round, and with what weight in the average."""

import math

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.game.training_settings import Training
from mfgfl.warnings import Code, CodedWarning
from mfgfl_solvers.federated.cohorts import Participation
from mfgfl_solvers.federated.samplers import BySize, BySizeWithoutReplacement, Poisson, Sampler, Uniform
from mfgfl_solvers.runtime.arrays import Floats

# A share of clients must come to a whole number of them. It may change by this much without a warning.
_HARMLESS_ROUNDING = 0.05


def _nearest_count(share: float, total: int) -> int:
    """Halves round up. In binary 0.29 × 100 is 28.999…, and 0.145 × 100 is 14.499…."""
    return math.floor(share * total + 0.5 + 1e-9)


def averaging_weights(game: Game, sizes: Floats) -> Floats:
    is_by_size = game.training.averaging == "size" and not game.privacy
    return sizes if is_by_size else (sizes > 0).astype(float)


def sampler_of(training: Training, sizes: Floats, population: int | None = None) -> tuple[Sampler, int]:
    """A sampler of the clients whose size is not 0, and a cohort's seats. They may stand for a larger `population`."""
    odds = sizes[sizes > 0]
    if population and population < odds.size:
        raise InputError(
            f"privacy.population: {population:,} is fewer than the {odds.size:,} clients of the pilot that stands for "
            "it. Give the size of the whole fleet, or leave it out."
        )
    clients = population or odds.size
    seats = training.cohort or max(1, _nearest_count(training.fraction, clients))
    if seats > clients:
        raise InputError(
            f"training.cohort: {seats:,} is more than the {clients:,} client{'s' * (clients > 1)} that can train. "
            "Lower it, or leave it out for all of them."
        )
    if training.sampling == "poisson":
        return Poisson(odds.size, clients, seats / clients), seats
    if clients > odds.size:  # A fleet has many clients like each of the pilot's.
        return BySize(np.ones(odds.size) if training.sampling == "uniform" else odds), seats
    if training.sampling == "uniform":
        return Uniform(odds.size, shuffles_all=_nearest_count(training.stragglers, seats) > 0), seats
    return (BySize if training.sampling == "size" else BySizeWithoutReplacement)(odds), seats


def participation_of(
    training: Training, sizes: Floats, can_stop_early: bool, population: int | None = None
) -> Participation:
    sampler, seats = sampler_of(training, sizes, population)
    stragglers = _nearest_count(training.stragglers, seats)
    keeps_partial_work = training.traits.keeps_partial_work and can_stop_early
    if stragglers == seats and not keeps_partial_work:
        raise InputError(
            f"training.stragglers: {training.stragglers:g} of a cohort of {seats} is all of it, so the model would "
            "never move. Lower it, or use fedprox with several local steps, which keeps partial work."
        )
    return Participation(sampler, np.flatnonzero(sizes > 0), seats, stragglers, keeps_partial_work)


def participation_warnings(game: Game, participation: Participation) -> list[CodedWarning]:
    training = game.training
    clients = game.fleet_size or participation.candidates.size
    seats = participation.seats
    found = []
    if training.averaging == "size" and not game.privacy and np.ptp(participation.sampler.expected_seats(seats)) > 0:
        found.append(
            Code.SIZE_COUNTS_TWICE(
                "training.sampling and training.averaging both go by size, so a client counts by about the square of "
                'its size. Set one of them to "uniform" to count it once.'
            )
        )
    for key, count, total, whole in (
        ("fraction", seats, clients, "clients"),
        ("stragglers", participation.stragglers, seats, "clients of a cohort"),
    ):
        share = getattr(training, key)
        if key not in training.inapplicable() and not math.isclose(count / total, share, rel_tol=_HARMLESS_ROUNDING):
            message = (
                f"training.{key} = {share:g} is rounded to {count} of the {total} {whole}, or {count / total:.3g}."
            )
            found.append(Code.ROUNDED_SETTING(message))
    return found

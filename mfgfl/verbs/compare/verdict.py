"""Saying in plain words whether the density holds, and if not, why."""

from typing import NamedTuple

import numpy as np

from mfgfl.results.comparison import Check
from mfgfl.results.tables import printable
from mfgfl.verbs.compare.density import Density
from mfgfl.verbs.compare.measuring import ERRORS_BY_CHANCE, distance_between
from mfgfl.warnings import Code

_MOST_NAMED_TYPES = 6
_PILES = "The likely cause is that clients pile up where their rate is 0, which no grid resolves: raise cost.effort."


class Verdict(NamedTuple):
    text: str
    cause: str = ""


def judge(density: Density, particles: Check, fedavg: Check | None, is_same_game: bool) -> Verdict:
    first = _on_particles(density, particles, is_same_game)
    if fedavg is None:
        return first
    second = _on_fedavg(density, particles, fedavg)
    return Verdict(f"{first.text} {second.text}", first.cause or second.cause)


def _on_particles(density: Density, particles: Check, is_same_game: bool) -> Verdict:
    if particles.agrees:
        return Verdict(f"The density matches the particles{_weakness(particles, 'particles')}{_on_costs(particles)}")
    result = density.result
    miss = f"The density does NOT match the particles: {_worst(particles)}"
    if particles.density_agrees:
        miss = f"The costs do NOT match the particles': {_worst_cost(particles)}"
    if not is_same_game:
        return Verdict(f"{miss} The particles follow another game than the one that was solved.", "model")
    if Code.PILING_UP in result.warning_codes:
        return Verdict(f"{miss} {_PILES}", "grid")
    is_chance = result.engine == "schedule" if particles.density_agrees else _may_be_chance(density, particles)
    if is_chance:
        return Verdict(f"{miss} The likely cause is the sample size: use more --particles.", "sample size")
    if result.engine == "schedule":
        return Verdict(f"{miss} {_not_normal(density, particles)}", "not normal")
    return Verdict(f"{miss} The likely cause is the grid: use more grid.points or wider grid.bounds.", "grid")


def _on_fedavg(density: Density, particles: Check, fedavg: Check) -> Verdict:
    if fedavg.agrees:
        return Verdict(f"Real FedAvg matches the density{_weakness(fedavg, 'replicas')}")
    if not np.isfinite(fedavg.distance):
        return Verdict("Real FedAvg diverged. The cause is the step size: lower training.step.", "step size")
    result = density.result
    miss = f"Real FedAvg does NOT match the density: {_worst(fedavg)}"
    if result.aggregation == "continuous":
        return Verdict(
            f"{miss} The cause is the model itself, and is to be expected: equation (35) never resets a client to "
            f"the server. The two servers differ by up to {fedavg.server_gap:.2g}. To predict FedAvg's "
            'clients, use dynamics.aggregation = "rounds".',
            "model",
        )
    if result.engine == "schedule" and not _may_be_chance(density, fedavg):
        return Verdict(f"{miss} {_not_normal(density, fedavg)}", "not normal")
    if not particles.density_agrees and distance_between(particles, fedavg, density.least_unit) <= fedavg.threshold:
        return Verdict(f"{miss} It does match the particles, so the cause is the same.")
    if Code.PILING_UP in result.warning_codes:
        return Verdict(f"{miss} " + (_PILES if particles.agrees else "The likely cause is the same."), "grid")
    if _may_be_chance(density, fedavg):
        return Verdict(f"{miss} The likely cause is the sample size: use more --replicas.", "sample size")
    if result.clustering_error:
        return Verdict(
            f"{miss} The likely cause is the model itself: clustering treats a type's clients as alike, while in "
            f"FedAvg they drift apart. The two servers differ by up to {fedavg.server_gap:.2g}. More "
            "data.types would narrow the gap.",
            "model",
        )
    remedy = "Use more training.local_steps of a smaller training.step"
    if not (result.game.data and result.game.training.batch_rows):
        return Verdict(f"{miss} The likely cause is the step size. {remedy}.", "step size")
    return Verdict(
        f"{miss} The likely cause is the step size: a round has too few minibatches for their noise to be normal. "
        f"{remedy}, or a larger training.batch.",
        "step size",
    )


def _not_normal(density: Density, check: Check) -> str:
    distances = check.distances if check.joint_distances is None else np.fmax(check.distances, check.joint_distances)
    by_type = distances.max(axis=2).T
    result = density.result
    moments, unit = (np.arange(1, check.time.size + 1), "round") if result.rounds else (check.time, "time")
    kinds = [kind for kind in np.argsort(-by_type.max(axis=1)) if by_type[kind].max() > check.threshold]
    places = []
    for kind in kinds[:_MOST_NAMED_TYPES]:
        when = [f"{moment:.4g}" for moment in moments[by_type[kind] > check.threshold]]
        places.append(f"'{printable(check.types[kind])}' ({unit}{'s' * (len(when) > 1)} {', '.join(when)})")
    others = f", and {len(kinds) - len(places):,} more types" * (len(kinds) > len(places))
    return f"These clouds are not normal: {', '.join(places)}{others}."


def _may_be_chance(density: Density, check: Check) -> bool:
    """The error of a sample's own server shifts all its clouds, which is much for one of almost no width."""
    server_error = np.sqrt(np.sum(density.result.share**2 @ check.std**2, axis=0) / check.count)
    shift = np.minimum(check.server_gap, ERRORS_BY_CHANCE * server_error)
    unexplained = np.max((check.absolute_distances - shift) / np.fmax(check.std, density.least_unit))
    # Chance adds little to a gap that is far larger than the floor, and more samples would only confirm that gap.
    by_chance = np.hypot(ERRORS_BY_CHANCE * check.sampling_floor, check.tolerance)
    is_chance_jointly = (check.joint_distance or 0.0) <= max(by_chance, check.distance)
    return bool(unexplained <= by_chance and is_chance_jointly)


def _on_costs(check: Check) -> str:
    return "" if check.cost_gap is None else f" The costs agree to {np.abs(check.cost_gap).max():.1e}."


def _worst_cost(check: Check) -> str:
    cost, gap, allowed = np.array([check.cost, check.cost_gap, check.allowed_cost_gap])
    kind = np.argmax(np.abs(gap) - allowed)
    return (
        f"'{check.types[kind]}' pays {cost[kind]:.5g} as particles, and {cost[kind] - gap[kind]:.5g} in the solution."
    )


def _weakness(check: Check, flag: str) -> str:
    if check.sampling_floor <= check.tolerance:
        if len(check.parameters) == 1:
            return f", to {check.distance:.2g} standard deviations."
        jointly = "" if check.joint_distance is None else f" and {check.joint_distance:.2g} along the principal axes"
        return f", to {check.distance:.2g} standard deviations along each weight{jointly}."
    return (
        f", but a sample this small would hide a gap of {check.threshold:.2g} standard deviations: use more --{flag}."
    )


def _worst(check: Check) -> str:
    if check.distance <= check.threshold and check.joint_distances is not None:
        time, kind, _ = np.unravel_index(check.joint_distances.argmax(), check.joint_distances.shape)
        return (
            f"along a principal axis, '{check.types[kind]}' is off by {check.joint_distance:.2g} standard deviations "
            f"at time {check.time[time]:.4g}."
        )
    time, kind, weight = np.unravel_index(check.distances.argmax(), check.distances.shape)
    return (
        f"{check.parameters[weight]} of '{check.types[kind]}' is off by {check.distance:.2g} standard deviations "
        f"at time {check.time[time]:.4g}."
    )

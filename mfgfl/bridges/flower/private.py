"""The server's part of a private plan: secret cohorts, the noisy mean, and the count of the rounds spent."""

import math
import os
import random
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from flwr.app import Message

from mfgfl.bridges.flower.messages import Arrays, arrays_of, shapes_of
from mfgfl.bridges.flower.nodes import Nodes
from mfgfl.bridges.flower.server import move_between
from mfgfl.bridges.rates_file import RatesFile
from mfgfl.errors import InputError
from mfgfl.training.privacy import mechanism_under, why_not_private
from mfgfl.warnings import log_warning
from mfgfl_solvers.accounting import epsilon_of
from mfgfl_solvers.federated.private_mean import PrivateMean
from mfgfl_solvers.federated.rules import Algorithm
from mfgfl_solvers.runtime.arrays import Floats

_HARMLESS_OPTIONS = ("min_available_nodes", "weighted_by_key", "arrayrecord_key", "configrecord_key")
_COHORTS_REASON = "ε holds only for the plan's own cohorts"
_METRICS_REASON = "the clients' metrics get no noise. Score the model with start's evaluate_fn"
_REFUSALS = {
    "fraction_train": _COHORTS_REASON,
    "min_train_nodes": _COHORTS_REASON,
    "seed": "whoever knew it would know the cohorts",
    "buffers": "they would be averaged without clipping or noise",
}
# The share of ε by which the accountant's rounding may differ between machines.
_ACCOUNTING_ROUNDING = 1e-6
NOTABLE_CHANGE_OF_FLEET = 0.2
_SYSTEM = random.SystemRandom()


def require_harmless(arguments: Mapping[str, Any]) -> None:
    """Refuse any argument of the strategy that would weaken the plan's ε."""
    for name, value in arguments.items():
        if name not in _HARMLESS_OPTIONS and (name, value) != ("fraction_evaluate", 0):
            is_about_metrics = "evaluate" in name or "metrics" in name
            reason = _REFUSALS.get(name, _METRICS_REASON if is_about_metrics else "ε ignores it")
            raise InputError(f"A private plan takes no {name}, because {reason}.")


class PrivateRounds:
    """Draws, clips and noises each round once. It counts the rounds of one strategy, and knows of no earlier run.

    Nothing that a node does raises an error here, since a run that stopped would reveal that node.
    """

    def __init__(self, plan: RatesFile, algorithm: Algorithm) -> None:
        assert plan.privacy
        self._plan = plan
        self._privacy = privacy = plan.privacy
        if reason := why_not_private(algorithm):
            raise InputError(f"The algorithm cannot honour the plan's privacy, because {reason}.")
        mechanism = mechanism_under(
            plan.sampling, privacy.expected_cohort, privacy.population, plan.rounds, privacy.delta
        )
        epsilon = epsilon_of(mechanism, privacy.noise_multiplier)
        if privacy.epsilon is not None and not epsilon <= privacy.epsilon * (1 + _ACCOUNTING_ROUNDING):
            raise InputError(
                f"The plan states ε = {privacy.epsilon:.7g}, but its noise, cohorts and rounds give {epsilon:.7g}. "
                "Change the game and not the file, and export it again."
            )
        if math.isinf(epsilon):
            log_warning("This plan clips, but adds no noise, so it is NOT private.")
        self._spent = 0
        self._seats: Counter[int] | None = None
        """How many seats each node has in the round that awaits its replies."""

    def spend(self, server_round: int) -> None:
        if server_round <= self._spent:
            raise InputError(
                f"The privacy budget is spent up to round {self._spent} of {self._plan.rounds}, so round "
                f"{server_round} cannot run again. Another run on the same clients costs another ε."
            )
        self._spent = server_round
        self._seats = None

    def cohort(self, known: Nodes, connected: list[int], is_first_round: bool) -> list[int]:
        privacy = self._privacy
        seats = privacy.expected_cohort
        nodes = known.one_of_each_client(connected, warns=is_first_round)
        sampling = self._plan.sampling
        if sampling.startswith("size"):
            sizes = {node: size for node in nodes if (size := known.usable_size(node))}
            nodes = list(sizes)
        if is_first_round and not math.isclose(len(nodes), privacy.population, rel_tol=NOTABLE_CHANGE_OF_FLEET):
            log_warning(
                f"The plan is for {privacy.population:,} clients, and {len(nodes):,} of the "
                f"{len(connected):,} connected nodes can be drawn. Its ε holds, but the run may train less well."
            )
        if sampling == "poisson":
            cohort = [node for node in nodes if _SYSTEM.randrange(privacy.population) < seats]
        elif sampling == "uniform" or not nodes:
            cohort = _SYSTEM.sample(nodes, min(seats, len(nodes)))
        elif sampling == "size":
            cohort = _SYSTEM.choices(nodes, list(sizes.values()), k=seats)
        else:
            cohort = sorted(nodes, key=lambda node: _SYSTEM.expovariate(sizes[node]))[:seats]
        self._seats = Counter(cohort)
        return cohort

    def update(self, server_round: int, sent: Arrays, replies: Iterable[Message]) -> tuple[Floats, list[Message]]:
        """Δ, and the replies that count in it: at most one for each seat."""
        if self._seats is None or server_round != self._spent:
            raise InputError(f"Round {server_round} awaits no replies. A private round is aggregated only once.")
        seats = self._seats
        self._seats = None
        drawn = seats.total()
        moves = []
        counted = []
        cause = "There was no reply in time."
        for reply in replies:
            node = reply.metadata.src_node_id
            if not seats[node]:
                continue
            seats[node] -= 1
            try:
                moves.append(_move_in(reply, sent))
                counted.append(reply)
            except Exception as error:  # A node can send any bytes.
                cause = f"Node {node}: {error}"
        if len(moves) < drawn:
            log_warning(f"In round {server_round}, {drawn - len(moves)} of {drawn} count as 0. {cause}")
        weights = sum(array.size for array in sent.values())
        clip = self._privacy.clip_in(server_round - 1)
        mean = PrivateMean(clip, self._privacy.noise_multiplier, self._privacy.expected_cohort)
        with np.errstate(all="ignore"):
            update = mean.noisy_mean(np.reshape(moves, (1, len(moves), weights)), secret_normals(weights)[None])
        return update[0], counted


def secret_normals(count: int) -> Floats:
    """Standard normals from the operating system's random bytes.

    A single draw cannot pass 8 standard deviations, so this is half the sum of four draws, which reaches 16.
    """
    from scipy.special import ndtri

    def draws() -> Floats:
        return ndtri(((np.frombuffer(os.urandom(8 * count), np.uint64) >> 12) + 0.5) / 2**52)

    return (draws() + draws() + draws() + draws()) / 2


def _move_in(reply: Message, sent: Arrays) -> Floats:
    if reply.has_error():
        raise ValueError(reply.error.reason)
    records = [arrays_of(own) for own in reply.content.array_records.values()]
    if [shapes_of(record) for record in records] != [shapes_of(sent)]:
        raise ValueError("Its reply should name and shape its arrays as the server's message does.")
    with np.errstate(all="ignore"):
        move = np.concatenate([move_between(sent[name], records[0][name]).ravel() for name in sent])
    if not np.isfinite(move).all():
        raise ValueError("Its reply is not finite.")
    return move

"""The server's side of a plan: which algorithm it runs, and its model, moved by the same rules as in `train`."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from mfgfl.bridges.flower import messages
from mfgfl.bridges.flower.messages import Arrays
from mfgfl.bridges.rates_file import PLAIN_STEP_ALGORITHMS, RatesFile
from mfgfl.errors import InputError
from mfgfl.game.training_settings import ALGORITHMS, Training
from mfgfl.game.user_algorithm import explaining_rules
from mfgfl.training.setup import algorithm_of, algorithm_under
from mfgfl.warnings import log_warning
from mfgfl_solvers.federated.round import Constants, constants_in_round
from mfgfl_solvers.federated.rule_calls import call_with_state, checked_call, guarded_call
from mfgfl_solvers.federated.rules import Aggregator, Algorithm, ServerStep, with_constants
from mfgfl_solvers.runtime.arrays import Floats

_RUNNABLE = (*PLAIN_STEP_ALGORITHMS, "scaffold")

# What PyTorch and Keras call batch normalisation's statistics.
_USUAL_BUFFERS = ("running_mean", "running_var", "moving_mean", "moving_variance")


def runnable_algorithm(plan: RatesFile, given: Algorithm | None) -> Algorithm:
    """The `given` algorithm or else the plan's, with the plan's constants. It is refused if Flower cannot run it."""
    algorithm = _planned_algorithm(plan) if given is None else _users_algorithm(plan, given)
    if type(algorithm.client) not in messages.CLIENT_RULES.values():
        raise InputError(
            f"PlannedStrategy cannot run the client rule {type(algorithm.client).__name__}. Its clients take the steps "
            "of plain SGD, FedProx or SCAFFOLD."
        )
    if type(algorithm.aggregator).aggregate is not Aggregator.aggregate:
        raise InputError(
            f"PlannedStrategy cannot run the aggregator {type(algorithm.aggregator).__name__}, which needs more than "
            "the clients' moves and shares."
        )
    return algorithm_under(plan.constants, algorithm)


def client_rule_name(algorithm: Algorithm) -> str:
    return next(name for name, rule in messages.CLIENT_RULES.items() if type(algorithm.client) is rule)


def _planned_algorithm(plan: RatesFile) -> Algorithm:
    name = plan.algorithm
    if name not in ALGORITHMS:
        raise InputError(
            f"The plan is for {name!r}, whose rules a file cannot hold. Pass them as PlannedStrategy(algorithm=…)."
        )
    if name not in _RUNNABLE:
        raise InputError(
            f"PlannedStrategy cannot run {name}. It runs {', '.join(_RUNNABLE)}: export a contender of one of these."
        )
    if lacking := [key for key in ALGORITHMS[name].keys if key not in plan.constants]:
        raise InputError(f"The plan's settings lack {' and '.join(lacking)}, which {name} needs. Export it again.")
    return algorithm_of(Training(algorithm=name))


def _users_algorithm(plan: RatesFile, given: Algorithm) -> Algorithm:
    if not isinstance(given, Algorithm):
        raise InputError(f"algorithm should be an mfgfl.algorithms.Algorithm, not {given!r}.")
    name = Training(algorithm=given).algorithm_name
    if name != plan.algorithm:
        log_warning(f"The plan is for {plan.algorithm}, and {name} runs in its place.")
    return given


class Server:
    """The rules see all arrays of weights as one vector, in the model's order. Buffers are averaged plainly."""

    def __init__(self, algorithm: Algorithm, constants: Constants, first: Arrays, buffers: Collection[str]) -> None:
        self._algorithm = algorithm
        self._constants = constants
        self._buffers = buffers_among(first, buffers)
        self._weights = [name for name in first if name not in self._buffers]
        start = _vector(first, self._weights)
        self.weight_count = start.size
        self.rounding = max((float(np.finfo(first[name].dtype).eps) for name in self._weights), default=0.0)
        """The relative rounding error of the least precise weights."""
        rule = with_constants(algorithm.server, constants_in_round(constants, 0))
        with explaining_rules("algorithm"):
            self._state = guarded_call(rule, "init", start[None])

    def after_round(self, index: int, start: Arrays, ends: Sequence[Arrays], shares: Floats) -> dict[str, Any]:
        """The next model, from the one that the clients got and those that they sent back. The shares sum to 1."""
        moves = [{name: _finite_move(start[name], end[name], name, index) for name in start} for end in ends]
        weight_moves = np.array([[_vector(own, self._weights) for own in moves]])
        buffer_moves = np.array([[_vector(own, self._buffers) for own in moves]])
        with explaining_rules("algorithm"):
            aggregator = with_constants(self._algorithm.aggregator, constants_in_round(self._constants, index))
            update = checked_call(aggregator, "combine", (1, self.weight_count), weight_moves, shares[None])[0]
        buffers = _vector(start, self._buffers) + Aggregator().combine(buffer_moves, shares[None])[0]
        return self.after_update(index, start, update) | _arrays(buffers, start, self._buffers)

    def after_update(self, index: int, start: Arrays, update: Floats) -> dict[str, Any]:
        """The next model, from the clients' combined move Δ. The buffers stay as they are."""
        weights = _vector(start, self._weights)
        constants = constants_in_round(self._constants, index)
        step = ServerStep(update[None], weights[None], index)
        with explaining_rules("algorithm"):
            rule = with_constants(self._algorithm.server, constants)
            direction, self._state = call_with_state(rule, "direction", step.update.shape, step, self._state)
        if not np.isfinite(direction).all():
            raise InputError(f"Round {index + 1}: the server's step is not finite.")
        return dict(start) | _arrays(weights + constants["server_step"] * direction[0], start, self._weights)


def buffers_among(arrays: Arrays, named: Collection[str] = ()) -> list[str]:
    """The arrays that are no weights: those `named`, batch normalisation's statistics, and any that are not floats."""
    return [
        name
        for name, array in arrays.items()
        if name in named or name.removesuffix(":0").endswith(_USUAL_BUFFERS) or array.dtype.kind != "f"
    ]


def move_between(start: Any, end: Any) -> Floats:
    """end − start. It is 0 where an infinite entry stays as it is, as in an attention mask."""
    return np.subtract(end, start, out=np.zeros(start.shape), where=end != start, dtype=float)


def _finite_move(start: Any, end: Any, name: str, index: int) -> Floats:
    move = move_between(start, end)
    if not np.isfinite(move).all():
        raise InputError(f"Round {index + 1}: a node sent back a '{name}' that is not finite.")
    return move


def _vector(arrays: Arrays, names: Sequence[str]) -> Floats:
    return np.concatenate([np.zeros(0), *(arrays[name].ravel() for name in names)])


def _arrays(vector: Floats, like: Arrays, names: Sequence[str]) -> dict[str, Any]:
    """Cut a vector back into the arrays with these names, shaped and typed as in `like`."""
    ends = np.cumsum([like[name].size for name in names], dtype=int)
    return {name: _shaped(part, like[name]) for name, part in zip(names, np.split(vector, ends), strict=False)}


def _shaped(values: Floats, like: Any) -> Any:
    return (values if like.dtype.kind == "f" else np.rint(values)).astype(like.dtype).reshape(like.shape)


class MeanVariate:
    """SCAFFOLD's c: the average of every client's c_k, in the cohort or not. Only changes of the c_k travel."""

    def __init__(self) -> None:
        self._weights: dict[Hashable, float] = {}
        self._kept_tickets: dict[Hashable, int] = {}
        self._sum: Floats = np.zeros(0)
        self._mean = b""

    def begin_round(self, averaging_weights: Mapping[Hashable, float]) -> None:
        """Compute this round's c. A new client's c_k counts as 0, and a departed client's stays in the average."""
        self._weights = {**averaging_weights, **self._weights}
        self._mean = (self._sum / sum(self._weights.values())).astype(messages.STATE_DTYPE).tobytes()

    def config_for(self, client: Hashable) -> dict[str, Any]:
        return {messages.MEAN_STATE: self._mean, messages.KEPT_TICKET: self._kept_tickets.get(client, 0)}

    def count(self, client: Hashable, receipt: Mapping[str, Any]) -> None:
        change = self._weights[client] * np.frombuffer(receipt[messages.STATE_CHANGE], messages.STATE_DTYPE)
        self._sum = self._sum + change if self._sum.size else change
        self._kept_tickets[client] = receipt[messages.TICKET]

"""A ClientApp's part of a plan."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message

from mfgfl.bridges.flower import messages
from mfgfl.bridges.rates_file import Rate, unknown_client
from mfgfl.errors import InputError
from mfgfl.text import composed
from mfgfl_solvers.federated.algorithms.fedprox import ProximalSgd
from mfgfl_solvers.federated.rules import ClientRule, LocalStep, LocalWork
from mfgfl_solvers.runtime.arrays import Floats, Integers

_STATES_KEY = "mfgfl"


def learning_rate(message: Message, client: str) -> Rate:
    """In a ClientApp's train function: the round's rate for this client, or a list by weight for a diagonal plan."""
    config = messages.values_in(message.content)
    prefix = messages.CLIENT_PREFIX
    rates = {key.removeprefix(prefix): own for key, own in config.items() if key.startswith(prefix)}
    # Beside rates by client, a key "lr" is the user's own, and no shared rate.
    rate = rates.get(composed(str(client))) if rates else config.get(messages.SHARED_RATE)
    if rate is None:
        raise unknown_client(str(client), list(rates))
    return rate


def train_locally(
    message: Message,
    context: Context,
    client: str,
    weights: Floats,
    gradient: Callable[[Floats, Integers], Floats],
    rows: int,
) -> tuple[Floats, ConfigRecord]:
    """In a ClientApp's train function: take the round's local steps, by the plan's client rule and rates.

    `weights` is the server's model as one vector, in the order of the file's `parameters`. `gradient(weights, batch)`
    gives that of the mean loss with its penalty, where `batch` holds indices among the client's `rows`. Returns the
    new weights, and a receipt that must go into the reply under any key.
    """
    config = messages.values_in(message.content)
    server = np.asarray(weights, float).reshape(1, 1, -1)
    rate = np.reshape(learning_rate(message, client), (1, 1, -1))
    if rate.size not in (1, server.size):
        raise InputError(f"The plan has a rate for each of {rate.size:,} weights, and `weights` holds {server.size:,}.")
    name = config[messages.CLIENT_RULE]
    rule = ProximalSgd(config[messages.PROXIMAL]) if name == "fedprox" else messages.CLIENT_RULES[name]()
    state = kept = _kept_state(rule, server, config, context)
    sent_mean = np.frombuffer(config.get(messages.MEAN_STATE, b""), messages.STATE_DTYPE)
    mean_state = sent_mean if sent_mean.size else rule.init(server)
    round_index = config["server-round"] - 1

    own = server
    rate_sum = np.zeros(rate.shape)
    for index, batch in enumerate(_batches(config, rows)):

        def on_batch(point: Floats, batch: Integers = batch) -> Floats:
            return np.reshape(gradient(point.flatten(), batch), point.shape)

        step = LocalStep(own, server, mean_state, rate, index, round_index, on_batch, _no_hessian)
        direction, state = rule.direction(step, state)
        own = own - rate * direction
        rate_sum = rate_sum + rate
    _, state = rule.send(LocalWork(own - server, server, mean_state, rate_sum, round_index), state)

    receipt = ConfigRecord({messages.TICKET: config[messages.TICKET]})
    if state is not None:
        _keep(state, config, context)
        receipt[messages.STATE_CHANGE] = (state - kept).astype(messages.STATE_DTYPE).tobytes()
    return own.ravel(), receipt


def _batches(config: dict[str, Any], rows: int) -> Iterator[Integers]:
    generator = np.random.default_rng()
    size = config["batch"]
    by_epochs = "local-steps" not in config  # Beside local steps, a key "epochs" is the user's own.
    for _ in range(config["epochs" if by_epochs else "local-steps"]):
        if size == "all":
            yield np.arange(rows)
        elif by_epochs:
            yield from np.split(generator.permutation(rows), range(size, rows, size))
        else:
            yield generator.integers(rows, size=size)


def _no_hessian(*_: Any) -> Floats:
    raise NotImplementedError("No client rule that runs in Flower needs one.")


def _kept_state(rule: ClientRule, server: Floats, config: dict[str, Any], context: Context) -> Any:
    """The client's state after the latest work that the server counted."""
    if not (ticket := config.get(messages.KEPT_TICKET)):
        return rule.init(server)
    for key, state in context.state.get(_STATES_KEY, {}).items():
        if key.endswith(f"/{ticket}"):
            return state.numpy()
    raise InputError(f"{messages.LOST_STATE}, as after a restart. SCAFFOLD needs context.state to last the whole run.")


def _keep(state: Floats, config: dict[str, Any], context: Context) -> None:
    """Store a state under its ticket, beside the last one that counted and any others of this round.

    The reply may come too late, or the client may sit twice in the cohort, so only the server can say which will count.
    """
    this_round = f"{config['server-round']}/"
    states = {
        key: own
        for key, own in context.state.get(_STATES_KEY, {}).items()
        if key.startswith(this_round) or key.endswith(f"/{config[messages.KEPT_TICKET]}")
    }
    context.state[_STATES_KEY] = ArrayRecord(states | {f"{this_round}{config[messages.TICKET]}": Array(state)})

"""Running an exported plan in a Flower ServerApp. It needs the extra `[flower]`."""

import logging
import os
from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any, NoReturn

import numpy as np

from mfgfl.bridges.rates_file import NO_RATES, Rate, RatesFile, unknown_client
from mfgfl.errors import InputError, missing_extra
from mfgfl.game.training_settings import Training
from mfgfl.problem.participation import participation_of
from mfgfl.text import composed
from mfgfl_solvers.runtime.arrays import Floats

if find_spec("flwr") is None:
    raise missing_extra("mfgfl.bridges.flower", "Flower", "flower")

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result
from flwr.serverapp.strategy.strategy_utils import sample_nodes

__all__ = ["PlannedStrategy", "learning_rate"]

_SHARED_KEY, _CLIENT_PREFIX = "lr", "lr/"
# What PyTorch and Keras call batch normalisation's statistics.
_USUAL_BUFFERS = ("running_mean", "running_var", "moving_mean", "moving_variance")
_FLOWERS_NO_QUERY = "No query function"
_log = logging.getLogger("mfgfl")


class PlannedStrategy(FedAvg):
    """Trains as the JSON file of `mfgfl export` says: its rates, cohorts, average, and server's step and momentum.

    `fraction_train` replaces the plan's share of clients in a cohort, and `seed` draws the cohorts. `buffers` names
    arrays that are no weights, and so are averaged plainly, as integers and batch normalisation's statistics always
    are. Other keywords are those of `flwr.serverapp.strategy.FedAvg`. Training waits for `min_available_nodes`, which
    is by default as many as the plan has clients, or 2 for a shared plan.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        fraction_train: float | None = None,
        seed: int = 0,
        buffers: Iterable[str] = (),
        **options: Any,
    ) -> None:
        self.plan = plan = RatesFile.read(path)
        fraction = plan.fraction if fraction_train is None else fraction_train
        self._training = Training(fraction=fraction, sampling=plan.sampling, seed=seed)
        nodes = len(plan.learning_rates) if plan.shared_rates is None else 2
        defaults = {"min_available_nodes": nodes, "min_train_nodes": 1, "min_evaluate_nodes": 1}
        super().__init__(fraction_train=fraction, **defaults | options)
        self._timeout: float = 3600
        self._buffers = {buffers} if isinstance(buffers, str) else set(buffers)
        self._answers: dict[int, Message | None] = {}
        self._seats = 0
        self._server: dict[str, Any] = {}
        self._momentum: dict[str, Floats | float] = {}

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int | None = None,
        timeout: float = 3600,
        *arguments: Any,
        **options: Any,
    ) -> Result:
        """As Flower's, but it runs all the plan's rounds by default."""
        rounds, self._timeout = self.plan.rounds if num_rounds is None else num_rounds, timeout
        self._require_round(rounds)
        return super().start(grid, initial_arrays, rounds, timeout, *arguments, **options)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._require_round(server_round)
        plan, index = self.plan, server_round - 1
        self._server = {name: array.numpy() for name, array in arrays.items()}
        if not index:
            self._momentum = {}
            self._answers = {}
            self._warn_of_unplanned_weights()
        # Flower's nodes have no names, so each client picks its own rate from all of them.
        rates = (
            {_CLIENT_PREFIX + name: own[index] for name, own in plan.by_client.items()}
            if plan.shared_rates is None
            else {_SHARED_KEY: plan.shared_rates[index]}
        )
        settings = {"server-round": server_round, "local-steps": plan.local_steps, "batch": plan.batch}
        content = RecordDict(
            {self.arrayrecord_key: arrays, self.configrecord_key: ConfigRecord({**config, **settings, **rates})}
        )
        cohort = self._cohort(grid, index)
        self._seats = len(cohort)
        return [Message(content, node, MessageType.TRAIN) for node in cohort]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        contents = self._trained(server_round, list(replies))
        plan = self.plan
        shares = np.array([self._rows_in(content) if plan.averages_by_size else 1.0 for content in contents])
        if not shares.sum() > 0:
            raise InputError(f"Round {server_round}: every node gave 0 as its '{self.weighted_by_key}'.")
        models = [next(iter(content.array_records.values())) for content in contents]
        step = plan.server_step[server_round - 1] if plan.server_step else 1.0
        beta = plan.server_momentum[server_round - 1] if plan.server_momentum else 0.0
        moved = {}
        for name, server in self._server.items():
            moves = (_move(server, model[name].numpy()) for model in models)
            move = sum(share * own for share, own in zip(shares / shares.sum(), moves, strict=True))
            if not np.isfinite(move).all():
                raise InputError(f"Round {server_round}: a node sent back a '{name}' that is not finite.")
            if self._is_weight(name):
                self._momentum[name] = beta * self._momentum.get(name, 0.0) + move
                move = step * self._momentum[name]
            end = server + move
            moved[name] = Array(np.asarray(end if server.dtype.kind == "f" else np.rint(end), dtype=server.dtype))
        return ArrayRecord(moved), self.train_metrics_aggr_fn(contents, self.weighted_by_key)

    def initialize_parameters(self, client_manager: object) -> NoReturn:
        """The first method that Flower's older server calls."""
        raise InputError(
            "PlannedStrategy is a strategy of flwr.serverapp, not of flwr.server. "
            "Run it in a ServerApp with strategy.start(grid, initial_arrays)."
        )

    def _require_round(self, server_round: int) -> None:
        if not 1 <= server_round <= self.plan.rounds:
            raise InputError(f"The plan has Flower's rounds 1 to {self.plan.rounds}, and no round {server_round}.")

    def _is_weight(self, name: str) -> bool:
        is_buffer = name in self._buffers or name.removesuffix(":0").endswith(_USUAL_BUFFERS)
        return self._server[name].dtype.kind == "f" and not is_buffer

    def _warn_of_unplanned_weights(self) -> None:
        count = sum(array.size for name, array in self._server.items() if self._is_weight(name))
        if self.plan.moves_server and count > len(self.plan.parameters):
            _log.warning(
                f"Warning: The plan has {len(self.plan.parameters):,} weights, and its server step and momentum will "
                f"move {count:,} numbers. Name any arrays that are no weights in PlannedStrategy(buffers=…)."
            )

    def _trained(self, server_round: int, replies: list[Message]) -> list[RecordDict]:
        """What the nodes that did not fail sent back."""
        valid, failed = self._check_and_log_replies(replies, is_train=True)
        reasons = [f"Node {reply.metadata.src_node_id} cannot train: {reply.error.reason}" for reply in failed]
        # Flower would go on without such a client, in every round.
        if unplanned := [reason for reason in reasons if NO_RATES in reason]:
            raise InputError(unplanned[0])
        cause = reasons[0] if reasons else f"There was no reply within {self._timeout:g} s."
        if not valid:
            raise InputError(f"Round {server_round}: every node failed. {cause}")
        if len(valid) < self._seats:
            _log.warning(f"Warning: Round {server_round} averages {len(valid)} of the plan's {self._seats}. {cause}")
        shapes = {name: array.shape for name, array in self._server.items()}
        for reply in valid:
            model = next(iter(reply.content.array_records.values()))
            if {name: tuple(array.shape) for name, array in model.items()} != shapes:
                raise InputError(
                    "The clients' replies should name and shape their arrays as the server's message does."
                )
        return [reply.content for reply in valid]

    def _cohort(self, grid: Grid, index: int) -> list[int]:
        nodes = sorted(sample_nodes(grid, self.min_available_nodes, self.min_train_nodes)[1])
        if self.plan.sampling == "uniform" and self._training.fraction == 1:
            return nodes
        self._ask(grid, nodes)
        nodes = self._in_order_of_names(nodes, is_first_round=not index)
        sizes = np.array([1.0 if self.plan.sampling == "uniform" else self._size_of(node) for node in nodes])
        least = self.min_train_nodes / np.count_nonzero(sizes)
        training = self._training.model_copy(update={"fraction": min(1.0, max(self._training.fraction, least))})
        cohorts = participation_of(training, sizes, can_stop_early=False).draw(
            np.ones(len(nodes), np.int64), np.array([training.seed]), index, 1
        )
        return [nodes[member] for member in cohorts.members[0, 0]]

    def _ask(self, grid: Grid, nodes: list[int]) -> None:
        """Each node is asked for its name and size once."""
        if new := [node for node in nodes if node not in self._answers]:
            questions = [Message(RecordDict(), node, MessageType.QUERY) for node in new]
            replies = grid.send_and_receive(questions, timeout=self._timeout)
            self._answers |= dict.fromkeys(new) | {reply.metadata.src_node_id: reply for reply in replies}

    def _answer(self, node: int, key: str) -> tuple[Any, str]:
        """The value in the node's reply to the query, or None, and what would explain its lack."""
        reply = self._answers[node]
        remedy = f"The ClientApp needs an @app.query() function whose reply holds '{key}'."
        if reply is None:
            return None, f"There was no reply within {self._timeout:g} s."
        if reply.has_error():
            return None, remedy if _FLOWERS_NO_QUERY in str(reply.error.reason) else f"It failed: {reply.error.reason}"
        records = [*reply.content.metric_records.values(), *reply.content.config_records.values()]
        return next((record[key] for record in records if key in record), None), remedy

    def _size_of(self, node: int) -> float:
        size, cause = self._answer(node, self.weighted_by_key)
        if size is None:
            raise InputError(f"The plan draws clients by size, and node {node} did not give its own. {cause}")
        return float(size)

    def _in_order_of_names(self, nodes: list[int], is_first_round: bool) -> list[int]:
        """The plan's clients in its order, and then any others. Flower draws the nodes' ids at random."""
        by_name: dict[str, int] = {}
        connected = set(nodes)
        for node in filter(connected.__contains__, self._answers):
            name, cause = self._answer(node, "name")
            if name is None:
                if is_first_round:
                    _log.warning(f"Warning: The seed does not fix the cohorts, as node {node} gave no name. {cause}")
                return nodes
            if is_first_round and composed(str(name)) in by_name:
                raise InputError(f"Two nodes are called {name!r}. Give each the name of its own client.")
            # A node that is restarted replaces its old id, which Flower still lists for a while.
            by_name[composed(str(name))] = node
        places = {name: place for place, name in enumerate(self.plan.by_client)}
        return [by_name[name] for name in sorted(by_name, key=lambda name: (places.get(name, len(places)), name))]

    def _rows_in(self, content: RecordDict) -> Any:
        return next(iter(content.metric_records.values()), {}).get(self.weighted_by_key)


def _move(start: Any, end: Any) -> Floats:
    """It is 0 where an infinite entry stays, as in an attention mask."""
    return np.subtract(end, start, out=np.zeros(start.shape), where=end != start, dtype=float)


def learning_rate(message: Message, client: str) -> Rate:
    """In a ClientApp's train function: the round's rate for this client, or a list by weight for a diagonal plan."""
    config = {key: value for record in message.content.config_records.values() for key, value in record.items()}
    rates = {key.removeprefix(_CLIENT_PREFIX): own for key, own in config.items() if key.startswith(_CLIENT_PREFIX)}
    # Beside rates by client, a key "lr" is the user's own, and no shared rate.
    rate = rates.get(composed(str(client))) if rates else config.get(_SHARED_KEY)
    if rate is None:
        raise unknown_client(str(client), list(rates))
    return rate

"""Running an exported plan in a Flower ServerApp. It needs the extra `[flower]`."""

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


class PlannedStrategy(FedAvg):
    """Trains as the JSON file of `mfgfl export` says: its rates, cohorts, average, and server's step and momentum.

    `fraction_train` replaces the plan's share of clients in a cohort, and `seed` draws the cohorts. Other keywords are
    those of `flwr.serverapp.strategy.FedAvg`. Training waits for `min_available_nodes`, which is by default as many
    as the plan has clients, or 2 for a shared plan.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, fraction_train: float | None = None, seed: int = 0, **options: Any
    ) -> None:
        self.plan = plan = RatesFile.read(path)
        fraction = plan.fraction if fraction_train is None else fraction_train
        self._training = Training(fraction=fraction, sampling=plan.sampling, seed=seed)
        nodes = len(plan.learning_rates) if plan.shared_rates is None else 2
        defaults = {"min_available_nodes": nodes, "min_train_nodes": 1, "min_evaluate_nodes": 1}
        super().__init__(fraction_train=fraction, **defaults | options)
        self._timeout: float = 3600
        self._rows: dict[int, float] = {}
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
        if not index:
            self._momentum = {}
        self._server = {name: array.numpy() for name, array in arrays.items()}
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
        return [Message(content, node, MessageType.TRAIN) for node in self._cohort(grid, index)]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        valid, failed = self._check_and_log_replies(replies, is_train=True)
        for reply in failed:
            # Flower would go on without this client, and the run would no longer be the plan's.
            if NO_RATES in (reason := reply.error.reason or ""):
                raise InputError(f"Node {reply.metadata.src_node_id} cannot train: {reason}")
        if not valid:
            return None, None
        contents, plan, index = [reply.content for reply in valid], self.plan, server_round - 1
        shares = np.array([self._rows_in(content) if plan.averages_by_size else 1.0 for content in contents])
        models = [next(iter(content.array_records.values())) for content in contents]
        step = plan.server_step[index] if plan.server_step else 1.0
        beta = plan.server_momentum[index] if plan.server_momentum else 0.0
        if set(models[0]) != set(self._server):
            raise InputError("The clients' replies should name their arrays as the server's message does.")
        moved = {}
        for name, server in self._server.items():
            moves = (np.subtract(model[name].numpy(), server, dtype=float) for model in models)
            move = sum(share * own for share, own in zip(shares / shares.sum(), moves, strict=True))
            if server.dtype.kind == "f":
                self._momentum[name] = beta * self._momentum.get(name, 0.0) + move
                end = server + step * self._momentum[name]
            else:  # A counter, such as batch normalisation's, is no weight.
                end = np.rint(server + move)
            moved[name] = Array(np.asarray(end, dtype=server.dtype))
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

    def _cohort(self, grid: Grid, index: int) -> list[int]:
        nodes = sorted(sample_nodes(grid, self.min_available_nodes, self.min_train_nodes)[1])
        sizes = np.ones(len(nodes)) if self.plan.sampling == "uniform" else self._sizes(grid, nodes)
        least = self.min_train_nodes / np.count_nonzero(sizes)
        training = self._training.model_copy(update={"fraction": min(1.0, max(self._training.fraction, least))})
        cohorts = participation_of(training, sizes, can_stop_early=False).draw(
            np.ones(len(nodes), np.int64), np.array([training.seed]), index, 1
        )
        return [nodes[member] for member in cohorts.members[0, 0]]

    def _sizes(self, grid: Grid, nodes: list[int]) -> Floats:
        """Each node is asked once."""
        if questions := [Message(RecordDict(), node, MessageType.QUERY) for node in nodes if node not in self._rows]:
            for reply in grid.send_and_receive(questions, timeout=self._timeout):
                if not reply.has_error() and (rows := self._rows_in(reply.content)) is not None:
                    self._rows[reply.metadata.src_node_id] = rows
        if silent := [node for node in nodes if node not in self._rows]:
            raise InputError(
                f"The plan draws clients by size, and node {silent[0]} did not give its own. The ClientApp needs an "
                f"@app.query() function that replies with a MetricRecord holding '{self.weighted_by_key}'."
            )
        return np.array([self._rows[node] for node in nodes], float)

    def _rows_in(self, content: RecordDict) -> Any:
        return next(iter(content.metric_records.values()), {}).get(self.weighted_by_key)


def learning_rate(message: Message, client: str) -> Rate:
    """In a ClientApp's train function: the round's rate for this client, or a list by weight for a diagonal plan."""
    config = {key: value for record in message.content.config_records.values() for key, value in record.items()}
    rates = {key.removeprefix(_CLIENT_PREFIX): own for key, own in config.items() if key.startswith(_CLIENT_PREFIX)}
    # Beside rates by client, a key "lr" is the user's own, and no shared rate.
    rate = rates.get(composed(str(client))) if rates else config.get(_SHARED_KEY)
    if rate is None:
        raise unknown_client(str(client), list(rates))
    return rate

"""Running an exported plan in a Flower ServerApp."""

import itertools
import os
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result
from flwr.serverapp.strategy.strategy_utils import sample_nodes

from mfgfl.bridges.flower import messages
from mfgfl.bridges.flower.messages import Arrays, arrays_of, record_of, shapes_of
from mfgfl.bridges.flower.nodes import Nodes
from mfgfl.bridges.flower.private import NOTABLE_CHANGE_OF_FLEET, PrivateRounds, require_harmless
from mfgfl.bridges.flower.server import MeanVariate, Server, buffers_among, client_rule_name, runnable_algorithm
from mfgfl.bridges.rates_file import NO_RATES, RatesFile
from mfgfl.errors import InputError
from mfgfl.game.training_settings import Training
from mfgfl.problem.participation import participation_of
from mfgfl.warnings import log_warning
from mfgfl_solvers.federated.round import constants_in_round
from mfgfl_solvers.federated.rules import Algorithm, constants_of, with_constants

_USE_THE_HELPER = "Train with mfgfl.bridges.flower.train_locally, and put its receipt into the reply."
_LARGE_SERVER_STEP = 10
_NOTABLE_ROUNDING = 1e-4


class PlannedStrategy(FedAvg):
    """Trains as the JSON file of `mfgfl export` says: its algorithm, rates, cohorts and average.

    `fraction_train` replaces the plan's share of clients in a cohort, and `seed` draws the cohorts. `buffers` names
    arrays that are no weights, and so are averaged plainly, as integers and batch normalisation's statistics always
    are. `algorithm` brings an aggregator or server rule of your own, which a file cannot hold. Other keywords are those
    of `flwr.serverapp.strategy.FedAvg`. Training waits for `min_available_nodes`, which is by default as many as the
    plan has clients, or 2 for a shared plan.

    A plan with `privacy` is sampled, clipped and noised as planned, with randomness from the operating system. Each of
    its rounds runs once, the clients' metrics are dropped, and an argument that would weaken its ε is refused.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        fraction_train: float | None = None,
        seed: int | None = None,
        buffers: Iterable[str] = (),
        algorithm: Algorithm | None = None,
        **options: Any,
    ) -> None:
        self.plan = plan = RatesFile.read(path)
        self._algorithm = runnable_algorithm(plan, algorithm)
        self._client_rule = client_rule_name(self._algorithm)
        self._buffers = {buffers} if isinstance(buffers, str) else set(buffers)
        fraction = plan.fraction if fraction_train is None else fraction_train
        self._training = Training(fraction=fraction, sampling=plan.sampling, seed=0 if seed is None else seed)
        nodes = len(plan.learning_rates) if plan.shared_rates is None else 2
        defaults = {"min_available_nodes": nodes, "min_train_nodes": 1, "min_evaluate_nodes": 1}
        self._private: PrivateRounds | None = None
        if plan.privacy:
            named = {"fraction_train": fraction_train, "seed": seed, "buffers": self._buffers or None}
            require_harmless({name: value for name, value in (named | options).items() if value is not None})
            self._private = PrivateRounds(plan, self._algorithm)
            defaults |= {"min_available_nodes": max(nodes, plan.privacy.expected_cohort), "fraction_evaluate": 0}
        super().__init__(fraction_train=fraction, **defaults | options)
        self._timeout: float = 3600
        self._server: Server | None = None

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
        rounds = self.plan.rounds if num_rounds is None else num_rounds
        self._timeout = timeout
        self._require_round(rounds)
        return super().start(grid, initial_arrays, rounds, timeout, *arguments, **options)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._require_round(server_round)
        index = server_round - 1
        sent = arrays_of(arrays)
        if self._private:
            _require_only_weights(sent, self.plan)
            self._private.spend(server_round)
        self._sent = sent
        is_first_round = not index or self._server is None
        if is_first_round:
            self._begin_run()
        if self._private:
            connected = sample_nodes(grid, self.min_available_nodes, 0)[1]
            self._nodes.ask(grid, connected)
            cohort = self._private.cohort(self._nodes, connected, is_first_round)
        else:
            cohort = self._cohort(grid, index)
        self._seats = len(cohort)
        shared = {key: own for key, own in config.items() if key != "local-steps"} | self._round_config(index)
        outgoing = []
        for node in cohort:
            own = shared | {messages.TICKET: next(self._tickets)}
            if self._variate:
                own |= self._variate.config_for(self._nodes.client_of(node))
            content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: ConfigRecord(own)})
            outgoing.append(Message(content, node, MessageType.TRAIN))
        return outgoing

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        assert self._server
        if self._private:
            update, counted = self._private.update(server_round, self._sent, replies)
            self._count_receipts(counted)
            return record_of(self._server.after_update(server_round - 1, self._sent, update)), None
        if not self._seats:
            no_move = np.zeros(self._server.weight_count)
            return record_of(self._server.after_update(server_round - 1, self._sent, no_move)), None
        trained = self._trained(server_round, list(replies))
        self._count_receipts(trained)
        contents = [reply.content for reply in trained]
        shares = np.array([self._rows_in(content) if self.plan.averages_by_size else 1.0 for content in contents])
        if not shares.sum() > 0:
            raise InputError(f"Round {server_round}: every node gave 0 as its '{self.weighted_by_key}'.")
        ends = [arrays_of(_model_in(content)) for content in itertools.compress(contents, shares)]
        moved = self._server.after_round(server_round - 1, self._sent, ends, shares[shares != 0] / shares.sum())
        return record_of(moved), self.train_metrics_aggr_fn(contents, self.weighted_by_key)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return [] if self._private else super().configure_evaluate(server_round, arrays, config, grid)

    def initialize_parameters(self, client_manager: object) -> NoReturn:
        """The first method that Flower's older server calls."""
        raise InputError(
            "PlannedStrategy is a strategy of flwr.serverapp, not of flwr.server. "
            "Run it in a ServerApp with strategy.start(grid, initial_arrays)."
        )

    def _require_round(self, server_round: int) -> None:
        if not 1 <= server_round <= self.plan.rounds:
            raise InputError(f"The plan has Flower's rounds 1 to {self.plan.rounds}, and no round {server_round}.")

    def _begin_run(self) -> None:
        plan = self.plan
        self._server = Server(self._algorithm, plan.constants, self._sent, self._buffers)
        self._nodes = Nodes(self.weighted_by_key, self._timeout)
        self._variate = MeanVariate() if self._client_rule == "scaffold" else None
        # Under privacy all tickets are 1, since a count would tell each client how many were drawn before it.
        self._tickets = itertools.repeat(1) if self._private else itertools.count(1)
        self._has_warned_of_receipts = False
        if (plan.moves_server or plan.privacy) and self._server.weight_count > len(plan.parameters):
            remedy = "Name any arrays that are no weights in PlannedStrategy(buffers=…)."
            log_warning(
                f"The plan has {len(plan.parameters):,} weights, and its server rule will move "
                f"{self._server.weight_count:,} numbers. {'Send only trained weights.' if plan.privacy else remedy}"
            )
        step = max(plan.constants["server_step"])
        if step > _LARGE_SERVER_STEP and (rounding := step * self._server.rounding) > _NOTABLE_ROUNDING:
            log_warning(
                f"The plan's server step of {step:.3g} also multiplies the rounding of the clients' weights, "
                f"to about {rounding:.0e} of a weight in each round. Train and send them in float64."
            )

    def _round_config(self, index: int) -> dict[str, Any]:
        plan = self.plan
        config: dict[str, Any] = {"server-round": index + 1, "batch": plan.batch}
        config |= {"epochs": plan.epochs} if plan.epochs else {"local-steps": plan.local_steps}
        config[messages.CLIENT_RULE] = self._client_rule
        if self._client_rule == "fedprox":
            rule = with_constants(self._algorithm.client, constants_in_round(plan.constants, index))
            config[messages.PROXIMAL] = float(constants_of(rule)["proximal"])
        if plan.shared_rates is not None:
            return config | {messages.SHARED_RATE: plan.shared_rates[index]}
        # Flower's nodes have no names, so each client picks its own rate from all of them.
        return config | {messages.CLIENT_PREFIX + name: own[index] for name, own in plan.by_client.items()}

    def _cohort(self, grid: Grid, index: int) -> list[int]:
        """The nodes that train in a round that is not private, drawn as `train` draws its clients."""
        nodes = sorted(sample_nodes(grid, self.min_available_nodes, self.min_train_nodes)[1])
        if not index:
            self._warn_of_another_cohort(len(nodes))
        is_uniform = self.plan.sampling in ("uniform", "poisson")
        takes_all = is_uniform and self._training.fraction == 1
        if self._variate or not takes_all:
            self._nodes.ask(grid, nodes)
            nodes = self._nodes.in_order_of_names(nodes, self.plan.by_client, is_first_round=not index)
        if self._variate:
            sizes = self._sizes(nodes, self.plan.averages_by_size, "SCAFFOLD's c weighs all clients by size")
            self._variate.begin_round(dict(zip(map(self._nodes.client_of, nodes), sizes, strict=True)))
        if takes_all:
            return nodes
        sizes = self._sizes(nodes, not is_uniform, "The plan draws clients by size")
        least = self.min_train_nodes / np.count_nonzero(sizes)
        training = self._training.model_copy(update={"fraction": min(1.0, max(self._training.fraction, least))})
        cohorts = participation_of(training, np.array(sizes), can_stop_early=False).draw(
            np.ones(len(nodes), np.int64), np.array([training.seed]), index, 1
        )
        return [nodes[member] for member in cohorts.members[cohorts.steps > 0]]

    def _warn_of_another_cohort(self, nodes: int) -> None:
        seats = self._training.fraction * nodes
        planned = self.plan.cohort
        if planned and abs(seats - planned) > max(NOTABLE_CHANGE_OF_FLEET * planned, 0.5):
            log_warning(
                f"The plan is for cohorts of {planned:,} clients, and the {nodes:,} connected nodes give about "
                f"{seats:,.0f}. Wait for more with min_available_nodes, or set fraction_train."
            )

    def _sizes(self, nodes: list[int], are_needed: bool, need: str) -> list[float]:
        return [self._nodes.size_of(node, need) if are_needed else 1.0 for node in nodes]

    def _trained(self, server_round: int, replies: list[Message]) -> list[Message]:
        """The replies of the nodes that did not fail."""
        valid, failed = self._check_and_log_replies(replies, is_train=True)
        reasons = [f"Node {reply.metadata.src_node_id} cannot train: {reply.error.reason}" for reply in failed]
        # Flower would go on without such a client, in every round.
        if lasting := [reason for reason in reasons if NO_RATES in reason or messages.LOST_STATE in reason]:
            raise InputError(lasting[0])
        cause = reasons[0] if reasons else f"There was no reply within {self._timeout:g} s."
        if not valid:
            duties = " and ".join(self._duties())
            hint = f" The ClientApp must apply {duties}, as train_locally does." if reasons and duties else ""
            raise InputError(f"Round {server_round}: every node failed. {cause}{hint}")
        if len(valid) < self._seats:
            log_warning(f"Round {server_round} averages {len(valid)} of the plan's {self._seats}. {cause}")
        if any(shapes_of(_model_in(reply.content)) != shapes_of(self._sent) for reply in valid):
            raise InputError("The clients' replies should name and shape their arrays as the server's message does.")
        return valid

    def _duties(self) -> list[str]:
        """What the plan asks of a client beyond plain SGD at one rate."""
        duties = {
            "SCAFFOLD's correction": self._client_rule == "scaffold",
            "FedProx's term": self._client_rule == "fedprox",
            "a rate for each weight": self.plan.is_diagonal,
            "epochs in place of local steps": self.plan.epochs,
        }
        return [duty for duty, is_asked in duties.items() if is_asked]

    def _count_receipts(self, replies: list[Message]) -> None:
        """Check that the clients confirm the plan's rule, and add SCAFFOLD's changes to c."""
        receipts = [(reply.metadata.src_node_id, messages.values_in(reply.content)) for reply in replies]
        proof = messages.STATE_CHANGE if self._variate else messages.TICKET
        silent = [node for node, receipt in receipts if proof not in receipt]
        if silent and (duties := self._duties()):
            doubt = f"The plan needs {' and '.join(duties)}, and node {silent[0]} did not confirm that it applies that."
            if self._variate or (self.plan.epochs and not self._private):
                raise InputError(f"{doubt} {_USE_THE_HELPER}")
            # A ClientApp may meet the other duties by its own code, which sends no receipt, so this only warns.
            if not self._has_warned_of_receipts:
                log_warning(f"{doubt} Unless it does, this is another algorithm. {_USE_THE_HELPER}")
            self._has_warned_of_receipts = True
        if self._variate:
            # Of a client's two seats, the later counts.
            for node, receipt in dict(sorted(receipts, key=lambda pair: pair[1][messages.TICKET])).items():
                self._variate.count(self._nodes.client_of(node), receipt)

    def _rows_in(self, content: RecordDict) -> Any:
        return next(iter(content.metric_records.values()), {}).get(self.weighted_by_key)


def _model_in(content: RecordDict) -> ArrayRecord:
    return next(iter(content.array_records.values()))


def _require_only_weights(arrays: Arrays, plan: RatesFile) -> None:
    if names := buffers_among(arrays):
        raise InputError(
            f"A private plan clips and noises weights alone, and the model's '{names[0]}' is none. Replace batch "
            "normalisation by group normalisation, and leave constants out of the arrays."
        )
    weights = len(plan.parameters)
    # A built-in model may grow, where the fleet has categories that the pilot lacked.
    if plan.is_of_module and (count := sum(array.size for array in arrays.values())) > weights:
        raise InputError(
            f"The private plan has {weights:,} weights, and would clip and noise all {count:,} of these numbers. "
            "Send each trained tensor once, and leave out frozen ones and buffers."
        )

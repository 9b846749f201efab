"""Each algorithm ends in Flower where it does in `train`, or is refused."""

from dataclasses import replace

import numpy as np
import pytest

import mfgfl
from mfgfl.algorithms import Aggregator, Algorithm, ClientRule, ServerRule

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
app = pytest.importorskip("flwr.app", reason="Flower is not installed")

from local_flower import LocalGrid, client_that_sends, deployed, write_table, zeros  # noqa: E402
from mfgfl.bridges.flower import PlannedStrategy, train_locally  # noqa: E402
from mfgfl.bridges.torch import PlannedLR  # noqa: E402
from mfgfl.results.result import Origin  # noqa: E402

pytestmark = pytest.mark.usefixtures("as_in_a_server_app", "rates_file")


class Median(Aggregator):
    def combine(self, updates, shares):
        return np.median(updates, axis=1)


class Signs(ServerRule):
    def init(self, weights):
        return 0 * weights

    def direction(self, step, state):
        return np.tanh(state + step.update), step.update


@pytest.fixture(scope="module")
def tuned(game):
    """With a rate by column and curves by round, whatever the tuning found."""
    found = mfgfl.tune(game, ["scaffold"])
    factors = found.rate_factors * [1, 0.5, 0, 0.8]
    constants = found.constant_values * np.linspace(1, 0.4, 4)
    return replace(found, recommended="scaffold", rate_factors=factors, constant_values=constants)


def as_given(tuned, **training):
    """Exports the game under these settings, as the contender that was not tuned."""
    game = tuned.game.updated({f"training.{key}": value for key, value in training.items()})
    changes = {"algorithms": (game.training.algorithm_name,), "rate_factors": np.ones((1, 4))}
    mfgfl.export(replace(tuned, origin=Origin.of(game, ""), **changes), "rates.json", "as given")
    return game


def grid_of(rows):
    write_table(rows)
    return LocalGrid(rows)


def end_of(grid, evaluate_fn=None, **options):
    strategy = PlannedStrategy("rates.json", fraction_evaluate=0, **options)
    end = strategy.start(grid, zeros(), evaluate_fn=evaluate_fn).arrays.to_torch_state_dict()
    return np.append(end["bias"], end["weight"])


def assert_close(found, expected):
    assert np.abs(expected).max() > 0.05
    np.testing.assert_allclose(found, expected, atol=2e-6, rtol=0)


@pytest.mark.parametrize(
    "training",
    [
        {"algorithm": "fedsgd"},
        {"algorithm": "fedprox", "proximal": 2.0},
        {"algorithm": "fedavgm", "server_momentum": 0.6, "server_step": 1.5},
        {"algorithm": "fedadam", "server_step": 0.2, "server_beta2": 0.7, "server_epsilon": 0.02, "fraction": 0.5},
        {"algorithm": "fedyogi", "server_step": 0.2, "server_beta2": 0.7},
        {"algorithm": "fedadagrad", "server_step": 0.5, "server_momentum": 0.3},
        {"algorithm": "scaffold"},
        {"algorithm": "scaffold", "fraction": 0.5, "server_step": 1.4},
        {"algorithm": "scaffold", "sampling": "size", "averaging": "uniform"},
        {"algorithm": "scaffold", "epochs": 2},
    ],
    ids=str,
)
def test_a_built_in_algorithm_ends_where_train_does(tuned, rows, training, caplog):
    game = as_given(tuned, **training)
    assert_close(deployed(rows), mfgfl.train(game).server[-1])
    assert "did not confirm" not in caplog.text


def test_a_recommendation_with_a_rate_by_column_ends_where_train_does(tuned, rows):
    tuned.save("tuned.h5")
    mfgfl.export(mfgfl.load("tuned.h5"), "rates.json")
    assert_close(deployed(rows), mfgfl.train(tuned.game, tuned).server[-1])


@pytest.mark.parametrize("algorithm", ["scaffold", "fedadam"])
def test_a_plan_on_another_algorithm_ends_where_train_does(game, rows, algorithm):
    changes = {"training.algorithm": algorithm, "control.server": True, "solver.max_iterations": 3}
    plan = mfgfl.solve(game.updated(changes | {"solver.tolerance": 1e9}))
    mfgfl.export(plan, "rates.json")
    np.testing.assert_allclose(deployed(rows), mfgfl.train(plan.game, plan).server[-1], atol=2e-5, rtol=0)


def test_a_users_aggregator_and_server_rule_must_be_passed(tuned, rows):
    mine = Algorithm(aggregator=Median(), server=Signs())
    game = as_given(tuned, algorithm=mine, server_step=0.7)
    with pytest.raises(mfgfl.InputError, match=r"'Median\+Signs'.*PlannedStrategy\(algorithm="):
        PlannedStrategy("rates.json")
    assert_close(end_of(grid_of(rows), algorithm=mine), mfgfl.train(game).server[-1])


def test_a_users_client_rule_is_refused():
    class Halved(ClientRule):
        def send(self, work, state):
            return work.move / 2, state

    with pytest.raises(mfgfl.InputError, match="cannot run the client rule Halved"):
        PlannedStrategy("rates.json", algorithm=Algorithm(client=Halved()))


@pytest.mark.parametrize("algorithm", ["fednova", "qfedavg", "perfedavg"])
def test_what_flower_cannot_run_is_refused_at_once(tuned, algorithm):
    as_given(tuned, algorithm=algorithm)
    with pytest.raises(mfgfl.InputError, match=f"cannot run {algorithm}"):
        PlannedStrategy("rates.json")


@pytest.mark.parametrize(("training", "duty"), [({"algorithm": "scaffold"}, "SCAFFOLD"), ({"epochs": 2}, "epochs")])
def test_a_client_that_does_not_do_its_part_stops_the_run(tuned, rows, training, duty):
    as_given(tuned, averaging="uniform", **training)
    grid = grid_of(rows)
    grid.client = client_that_sends(dict)
    with pytest.raises(mfgfl.InputError, match=f"needs {duty}.*train_locally"):
        end_of(grid)


def test_a_client_for_one_rate_is_told_of_the_rates_by_weight(rows, plan, caplog):
    mfgfl.export(replace(plan, shape="diagonal"), "rates.json")
    grid = grid_of(rows)
    grid.client = client_that_sends(lambda state: torch.optim.SGD(state.values(), lr=[0.1] * 4))
    with pytest.raises(mfgfl.InputError, match="must apply a rate for each weight"):
        end_of(grid)
    grid.client = client_that_sends(dict)
    end_of(grid)
    assert caplog.text.count("needs a rate for each weight") == 1


def test_a_node_that_loses_its_variate_stops_the_run(tuned, rows):
    as_given(tuned, algorithm="scaffold")
    grid = grid_of(rows)
    with pytest.raises(mfgfl.InputError, match="lost its control variate"):
        end_of(grid, lambda server_round, arrays: grid.states.clear())


def test_work_whose_reply_was_lost_leaves_no_trace_in_a_variate(tuned, rows):
    """Whether the node never trained in round 2 or only its reply got lost, the run must be the same."""
    as_given(tuned, algorithm="scaffold")

    def end(does_train):
        grid = grid_of(rows)
        deliver = grid.send_and_receive

        def lossy(messages, timeout=None):
            for message in messages:
                is_lost = (
                    message.metadata.dst_node_id == 99 and message.content.get("config", {}).get("server-round") == 2
                )
                replies = list(deliver([message])) if does_train or not is_lost else []
                yield from [] if is_lost else replies

        grid.send_and_receive = lossy
        return end_of(grid)

    assert_close(end(True), end(False))


def test_a_server_step_that_magnifies_rounding_gets_a_warning(tuned, rows, caplog):
    for step, is_warned_of in ((100.0, False), (1e4, True)):
        as_given(tuned, server_step=step, step=0.03 / step)
        deployed(rows)
        assert ("multiplies the rounding" in caplog.text) == is_warned_of


def test_an_epoch_visits_each_row_once():
    config = {"server-round": 1, "lr": 0.1, "epochs": 2, "batch": 3, "client-rule": "sgd", "ticket": 1}
    message = app.Message(app.RecordDict({"config": app.ConfigRecord(config)}), 1, app.MessageType.TRAIN)
    batches = []
    end, _ = train_locally(message, None, "a", [0.0], lambda _, batch: batches.append(batch) or [1.0], rows=7)
    assert list(map(len, batches)) == [3, 3, 1] * 2
    assert sorted(np.concatenate(batches[:3])) == sorted(np.concatenate(batches[3:])) == list(range(7))
    assert end == pytest.approx([-0.6])


def test_the_scheduler_refuses_another_client_rule_and_names_fedproxs_term(tuned, caplog):
    optimizer = torch.optim.SGD(torch.nn.Linear(3, 1).parameters())
    for algorithm in ("scaffold", "perfedavg", Algorithm(aggregator=Median())):
        as_given(tuned, algorithm=algorithm)
        with pytest.raises(mfgfl.InputError, match="PlannedLR runs only"):
            PlannedLR(optimizer, "rates.json", "a")
    as_given(tuned, algorithm="fedprox", proximal=0.4)
    PlannedLR(optimizer, "rates.json", "a")
    assert "FedProx's term in your loss: 0.4/2" in caplog.text

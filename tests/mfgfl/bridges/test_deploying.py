"""The example app and the manual's scheduler, with Flower's own loop in one process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mfgfl
from tools.snippets import ROOT, blocks

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
torch = pytest.importorskip("torch", reason="PyTorch is not installed")
app = pytest.importorskip("flwr.app", reason="Flower is not installed")

from local_flower import LocalGrid, client_that_sends, deployed, run_on, write_table, zeros  # noqa: E402
from mfgfl.bridges.flower import PlannedStrategy  # noqa: E402
from mfgfl.bridges.torch import PlannedLR  # noqa: E402

SCHEDULER = blocks(ROOT / "docs" / "deploying.md")[-1]["body"]
NEW_KEYS = ("server_step", "server_momentum", "shared", "shared_rates", "fraction", "sampling", "averaging")
NEW_KEYS += ("algorithm", "settings", "epochs")
pytestmark = pytest.mark.usefixtures("as_in_a_server_app")


def program(code, **names):
    exec(code, names)
    return names


@pytest.fixture
def grid(rows, rates_file):
    write_table(rows)
    return LocalGrid(rows)


def rewrite(path, **changes):
    """As the first release wrote it, with these keys added."""
    document = {key: value for key, value in json.loads(path.read_text()).items() if key not in NEW_KEYS}
    path.write_text(json.dumps(document | changes))


@pytest.mark.parametrize("averaging", ["size", "uniform"])
def test_a_released_export_ends_where_train_does(game, rows, rates_file, averaging):
    plan = mfgfl.solve(game.updated({"training.averaging": averaging}))
    mfgfl.export(plan, rates_file)
    rewrite(rates_file)
    assert np.ptp(plan.schedule) > 0.5
    np.testing.assert_allclose(deployed(rows), mfgfl.train(plan.game, plan).server[-1], atol=1e-6, rtol=0)


@pytest.mark.parametrize("sampling", ["uniform", "size", "size_without_replacement"])
def test_cohorts_and_momentum_are_those_of_train(game, plan, rows, rates_file, sampling):
    settings = {"fraction": 0.7, "sampling": sampling, "averaging": "size" if sampling == "uniform" else "uniform"}
    rewrite(rates_file, server_step=[1.3] * 4, server_momentum=[0.5] * 4, **settings)
    settings |= {"algorithm": "fedavgm", "server_step": 1.3, "server_momentum": 0.5}
    run = mfgfl.train(game.updated({f"training.{key}": value for key, value in settings.items()}), plan)
    np.testing.assert_allclose(deployed(rows), run.server[-1], atol=1e-6, rtol=0)


@pytest.mark.parametrize("shared", [False, True])
def test_a_joint_plan_ends_where_train_does(game, rows, rates_file, shared):
    plan = mfgfl.solve(game.updated({"control.server": True, "control.shared": shared, "training.fraction": 0.7}))
    mfgfl.export(plan, rates_file)
    assert np.ptp(plan.server_step) > 0
    np.testing.assert_allclose(deployed(rows), mfgfl.train(plan.game, plan).server[-1], atol=1e-6, rtol=0)


def test_a_shared_plan_serves_new_clients_with_each_rounds_server_numbers(rows, rates_file):
    rates, steps, betas = [0.05, 0.01, 0.03, 0.02], [2.0, 0.5, 1.5, 1.0], [0.9, 0.2, 0.6, 0.0]
    rewrite(rates_file, shared=True, shared_rates=rates, server_step=steps, server_momentum=betas, local_steps=1)
    # One full step, averaged by size, is one step on the pooled rows.
    x, y = map(np.concatenate, zip(*rows.values(), strict=True))
    x, w, m = np.column_stack([np.ones(len(x)), x]), np.zeros(4), 0
    for rate, step, beta in zip(rates, steps, betas, strict=True):
        m = beta * m - rate * x.T @ (x @ w - y) / len(y)
        w = w + step * m
    np.testing.assert_allclose(deployed({f"new {name}": own for name, own in rows.items()}), w, atol=1e-6, rtol=0)


def test_a_second_start_forgets_the_momentum(grid, rates_file):
    rewrite(rates_file, server_step=[1.0] * 4, server_momentum=[0.9] * 4)
    strategy = PlannedStrategy(rates_file, fraction_evaluate=0)
    first, second = (strategy.start(grid, zeros(), 2).arrays["bias"].numpy() for _ in range(2))
    assert first == second != 0


def test_a_client_or_round_that_the_plan_lacks_stops_the_server(rows, rates_file):
    strategy, grid = PlannedStrategy(rates_file), LocalGrid([*rows, "Zurich"])
    write_table(rows)
    with pytest.raises(mfgfl.InputError, match="rounds 1 to 4, and no round 5"):
        strategy.start(grid, zeros(), num_rounds=5)
    assert not grid.sent
    with pytest.raises(mfgfl.InputError, match=r"no rates for the client 'Zurich'\. Did you mean 'Zürich'"):
        strategy.start(grid, zeros())


def test_a_failed_size_query_gives_the_nodes_own_reason(grid, rates_file):
    rewrite(rates_file, sampling="size")
    grid.configs[99] = {"name": "nobody"}
    with pytest.raises(mfgfl.InputError, match=r"node 99 did not give its own.*no rows of 'nobody'") as refusal:
        run_on(grid)
    assert "@app.query" not in str(refusal.value)
    grid.client = client_that_sends(dict)
    with pytest.raises(mfgfl.InputError, match=r"did not give its own.*@app\.query"):
        run_on(grid)


def test_nodes_without_names_still_train_with_a_warning_about_the_seed(grid, rates_file, caplog):
    rewrite(rates_file, fraction=0.5)
    grid.client = client_that_sends(lambda state: {name: value + 1 for name, value in state.items()})
    assert run_on(grid).tolist() == [4] * 4
    assert caplog.text.count("The seed does not fix the cohorts") == 1


def test_two_nodes_of_one_name_are_refused(grid, rates_file):
    rewrite(rates_file, fraction=0.5)
    grid.configs[99] = grid.configs[100]
    with pytest.raises(mfgfl.InputError, match="Two nodes are called 'Zürich'"):
        run_on(grid)


def test_a_restarted_node_takes_over_from_its_old_id(grid, plan, rates_file):
    def restart(server_round, arrays):
        if server_round == 1:
            grid.configs[7] = grid.configs[99]
            grid.configs[99] = {"name": "a node that has gone"}

    strategy = PlannedStrategy(rates_file, fraction_train=0.75, fraction_evaluate=0)
    end = strategy.start(grid, zeros(), evaluate_fn=restart).arrays.to_torch_state_dict()
    expected = mfgfl.train(plan.game.updated({"training.fraction": 0.75}), plan).server[-1]
    np.testing.assert_allclose(np.append(end["bias"], end["weight"]), expected, atol=1e-6, rtol=0)


def test_simulated_nodes_are_the_plans_clients_in_order(grid, plan):
    grid.configs = {node: {"partition-id": index} for index, node in enumerate(grid.configs)}
    np.testing.assert_allclose(run_on(grid), mfgfl.train(plan.game, plan).server[-1], atol=1e-6, rtol=0)


def test_when_every_client_fails_the_run_stops_with_the_reason_and_writes_no_model(grid, monkeypatch):
    Path("farms.csv").unlink()
    with pytest.raises(mfgfl.InputError, match=r"Round 1: every node failed.*No such file.*farms\.csv"):
        run_on(grid)
    monkeypatch.setattr(grid, "send_and_receive", lambda messages, timeout: [])
    with pytest.raises(mfgfl.InputError, match="no reply within 3600 s"):
        run_on(grid)
    assert not Path("model.pt").exists()


def test_a_client_that_fails_is_left_out_with_a_warning(grid, rows, caplog):
    write_table({name: own for name, own in rows.items() if name != "b"})
    run_on(grid)
    assert "Round 4 averages 3 of the plan's 4" in caplog.text
    assert "no rows of 'b'" in caplog.text


@pytest.mark.parametrize(
    ("client", "message"),
    [
        (client_that_sends(lambda state: state | {"bias": torch.tensor([np.nan])}), "'bias' that is not finite"),
        (client_that_sends(lambda state: state | {"weight": torch.zeros(1)}), "name and shape their arrays"),
        (client_that_sends(dict, rows=0), "every node gave 0"),
    ],
)
def test_replies_that_cannot_be_averaged_stop_the_run(grid, client, message):
    grid.client = client
    with pytest.raises(mfgfl.InputError, match=message):
        run_on(grid)


def test_buffers_are_averaged_plainly_whatever_the_servers_step(grid, rates_file, caplog):
    rewrite(rates_file, server_step=[3.0] * 4, server_momentum=[0.5] * 4)
    start = torch.nn.BatchNorm1d(2).state_dict() | {"average": torch.ones(1), "mask": torch.tensor([0, -np.inf])}
    sent = {"running_var": torch.full((2,), 0.25), "average": torch.zeros(1), "num_batches_tracked": torch.tensor(7)}
    grid.client = client_that_sends(lambda state: state | sent | {"bias": state["bias"] + 1})
    strategy = PlannedStrategy(rates_file, buffers=["average", "mask"], fraction_evaluate=0)
    end = strategy.start(grid, app.ArrayRecord(start), 2).arrays.to_torch_state_dict()
    # The momentum is 1 and then 1.5.
    torch.testing.assert_close(dict(end), dict(start | sent | {"bias": torch.full((2,), 3 * 2.5)}))
    assert "buffers=" not in caplog.text
    PlannedStrategy(rates_file, fraction_evaluate=0).start(grid, app.ArrayRecord(start), 1)
    assert "buffers=" in caplog.text


def test_flowers_older_server_is_told_what_to_do(rates_file):
    from flwr.server import Server, SimpleClientManager

    with pytest.raises(mfgfl.InputError, match=r"strategy\.start"):
        Server(client_manager=SimpleClientManager(), strategy=PlannedStrategy(rates_file)).fit(1, None)


def test_another_file_is_refused(plan, rates_file):
    mfgfl.export(plan, "rates.csv")
    with pytest.raises(mfgfl.InputError, match=r"rates\.csv is not a plan's JSON file"):
        PlannedStrategy("rates.csv")
    rewrite(rates_file, server_step=[1.0])
    with pytest.raises(mfgfl.InputError, match="should have 4 entries"):
        PlannedStrategy(rates_file)


def test_without_flower_the_import_names_the_extra():
    code = "import sys; sys.modules['flwr'] = None; import mfgfl.bridges.flower"
    assert '".[flower]"' in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def unit_step(model, optimizer):
    """How far each weight falls on a gradient of 1, in the plan's order."""
    before = torch.cat([model.bias, model.weight[0]]).detach()
    optimizer.zero_grad()
    (model.weight.sum() + model.bias.sum()).backward()
    optimizer.step()
    return (before - torch.cat([model.bias, model.weight[0]])).tolist()


def test_the_scheduler_steps_at_each_rounds_rate_and_no_further(plan, rates_file):
    moves = []
    names = program(SCHEDULER, name="b", train_one_round=lambda *both: moves.append(unit_step(*both)))
    expected = 0.03 * plan.schedule[:, plan.types.index("b"), :1]
    np.testing.assert_allclose(moves, np.tile(expected, 4), atol=1e-6)
    with pytest.raises(mfgfl.InputError, match="no round 4"):
        names["optimizer"].step()


def test_the_scheduler_gives_each_weight_its_own_rate(rates_file):
    rates = np.arange(16).reshape(4, 4) / 100
    rewrite(rates_file, learning_rates={"a": rates.tolist()})
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters())
    with pytest.raises(mfgfl.InputError, match=r"4 weights \(intercept, u, v, w\)"):
        PlannedLR(optimizer, rates_file, "a")
    for index in (2, 0):
        PlannedLR(optimizer, rates_file, "a", round_index=index, weights=[model.bias, model.weight.T]).step()
        np.testing.assert_allclose(unit_step(model, optimizer), rates[index + 1], atol=1e-6)


def test_the_scheduler_refuses_a_modules_tensors_in_another_order(rates_file):
    names = ["weight[0,0]", "weight[0,1]", "weight[0,2]", "bias[0]"]
    rewrite(rates_file, model="torch", parameters=names, learning_rates={"a": [[0.1] * 4] * 4})
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters())
    PlannedLR(optimizer, rates_file, "a", weights=list(model.parameters()))
    with pytest.raises(mfgfl.InputError, match=r"in another order.*list\(model.parameters\(\)\)"):
        PlannedLR(optimizer, rates_file, "a", weights=[model.bias, model.weight.T])


def test_a_shared_plan_on_too_few_nodes_is_warned_of(rates_file, caplog):
    rewrite(rates_file, shared_rates=[0.1] * 4, cohort=4)
    PlannedStrategy(rates_file).configure_train(1, zeros(), app.ConfigRecord(), LocalGrid("ab"))
    assert "cohorts of 4 clients, and the 2 connected nodes give about 2" in caplog.text


def test_the_scheduler_refuses_what_the_plan_does_not_cover(rates_file):
    weights = list(torch.nn.Linear(3, 1).parameters())
    with pytest.raises(mfgfl.InputError, match="without momentum"):
        PlannedLR(torch.optim.SGD(weights, momentum=0.9), rates_file, "a")
    with pytest.raises(mfgfl.InputError, match="no rates for the client 'e'"):
        PlannedLR(torch.optim.SGD(weights), rates_file, "e")
    rewrite(rates_file, shared_rates=[0.4, 0.3, 0.2, 0.1])
    assert PlannedLR(torch.optim.SGD(weights), rates_file, "e", round_index=1).get_last_lr() == [0.3]


@pytest.mark.parametrize("intercept", [True, False])
def test_the_app_follows_a_plan_with_text_columns_a_penalty_a_start_and_fedprox(tmp_path, monkeypatch, intercept):
    monkeypatch.chdir(tmp_path)
    lines = ["farm,rain,soil,sick", "a,1,clay,no", "a,4,sand,yes", "a,2,sand,no", "b,7,clay,yes", "b,3,clay,no"]
    Path("farms.csv").write_text("\n".join(lines))
    data = {"file": "farms.csv", "client": "farm", "target": "sick", "model": "logistic"}
    game = mfgfl.Game(
        data=data | {"l2": 0.2, "intercept": intercept},
        training={"algorithm": "fedprox", "proximal": 0.4, "rounds": 2, "local_steps": 3, "batch": "all", "step": 0.3},
        start={"mean": [0.3, -0.2, 0.1], "std": 0.0},
        dynamics={"aggregation": "rounds"},
        control={"shape": "scalar"},
        solver={"engine": "schedule", "objective": "server"},
    )
    plan = mfgfl.solve(game)
    mfgfl.export(plan, "rates.json")
    np.testing.assert_allclose(run_on(LocalGrid("ab")), mfgfl.train(game, plan).server[-1], atol=1e-6, rtol=0)


def test_the_scheduler_warns_that_a_joint_plan_needs_its_server(rates_file, caplog):
    optimizer = torch.optim.SGD(torch.nn.Linear(3, 1).parameters())
    PlannedLR(optimizer, rates_file, "a")
    assert not caplog.text
    rewrite(rates_file, server_step=[2.0] * 4, server_momentum=[0.0] * 4)
    PlannedLR(optimizer, rates_file, "a")
    assert "server_step" in caplog.text

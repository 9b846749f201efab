"""The programs of docs/deploying.md as they are printed, with Flower's own loop in one process."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mfgfl

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
torch = pytest.importorskip("torch", reason="PyTorch is not installed")
app = pytest.importorskip("flwr.app", reason="Flower is not installed")

from mfgfl.bridges.flower import PlannedStrategy  # noqa: E402
from mfgfl.bridges.torch import PlannedLR  # noqa: E402

PAGE = Path(__file__).resolve().parents[3] / "docs" / "deploying.md"
LOADER, SERVER, CLIENT, SCHEDULER = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
NEW_KEYS = ("server_step", "server_momentum", "shared", "shared_rates", "fraction", "sampling", "averaging")


@pytest.fixture(autouse=True)
def _as_in_a_server_app(monkeypatch):
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(f"flwr.supercore.task_identity.TaskIdentity.{name}", 1)


def program(code, **names):
    exec(code, names)
    return names


class LocalGrid:
    """Hands each message to the manual's ClientApp, and turns an exception into a reply, as a SuperNode does."""

    def __init__(self, rows):
        self.names, self.sent = dict(enumerate(rows, 10)), []
        tensors = {name: [torch.tensor(part, dtype=torch.float32) for part in own] for name, own in rows.items()}
        self.client = program(CLIENT, load_rows=tensors.__getitem__)["client"]

    def get_node_ids(self):
        return reversed(self.names)

    def send_and_receive(self, messages, timeout=None):
        for message in messages:
            self.sent.append(message)
            node = message.metadata.dst_node_id
            try:
                yield self.client(message, app.Context(1, node, {"name": self.names[node]}, app.RecordDict(), {}))
            except Exception as error:
                yield app.Message(app.Error(2, f"{type(error)}:<'{error}'>"), reply_to=message)


def deployed(rows):
    program(SERVER)["main"](LocalGrid(rows), None)
    state = torch.load("model.pt")
    assert state["weight"].dtype == torch.float32
    return np.append(state["bias"], state["weight"])


def rewrite(path, **changes):
    """As the first release wrote it, with these keys added."""
    document = {key: value for key, value in json.loads(path.read_text()).items() if key not in NEW_KEYS}
    path.write_text(json.dumps(document | changes))


def zeros():
    return app.ArrayRecord({"weight": torch.zeros(1, 3), "bias": torch.zeros(1)})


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


def test_a_second_start_forgets_the_momentum(rows, rates_file):
    rewrite(rates_file, server_step=[1.0] * 4, server_momentum=[0.9] * 4)
    strategy = PlannedStrategy(rates_file, fraction_evaluate=0)
    first, second = (strategy.start(LocalGrid(rows), zeros(), 2).arrays["bias"].numpy() for _ in range(2))
    assert first == second != 0


def test_a_client_or_round_that_the_plan_lacks_stops_the_server(rows, rates_file):
    strategy, grid = PlannedStrategy(rates_file), LocalGrid(rows | {"Zurich": rows["a"]})
    with pytest.raises(mfgfl.InputError, match="rounds 1 to 4, and no round 5"):
        strategy.start(grid, zeros(), num_rounds=5)
    assert not grid.sent
    with pytest.raises(mfgfl.InputError, match=r"no rates for the client 'Zurich'\. Did you mean 'Zürich'"):
        strategy.start(grid, zeros())


def test_drawing_by_size_needs_each_nodes_size(rows, rates_file):
    rewrite(rates_file, sampling="size")
    grid = LocalGrid(rows)
    grid.names[10] = "no such table"
    with pytest.raises(mfgfl.InputError, match=r"node 10 did not give its own.*@app\.query"):
        PlannedStrategy(rates_file).start(grid, zeros())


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


def test_the_scheduler_refuses_what_the_plan_does_not_cover(rates_file):
    weights = list(torch.nn.Linear(3, 1).parameters())
    with pytest.raises(mfgfl.InputError, match="without momentum"):
        PlannedLR(torch.optim.SGD(weights, momentum=0.9), rates_file, "a")
    with pytest.raises(mfgfl.InputError, match="no rates for the client 'e'"):
        PlannedLR(torch.optim.SGD(weights), rates_file, "e")
    rewrite(rates_file, shared_rates=[0.4, 0.3, 0.2, 0.1])
    assert PlannedLR(torch.optim.SGD(weights), rates_file, "e", round_index=1).get_last_lr() == [0.3]


def test_the_manuals_loader_gives_the_rows_that_were_planned_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = ["farm,rain,soil,sick", "a,1,clay,no", "a,4,sand,yes", "a,2,sand,no", "b,7,clay,yes", "b,3,clay,no"]
    Path("farms.csv").write_text("\n".join(lines))
    game = mfgfl.Game(
        data={"file": "farms.csv", "client": "farm", "target": "sick", "model": "logistic"},
        training={"rounds": 2, "local_steps": 1, "batch": "all", "step": 0.5},
        dynamics={"aggregation": "rounds"},
        control={"server": True},
        solver={"objective": "server"},
    )
    plan = mfgfl.solve(game)
    mfgfl.export(plan, "rates.json")
    x, y = map(torch.cat, zip(*map(program(LOADER)["load_rows"], "ab"), strict=True))
    weights = torch.tensor(plan.final_server, dtype=torch.float32)
    loss = torch.nn.functional.binary_cross_entropy_with_logits(weights[0] + x @ weights[1:], y)
    assert loss.item() == pytest.approx(json.loads(Path("rates.json").read_text())["expected_risk"], rel=1e-5)


def test_the_scheduler_warns_that_a_joint_plan_needs_its_server(rates_file, caplog):
    optimizer = torch.optim.SGD(torch.nn.Linear(3, 1).parameters())
    PlannedLR(optimizer, rates_file, "a")
    assert not caplog.text
    rewrite(rates_file, server_step=[2.0] * 4, server_momentum=[0.0] * 4)
    PlannedLR(optimizer, rates_file, "a")
    assert "server_step" in caplog.text

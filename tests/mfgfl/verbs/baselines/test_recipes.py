"""The recipes of docs/replay.md, run as they are printed."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import mfgfl

PAGE = Path(__file__).resolve().parents[4] / "docs" / "replay.md"


def recipe(library):
    blocks = re.findall(r"<!-- tested-elsewhere -->\n```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    (code,) = (block for block in blocks if library in block)
    names = {}
    exec(code, names)
    return SimpleNamespace(**names)


@pytest.fixture
def rates_file(plan, tmp_path):
    mfgfl.export(plan, tmp_path / "rates.json")
    return tmp_path / "rates.json"


def test_pytorch_steps_at_each_rounds_rate(plan, rates_file):
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(1, 1, bias=False, dtype=torch.float64)
    optimizer, scheduler = recipe("torch").scheduled_sgd(model, rates_file, plan.types[4])
    for multiplier in plan.schedule[:, 4, 0]:
        before = model.weight.item()
        optimizer.zero_grad()
        model.weight.sum().backward()
        optimizer.step()
        scheduler.step()
        assert before - model.weight.item() == pytest.approx(0.03 * multiplier)


def test_flower_sends_each_client_its_rate(plan, rates_file, monkeypatch):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "0")
    app = pytest.importorskip("flwr.app")
    for name in ("_task_id", "_run_id", "_node_id"):  # A running ServerApp would have set them.
        monkeypatch.setattr(f"flwr.supercore.task_identity.TaskIdentity.{name}", 1)
    flower = recipe("flwr")
    strategy, grid = flower.ScheduledFedAvg(rates_file), SimpleNamespace(get_node_ids=lambda: range(len(plan.types)))
    config = app.ConfigRecord()
    sent = [strategy.configure_train(number, app.ArrayRecord(), config, grid) for number in range(1, plan.rounds + 1)]
    for messages, multipliers in zip(sent, plan.schedule[..., 0], strict=True):
        received = {one.metadata.dst_node_id: one for one in messages}
        rates = [flower.learning_rate(received[node], name) for node, name in enumerate(plan.types)]
        assert rates == (0.03 * multipliers).tolist()

import numpy as np
import pytest

import mfgfl

SIZES = {"a": 5, "b": 19, "c": 8, "Zürich": 12}


@pytest.fixture(scope="session")
def rows():
    """Each client's features and targets, with the clients in the order of their names."""
    random = np.random.default_rng(0)
    features = {name: random.normal(size=(SIZES[name], 3)) + random.normal(size=3) for name in sorted(SIZES)}
    return {name: (x, x @ [1.0, -0.5, 0.2] + random.normal(1, 0.5, len(x))) for name, x in features.items()}


@pytest.fixture(scope="session")
def game(rows):
    x, y = map(np.concatenate, zip(*rows.values(), strict=True))
    table = {
        "site": np.repeat(list(rows), [SIZES[name] for name in rows]),
        **dict(zip("uvw", x.T, strict=True)),
        "y": y,
    }
    return mfgfl.Game(
        data=mfgfl.Data(table=table, client="site", target="y", model="linear", standardize=False),
        training={"rounds": 4, "local_steps": 3, "step": 0.03, "batch": "all"},
        dynamics={"aggregation": "rounds"},
        control={"shape": "scalar", "max": 8.0},
        cost={"running": 0.0, "effort": 0.0},
        solver={"engine": "schedule", "objective": "server"},
    )


@pytest.fixture(scope="session")
def plan(game):
    return mfgfl.solve(game)


@pytest.fixture
def rates_file(plan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mfgfl.export(plan, "rates.json")
    return tmp_path / "rates.json"


@pytest.fixture
def as_in_a_server_app(monkeypatch):
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(f"flwr.supercore.task_identity.TaskIdentity.{name}", 1)

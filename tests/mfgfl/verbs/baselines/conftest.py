import pytest

import mfgfl


@pytest.fixture(scope="session")
def plan():
    return mfgfl.solve(mfgfl.load_game("server_plan", {"data.test": {"fraction": 0.2}, "training.rounds": 4}))


@pytest.fixture(scope="session")
def bowl():
    """Noiseless clients with the loss ½ (w − 1)², so that a step multiplies the gap by 1 − ηΛ."""

    def build(names=("a",), **settings):
        clients = [{"name": name, "loss": {"kind": "quadratic", "center": [1.0]}} for name in names]
        training = {"rounds": 3, "local_steps": 2, "step": 0.1}
        return mfgfl.Game(client=clients, training=training, solver={"engine": "schedule"}, **settings)

    return build

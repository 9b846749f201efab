import numpy as np
import pytest

from mfgfl import Game


@pytest.fixture
def small_game():
    """A table of unlike clients, one of them smaller than a batch. Its features are left as they are."""

    def build(model="linear", sizes=(3, 17, 8, 25, 11, 6), data=None, game=None, **training):
        random = np.random.default_rng(1)
        owners = np.repeat(np.arange(len(sizes)), sizes)
        features = random.normal(size=(owners.size, 2)) + random.normal(size=(len(sizes), 2))[owners]
        signal = features @ [1.0, -0.5] + random.normal(size=len(sizes))[owners] + random.normal(size=owners.size)
        targets = {"linear": signal + 3, "logistic": (signal > 0).astype(int)}.get(model, np.digitize(signal, [-1, 1]))
        table = {"site": [f"c{owner}" for owner in owners], "x": features, "y": targets}
        keys = {"table": table, "client": "site", "target": "y", "model": model, "standardize": False}
        return Game(data=keys | (data or {}), training={"rounds": 6, "step": 0.05} | training, **(game or {}))

    return build

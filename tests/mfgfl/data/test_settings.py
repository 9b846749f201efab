"""The keys of [data]."""

import re
import tomllib
from pathlib import Path

import pytest

from mfgfl.data.loading import load_federation
from mfgfl.errors import InputError
from mfgfl.game.game import Game

REFERENCE = Path(__file__).resolve().parents[3] / "docs" / "data.md"


@pytest.mark.parametrize(
    "keys",
    [
        {"generator": {"kind": "clinics"}, "features": []},
        {"generator": {"kind": "clinics"}, "model": "logistic", "positive": 0, "test": {"fraction": 0.2, "seed": 3}},
        {"generator": {"kind": "clinics", "clients": 2}, "shares": {"clinic1": 1, "clinic2": 3}},
        {"generator": {"kind": "clinics"}, "test": {"column": "clinic", "values": ["clinic2"]}},
        {"generator": {"kind": "clinics"}, "partition": {"kind": "dirichlet", "clients": 5, "alpha": 2}},
        {"generator": {"kind": "synthetic", "iid": True, "clients": 2}, "model": "mlp", "hidden": []},
    ],
)
def test_a_written_game_loads_the_same_rows(keys):
    game = Game(data=keys)
    reloaded = Game(**tomllib.loads(game.to_toml()))
    before, after = load_federation(game.data), load_federation(reloaded.data)
    assert reloaded == game
    assert reloaded.data.hidden == game.data.hidden
    assert after.train.features.tolist() == before.train.features.tolist()
    assert (after.classes, after.shares.tolist()) == (before.classes, before.shares.tolist())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"file": "t.csv", "generator": {"kind": "clinics"}}, "not both"),
        ({"client": "site", "partition": {"kind": "iid", "clients": 2}}, "not both"),
        ({"partition": {"kind": "iid"}}, "data.partition.clients: is missing"),
        ({"generator": {"kind": "synthetic", "alpah": 1}}, "Did you mean 'alpha'"),
        ({"generator": {"kind": "synthetic", "iid": True, "beta": 1}}, "leave out alpha and beta"),
        ({"table": "t.csv"}, "A path goes in file"),
        ({"file": {"y": [1]}}, "go in `table`"),
        ({"features": "age"}, "data.features: should be a list"),
        ({"features": [], "intercept": False}, "no weights"),
        ({"shares": "equal"}, "data.shares: should be"),
    ],
)
def test_a_mistake_names_its_key(keys, message):
    with pytest.raises(InputError, match=message):
        Game(data=keys)


def test_the_manuals_snippets_hold():
    text = REFERENCE.read_text(encoding="utf-8")
    for snippet in re.findall(r"```toml\n(.*?)```", text, re.DOTALL):
        assert Game(**tomllib.loads(snippet)).data is not None
    [snippet] = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    exec(snippet, names := {})
    assert load_federation(names["data"]).feature_names == ("intercept", "x1", "x2", "x3")

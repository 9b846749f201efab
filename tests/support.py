"""Helpers that tests share."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import mfgfl

SHARED = Path(__file__).resolve().parents[2] / "shared"
CASES = Path(__file__).resolve().parent / "cases"
needs_public_data = pytest.mark.skipif(
    not (SHARED / "data").is_dir(), reason="the public tables are not beside the checkout, in ../shared/data"
)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def case(name, **settings):
    """A game of tests/cases, or else one on public data. `a__b=1` sets the key a.b."""
    own = CASES / f"{name}.toml"
    path = own if own.exists() else SHARED / "cases" / f"{name}.toml"
    return mfgfl.load_game(path, {key.replace("__", "."): value for key, value in settings.items()})


@functools.cache
def solved(name):
    return mfgfl.solve(case(name))


def quadratic(name, center, curvature=1.0, **keys):
    return {"name": name, "loss": {"kind": "quadratic", "center": center, "curvature": curvature}, **keys}


def on_the_full_grid(game):
    """The same game with its first loss as callables, which are not known to separate."""
    formula = game.client[0].loss
    loss = mfgfl.Loss(value=formula.value_at, gradient=formula.gradient_at)
    weights = max((length for _, length in game.lists_by_weight()), default=1)
    start = np.full(weights, game.start.mean, float)
    return game.updated({f"client.{game.client_names[0]}.loss": loss, "start.mean": start, "solver.engine": "grid"})

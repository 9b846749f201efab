"""A run says when it differs from its settings, and when its table cannot give what is asked of it."""

import numpy as np
import pytest

from mfgfl import Game, forecast, train
from mfgfl.warnings import Code


def slope_game(clients=1, **keys):
    """Each client's weight moves at the speed 1, so the server's weight is the time that has passed."""
    return Game(client=[{"name": f"c{k}", "loss": {"kind": "linear", "slope": [-1.0]}} for k in range(clients)], **keys)


def table_game(x, y, model="linear", data=None, **training):
    keys = {"table": {"site": ["a"] * len(y), "x": x, "y": y}, "client": "site", "target": "y", "model": model}
    return Game(data=keys | (data or {}), training={"algorithm": "fedsgd", "rounds": 60, "step": 0.5} | training)


def texts(run, code):
    return [text for text, own in zip(run.warnings, run.warning_codes, strict=True) if own == code]


@pytest.mark.parametrize("verb", [train, forecast])
@pytest.mark.parametrize(("horizon", "used"), [(0.25, 0.2), (0.04, 0.1), (0.3, 0.3)])
def test_a_rounded_horizon_is_told_with_the_time_really_used(verb, horizon, used):
    run = verb(slope_game(horizon=horizon))
    assert run.final_server == pytest.approx([used])
    assert [f"at time {used}." in text for text in texts(run, Code.ROUNDED_SETTING)] == [True] * (horizon != used)


@pytest.mark.parametrize(
    ("training", "working", "told"),
    [
        ({"fraction": 0.01}, 1, "training.fraction = 0.01 is rounded to 1 of the 4 clients, or 0.25."),
        ({"fraction": 0.4}, 2, "training.fraction = 0.4 is rounded to 2 of the 4 clients, or 0.5."),
        ({"stragglers": 0.1}, 4, "training.stragglers = 0.1 is rounded to 0 of the 4 clients of a cohort, or 0."),
        ({"fraction": 0.5, "stragglers": 0.5}, 1, None),
    ],
)
def test_a_rounded_share_of_clients_is_told_with_the_share_really_used(training, working, told):
    run = train(slope_game(4, training={"rounds": 1, "local_steps": 1} | training))
    assert run.steps == working
    assert texts(run, Code.ROUNDED_SETTING) == [told] * bool(told)


def test_float32_is_warned_of_where_it_cannot_tell_the_values_apart():
    small = np.array([1.0, 2.0, 3.0])
    # From 2²⁶ to 2²⁷, a significand of 24 bits leaves gaps of 8.
    (text,) = texts(train(table_game(small, 1e8 + small, precision="float32")), Code.LOW_PRECISION)
    assert text.startswith("float32 cannot tell the targets apart")
    assert "8 apart" in text
    raw = table_game(1e8 + small, small, data={"standardize": False}, precision="float32", step=1e-17)
    assert "a feature" in texts(train(raw), Code.LOW_PRECISION)[0]
    for x, y, precision in ((small, 1e8 + small, "float64"), (1e8 + small, small + 0.5, "float32")):
        run = train(table_game(x, y, precision=precision))
        assert run.coefficients["x"] == pytest.approx(1, abs=1e-5)
        assert not texts(run, Code.LOW_PRECISION)


@pytest.mark.parametrize(
    ("x", "y", "model", "l2", "has_optimum"),
    [
        ([-2, -1, 1, 2], [0, 0, 1, 1], "logistic", 0.0, False),
        # Only the rows at 0 overlap, so the slope still grows for ever.
        ([-1, 0, 0, 1], [0, 0, 1, 1], "logistic", 0.0, False),
        ([0, 1, 2, 3, 8, 9], [0, 1, 0, 1, 2, 2], "softmax", 0.0, False),
        ([-2, -1, 1, 2], [0, 0, 1, 1], "logistic", 0.01, True),
        ([-2, 0.01, -0.01, 2], [0, 0, 1, 1], "logistic", 0.0, True),
    ],
)
def test_classes_that_a_line_separates_have_no_finite_optimum(x, y, model, l2, has_optimum):
    run = train(table_game(x, y, model, {"l2": l2}, rounds=1))
    assert len(texts(run, Code.NO_FINITE_OPTIMUM)) == (not has_optimum)

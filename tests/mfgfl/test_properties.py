"""Any game gives a finite result that keeps its invariants, or a clear refusal."""

import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mfgfl
from support import case

quick = settings(
    max_examples=30, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
scales = st.sampled_from([1e-6, 1e-2, 1.0, 1e3, 1e8])
sizes = st.sampled_from([0.0, 1e-9, 0.05, 0.4, 2.0])


@st.composite
def games(draw):
    """Each is of a moderate game, in units of length that may be extreme."""
    length, weights = draw(scales), draw(st.sampled_from([1, 1, 1, 2]))

    def vector(values):
        return [draw(values) for _ in range(weights)]

    def place():
        return [length * value for value in vector(st.sampled_from([-1.0, 0.0, 0.3, 1.0]))]

    def loss():
        return draw(
            st.sampled_from(
                [
                    {"kind": "quadratic", "center": place(), "curvature": vector(sizes)},
                    {"kind": "linear", "slope": place()},
                    {"kind": "double_well", "radius": length, "height": 0.25 / length**2},
                ]
            )
        )

    shares = [1.0, *draw(st.lists(st.sampled_from([0.0, 1e-9, 2.0]), max_size=2))]
    lowest, in_rounds = draw(st.sampled_from([0.0, 0.5])), draw(st.booleans())
    dynamics = {"aggregation": "rounds"} if in_rounds else {"coupling": draw(sizes), "consensus": draw(sizes)}
    engine = draw(st.sampled_from(["grid", "grid", "schedule"]))
    grid = {"points": 41 if weights == 1 else 21} | draw(st.sampled_from([{}, {"bounds": [[-length, length]]}]))
    return mfgfl.Game(
        client=[{"share": share, "loss": loss(), "gradient_noise": length * draw(sizes) / 4} for share in shares],
        training={"rounds": 2, "local_steps": 5, "step": 0.05},
        start={"mean": place(), "std": length * draw(sizes) / 4},
        dynamics={**dynamics, "noise": length * draw(sizes) / 2},
        control={"min": lowest, "max": lowest + draw(sizes), "intervals": 4},
        cost={"effort": length**2 * draw(sizes), "terminal": draw(sizes), "spread": draw(sizes)},
        grid={**grid, "saved_times": 3} if engine == "grid" else {"steps": 20},
        solver={"engine": engine, "objective": draw(st.sampled_from(["nash", "nash", "social"])), "max_iterations": 12},
    )


def outcome_of(game):
    try:
        return mfgfl.solve(game)
    except mfgfl.NotConverged as failure:
        return failure.result


def check_invariants(game, result):
    json.dumps(result.summary(), allow_nan=False)
    assert result.converged == (result.residual <= result.tolerance)
    # It is a difference of two costs, and a best response can lose only by rounding.
    assert result.exploitability >= -1e-11 * max(np.abs(result.cost).max(), 1)
    rates = result.policy if result.engine == "grid" else result.schedule
    assert game.control.min <= rates.min() <= rates.max() <= game.control.max
    if result.engine == "grid":
        volume = np.prod([np.ptp(axis) / (axis.size - 1) for axis in result.axes])
        assert result.density.min() >= 0
        np.testing.assert_allclose(
            result.density.reshape(-1, result.density[0, 0].size).sum(axis=1) * volume, 1, atol=1e-9
        )


@quick
@given(games())
def test_a_valid_game_is_solved(game):
    result = outcome_of(game)
    check_invariants(game, result)
    if result.engine == "grid":
        assert np.isfinite(mfgfl.compare(result, particles=50, replicas=0).particles.distance)


KEYS = [
    f"{table}.{key}"
    for table in ("start", "dynamics", "control", "cost", "grid", "solver", "training")
    for key in type(getattr(case("peer"), table)).model_fields
] + ["horizon", "client", "fault", "data", "client.all.share", "client.all.loss", "client.all.loss.center"]
junk = st.recursive(
    st.sampled_from([0, -1, 3, 1e-300, 1e300, 1e30, 10**30, float("nan"), True, "", "all", "rounds", "schedule"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["kind", "name", "x"]), inner, max_size=2)
    ),
    max_leaves=3,
)


@settings(quick, max_examples=250)
@given(st.sampled_from(KEYS), junk)
def test_any_value_in_any_key_is_used_or_refused(key, value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MFGFL_MAX_HOURS", "0.002")
        try:
            game = case("peer", grid={"points": 31}).updated({key: value})
            summary = outcome_of(game).summary()
        except mfgfl.InputError as refusal:
            summary = {"refusal": str(refusal)}
    assert len(json.dumps(summary, allow_nan=False)) > 30

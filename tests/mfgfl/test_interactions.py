"""Costs that depend on the density, against Riccati equations."""

import functools

import numpy as np
import pytest
from scipy.integrate import solve_bvp

import mfgfl
from support import case

NOISE, START_MEAN, START_STD, RUNNING, TERMINAL = 0.5, -0.5, 0.3, 1.0, 2.0
SPREAD, ENTROPY = {"kind": "spread", "weight": 2.0}, {"kind": "entropy", "weight": 0.1}


def regulator(**cost):
    """The rate is the drift, and the loss is ½ (w − 1)²."""
    return mfgfl.Game(
        client=[{"name": "a", "loss": {"kind": "linear", "slope": -1}}],
        start={"mean": START_MEAN, "std": START_STD},
        dynamics={"noise": NOISE, "coupling": 0},
        control={"min": -12, "max": 12, "reference": 0},
        cost={"running": RUNNING, "terminal": TERMINAL, "effort": 1, "target": {"kind": "quadratic", "center": 1}}
        | cost,
    )


def riccati(interaction=None, terminal_interaction=None):
    """The cost, and the final mean and standard deviation.

    The density is normal with variance V, so an entropy γ log μ is a spread of weight −γ / V and a constant.
    """

    def stiffness_and_cost(term, variance):
        if term is None:
            return 0 * variance, 0 * variance
        if term["kind"] == "spread":
            return term["weight"] + 0 * variance, term["weight"] * variance / 2
        return -term["weight"] / variance, -term["weight"] * (1 + np.log(2 * np.pi * abs(variance))) / 2

    def slopes(_, state):
        of_spread, of_mean, variance, gap, _ = state
        stiffness, paid = stiffness_and_cost(interaction, variance)
        paid = paid + (RUNNING * (gap**2 + variance) + (of_mean * gap) ** 2 + of_spread**2 * variance) / 2
        riccatis = of_spread**2 - RUNNING - stiffness, of_mean**2 - RUNNING
        return np.array([*riccatis, NOISE**2 - 2 * of_spread * variance, -of_mean * gap, paid])

    def ends(first, last):
        stiffness = stiffness_and_cost(terminal_interaction, last[2])[0]
        starts = first[2] - START_STD**2, first[3] - (START_MEAN - 1), first[4]
        return np.array([last[0] - TERMINAL - stiffness, last[1] - TERMINAL, *starts])

    found = solve_bvp(slopes, ends, np.linspace(0, 1, 50), np.outer([1, 1, 0.1, -1, 0], np.ones(50)), tol=1e-8)
    assert found.success
    *_, variance, gap, paid = found.y[:, -1]
    paid += TERMINAL * (gap**2 + variance) / 2 + stiffness_and_cost(terminal_interaction, variance)[1]
    return paid, 1 + gap, np.sqrt(variance)


COSTS = {
    "terminal spread": {"terminal_interaction": SPREAD},
    "running spread": {"interaction": SPREAD},
    "running entropy": {"interaction": ENTROPY},
    "terminal entropy": {"terminal_interaction": ENTROPY},
    "both": {"interaction": ENTROPY, "terminal_interaction": SPREAD},
}


@functools.cache
def solved(name):
    return mfgfl.solve(regulator(**COSTS[name]))


def figures(result):
    return result.cost.item(), result.final_mean.item(), result.final_std.item()


@pytest.mark.parametrize("name", COSTS)
def test_a_regulator_matches_its_riccati_solution_and_its_particles(name):
    assert figures(solved(name)) == pytest.approx(riccati(**COSTS[name]), abs=1e-3)
    assert abs(solved(name).exploitability) < 1e-6
    assert mfgfl.compare(solved(name), particles=20_000, replicas=0).particles.agrees


def test_the_monotone_scheme_takes_an_entropy_too():
    game = regulator(interaction=ENTROPY).updated({"grid.points": 401, "grid.bounds": [[-2.5, 3.0]]})
    assert figures(mfgfl.solve(game)) == pytest.approx(riccati(ENTROPY), abs=3e-3)


def test_exploitability_sees_the_cost_of_the_density():
    blind = mfgfl.solve(regulator())
    assert mfgfl.evaluate(solved("running entropy").game, blind).exploitability > 1e-3


def test_a_callable_equals_the_entropy_and_its_result_does_without_it(cli):
    result = mfgfl.solve(regulator(interaction=lambda points, density: 0.1 * np.log(density)))
    assert figures(result) == pytest.approx(figures(solved("running entropy")), abs=1e-6)
    result.save("called.h5")
    assert mfgfl.load("called.h5") == result
    assert cli("show", "called.h5").status == cli("plot", "called.h5").status == 0


def test_types_pay_for_their_mixed_density():
    twins = [
        {"name": name, "share": share, "loss": {"kind": "linear", "slope": -1}} for name, share in (("a", 1), ("b", 3))
    ]
    result = mfgfl.solve(regulator(interaction=ENTROPY).updated({"client": twins}))
    assert result.cost == pytest.approx([riccati(ENTROPY)[0]] * 2, abs=1e-3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda points, density: points, r"cost.interaction .* returned shape \(\d+, 1\).* w = "),
        (lambda points, density: np.log(points[:, 0]), r"cost.interaction .* returned nan at t = \S+, w = \[-"),
        (lambda points, density: {}[0], r"cost.interaction .* raised KeyError at t = \S+, w = "),
    ],
)
def test_a_bad_callable_is_named_with_its_point(function, message):
    with pytest.raises(mfgfl.InputError, match=message):
        mfgfl.solve(regulator(interaction=function))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"solver__objective": "social"}, "the planner prices"),
        ({"solver__engine": "schedule"}, "follows no density"),
    ],
)
def test_who_cannot_take_a_cost_of_the_density_says_why(settings, reason):
    with pytest.raises(mfgfl.InputError, match=f"cost.interaction: .*{reason}"):
        mfgfl.solve(case("smooth", cost__interaction=ENTROPY, **settings))


def test_a_callable_gets_a_positive_density_and_the_cells_volume_if_it_asks():
    calls = []

    def asking(points, density, volume):
        calls.append((density.min(), volume * density.sum(), volume / np.diff(points[:, 0]).mean()))
        return 0.1 * density

    mfgfl.solve(regulator(terminal_interaction=asking))
    least, masses, volumes = np.transpose(calls)
    assert least.min() > 0
    np.testing.assert_allclose([masses, volumes], 1, rtol=1e-9)
    own_volume = mfgfl.solve(regulator(terminal_interaction=lambda points, density, volume=0.0: volume * density))
    assert figures(own_volume) == pytest.approx(riccati(), abs=1e-4)


def test_the_policys_map_is_blank_where_no_client_goes():
    result = solved("running entropy")
    mesh = result.plot("policy").axes[0].collections[0]
    places = mesh.get_coordinates()[:-1, 0, 1]
    deviations = np.abs(places[:, None] - result.mean[:, 0, 0]) / result.std[:, 0, 0]
    assert deviations.max() > 5
    assert mesh.get_array().mask[deviations > 4.5].all()
    assert not mesh.get_array().mask[deviations < 2.5].any()

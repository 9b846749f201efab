"""Games with several equilibria. In herding, m = start + 2 tanh(m), and the eigenvalue is 2 / cosh²(m)."""

import contextlib
import functools

import numpy as np
import pytest
from scipy.optimize import brentq

import mfgfl
from experiments.accuracy.exact_answers import Herding
from mfgfl.figures.branches import jumps
from mfgfl.warnings import Code
from support import CASES, case

BRACKETS = {"upper": (0.8814, 5), "lower": (-5, -0.8814), "middle": (-0.88, 0.88)}


def herding(start=0.05, **solver):
    return mfgfl.Game(**Herding(0.5, start, 0.3, 2.0, 1.0).tables(), grid={"accuracy": 1e-3}, solver=solver)


def root(branch, start=0.05):
    return brentq(lambda mean: start + 2 * np.tanh(mean) - mean, *BRACKETS[branch])


@functools.cache
def found():
    return dict(zip(BRACKETS, mfgfl.equilibria(herding()), strict=True))


@pytest.mark.parametrize("branch", BRACKETS)
def test_the_search_finds_each_root_with_its_eigenvalue(branch):
    result = found()[branch]
    assert result.final_mean.item() == pytest.approx(root(branch), abs=1e-3)
    assert result.eigenvalue == pytest.approx(2 / np.cosh(root(branch)) ** 2, abs=2e-3)
    assert result.stable == (branch != "middle")
    assert (Code.UNSTABLE_EQUILIBRIUM in result.warning_codes) == (branch == "middle")


@pytest.mark.parametrize("branch", ["upper", "lower"])
def test_a_saved_guess_keeps_its_own_equilibrium(branch, tmp_path):
    found()[branch].save(tmp_path / "guess.h5")
    result = mfgfl.solve(herding(), guess=mfgfl.load(tmp_path / "guess.h5"))
    assert result.final_mean.item() == pytest.approx(root(branch), abs=1e-3)
    assert result.warnings == ()


@pytest.mark.parametrize(("start", "guess"), [(0.05, None), (0.05, "middle"), (0.0, None), (-0.3, None)])
def test_auto_returns_the_best_stable_one_and_tells_of_the_others(start, guess):
    result = mfgfl.solve(herding(start), guess=guess and found()[guess])
    assert abs(result.final_mean.item()) == pytest.approx(root("upper", abs(start)), abs=1e-3)
    assert result.final_mean.item() * start >= 0
    assert (result.stable, result.warning_codes) == (True, (Code.SEVERAL_EQUILIBRIA,))


def test_anderson_warns_that_its_equilibrium_is_unstable():
    result = mfgfl.solve(herding(method="anderson"))
    assert result.final_mean.item() == pytest.approx(root("middle"), abs=1e-3)
    assert result.summary()["stability"] == {"eigenvalue": pytest.approx(1.995, abs=2e-3), "stable": False}
    assert result.warning_codes == (Code.UNSTABLE_EQUILIBRIUM,)


@pytest.mark.parametrize("method", ["newton", "picard"])
def test_the_methods_that_learn_go_where_the_start_leans(method):
    assert mfgfl.solve(herding(method=method)).final_mean.item() == pytest.approx(root("upper"), abs=1e-3)


@pytest.mark.parametrize("grid", [{"accuracy": 1e-3}, {"points": 301, "bounds": [[-1.8, 1.8]]}])
def test_two_wells_get_the_better_stable_equilibrium(grid):
    result = mfgfl.solve(case("two_wells", grid=grid))
    assert (result.final_mean.item(), result.cost.item()) == pytest.approx((0.5048, 1.2231), abs=1e-3)
    assert result.warning_codes == (Code.SEVERAL_EQUILIBRIA,)


def test_the_command_lists_stores_and_draws_all_equilibria(cli):
    summary = cli("solve", CASES / "two_wells.toml", "--all-equilibria", "--json", "-o", "wells.h5").json
    listed = [[own["final_mean"][0][0], own["cost"][0], own["stable"]] for own in summary["equilibria"]]
    expected = [[0.5048, 1.2231, True], [-0.4432, 1.2847, True], [-0.0102, 1.4055, False]]
    np.testing.assert_allclose(listed, expected, atol=1e-3)
    assert summary["cost"] == summary["equilibria"][0]["cost"]
    assert "found 3 equilibria" in cli("show", "wells.h5").out
    lines = mfgfl.load("wells.h5").plot("equilibria").axes[0].lines
    assert [line.get_linestyle() for line in lines] == ["-", "-", "--"]


def test_a_monotone_game_has_one_equilibrium():
    assert len(mfgfl.equilibria(case("linear_quadratic", grid={}))) == 1


def test_schedules_refuse_what_needs_a_grid():
    game = case("smooth", solver__engine="schedule")
    with pytest.raises(mfgfl.InputError, match="needs the grid engine"):
        mfgfl.equilibria(game)
    with pytest.raises(mfgfl.InputError, match="needs the grid engine"):
        mfgfl.solve(game.updated({"solver.method": "newton"}))


@pytest.mark.parametrize("method", ["anderson", "picard", "fictitious_play"])
def test_a_method_that_fails_points_to_one_that_works(method):
    with pytest.raises(mfgfl.NotConverged, match='method = "auto"'):
        mfgfl.solve(case("crowd", solver={"method": method, "max_iterations": 10}))


def drawn_pieces(sweep):
    heights = sweep.plot("final_server").axes[0].lines[0].get_ydata()
    return [
        len(piece) - bool(index) for index, piece in enumerate(np.split(heights, np.flatnonzero(np.isnan(heights))))
    ]


def test_a_followed_sweep_keeps_its_branch_until_the_fold_and_breaks_its_line_there(tmp_path):
    """The lower branch ends at a start of 0.533."""
    starts = [-0.6, -0.3, 0.0, 0.3, 0.6, 0.9]
    sweep = mfgfl.sweep(herding(), {"start.mean": starts}, follow=True, output=tmp_path / "sweep.h5")
    expected = [root("lower" if start < 0.533 else "upper", start) for start in starts]
    np.testing.assert_allclose(sweep["final_server"].ravel(), expected, atol=1e-3)
    assert drawn_pieces(mfgfl.load(tmp_path / "sweep.h5")) == [4, 2]
    assert mfgfl.sweep(herding(), {"start.mean": starts}, follow=True, output=tmp_path / "sweep.h5").reused == 6
    backwards = mfgfl.sweep(herding(), {"start.mean": starts[::-1]}, follow=True, output=tmp_path / "sweep.h5")
    assert backwards["final_server"][2].item() == pytest.approx(root("upper", 0.3), abs=1e-3)


@pytest.mark.parametrize(
    ("stop", "at", "kept", "solved_again"),
    [(KeyboardInterrupt, 0.3, 2, [-0.6, -0.3, 0.3, 0.6]), (RuntimeError, -0.3, 3, [-0.6, -0.3])],
)
def test_a_followed_sweep_resumes_on_its_branch(tmp_path, monkeypatch, stop, at, kept, solved_again):
    """Solved alone, the game that starts at 0.3 would end on the upper branch."""
    starts = [-0.6, -0.3, 0.3, 0.6]
    solved = []

    def solve_or_stop(game, guess):
        if game.start.mean == at:
            raise stop
        return mfgfl.solve(game, guess=guess)

    def solve_and_note(game, guess):
        solved.append(game.start.mean)
        return mfgfl.solve(game, guess=guess)

    def sweep_by(solve):
        monkeypatch.setattr("mfgfl.verbs.sweep.worker.solve", solve)
        return mfgfl.sweep(herding(), {"start.mean": starts}, follow=True, output=tmp_path / "sweep.h5")

    with contextlib.suppress(KeyboardInterrupt):
        sweep_by(solve_or_stop)
    sweep = sweep_by(solve_and_note)
    assert (sweep.reused, solved) == (kept, solved_again)
    expected = [root("lower" if start < 0.533 else "upper", start) for start in starts]
    np.testing.assert_allclose(sweep["final_server"].ravel(), expected, atol=1e-3)
    assert [path.name for path in tmp_path.iterdir()] == ["sweep.h5"]


def test_a_plain_sweep_breaks_its_line_where_it_hops():
    assert drawn_pieces(mfgfl.sweep(case("two_wells"), {"start.mean": [-0.1, -0.05, 0.05, 0.1]}, workers=1)) == [2, 2]


def test_a_followed_sweep_breaks_its_line_at_a_fold_in_its_last_step():
    sweep = mfgfl.sweep(case("two_wells"), {"start.mean": [0.3, 0.1, 0.0, -0.1, -0.3]}, follow=True)
    assert np.sign(sweep["final_server"]).ravel().tolist() == [1, 1, 1, 1, -1]
    assert drawn_pieces(sweep) == [1, 4]


@pytest.mark.parametrize("curve", [np.log, np.sqrt, np.square, lambda x: 1 / (1 + x)])
def test_a_smooth_curve_over_a_geometric_sweep_has_no_jump(curve):
    places = np.array([0.03, 0.1, 0.3, 1.0, 3.0])
    assert not jumps(places, curve(places)[:, None], 0.0, has_several=False, may_have_several=False).any()


def test_following_refuses_what_it_cannot_do():
    with pytest.raises(mfgfl.InputError, match="follow belongs to"):
        mfgfl.sweep(case("smooth"), {"cost.effort": [1, 2]}, verb="train", follow=True)
    with pytest.raises(mfgfl.InputError, match="no workers"):
        mfgfl.sweep(case("smooth"), {"cost.effort": [1, 2]}, workers=2, follow=True)


def test_a_symmetric_game_whose_unstable_equilibrium_is_refined_has_all_three():
    means = [own.final_mean.item() for own in mfgfl.equilibria(herding(0.0).updated({"grid": {}}))]
    assert sorted(means) == pytest.approx([-1.915008, 0, 1.915008], abs=1e-3)


def test_a_guess_keeps_its_branch_from_a_start_outside_its_box():
    def narrow(start):
        return mfgfl.Game(**Herding(0.1, start, 0.1, 2.0, 1.0).tables())

    result = mfgfl.solve(narrow(-0.3), guess=mfgfl.solve(narrow(1.5)))
    assert result.final_mean.item() == pytest.approx(root("upper", -0.3), abs=1e-3)


def test_a_stiff_entropy_is_not_taken_for_an_instability():
    """The game is monotone, so no eigenvalue is above 0."""
    result = mfgfl.solve(case("crowd", dynamics__noise=0.12, horizon=15))
    assert result.eigenvalue < 0.5
    assert result.warnings == ()


def test_a_search_that_does_not_converge_says_so(cli):
    outcome = cli("solve", CASES / "two_wells.toml", "--all-equilibria", "--set", "solver.max_iterations=1")
    assert outcome.status == 3
    assert "NOT CONVERGED" in outcome.out


def test_an_instability_that_only_a_fine_lattice_holds_is_found():
    """Kuramoto's reward of strength a. A wide cloud has no phase, and its eigenvalue is a (1 − e^(−σ²k²)) / 2σ²."""
    wave, noise, eigenvalue = 8, 0.3, 1.5
    strength = eigenvalue * 2 * noise**2 / (1 - np.exp(-((noise * wave) ** 2)))

    def reward(points, density, volume):
        phases = np.exp(1j * wave * points[:, 0])
        return -strength * (phases * np.conj(volume * phases @ density)).real

    game = mfgfl.Game(
        client=[{"loss": {"kind": "linear", "slope": -1}}],
        start={"mean": 0, "std": 1.0},
        dynamics={"noise": noise, "coupling": 0},
        control={"min": -3, "max": 3, "reference": 0},
        cost={"running": 0, "terminal": 0, "effort": 1, "terminal_interaction": reward},
        solver={"method": "anderson"},
    )
    result = mfgfl.solve(game)
    assert result.eigenvalue == pytest.approx(eigenvalue, rel=0.1)
    assert Code.UNSTABLE_EQUILIBRIUM in result.warning_codes


def test_a_planner_among_two_wells_does_no_worse_than_any_equilibrium():
    wells = {"loss": {"kind": "double_well", "height": 0.5, "radius": 1, "tilt": 0.1}}
    game = case("two_wells", client=[wells], start__mean=0.11, cost__spread=3.0)
    least = min(found.cost.item() for found in mfgfl.equilibria(game))
    planned = mfgfl.solve(game.updated({"solver.objective": "social"}))
    assert planned.cost.item() <= least + game.grid.accuracy


def test_the_figure_of_equilibria_shows_the_weights_in_which_they_differ():
    wells = {"loss": {"kind": "double_well", "height": 0.5, "radius": 1}}
    game = case("two_wells", client=[wells], start__mean=[2.0, -1.5, 0.02, 1.8], solver={"engine": "grid"})
    figure = mfgfl.equilibria(game)[0].plot("equilibria")
    assert any("w3" in axes.get_ylabel() for axes in figure.axes)

"""Games that separate are solved weight by weight, and everything that takes a result works on them."""

import functools

import h5py
import numpy as np
import pytest
import xarray

import mfgfl
from closed_forms import ornstein_uhlenbeck
from mfgfl.warnings import Code
from support import case, on_the_full_grid, quadratic, solved

ROUNDS = {"dynamics.aggregation": "rounds", "horizon": None, "training": {"rounds": 3, "local_steps": 10, "step": 0.03}}
VARIANTS = {
    "continuous": {"dynamics.consensus": 0.3, "cost.spread": 0.2, "cost.personal": 0.3},
    "rounds": ROUNDS,
    "social": {"solver.objective": "social"},
    "fault": {"fault": [{"client": "b", "time": 0.437, "loss": {"kind": "linear", "slope": 0.4}}]},
}
CURVATURES = 1 / np.arange(1.0, 7.0)


def unlike(weights, settings=()):
    def first(*values):
        return list(values[:weights])

    game = mfgfl.Game(
        horizon=0.9,
        client=[
            quadratic("a", first(0.6, 0.0, -0.3), first(1.0, 0.7, 0.5), share=0.7, gradient_noise=first(0.1, 0.0, 0.2)),
            quadratic("b", first(-0.2, 0.5, 0.3), 0.8, share=0.3, max=first(2.0, 1.5, 1.8)),
        ],
        start={"mean": first(-0.5, 0.6, 0.4), "std": first(0.3, 0.35, 0.4)},
        dynamics={"noise": first(0.4, 0.5, 0.45)},
        cost={"effort": 0.4},
        grid={"accuracy": 3e-3 if weights == 2 else 2e-2},
        solver={"engine": "grid"},
    )
    return game.updated(dict(settings))


def six(**settings):
    game = mfgfl.Game(
        client=[quadratic("a", 0.5, CURVATURES, share=0.6), quadratic("b", -0.5, 2 * CURVATURES, share=0.4)],
        start={"mean": np.linspace(-1, 1, 6), "std": 0.3},
        dynamics={"noise": 0.3},
        solver={"engine": "grid"},
    )
    return game.updated({key.replace("__", "."): value for key, value in settings.items()})


@functools.cache
def six_solved():
    return mfgfl.solve(six())


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("weights", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_it_equals_the_full_grid_within_their_estimates(weights, variant):
    game = unlike(weights, VARIANTS[variant])
    apart, full = mfgfl.solve(game), mfgfl.solve(on_the_full_grid(game))
    assert (len(apart.parts), len(full.parts)) == (weights, 1)
    for name in ("cost", "final_mean", "final_std"):
        allowed = getattr(apart, f"{name}_error") + getattr(full, f"{name}_error")
        assert np.all(np.abs(getattr(apart, name) - getattr(full, name)) <= allowed), name
    assert apart.eigenvalue == pytest.approx(full.eigenvalue, abs=0.05)
    assert apart.final_risk == pytest.approx(full.final_risk, abs=game.grid.accuracy)
    assert apart.nash_cost == pytest.approx(full.nash_cost, abs=game.grid.accuracy)
    arrays = [{name for name, own in vars(result).items() if isinstance(own, np.ndarray)} for result in (apart, full)]
    assert arrays[0] >= {name for name in arrays[1] if variant == "rounds" or not name.startswith("window")}


def test_on_one_given_grid_the_arrays_are_the_full_grids():
    grid = {"points": [41, 45], "bounds": [[-2.6, 2.4], [-2.4, 2.8]], "steps": 200, "scheme": "high_order"}
    game = unlike(2, {"grid": grid})
    apart, full = mfgfl.solve(game), mfgfl.solve(on_the_full_grid(game))
    assert apart.summary()["grid"] == full.summary()["grid"]
    np.testing.assert_allclose(apart.density, full.density, atol=1e-3)
    for name in ("value", "policy"):
        np.testing.assert_allclose(
            getattr(apart, name)[..., 8:-8, 8:-8], getattr(full, name)[..., 8:-8, 8:-8], atol=2e-3
        )
    for name in ("time", "compared_time", "step_time", "mean_rate", "running_loss", "field_gradient", "field_server"):
        np.testing.assert_allclose(getattr(apart, name), getattr(full, name), atol=2e-4)


def test_three_weights_reach_their_accuracy_and_their_joint_density_has_their_moments():
    result = solved("three_weights_smooth")
    assert np.all(np.abs(result.cost - [1.680644, 2.628359]) <= result.cost_error)
    assert result.cost_error.max() <= 1e-3
    assert result.policy.shape == (result.time.size, 2, 3, *(axis.size for axis in result.axes))
    masses = result.density[-1] * np.prod([axis[1] - axis[0] for axis in result.axes])
    for weight, nodes in enumerate(result.axes):
        marginal = np.einsum(masses, [9, 0, 1, 2], [9, weight])
        mean = marginal @ nodes
        np.testing.assert_allclose(mean, result.final_mean[:, weight], atol=1e-3)
        np.testing.assert_allclose(np.sqrt(marginal @ nodes**2 - mean**2), result.final_std[:, weight], atol=1e-3)
    start = result.density[0] / result.density[0, 0].sum()
    np.testing.assert_allclose(np.sum(start * result.value[0], axis=(1, 2, 3)), result.cost, atol=1e-3)


def test_fixed_rates_give_each_weights_ornstein_uhlenbeck_law():
    rates, noises = np.linspace(0.5, 1.5, 6), np.linspace(0.2, 0.5, 6)
    result = mfgfl.solve(six(control__min=rates, control__max=rates, dynamics__noise=np.diag(noises)))
    for weight, (curvature, start) in enumerate(zip(CURVATURES, np.linspace(-1, 1, 6), strict=True)):
        mean, std = ornstein_uhlenbeck(
            [0.6, 0.4], [0.5, -0.5], [curvature, 2 * curvature], rates[weight], 1, 0, noises[weight] ** 2, start, 0.3, 1
        )
        np.testing.assert_allclose(result.final_mean[:, weight], mean, atol=1e-4)
        np.testing.assert_allclose(result.final_std[:, weight], std, atol=1e-4)


def test_the_weights_share_the_accuracy_of_the_cost():
    rough, fine = (mfgfl.solve(six(grid__accuracy=accuracy)) for accuracy in (1e-4, 1e-6))
    assert rough.cost_error.max() <= 1e-4
    assert np.all(np.abs(rough.cost - fine.cost) <= rough.cost_error)
    np.testing.assert_allclose(sum(part["cost"] for part in rough.error_sources.values()), rough.cost_error)


@pytest.mark.parametrize("scheme", ["monotone", "high_order"])
def test_all_weights_save_the_same_times(scheme):
    result = mfgfl.solve(six(grid={"saved_times": 8, "points": 61, "scheme": scheme}))
    assert len({part.steps for part in result.parts}) > 1
    for part in result.parts:
        np.testing.assert_allclose(part.time, np.linspace(0, 1, 8), atol=1e-12)
        np.testing.assert_allclose(part.compared_time, np.linspace(0.1, 1, 10), atol=1e-12)


def test_the_steps_that_a_refusal_names_work_for_every_weight():
    game = six(grid={"points": 61, "steps": 5})
    with pytest.raises(mfgfl.InputError, match=r"Use (\d+) or more") as refusal:
        mfgfl.solve(game)
    assert mfgfl.solve(game.updated({"grid.steps": refusal.value.needed})).converged


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"dynamics__noise": np.ones((6, 1))}, "dynamics.noise correlates"),
        ({"client__b__noise": lambda t, w: 0.3 + 0 * w}, "client.b.noise is a Python function"),
        ({"cost__target": mfgfl.Loss(value=lambda w: w.prod(axis=1))}, "cost.target is a Python loss"),
        ({"cost__terminal_interaction": {"kind": "entropy", "weight": 0.1}}, "cost.terminal_interaction depends"),
        ({"control__shape": "scalar"}, "one rate"),
    ],
)
def test_the_refusal_names_what_couples_the_weights(settings, cause):
    with pytest.raises(mfgfl.InputError, match=f"at most 3 weights.*has 6: .*{cause}"):
        mfgfl.solve(six(**settings))


def test_the_default_engine_is_as_released_and_its_warning_offers_the_grid():
    result = mfgfl.solve(six(solver={}, control__intervals=4))
    assert result.engine == "schedule"
    assert '"grid" for feedback' in result.warnings[result.warning_codes.index(Code.DEFAULT_ENGINE)]


def test_a_warning_names_its_weights_once():
    bounds = [[-3, 3], [-0.9, 3], [-3, 3], [-3, 0.5], [-3, 3], [-3, 3]]
    (warning,) = mfgfl.solve(six(grid={"bounds": bounds, "points": 97, "scheme": "high_order"})).warnings
    assert warning.code is Code.MASS_AT_EDGE
    assert warning.startswith("For the weight w2: ")
    assert "w2 = -0.9" in warning
    assert warning.endswith("1 more: 'w4'.")


def test_one_weight_that_does_not_converge_fails_the_whole():
    fixed = [1.0] * 5
    with pytest.raises(mfgfl.NotConverged) as failure:
        mfgfl.solve(six(control__min=[*fixed, 0], control__max=[*fixed, 2], solver__max_iterations=1, grid__points=41))
    result = failure.value.result
    assert result.residual > result.tolerance
    assert result.stable is None


def test_the_equilibria_are_the_combinations_of_each_weights():
    one = case("two_wells")
    alone = mfgfl.equilibria(one)
    found = mfgfl.equilibria(
        one.updated({"client.1.loss": {"kind": "double_well", "height": [0.5, 0.5]}, "grid.saved_times": 11})
    )
    pairs = [(not (a.stable and b.stable), (a.cost + b.cost).item()) for a in alone for b in alone]
    listed = [(not own["stable"], own["cost"][0]) for own in found[0].summary()["equilibria"]]
    assert len(alone) == 3
    np.testing.assert_allclose(sorted(listed), sorted(pairs), atol=2e-3)
    assert listed[0] == min(listed)


def test_a_file_keeps_every_weight_and_guards_its_text(tmp_path):
    result, path = six_solved(), tmp_path / "six.h5"
    result.save(path)
    assert mfgfl.load(path) == result
    with xarray.open_datatree(path) as tree:
        np.testing.assert_array_equal(tree["by_weight/w4"]["policy"], result.by_weight["w4"].policy)
    with h5py.File(path, "r+") as file:
        file["by_weight/w4"].attrs["scheme"] = "monotone"
    with pytest.raises(mfgfl.InputError, match="damaged"):
        mfgfl.load(path)


def test_a_part_is_the_result_of_its_own_game():
    part = six_solved().by_weight["w3"]
    assert part.game.client[1].loss.curvature == 2 / 3
    np.testing.assert_allclose(mfgfl.evaluate(part.game, part).cost, part.cost, atol=1e-6)


def test_a_stored_result_matches_particles_and_real_fedavg(tmp_path):
    mfgfl.solve(six().updated(ROUNDS | {"start.std": 0.0})).save(tmp_path / "six.h5")
    comparison = mfgfl.compare(mfgfl.load(tmp_path / "six.h5"), particles=20_000, replicas=10_000)
    assert comparison.particles.agrees
    assert comparison.fedavg.agrees
    assert comparison.fedavg.distance < 0.06
    assert abs(np.corrcoef(comparison.particles.samples[-1, 0, -2:])[0, 1]) < 0.3


def test_particles_of_a_game_that_couples_the_weights_are_tilted_or_refused():
    game = unlike(2)
    tilted = game.updated({"dynamics.noise": [[0.4, 0.0], [0.4, 0.3]]})
    check = mfgfl.compare(mfgfl.solve(game), game=tilted, particles=20_000, replicas=0).particles
    assert check.distance <= check.threshold < check.joint_distance
    assert check.cost_agrees
    with pytest.raises(mfgfl.InputError, match="noise correlates"):
        mfgfl.compare(six_solved(), game=six(dynamics__noise=np.ones((6, 1))))


def test_particles_of_three_coupled_weights_have_the_ornstein_uhlenbeck_moments():
    rates, noise = np.array([0.5, 1.0, 1.5]), np.array([[0.4, 0.0, 0.0], [0.3, 0.4, 0.0], [0.0, 0.0, 0.3]])
    game = mfgfl.Game(
        horizon=1.0,
        client=[quadratic("a", 0.0, 1.0)],
        start={"mean": [1.0, 1.0, 1.0], "std": 0.3},
        dynamics={"noise": np.linalg.norm(noise, axis=1), "coupling": 0.0},
        control={"min": rates, "max": rates},
        solver={"engine": "grid"},
    )
    tilted = game.updated({"dynamics.noise": noise})
    check = mfgfl.compare(mfgfl.solve(game), game=tilted, particles=20_000, replicas=0).particles
    decay = np.exp(-rates)
    variance = 0.3**2 * decay**2 + np.sum(noise**2, axis=1) * (1 - decay**2) / (2 * rates)
    np.testing.assert_allclose(check.mean[-1, 0], decay, atol=0.01)
    np.testing.assert_allclose(check.std[-1, 0], np.sqrt(variance), rtol=0.03)


@pytest.mark.slow
def test_a_hundred_weights_match_their_particles():
    result = mfgfl.solve(mfgfl.load_game("power_law"))
    assert result.cost_error.max() <= 1e-2
    check = mfgfl.compare(result, replicas=0).particles
    assert check.agrees
    assert check.distance < 0.05


def test_evaluate_scores_the_result_a_schedule_and_a_callable():
    game, result = six(grid={"points": 61, "scheme": "high_order"}), six_solved()
    own = mfgfl.evaluate(result.game, result)
    np.testing.assert_allclose(own.cost, result.cost, atol=1e-5)
    assert own.exploitability < 1e-6
    rates = np.linspace(0.5, 1.5, 6)
    fixed = mfgfl.solve(six(control__min=rates, control__max=rates))
    for policy in (rates[None, None], lambda t, w: rates + 0 * w, {"a": lambda t, w: rates, "b": rates[None, None]}):
        score = mfgfl.evaluate(game, policy)
        np.testing.assert_allclose(score.cost, fixed.cost, atol=1e-3)
        np.testing.assert_allclose(score.final_server, fixed.final_server, atol=1e-3)
        assert score.exploitability > 0.01
    with pytest.raises(mfgfl.InputError, match="depends on other weights"):
        mfgfl.evaluate(game, lambda t, w: 1 + 0.5 * np.tanh(w[:, ::-1]))


def test_a_separable_policy_is_scored_on_the_full_grid_of_another_game():
    result = mfgfl.solve(unlike(2))
    score = mfgfl.evaluate(on_the_full_grid(unlike(2, {"grid": {"points": 41, "scheme": "high_order"}})), result)
    np.testing.assert_allclose(score.cost, result.cost, atol=3e-3)


def test_a_run_without_noise_follows_each_weights_own_replay():
    game = six(dynamics__noise=0.1, start__std=0.0).updated(ROUNDS)
    result, quiet = mfgfl.solve(game), {"dynamics.noise": 0.0}
    whole = mfgfl.train(game.updated(quiet), result).server
    alone = [mfgfl.train(part.game.updated(quiet), part).server for part in result.parts]
    np.testing.assert_allclose(whole, np.hstack(alone), atol=1e-12)
    np.testing.assert_allclose(whole[-1], result.final_server, atol=0.02)


def test_the_figures_show_the_chosen_weights_and_all_of_them():
    result = six_solved()
    policy = result.plot("policy", weights="w5").axes[0].collections[0].get_array()
    assert result.by_weight["w5"].policy.min() <= policy.min() < policy.max() <= result.by_weight["w5"].policy.max()
    np.testing.assert_allclose(result.plot("by_weight").axes[0].collections[0].get_array(), result.mean_rate[:, 0].T)
    for kind in ("overview", "rates", "density", "value", "map"):
        assert result.plot(kind).axes


def test_a_callable_that_feels_a_far_wider_weight_is_refused():
    game = six(start__mean=[30, 0, 0, 0, 0, 0], grid__points=61)
    with pytest.raises(mfgfl.InputError, match="w2 depends on other weights"):
        mfgfl.evaluate(game, lambda t, w: np.where(w[:, :1] < 15, [1, 2, 2, 2, 2, 2], 1))


def test_a_rate_for_each_weight_is_not_taken_for_one_for_each_point():
    game, rates = six(grid={"points": 5, "bounds": [[-3, 3]]}), np.linspace(0.5, 1.5, 9)
    game = game.updated({"client": [quadratic("a", 0.0, np.ones(9))], "start.mean": 1.0})
    called, given = (mfgfl.evaluate(game, policy) for policy in (lambda t, w: rates, rates[None, None]))
    np.testing.assert_allclose(called.final_server, given.final_server)


def test_a_results_own_table_has_its_cost_and_a_warning_that_the_nodes_are_assumed():
    game = unlike(2, {"grid": {"points": 49}})
    result = mfgfl.solve(game)
    score = mfgfl.evaluate(game, result.policy)
    np.testing.assert_allclose(score.cost, result.cost, atol=2e-5)
    assert score.warnings[0].code is Code.ASSUMED_NODES
    coupled = result.policy.copy()
    coupled[:, :, 0, :, 25:] = 0
    assert mfgfl.evaluate(game, coupled).exploitability > 10 * score.exploitability


def test_both_walls_of_one_weight_are_reported():
    game = six(start={"std": [0.1, 0.5, 0.1, 0.1, 0.1, 0.1]}, grid={"bounds": [[-1.5, 1.5]], "points": 61})
    result = mfgfl.solve(game)
    warning = result.warnings[result.warning_codes.index(Code.MASS_AT_EDGE)]
    assert "w2 = -1.5" in warning
    assert "w2 = 1.5" in warning


@pytest.mark.parametrize("place", [0.0, 1.0])
def test_a_weight_that_rests_at_its_optimum_costs_nothing_and_warns_of_nothing(place):
    game = mfgfl.Game(
        client=[quadratic("a", place)], start={"mean": [2, place], "std": [0.3, 0]}, dynamics={"noise": [0.3, 0]}
    )
    result = mfgfl.solve(game)
    assert result.by_weight["w2"].cost == pytest.approx(0, abs=1e-12)
    assert result.warnings == ()

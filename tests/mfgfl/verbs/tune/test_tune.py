"""`tune` on small tables, with a short budget."""

import json
from dataclasses import replace

import numpy as np
import pytest

import mfgfl
from mfgfl.algorithms import Aggregator, Algorithm
from mfgfl.data.loading import load_federation
from mfgfl.problem.population import load_population
from mfgfl.replay.fitting import _by_weight, prepared
from mfgfl.training.held_out import Losses
from mfgfl.verbs.tune.freedom import GrowingPlan, Refined
from mfgfl.verbs.tune.tune import _recommended
from mfgfl.warnings import Code

SCALES = np.array([30.0, 1.0, 0.03])


def table(rows=600, seed=0):
    """Three columns of unlike scales matter equally, and the noise leaves a loss of 1/8."""
    random = np.random.default_rng(seed)
    columns = random.normal(size=(rows, 3))
    target = columns.sum(axis=1) + random.normal(0, 0.5, rows)
    return {"client": np.arange(rows) % 10, "y": target, **dict(zip("abc", (columns * SCALES).T, strict=True))}


def game_of(columns=None, step=1e-4, **data):
    keys = {"client": "client", "target": "y", "standardize": False, "test": {"fraction": 0.25}}
    training = {"rounds": 6, "local_steps": 4, "batch": 4, "cohort": 5, "step": step}
    return mfgfl.Game(data={"table": columns or table(), **keys, **data}, training=training)


@pytest.fixture(scope="module")
def tuned():
    return mfgfl.tune(game_of())


def test_a_rate_by_column_reaches_the_noise_that_one_rate_cannot(tuned):
    contenders = tuned.summary()["contenders"]
    assert contenders[tuned.recommended]["test_loss"] < 0.17
    # In 24 steps one rate cannot move the third weight, whose column explains a loss of 1/2.
    assert contenders["fedavg"]["test_loss"] > 0.5
    factors = tuned.recipe().rates[0, 0, 1:]
    np.testing.assert_allclose(np.log10(factors / factors[1]), -2 * np.log10(SCALES), atol=0.8)


@pytest.mark.parametrize("name", ["recommended", "as given"])
def test_the_test_loss_is_that_of_replayed_runs(tuned, name):
    game, rows = tuned.game, load_federation(tuned.game.data).test
    schedule = tuned if name == "recommended" else None
    finals = [
        mfgfl.train(game.updated({"training.seed": int(seed)}), schedule).final_server for seed in tuned.test_seeds
    ]
    expected = np.mean((rows.features @ np.transpose(finals) - rows.targets[:, None]) ** 2) / 2
    contender = tuned.summary()["contenders"][tuned.recommended if schedule else name]
    assert contender["test_loss"] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("factor", [30, 1 / 30])
def test_the_games_step_does_not_matter(tuned, factor):
    other = mfgfl.tune(game_of(step=1e-4 * factor))
    losses = [own.summary()["contenders"][own.recommended]["test_loss"] for own in (other, tuned)]
    assert losses[0] == pytest.approx(losses[1], rel=0.1)
    assert other.report().startswith("Use ")
    other.plot()
    np.testing.assert_allclose(mfgfl.train(other.game, tuned).server, mfgfl.train(tuned.game, tuned).server, rtol=1e-9)


def test_test_rows_choose_nothing_and_the_seed_fixes_the_rest():
    columns = table() | {"part": np.where(np.arange(600) < 150, "test", "train")}
    other = columns | {"y": np.where(np.arange(600) < 150, -columns["y"], columns["y"])}
    split = {"column": "part", "values": ["test"]}
    first, second = (mfgfl.tune(game_of(own, test=split), ["fedavgm"]) for own in (columns, other))
    for name in ("recommended", "rates", "rate_factors", "constant_values", "validation_loss"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))
    assert "contradict" in second.verdict


def test_it_says_when_there_is_nothing_to_gain():
    """The targets are noise with the mean 0, so no model beats the start, where a tiny step stays."""
    columns = table() | {"y": np.resize([1.0, -1.0, -1.0, 1.0], 600)}
    found = mfgfl.tune(game_of(columns, step=1e-12, standardize=True, test=None), "fedavg")
    assert (found.recommended, found.algorithm) == ("as given", "fedavg")
    assert found.report().startswith("Keep your settings: there is nothing to gain.")
    assert found.warning_codes == (Code.NOTHING_LEARNED,)
    assert found.summary()["contenders"]["as given"]["test_loss"] is None
    np.testing.assert_array_equal(mfgfl.train(found.game, found).server, mfgfl.train(found.game).server)


def test_the_result_is_saved_shown_drawn_and_forecast(tuned, cli):
    tuned.save("tuned.h5")
    loaded = mfgfl.load("tuned.h5")
    assert loaded == tuned
    assert json.loads(cli("show", "tuned.h5", "--json").out)["algorithm"] == tuned.algorithm
    assert cli("plot", "tuned.h5", "-o", "tuned.svg").status == 0
    assert mfgfl.forecast(tuned.game, loaded, runs=20).algorithm == tuned.algorithm


def test_the_command_tunes_and_train_replays(cli):
    game = ["joint_plan", "--set", "training.rounds=3", "--set", "training.step=1e-5"]
    summary = cli("tune", *game, "--algorithms", "scaffold", "-o", "tuned.h5", "--json").json
    assert list(summary["contenders"])[:2] == ["as given", "scaffold"]
    assert cli("train", *game, "--schedule", "tuned.h5", "--json").json["algorithm"] == "scaffold"
    assert "not 'fedavgn'" in cli("tune", *game, "--algorithms", "fedavgn").err


def test_the_games_own_validation_rows_are_used():
    found = mfgfl.tune(game_of(validation={"fraction": 0.2}), ["fedavg"])
    rows = load_federation(found.game.data).validation
    assert (found.folds, found.validation_rows) == (1, rows.targets.size)
    # As given, the model hardly moves from 0 in the two small columns.
    assert found.validation_loss[0] == pytest.approx(mfgfl.forecast(found.game).final_risk, rel=0.02)


class Masked(Aggregator):
    level = 1e3
    ranges = {"level": (1e-6, 1e3)}  # noqa: RUF012

    def combine(self, updates, shares):
        updates[np.abs(updates) > self.level] = 0
        return updates.mean(axis=1)


def test_a_users_rule_without_a_gradient_is_tuned_by_its_constants(tmp_path):
    mine = Algorithm(aggregator=Masked())
    found = mfgfl.tune(game_of(standardize=True), [mine])
    assert found.algorithm == "Masked"
    assert 0.01 < found.settings["level"] <= 1e3
    assert found.warning_codes == (Code.NO_GRADIENT,)
    found.save(tmp_path / "tuned.h5")
    loaded = mfgfl.load(tmp_path / "tuned.h5")
    with pytest.raises(mfgfl.InputError, match="Masked has rules in Python"):
        mfgfl.train(found.game, loaded)
    lent = mfgfl.train(found.game.updated({"training.algorithm": mine}), loaded)
    np.testing.assert_array_equal(lent.server, mfgfl.train(found.game, found).server)


def test_a_category_that_the_tuning_never_saw_gets_its_columns_median_rate(tuned):
    planned = replace(
        tuned,
        recommended="fedavg",
        parameters=("intercept", "k=a", "k=b", "k=c"),
        rate_factors=np.tile([1.0, 2.0, 3.0, 7.0], (len(tuned.contenders), 1)),
    )
    game = game_of(
        {"client": np.arange(600) % 10, "y": table()["y"], "k": np.resize(["0th", "0th", "a", "b", "z"], 600)}
    )
    recipe = planned.recipe()
    by_hand = recipe.rates[..., :1] * [1.0, 2.0, 3.0, 3.0]
    expected = mfgfl.train(game.updated({"training.server_step": recipe.constants["server_step"][0]}), by_hand)
    assert expected.parameters == ("intercept", "k=a", "k=b", "k=z")
    np.testing.assert_allclose(mfgfl.train(game, planned).server, expected.server)
    with pytest.raises(mfgfl.InputError, match="none for 'a'"):
        mfgfl.train(tuned.game, planned)


@pytest.mark.parametrize(
    ("game", "algorithms", "message"),
    [
        (lambda: mfgfl.load_game("smooth"), None, r"no \[data\] table"),
        (lambda: game_of(table(rows=10), test=None), None, "No client has a second training row"),
        (lambda: game_of().updated({"control.min": 1, "control.max": 1}), None, "min = max"),
        (game_of, [], "empty"),
        (game_of, ["centralized"], "no rival"),
        (game_of, [Algorithm(aggregator=Masked()), Algorithm(aggregator=Masked())], "two are called 'Masked'"),
        (game_of, [Masked()], r"Pass Algorithm\(aggregator="),
    ],
)
def test_what_cannot_be_tuned_is_refused(game, algorithms, message):
    with pytest.raises(mfgfl.InputError, match=message):
        mfgfl.tune(game(), algorithms)


def test_the_error_covers_the_luck_of_rows_and_of_runs():
    """Each of 50 groups of 4 rows has a luck of spread 1 in its sum, and each of 10 runs one of 0.1 in its mean."""
    random = np.random.default_rng(0)
    draws = [Losses(random.normal(size=50) + 0.4 * random.normal(size=(10, 1)), np.full(50, 4)) for _ in range(2000)]
    expected = 1 / 16 / 50 + 0.01 / 10
    assert np.mean([own.error**2 for own in draws]) == pytest.approx(expected, rel=0.03)


def test_a_rare_blow_up_is_not_as_good_as_the_best():
    best = Losses(np.ones((10, 20)), np.ones(20, int))
    assert not Losses(np.vstack([np.ones((9, 20)), np.full(20, 100.0)]), best.sizes).is_as_good_as(best)


def test_a_game_that_train_calls_diverged_is_called_so_here(monkeypatch):
    monkeypatch.setattr("mfgfl.verbs.tune.tune._SECONDS", (0.3, 0.3))
    game = game_of(step=0.01)
    with pytest.raises(mfgfl.NotConverged):
        mfgfl.train(game)
    tuned = mfgfl.tune(game, ["fedavg"])
    assert "the game as given diverges" in tuned.verdict
    assert tuned.test_loss[0] == tuned.validation_loss[0] == np.inf
    assert tuned.summary()["rounds_saved"] is None


def test_a_result_with_no_constants_is_saved(monkeypatch, tmp_path):
    monkeypatch.setattr("mfgfl.verbs.tune.tune._SECONDS", (0.3, 0.3))
    tuned = mfgfl.tune(game_of().updated({"training.algorithm": "centralized"}))
    tuned.save(tmp_path / "tuned.h5")
    assert mfgfl.load(tmp_path / "tuned.h5").report() == tuned.report()


def test_one_test_row_proves_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr("mfgfl.verbs.tune.tune._SECONDS", (0.3, 0.3))
    game = game_of(table() | {"id": np.arange(600)}, test={"column": "id", "values": [0]})
    tuned = mfgfl.tune(game, ["fedavg"])
    assert np.isinf(tuned.test_gain_error).all()
    assert "there may be nothing to gain" in tuned.verdict
    tuned.plot().savefig(tmp_path / "tuned.png")


def test_a_refined_plan_that_diverges_on_fresh_seeds_is_not_recommended(monkeypatch):
    def steps(self, report):
        self.best = replace(self.best, name="wild", plan=self.best.plan._replace(rates=1e30 * self.best.plan.rates))
        yield Refined(self.best, Losses(np.ones((2, 2)), np.ones(2, int)), True)

    monkeypatch.setattr("mfgfl.verbs.tune.tune._SECONDS", (0.3, 0.3))
    monkeypatch.setattr(GrowingPlan, "steps", steps)
    assert mfgfl.tune(game_of(), ["fedavg"]).recommended == "fedavg, scaled"


def test_a_replay_on_other_scales_or_under_privacy_is_warned_of(monkeypatch):
    monkeypatch.setattr("mfgfl.verbs.tune.tune._SECONDS", (0.3, 0.3))
    tuned = mfgfl.tune(game_of(), ["fedavg"])
    private = game_of().updated({"privacy": {"clip": 1.0, "noise_multiplier": 0.0, "delta": 1e-5}})
    assert "data.standardize differs" in prepared(game_of(standardize=True), tuned)[1].warnings[0]
    assert Code.OTHER_PRIVACY in mfgfl.train(private, tuned).warning_codes


def test_a_game_in_which_every_client_is_late_is_tuned_in_its_own_algorithm():
    game = game_of(standardize=True, test={"fraction": 0.2, "by": "client"})
    found = mfgfl.tune(game.updated({"training.algorithm": "fedprox", "training.stragglers": 1.0}))
    assert set(found.algorithms) == {"fedprox"}
    assert Code.FEW_HELD_OUT_CLIENTS in found.warning_codes


def test_a_columns_categories_share_a_factor_until_each_gets_its_own():
    columns = {"client": np.arange(600) % 10, "y": table()["y"], "x": table()["a"], "k": np.resize(list("ppqrs"), 600)}
    layout = load_population(game_of(columns, model="mlp", hidden=[2])).layout
    # The inputs are the intercept, x and three categories. Then come the output's intercept and its two weights.
    assert np.bincount(layout.weight_groups(False)).tolist() == [2, 6, 2, 1, 2]
    assert np.bincount(layout.weight_groups(True)).tolist() == [2, 2, 2, 2, 2, 1, 2]


@pytest.mark.parametrize(("errors", "expected"), [(1.9, "given"), (2.1, "tuned")])
def test_only_a_gain_of_two_standard_errors_displaces_the_game_as_given(errors, expected):
    scatter = np.resize([1.0, -1.0], 100)
    gains = scatter + errors * scatter.std(ddof=1) / 10
    given = Losses(np.full((3, 100), 5.0), np.ones(100, int))
    losses = {"given": given, "tuned": Losses(given.sums - gains, given.sizes)}
    assert _recommended(losses, ["given", "tuned"], None) == expected
    assert _recommended(losses, ["given"], "tuned") == expected


def test_a_few_large_rows_do_not_hide_a_large_gain():
    given = Losses(np.append(np.ones(98), [1e4, 3e3])[None].repeat(3, axis=0), np.ones(100, int))
    assert given.mean < 2 * given.error
    losses = {"given": given, "tuned": Losses(np.full((3, 100), 0.01), given.sizes)}
    assert _recommended(losses, ["given", "tuned"], None) == "tuned"


def test_clients_without_training_rows_are_no_part_of_an_export(monkeypatch, tmp_path):
    monkeypatch.setattr("mfgfl.verbs.tune.tune._SECONDS", (0.3, 0.3))
    columns = table()
    game = game_of(columns | {"site": columns["client"]}, features=["b"], test={"column": "site", "values": [0, 1, 2]})
    privacy = {"clip": 1.0, "noise_multiplier": 1.0, "delta": 1e-5}
    tuned = mfgfl.tune(game.updated({"privacy": privacy, "training.sampling": "poisson"}), ["fedavg"])
    mfgfl.export(tuned, tmp_path / "rates.json")
    exported = json.loads((tmp_path / "rates.json").read_text())
    assert sorted(exported["learning_rates"]) == list("3456789")
    assert exported["privacy"]["joining_probability"] == 5 / 7
    assert exported["privacy"]["epsilon"] == tuned.epsilon


def test_a_client_with_only_test_rows_takes_no_freedom_away_and_a_pilot_gets_none_by_client():
    def freedoms(game):
        return mfgfl.tune(game, ["fedavg"]).freedoms

    columns = table() | {"id": np.arange(600)}
    columns["client"] = np.where(columns["id"] == 0, 99, columns["client"])
    game = game_of(columns, features=["b"], test={"column": "id", "values": list(range(100))})
    game = game.updated({"training.rounds": 2, "training.local_steps": 1})
    assert "by client" in freedoms(game)
    privacy = {"clip": 1.0, "noise_multiplier": 0.1, "delta": 1e-6, "population": 5000}
    assert "by client" not in freedoms(game.updated({"privacy": privacy, "training.sampling": "poisson"}))


def test_a_new_class_and_a_column_that_had_one_category_get_their_kins_rates():
    planned = ["intercept→p", "intercept→q", "a→p", "a→q"]
    wanted = ["a→p", "a→s", "g=u→p", "intercept→s"]
    rates = _by_weight(np.array([[[1.0, 3.0, 10.0, 30.0]]]), planned, wanted)
    assert rates.ravel().tolist() == [10.0, 20.0, 2.0, 2.0]


def test_fedadam_is_tuned_as_well_for_a_target_in_large_units():
    columns = table()
    game = game_of(columns | {"y": 1e6 * columns["y"]}, standardize=True)
    loss = mfgfl.tune(game, ["fedadam"]).summary()["contenders"]["fedadam"]["test_loss"]
    assert loss < 1e12 * 0.17


def test_a_replay_under_another_budget_or_clip_is_warned_of(monkeypatch):
    monkeypatch.setattr("mfgfl.verbs.tune.tune._SECONDS", (0.3, 0.3))
    privacy = {"clip": 1.0, "noise_multiplier": 0.1, "delta": 1e-5}
    game = game_of(standardize=True).updated({"privacy": privacy})
    tuned = mfgfl.tune(game, ["fedavg"])
    assert not prepared(game, tuned)[1].warnings
    (noisier,) = prepared(game.updated({"privacy.noise_multiplier": 0.6}), tuned)[1].warnings
    assert "noise multiplier of 0.1" in noisier
    (tighter,) = prepared(game.updated({"privacy.clip": 0.01}), tuned)[1].warnings
    assert "privacy.clip is ignored" in tighter

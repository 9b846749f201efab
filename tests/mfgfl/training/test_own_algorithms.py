"""Algorithms written from docs/algorithms.md, against plain loops that borrow only the rows and the cohorts."""

import dataclasses
import itertools

import numpy as np
import pytest

import mfgfl
from mfgfl.algorithms import Aggregator, Algorithm, ClientRule, ServerRule, built_in
from mfgfl.training.closure import NoClosure, TrainingClosure
from mfgfl.training.round_cost import round_cost
from mfgfl.training.trainer import Trainer
from mfgfl.warnings import Code

SERVER_STEP = 0.7


class TrimmedMean(Aggregator):
    def combine(self, updates, shares):
        seats = updates.shape[1]
        cut = 1 if seats > 2 else 0
        return np.sort(updates, axis=1)[:, cut : seats - cut].mean(axis=1)


class PulledMomentum(ClientRule):
    """Momentum that lasts between a client's rounds, and leans on everyone's."""

    beta = 0.5
    ranges = {"beta": (0.1, 0.9)}  # noqa: RUF012

    def init(self, weights):
        return np.zeros_like(weights)

    def direction(self, step, state):
        momentum = self.beta * state + step.gradient(step.weights)
        return momentum + 0.1 * step.mean_state, momentum


class TopTwo(ClientRule):
    """Sends the two largest entries, and carries the rest to its next round."""

    def init(self, weights):
        return np.zeros_like(weights)

    def send(self, work, state):
        owed = work.move + state
        second = np.sort(np.abs(owed), axis=-1)[..., -2:-1]
        sent = np.where(np.abs(owed) >= second, owed, 0.0)
        return sent, owed - sent


def by_loops(game, rule):
    trainer = Trainer(game)
    rows, cohorts = trainer.population.federation.train, trainer.cohorts([0], 0, game.round_count)
    a = rows.sizes if game.training.averaging == "size" else np.ones(6)
    w, states = np.zeros(3), np.zeros((6, 3))
    for members, counts in zip(cohorts.members[:, 0], cohorts.steps[:, 0], strict=True):
        old, updates, shares = states.copy(), [], []
        for k, steps in zip(members, counts, strict=True):
            if not steps:
                continue
            x, y = rows.features[rows.of(k)], rows.targets[rows.of(k)]
            own, state = w, old[k]
            for _ in range(steps):
                direction = x.T @ (1 / (1 + np.exp(-x @ own)) - y) / len(y)
                if rule is PulledMomentum:
                    state = 0.5 * state + direction
                    direction = state + 0.1 * np.average(old, axis=0, weights=a)
                own = own - game.training.step * direction
            update = own - w
            if rule is TopTwo:
                update, state = update + state, np.zeros(3)
                least = np.abs(update).argmin()
                state[least] = update[least]
                update[least] = 0
            states[k] = state
            updates.append(update)
            shares.append(a[k])
        if updates and rule is TrimmedMean:
            columns = [sorted(column) for column in np.transpose(updates)]
            w = w + SERVER_STEP * np.array([np.mean(c[1:-1] if len(c) > 2 else c) for c in columns])
        elif updates:
            w = w + SERVER_STEP * np.average(updates, axis=0, weights=shares)
        yield w


def algorithm_of(rule):
    part = {Aggregator: "aggregator", ClientRule: "client", ServerRule: "server"}
    return Algorithm(**{name: rule for kind, name in part.items() if isinstance(rule, kind)}, name="mine")


COHORTS = [
    {},
    {"fraction": 0.5},
    {"fraction": 1.0, "sampling": "size", "averaging": "uniform", "stragglers": 0.25},
    {"fraction": 0.67, "sampling": "size_without_replacement", "stragglers": 0.5},
    {"fraction": 0.3, "sampling": "poisson", "stragglers": 0.25},
]


@pytest.mark.parametrize("cohorts", COHORTS)
@pytest.mark.parametrize("rule", [TrimmedMean, PulledMomentum, TopTwo])
def test_a_rule_from_the_manual_equals_plain_loops(small_game, rule, cohorts):
    game = small_game("logistic", batch="all", local_steps=4, server_step=SERVER_STEP, **cohorts)
    expected = list(by_loops(game, rule))
    assert np.abs(expected[-1]).max() > 0.01
    run = mfgfl.train(game.updated({"training.algorithm": algorithm_of(rule())}))
    np.testing.assert_allclose(run.server[1:], expected, rtol=0, atol=1e-10)


PLANNING = {
    "dynamics": {"aggregation": "rounds"},
    "solver": {"objective": "server", "max_iterations": 6},
    "control": {"shared": True, "max": 8.0},
    "cost": {"running": 0.0, "effort": 0.0},
}


@pytest.fixture
def tiny(small_game, monkeypatch):
    """Full batches and all clients, so that every seed gives the same run."""
    monkeypatch.setattr("mfgfl.training.families._TRIALS_A_SETTING", 10)

    def build(algorithm, game=None, **training):
        keys = {"batch": "all", "rounds": 2, "local_steps": 2, "server_step": SERVER_STEP} | training
        return small_game("logistic", algorithm=algorithm, game=game, **keys)

    return build


def test_a_forecast_runs_the_rule_and_results_load_without_it(tiny, tmp_path):
    game = tiny(algorithm_of(TopTwo()))
    *_, expected = by_loops(game, TopTwo)
    run, forecast = mfgfl.train(game), mfgfl.forecast(game, runs=10)
    np.testing.assert_allclose(forecast.server[-1], expected, atol=1e-10)
    for result in (run, forecast):
        result.save(tmp_path / "result.h5")
        loaded = mfgfl.load(tmp_path / "result.h5")
        assert loaded.report() == result.report()
        with pytest.raises(mfgfl.InputError, match="mine has rules in Python"):
            mfgfl.train(loaded.game.updated({"data": game.data}))


def test_a_sweep_takes_algorithms_as_values(tiny, tmp_path):
    rules = [TrimmedMean, TopTwo]
    values = ["fedavg", Algorithm(aggregator=TrimmedMean()), Algorithm(client=TopTwo())]
    game = tiny("fedavg")
    sweep = mfgfl.sweep(game, {"training.algorithm": values}, verb="train", workers=1, output=tmp_path / "sweep.h5")
    expected = [list(by_loops(game, rule))[-1] for rule in (None, *rules)]
    np.testing.assert_allclose(sweep["final_server"], expected, atol=1e-10)
    np.testing.assert_array_equal(mfgfl.load(tmp_path / "sweep.h5")["final_server"], sweep["final_server"])


def test_a_resumed_sweep_notices_a_changed_rule(tiny, tmp_path):
    def reused(factor, on_class=1.0, on_instance=1.0):
        class Scaled(ServerRule):
            scale = on_class

            def direction(self, step, state):
                return factor * self.scale * self.other * step.update, state

        rule = Scaled()
        rule.other = on_instance
        game = tiny(algorithm_of(rule), rounds=1)
        sweep = mfgfl.sweep(game, {"training.seed": [0]}, verb="train", workers=1, output=tmp_path / "sweep.h5")
        expected = factor * on_class * on_instance * next(by_loops(game, None))
        np.testing.assert_allclose(sweep["final_server"][0], expected, atol=1e-10)
        return sweep.reused

    assert [reused(1.0), reused(1.0), reused(2.0), reused(2.0, 3.0), reused(2.0, 3.0, 5.0)] == [0, 1, 0, 0, 0]


def test_a_plan_and_its_baselines_sit_on_the_rule(tiny, tmp_path):
    game = tiny(algorithm_of(PulledMomentum()), PLANNING)
    plan = mfgfl.solve(game)
    assert plan.method == "runs"
    assert 0.1 <= plan.settings["beta"] <= 0.9
    assert plan.objective_value < mfgfl.train(game).risk[-1]
    plan.save(tmp_path / "plan.h5")
    loaded = mfgfl.load(tmp_path / "plan.h5")
    assert mfgfl.train(game, loaded).risk[-1] == pytest.approx(plan.objective_value, rel=1e-10)
    with pytest.raises(mfgfl.InputError, match="mine has rules in Python"):
        mfgfl.train(tiny("fedavg"), loaded)
    found = mfgfl.baselines(loaded, game, seeds=2)
    assert "mine" in found.contenders
    found.save(tmp_path / "baselines.h5")
    assert mfgfl.load(tmp_path / "baselines.h5").report() == found.report()


class Writing(PulledMomentum):
    def send(self, work, state):
        sent = work.move.copy()
        sent[np.abs(sent) < 1e-3] = 0
        return sent, state


class InPlace(PulledMomentum):
    def init(self, weights):
        return (np.zeros_like(weights),)

    def direction(self, step, state):
        (momentum,) = state
        momentum *= self.beta
        momentum += step.gradient(step.weights)
        return momentum, state


class Dithering(PulledMomentum):
    def send(self, work, state):
        return work.move * np.random.default_rng().uniform(0.99, 1.01, work.move.shape), state


class Masking(PulledMomentum):
    def send(self, work, state):
        return work.move * (1 + np.sum(work.move, axis=-1, keepdims=True, where=work.move > 0)), state


class Diagonal(PulledMomentum):
    def send(self, work, state):
        squares = np.einsum("rsww->rsw", work.move[..., None] * work.move[..., None, :])
        return work.move / (1 + squares), state


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (Writing, "Writing.send"),
        (InPlace, "in place"),
        (Dithering, "random"),
        (Masking, "where="),
        (Diagonal, "subscript"),
    ],
)
def test_a_rule_without_a_true_gradient_is_planned_by_its_constants(tiny, rule, reason):
    game = tiny(algorithm_of(rule()), PLANNING)
    plan = mfgfl.solve(game)
    assert plan.method == "constants"
    assert reason in plan.warnings[plan.warning_codes.index(Code.NO_GRADIENT)]
    assert "beta" in plan.settings
    assert plan.objective_value < mfgfl.train(game).risk[-1]


class Normalised(ClientRule):
    """It fails on zeros, which no client that trains ever gives it."""

    def direction(self, step, state):
        gradient = step.gradient(step.weights)
        assert np.all(np.sum(gradient**2, axis=-1) > 0)
        return gradient / np.linalg.norm(gradient, axis=-1, keepdims=True), state

    def send(self, work, state):
        assert np.all(np.sum(work.move**2, axis=-1) > 0)
        return 0.1 * work.move / np.linalg.norm(work.move, axis=-1, keepdims=True), state


@pytest.mark.parametrize("cohorts", [{"stragglers": 0.34}, {"fraction": 0.17, "sampling": "poisson", "rounds": 8}])
def test_a_rule_need_not_know_of_dropped_seats(tiny, cohorts):
    game = tiny(algorithm_of(Normalised()), PLANNING | {"control": {"shared": True, "min": 0.1, "max": 8.0}}, **cohorts)
    assert np.isfinite(mfgfl.train(game).risk).all()
    assert mfgfl.solve(game).method == "runs"


class Gossiping(ClientRule):
    def direction(self, step, state):
        gradient = step.gradient(step.weights)
        return gradient + gradient.mean(axis=1, keepdims=True), state


def test_a_run_with_dropped_seats_is_the_same_beside_any_other(tiny):
    trainer = Trainer(tiny(algorithm_of(Gossiping()), stragglers=0.34))
    np.testing.assert_allclose(trainer.run_many([1, 5])[1], trainer.run(5).server, rtol=1e-12)


def test_a_dataclass_rule_keeps_its_value_in_a_sweeps_worker(tiny):
    @dataclasses.dataclass
    class Pulled(ClientRule):
        pull: float = 0.1

        def direction(self, step, state):
            return step.gradient(step.weights) + self.pull * (step.weights - step.server), state

    sweep = mfgfl.sweep(tiny("fedavg"), {"training.algorithm": [algorithm_of(Pulled(5.0))]}, verb="train", workers=1)
    assert sweep["final_risk"].item() == pytest.approx(mfgfl.train(tiny("fedprox", proximal=5.0)).final_risk)


class AnchoredSgd(ClientRule):
    """One more gradient in each of its steps, and a Hessian's product in the first."""

    def direction(self, step, state):
        gradient = step.gradient(step.weights) - 0.1 * step.gradient(step.server)
        return gradient + (0 if step.step_index else 0.1 * step.hessian_product(step.weights, gradient)), state


@pytest.mark.parametrize(
    ("algorithm", "a_step"),
    [(algorithm_of(AnchoredSgd()), 2.5), (algorithm_of(TopTwo()), 1), ("perfedavg", 3), ("scaffold", 1)],
)
def test_a_rule_pays_for_the_gradients_that_it_takes(tiny, algorithm, a_step):
    finishers, steps, batch = 4, 2, 3
    game = tiny(algorithm, batch=batch, stragglers=0.34)
    assert round_cost(Trainer(game))["gradients"] == pytest.approx(finishers * steps * batch * a_step)


def test_a_replay_says_how_its_run_differs_from_the_planned_one(tiny):
    plain = mfgfl.solve(tiny("fedavg", PLANNING))
    adam = mfgfl.solve(tiny("fedadam", PLANNING, server_momentum=0.5))

    def differences(game, plan):
        run = mfgfl.train(game, plan)
        return [
            text for text, code in zip(run.warnings, run.warning_codes, strict=True) if code == Code.OTHER_ALGORITHM
        ]

    assert differences(tiny("fedavg"), plain) == differences(tiny("fedavg"), adam) == []
    assert "may not suit this game's fedadam" in differences(tiny("fedadam"), plain)[0]
    assert "training.server_step = 0.7" in differences(tiny("fedavg", server_step=1.0), plain)[0]
    assert "training.server_momentum = 0.5" in differences(tiny("fedadam"), adam)[0]


def test_a_replay_refuses_rules_that_would_drop_a_tuned_constant(tiny):
    plan = mfgfl.solve(tiny(algorithm_of(PulledMomentum()), PLANNING))
    with pytest.raises(mfgfl.InputError, match="it tuned 'beta'"):
        mfgfl.train(tiny(algorithm_of(broken(PulledMomentum, ranges={}))), plan)


def test_a_plan_claims_no_momentum_for_a_server_whose_own_it_does_not_know(tiny, tmp_path):
    heavy = type("Heavy", (type(built_in("fedavgm").server),), {})(0.7)
    game = tiny(algorithm_of(heavy), PLANNING | {"control": PLANNING["control"] | {"server": True}})
    mfgfl.solve(game).save(tmp_path / "plan.h5")
    plan = mfgfl.load(tmp_path / "plan.h5")
    assert plan.summary()["server_momentum"] is None
    assert "momentum" not in plan.report()
    assert mfgfl.train(game, plan).risk[-1] == pytest.approx(plan.objective_value, rel=1e-10)
    mfgfl.export(plan, tmp_path / "plan.json")
    assert "server_momentum" not in (tmp_path / "plan.json").read_text()
    assert "s" in [axes.get_ylabel() for axes in plan.plot().axes]


def standing_still(base, method):
    """A subclass whose one override keeps the model at its start."""

    def with_state(self, context, state):
        array, state = getattr(base, method)(self, context, state)
        return 0 * array, state

    def combine(self, updates, shares):
        np.testing.assert_allclose(shares.sum(axis=1), 1)
        assert np.all(shares > 0)
        return 0 * updates[:, 0]

    return type("Still", (base,), {method: combine if method == "combine" else with_state})


@pytest.mark.parametrize(
    ("name", "part", "method"),
    [
        *itertools.product(["fedavg", "fedprox", "scaffold", "perfedavg"], ["client"], ["direction", "send"]),
        *itertools.product(["fedavg", "fednova", "qfedavg"], ["aggregator"], ["combine"]),
        *itertools.product(["fedavg", "fedavgm", "fedadam", "fedyogi", "fedadagrad"], ["server"], ["direction"]),
    ],
)
def test_a_subclass_of_a_built_in_rule_is_never_ignored(tiny, name, part, method):
    rule = getattr(built_in(name, **({"q": 1.0, "lipschitz": 1.0} if name == "qfedavg" else {})), part)
    still = standing_still(type(rule), method)(**getattr(rule, "__dict__", {}))
    assert mfgfl.train(tiny(algorithm_of(rule))).final_server.any()
    game = tiny(algorithm_of(still), stragglers=0.34)
    assert not mfgfl.train(game).final_server.any()
    assert not mfgfl.forecast(game, runs=10).server.any()
    with pytest.raises(NoClosure):
        TrainingClosure(trainer := Trainer(game), trainer.schedule(None))


def broken(base, **attributes):
    return type("Broken", (base,), attributes)()


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (broken(Aggregator, combine=lambda self, updates, shares: 1 / 0), "combine raised ZeroDivisionError"),
        (broken(Aggregator, combine=lambda self, updates, shares: updates.mean(0)), "combine returned an array"),
        (broken(Aggregator, combine=lambda self, updates, shares: None), "combine returned NoneType"),
        (broken(type(built_in("fednova").aggregator), combine=lambda self, updates, shares: 0), "combine returned"),
        (broken(ClientRule, direction=lambda self, step, state: step.weights), "direction should return a pair"),
        (broken(ClientRule, send=lambda self, work, state: (work.server, state)), "send returned an array"),
        (broken(ClientRule, send=lambda self, work, state: (work.move, work.move)), "send returned a state"),
        (broken(TopTwo, init=lambda self, weights: np.zeros((6, 3))), "init returned a state"),
        (broken(ServerRule, direction=lambda self, step, state: (step.update[0], state)), "direction returned"),
    ],
)
def test_a_broken_rule_is_named(tiny, rule, message):
    with pytest.raises(mfgfl.InputError, match=f"Broken.{message}") as caught:
        mfgfl.train(tiny(algorithm_of(rule)))
    assert isinstance(caught.value.__cause__, ZeroDivisionError) == ("raised" in message)


def test_a_gradient_at_the_wrong_number_of_weights_is_refused(tiny):
    rule = broken(ClientRule, direction=lambda self, step, state: (step.gradient(step.weights[..., :1]), state))
    with pytest.raises(mfgfl.InputError, match=r"Broken\.direction raised ValueError: weights should be") as caught:
        mfgfl.train(tiny(algorithm_of(rule)))
    assert isinstance(caught.value.__cause__, ValueError)


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (TopTwo(), r"Pass Algorithm\(client="),
        (Algorithm(client=TopTwo), r"as in TopTwo\(\)"),
        (Algorithm(server=TopTwo()), "subclass of ServerRule"),
        (Algorithm(aggregator=broken(Aggregator, combined=lambda self: 0)), "Broken defines combined"),
        (Algorithm(client=broken(type(built_in("scaffold").client), sends=lambda self: 0)), "Broken defines sends"),
        (Algorithm(server=broken(type(built_in("fedavgm").server), server_momentum=0.9)), "sets server_momentum in"),
        (broken(Algorithm, aggregator=TrimmedMean()), r"as in Broken\(aggregator="),
        (Algorithm(client=broken(TopTwo, ranges={"k": (1, 2)})), r"Broken.ranges\['k'\] should name an attribute"),
        (Algorithm(client=TopTwo(), name="fedavg"), "fedavg"),
        (
            Algorithm(client=PulledMomentum(), server=broken(ServerRule, beta=0.9, ranges={"beta": (0.5, 0.99)})),
            "PulledMomentum and Broken both have a constant called beta",
        ),
    ],
)
def test_a_mistaken_algorithm_is_named(tiny, algorithm, message):
    with pytest.raises(mfgfl.InputError, match=message):
        tiny(algorithm)


@pytest.mark.parametrize("name", ["noise_multiplier", "clip", "expected_cohort"])
def test_a_rules_constant_cannot_retune_the_private_mean(tiny, name):
    rule = broken(ClientRule, ranges={name: (0.01, 1.0)}, **{name: 0.1})
    game = tiny(algorithm_of(rule), {"privacy": {"clip": 1.0, "epsilon": 2.0, "delta": 1e-5}})
    with pytest.raises(mfgfl.InputError, match=f"Broken.{name} would change the mechanism's own"):
        mfgfl.train(game)

"""A private plan's file, and a Flower run that keeps its guarantee or is refused."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import mfgfl
from mfgfl.algorithms import Aggregator, Algorithm
from mfgfl.results.result import Origin
from mfgfl.training.trainer import Trainer
from mfgfl_solvers.federated.algorithms.scaffold import CorrectedSgd

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
app = pytest.importorskip("flwr.app", reason="Flower is not installed")

from flwr.clientapp import ClientApp  # noqa: E402

from local_flower import LocalGrid, deployed, write_table, zeros  # noqa: E402
from mfgfl.bridges.flower import PlannedStrategy  # noqa: E402
from mfgfl.bridges.torch import PlannedLR  # noqa: E402

pytestmark = pytest.mark.usefixtures("as_in_a_server_app", "rates_file")

CLIP = 0.05
# The operating system's draws have no seed, so a statistical test must almost never fail by chance.
RARELY = 1e-9


@pytest.fixture(scope="module")
def tuned(game):
    privacy = {"clip": CLIP, "noise_multiplier": 1.0, "delta": 1e-5}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mfgfl.verbs.tune.tune._SECONDS", (1.0, 1.0))
        return mfgfl.tune(game.updated({"privacy": privacy, "training.sampling": "poisson"}), ["fedavg"])


@pytest.fixture
def exported(tuned):
    """Exports the game under these settings, as the contender that was not tuned."""

    def export(**changes):
        game = tuned.game.updated({key.replace("__", "."): value for key, value in changes.items()})
        trainer = Trainer(game)
        fields = {"algorithms": (game.training.algorithm_name,), "cohort": trainer.setup.participation.seats}
        fields |= {"rates": np.ones((1, game.round_count))} | trainer.guarantee(trainer.schedule(None))
        mfgfl.export(replace(tuned, origin=Origin.of(game, ""), **fields), "rates.json", "as given")
        return game

    return export


def document():
    return json.loads(Path("rates.json").read_text())


def arrays_of(vector):
    return app.ArrayRecord({"w": app.Array(np.asarray(vector))})


def grid_that_sends(content_of, names="abcd"):
    """Its nodes give their name and a size, and train by `content_of(name, weights)`."""
    grid = LocalGrid(names)
    grid.client = ClientApp()

    @grid.client.train()
    def train(message, context):
        content = content_of(context.node_config["name"], message.content["arrays"]["w"].numpy())
        return app.Message(app.RecordDict(content), reply_to=message)

    @grid.client.query()
    def describe(message, context):
        name = context.node_config["name"]
        if name == "broken":
            raise OSError("no table")
        answer = app.ConfigRecord({"name": name, "num-examples": 9 if name == "a" else 1})
        return app.Message(app.RecordDict({"node": answer}), reply_to=message)

    return grid


def far_along_the_first_weight(name, weights):
    return {"arrays": arrays_of(weights + 100.0 * (np.arange(weights.size) == 0))}


def after_one_round(grid, weights=2):
    result = PlannedStrategy("rates.json", min_available_nodes=0).start(grid, arrays_of(np.zeros(weights)), 1)
    return result.arrays["w"].numpy()


def cohorts_on(grid):
    strategy = PlannedStrategy("rates.json", min_available_nodes=0)
    rounds = range(1, strategy.plan.rounds + 1)
    sent = (strategy.configure_train(index, arrays_of([0.0]), app.ConfigRecord(), grid) for index in rounds)
    return [[grid.configs[message.metadata.dst_node_id]["name"] for message in own] for own in sent]


def test_the_file_holds_the_guarantee_of_the_fleet(exported):
    exported(privacy__population=400, training__cohort=20, training__rounds=40)
    found = document()
    # By dp-accounting, for q = 0.05, z = 1, 40 rounds and δ = 1e-5.
    assert 2.4681 <= found["privacy"].pop("epsilon") <= 2.4681 * 1.02
    assert found["privacy"] == {
        "delta": 1e-5,
        "noise_multiplier": 1.0,
        "clip": CLIP,
        "population": 400,
        "expected_cohort": 20,
        "joining_probability": 0.05,
    }
    assert (found["fraction"], found["averaging"]) == (0.05, "uniform")
    notes = " ".join(found["notes"])
    assert "Clients count equally" in notes
    assert "by size" not in notes


def test_each_contender_has_the_clip_that_it_was_scored_with(tuned, rows):
    quiet = replace(tuned, noise_multiplier=0.0)
    clips = set()
    for name in tuned.contenders:
        mfgfl.export(quiet, "rates.json", name)
        game = tuned.game.updated({"privacy.noise_multiplier": 0.0})
        run = mfgfl.train(game, replace(tuned, recommended=name))
        assert document()["privacy"]["clip"] == run.clip
        np.testing.assert_allclose(deployed(rows), run.server[-1], atol=1e-4, rtol=0)
        clips.add(run.clip)
    assert len(clips) > 1
    mfgfl.export(tuned, "rates.json")
    assert document()["privacy"]["epsilon"] == tuned.epsilon


def test_a_csv_file_is_refused(tuned):
    with pytest.raises(mfgfl.InputError, match="rates alone are not private"):
        mfgfl.export(tuned, "rates.csv")
    assert not Path("rates.csv").exists()


@pytest.mark.parametrize("algorithm", ["fedavg", "fedprox", "fedavgm", "fedadam"])
def test_with_the_noise_off_the_app_ends_where_train_does(exported, rows, algorithm, caplog):
    run = mfgfl.train(exported(privacy__noise_multiplier=0.0, training__algorithm=algorithm))
    assert run.clipped_share.max() > 0.5
    assert document()["privacy"]["epsilon"] is None
    np.testing.assert_allclose(deployed(rows), run.server[-1], atol=1e-5, rtol=0)
    assert "NOT private" in caplog.text


def test_poisson_sampling_without_privacy_ends_where_train_does(exported, rows):
    game = exported(privacy=None, training__cohort=1, training__rounds=12, training__algorithm="fedavgm")
    run = mfgfl.train(game)
    assert {0, 3, 6} <= set(np.diff(run.steps_so_far))
    np.testing.assert_allclose(deployed(rows), run.server[-1], atol=1e-5, rtol=0)


@pytest.mark.parametrize("names", ["", "a", "abcdefg"])
def test_the_noise_has_its_spread_for_any_cohort(exported, names):
    exported(privacy__noise_multiplier=3.0)
    noise = after_one_round(grid_that_sends(far_along_the_first_weight, names), 100_001)[1:]
    assert stats.kstest(noise, stats.norm(0, 3 * CLIP / 4).cdf).pvalue > RARELY
    assert noise.std() == pytest.approx(3 * CLIP / 4, rel=0.015)


def test_two_runs_differ(exported):
    exported(training__cohort=2, training__rounds=30)
    grid = grid_that_sends(far_along_the_first_weight)
    assert cohorts_on(grid) != cohorts_on(grid)
    nobody = grid_that_sends(dict, "")
    assert (after_one_round(nobody) != after_one_round(nobody)).all()


@pytest.mark.parametrize("connected", [3, 30])
def test_each_node_joins_with_the_planned_probability_however_many_there_are(exported, connected):
    exported(privacy__population=10, training__cohort=3, training__rounds=400, privacy__noise_multiplier=0.0)
    sizes = np.array([len(own) for own in cohorts_on(grid_that_sends(dict, map(str, range(connected))))])
    assert stats.binomtest(sizes.sum(), 400 * connected, 0.3).pvalue > RARELY
    assert sizes.var() == pytest.approx(connected * 0.3 * 0.7, rel=0.5)


@pytest.mark.parametrize(
    ("sampling", "seats_of_a"),
    [("uniform", 2 / 8), ("size", 2 * 9 / 16), ("size_without_replacement", 1 - 7 / 16 * 6 / 15)],
)
def test_a_cohort_of_fixed_size_keeps_it(exported, sampling, seats_of_a):
    exported(training__sampling=sampling, training__cohort=2, training__rounds=600)
    cohorts = cohorts_on(grid_that_sends(dict, "abcdefgh"))
    assert {len(own) for own in cohorts} == {2}
    assert any(len(set(own)) == 1 for own in cohorts) == (sampling == "size")
    assert np.mean([own.count("a") for own in cohorts]) == pytest.approx(seats_of_a, abs=0.17)


@pytest.mark.parametrize(
    "content",
    [
        lambda: {"arrays": arrays_of([np.nan, 1.0])},
        lambda: {"arrays": arrays_of([np.inf, 1.0])},
        lambda: {"arrays": arrays_of([1.0, 1.0, 1.0])},
        lambda: {"arrays": arrays_of(["1", "2"])},
        lambda: {"arrays": arrays_of([1j, 2j])},
        lambda: {"arrays": app.ArrayRecord({"w": app.Array("float64", (2,), "numpy.ndarray", b"cut")})},
        lambda: {"arrays": arrays_of([1.0, 1.0]), "more": arrays_of([1.0, 1.0])},
        dict,
        lambda: 1 / 0,
    ],
)
def test_a_bad_reply_counts_as_nothing_and_stops_nothing(exported, content):
    exported(privacy__noise_multiplier=0.0)
    grid = grid_that_sends(
        lambda name, weights: far_along_the_first_weight(name, weights) if name == "b" else content()
    )
    assert after_one_round(grid) == pytest.approx([CLIP / 4, 0])
    exported()
    moved = after_one_round(grid_that_sends(lambda *_: content()))
    assert np.isfinite(moved).all()
    assert moved.all()


def test_a_huge_reply_is_clipped(exported):
    exported(privacy__noise_multiplier=0.0)
    grid = grid_that_sends(lambda *_: {"arrays": arrays_of([3e307, -4e307])}, "a")
    assert after_one_round(grid) == pytest.approx([0.6 * CLIP / 4, -0.8 * CLIP / 4])


def test_a_client_counts_once(exported):
    """With two nodes, with each reply sent twice, and beside a node that may be its third."""
    exported(privacy__noise_multiplier=0.0)
    grid = grid_that_sends(far_along_the_first_weight, ["a", "a", "broken"])
    deliver = grid.send_and_receive
    grid.send_and_receive = lambda messages, timeout: 2 * list(deliver(messages))
    assert after_one_round(grid) == pytest.approx([CLIP / 4, 0])


def test_no_metrics_come_out_and_no_message_tells_of_the_others(exported, rows):
    exported()
    write_table(rows)
    grid = LocalGrid(rows)
    result = PlannedStrategy("rates.json").start(grid, zeros())
    assert not result.train_metrics_clientapp
    assert Counter(message.metadata.message_type for message in grid.sent) == {"query": 4, "train": 16}
    assert {message.content["config"]["ticket"] for message in grid.sent[4:]} == {1}


def test_a_round_is_spent_once(exported):
    exported()
    grid = grid_that_sends(far_along_the_first_weight)
    strategy = PlannedStrategy("rates.json")
    start = arrays_of([0.0])
    strategy.start(grid, start)
    with pytest.raises(mfgfl.InputError, match="budget is spent up to round 4 of 4"):
        strategy.start(grid, start)
    for server_round, message in ((4, "budget is spent"), (5, "no round 5")):
        with pytest.raises(mfgfl.InputError, match=message):
            strategy.configure_train(server_round, start, app.ConfigRecord(), grid)
    with pytest.raises(mfgfl.InputError, match="aggregated only once"):
        strategy.aggregate_train(4, [])


@pytest.mark.parametrize(
    "option",
    [
        {"fraction_train": 1.0},
        {"seed": 0},
        {"min_train_nodes": 2},
        {"buffers": ["bias"]},
        {"fraction_evaluate": 0.5},
        {"train_metrics_aggr_fn": print},
    ],
    ids=lambda option: next(iter(option)),
)
def test_an_argument_that_would_weaken_the_guarantee_is_refused(exported, option):
    exported()
    with pytest.raises(mfgfl.InputError, match=f"private plan takes no {next(iter(option))}"):
        PlannedStrategy("rates.json", **option)


def test_an_algorithm_that_sees_more_than_the_noisy_sum_is_refused(exported):
    class Largest(Aggregator):
        def combine(self, updates, shares):
            return updates.max(axis=1)

    exported()
    for algorithm in (Algorithm(aggregator=Largest()), Algorithm(client=CorrectedSgd())):
        with pytest.raises(mfgfl.InputError, match="cannot honour the plan's privacy"):
            PlannedStrategy("rates.json", algorithm=algorithm)


@pytest.mark.parametrize("buffer", [{"norm.running_mean": torch.zeros(2)}, {"count": torch.tensor(0)}], ids=str)
def test_a_model_with_buffers_is_refused_before_any_message(exported, buffer):
    exported()
    grid = grid_that_sends(dict)
    with pytest.raises(mfgfl.InputError, match="weights alone"):
        PlannedStrategy("rates.json").start(grid, app.ArrayRecord({"w": torch.zeros(2)} | buffer))
    assert not grid.sent


def test_a_frozen_tensor_is_refused_and_not_noised(exported):
    exported()
    Path("rates.json").write_text(json.dumps(document() | {"model": "torch"}))
    arrays = app.ArrayRecord({"w": torch.zeros(4), "frozen": torch.zeros(3)})
    with pytest.raises(mfgfl.InputError, match="has 4 weights, and would clip and noise all 7"):
        PlannedStrategy("rates.json").start(grid_that_sends(dict), arrays)


@pytest.mark.parametrize(
    ("keys", "privacy", "message"),
    [
        ({}, {"noise_multiplier": 0.9}, "states ε"),
        ({}, {"noise_multiplier": 0.0}, "states ε"),
        ({}, {"delta": 1e-7}, "states ε"),
        ({"sampling": "uniform"}, {"joining_probability": None}, "states ε"),
        ({"fraction": 0.75, "cohort": 3}, {"expected_cohort": 3, "joining_probability": 0.75}, "states ε"),
        ({}, {"joining_probability": 0.9}, "contradicts its sampling"),
        ({"fraction": 1.0}, {}, "contradicts its fraction"),
        ({"settings": {"clip": 9.0}}, {}, "contradicts its settings"),
        ({}, {"clip": -1.0}, "privacy.clip"),
        ({"algorithm": "scaffold"}, {}, "cannot honour"),
    ],
)
def test_a_file_whose_numbers_do_not_give_its_epsilon_is_refused(exported, keys, privacy, message):
    exported(training__cohort=2)
    edited = document() | keys
    edited["privacy"] |= privacy
    Path("rates.json").write_text(json.dumps(edited))
    with pytest.raises(mfgfl.InputError, match=message):
        PlannedStrategy("rates.json")


def test_the_scheduler_says_that_rates_alone_are_not_private(exported, caplog):
    exported()
    PlannedLR(torch.optim.SGD(torch.nn.Linear(3, 1).parameters()), "rates.json", "a", round_index=2)
    assert "NOT private unless" in caplog.text

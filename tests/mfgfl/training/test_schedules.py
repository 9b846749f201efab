import numpy as np
import pytest

from mfgfl import Game, InputError, train
from mfgfl.training.schedules import Schedule

BY_ROUND = np.linspace(1.5, 0.25, 6)


def test_every_form_of_a_schedule_means_the_same(small_game):
    game, whole = small_game(), np.tile(BY_ROUND[:, None, None], (1, 6, 3))
    names = {f"c{index}": BY_ROUND for index in range(6)}
    for schedule in (BY_ROUND, list(BY_ROUND), whole[:, :, 0], names, BY_ROUND.__getitem__, whole.__getitem__):
        np.testing.assert_array_equal(train(game, schedule).server, train(game, whole).server)


def test_a_number_multiplies_the_step_whatever_the_box(small_game):
    np.testing.assert_allclose(train(small_game(step=0.01), 5).server, train(small_game(step=0.05)).server, atol=1e-14)


def test_clients_left_out_of_a_dict_keep_a_rate_of_one(small_game):
    whole = np.ones((6, 6, 3))
    whole[:, 2], whole[:, 4] = 0.0, BY_ROUND[:, None] * [1, 2, 0]
    by_name = train(small_game(), {"c2": 0, "c4": whole[:, 4]})
    np.testing.assert_array_equal(by_name.server, train(small_game(), whole).server)


def test_equal_bounds_fix_the_rate_and_say_when_they_overrule_a_schedule(small_game):
    fixed = small_game(game={"client": [{"name": "c1", "min": 0.5, "max": 0.5}]})
    np.testing.assert_array_equal(train(fixed).server, train(small_game(), {"c1": 0.5}).server)
    assert train(fixed, {"c1": 0.5}).warnings == ()
    overruled = train(fixed, 1.0)
    np.testing.assert_array_equal(overruled.server, train(fixed).server)
    assert "min = max" in overruled.warnings[0]


def test_feedback_sees_each_clients_own_weights_before_each_step():
    clients = [{"loss": {"kind": "linear", "slope": slope}} for slope in (-1.0, -2.0)]
    game = Game(client=clients, start={"mean": 1.0}, training={"rounds": 1, "local_steps": 3, "step": 1.0})
    run = train(game, Schedule(lambda batch, weights: weights))
    assert run.final_server.item() == (2**3 + 3**3) / 2


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (np.ones(5), r"shape \(5,\), but \(round, client, weight\) is \(6, 6, 3\)"),
        (np.ones(1), "shape"),
        (np.ones((6, 4)), "shape"),
        (np.ones((6, 6, 3, 1)), "shape"),
        ({"c11": 1.0}, "Did you mean 'c1'"),
        ({"c1": [1.0, 2.0]}, r"schedule\['c1'\] has shape"),
        (lambda index: np.nan, "not a finite number"),
        (lambda index: None, "not a finite number"),
        ("cosine", "should be a number"),
    ],
)
def test_a_schedule_that_does_not_fit_is_refused(small_game, schedule, message):
    with pytest.raises(InputError, match=message):
        train(small_game(), schedule)

"""The rows that a user's own model gets, and how a game keeps that model."""

import tomllib
from dataclasses import replace

import numpy as np
import pytest

import mfgfl
from mfgfl.data.loading import read_federation
from mfgfl.errors import InputError
from mfgfl.game.data_settings import Data
from mfgfl.game.game import Game
from mfgfl.game.user_model import UserModel
from mfgfl.results.result import Origin


class StubModel(UserModel):
    kind = "torch"

    def __init__(self, task=None):
        self.task = task

    def fit_to(self, examples, l2):
        raise AssertionError("reading a table does not run the model")


class Tensor:
    """As much of a tensor as NumPy asks for."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values)


IMAGES = np.arange(6 * 2 * 3 * 4, dtype=np.float32).reshape(6, 2, 3, 4)
LABELS = [0, 1, 4, 4, 2, 0]


def images(x=IMAGES, y=LABELS, task="classification", **keys):
    table = {"x": x, "y": y, "site": list("ababab")}
    return Data(**{"table": table, "client": "site", "target": "y", "model": StubModel(task), **keys})


@pytest.mark.parametrize("wrap", [np.asarray, Tensor, np.ndarray.tolist, np.asfortranarray])
def test_images_keep_their_values_and_shape_and_labels_are_indices(wrap):
    federation = read_federation(images(wrap(IMAGES), wrap(np.array(LABELS))))
    assert (federation.input_shape, federation.has_intercept, federation.warnings) == ((2, 3, 4), False, ())
    assert federation.train.features.dtype == np.float64
    assert federation.train.features.tolist() == IMAGES.reshape(6, 24)[[0, 2, 4, 1, 3, 5]].tolist()
    assert federation.train.targets.tolist() == [0, 4, 2, 1, 4, 0]
    assert federation.classes == ("0", "1", "2", "3", "4")


def test_images_are_partitioned_and_held_out_with_their_labels():
    federation = read_federation(
        images(client=None, features=["x"], partition={"kind": "iid", "clients": 2}, test={"fraction": 0.3})
    )
    assert (len(federation.train.targets), len(federation.test.targets)) == (4, 2)
    for rows in (federation.train, federation.test):
        assert rows.targets.tolist() == [LABELS[int(first) // 24] for first in rows.features[:, 0]]


def test_named_columns_are_standardised_only_on_request(load):
    text, keys = "site,x,flat,g,y\na,1,7,u,0.5\na,3,7,v,1.5\n", {"model": StubModel("regression")}
    table = {"site": ["a", "a"], "x": [1, 3], "flat": [7, 7], "g": ["u", "v"], "y": [0.5, 1.5]}
    raw = read_federation(Data(table=table, client="site", target="y", **keys))
    assert (raw.train.features.tolist(), raw.input_shape, raw.warnings) == ([[1, 7, 1, 0], [3, 7, 0, 1]], (4,), ())
    assert load(text, standardize=True, **keys).train.features.tolist() == [[-1, 0, 1, -1], [1, 0, -1, 1]]


def test_the_task_is_the_games_then_the_models_then_the_targets():
    assert read_federation(images(task="regression")).classes == ()
    assert read_federation(images().model_copy(update={"task": "regression"})).classes == ()
    assert read_federation(images(y=[0.5, 1, 2, 3, 4, 5], task=None)).classes == ()
    assert read_federation(images(y=list("uvuvuw"), task=None)).classes == ("u", "v", "w")
    generated = read_federation(Data(generator={"kind": "clinics", "features": 3}, model=StubModel("regression")))
    assert (generated.classes, generated.input_shape) == ((), (3,))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (images(np.where(IMAGES == 50, np.nan, IMAGES)), "row 2, column 'x': the value is missing"),
        (images(np.where(IMAGES == 50, -np.inf, IMAGES)), "row 2, column 'x': '-inf' is not a finite"),
        (images(y=np.eye(6), categorical=["y"]), r"'y' has shape \(6, 6\)"),
        (images(client=None, partition={"kind": "iid", "clients": 2}), r'Set features = \["x"\]'),
    ],
)
def test_bad_arrays_are_refused(data, message):
    with pytest.raises(InputError, match=message):
        read_federation(data)


def test_a_stored_game_names_the_model_and_borrows_it_back():
    game = Game(data=images())
    stored = Game(**tomllib.loads(game.to_toml()))
    assert (stored.data.model, stored.data.standardize, stored.ignored_settings()) == ("torch", False, [])
    assert Game(**tomllib.loads(stored.to_toml())) == stored
    assert stored.data != game.data.model_copy(update={"table": None})
    with pytest.raises(InputError, match="Pass the game again"):
        read_federation(stored.data)
    assert stored.with_objects_of(game).data == game.data != images().model_copy(update={"table": game.data.table})
    assert game.updated({"data.l2": 0.1}).data.model is game.data.model
    assert game.updated({"data.model": "softmax"}).data.standardize


def test_a_saved_run_opens_without_its_model(tmp_path):
    game = Game(data=images(IMAGES.reshape(6, 24)), training={"rounds": 2})
    run = mfgfl.train(game.updated({"data.model": "softmax"}))
    replace(run, origin=Origin.of(game, run.origin.data_sha256)).save(tmp_path / "run.h5")
    loaded = mfgfl.load(tmp_path / "run.h5")
    assert (loaded.game.data.model, loaded.summary()) == ("torch", run.summary())
    assert loaded.plot().axes
    with pytest.raises(InputError, match="Pass the game again"):
        mfgfl.train(loaded.game)

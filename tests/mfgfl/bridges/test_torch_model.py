"""A user's PyTorch module as the model."""

import subprocess
import sys

import numpy as np
import pytest

import mfgfl
from plan_gradients import slopes

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
nn, functional = torch.nn, torch.nn.functional

from mfgfl.bridges.torch import TorchModel  # noqa: E402

RANDOM = np.random.default_rng(0)
SITES = np.repeat(list("abcd"), [3, 17, 8, 12])
X = RANDOM.normal(size=(40, 2)) + RANDOM.normal(size=(4, 2)).repeat([3, 17, 8, 12], axis=0)
SIGNAL = X @ [1.0, -0.5] + RANDOM.normal(size=40)
TARGETS = {"linear": SIGNAL + 3, "logistic": (SIGNAL > 0).astype(int), "softmax": np.digitize(SIGNAL, [-1, 0.5])}


def half_squares(outputs, targets):
    return 0.5 * functional.mse_loss(outputs, targets)


def at_zero(outputs=1):
    module = nn.Linear(2, outputs)
    nn.init.zeros_(module.weight), nn.init.zeros_(module.bias)
    return module


def game_of(model, targets="linear", game=None, **training):
    table = {"site": SITES, "x": X, "y": TARGETS[targets]}
    data = mfgfl.Data(table=table, client="site", target="y", model=model, standardize=False, l2=0.1)
    return mfgfl.Game(data=data, training={"rounds": 4, "step": 0.05, "batch": 4} | training, **(game or {}))


def in_built_in_order(weights, outputs=1):
    """PyTorch has (output, input) and then the biases."""
    matrix = weights[..., :-outputs].reshape(*weights.shape[:-1], outputs, 2).swapaxes(-1, -2)
    return np.concatenate([weights[..., -outputs:], matrix.reshape(*weights.shape[:-1], -1)], axis=-1)


@pytest.mark.parametrize(
    "training",
    [
        {},
        {"batch": "all"},
        {"epochs": 2, "fraction": 0.5},
        {"algorithm": "scaffold"},
        {"algorithm": "perfedavg"},
        {"algorithm": "qfedavg", "q": 1.0},
    ],
)
@pytest.mark.parametrize(
    ("model", "loss", "outputs"),
    [("linear", half_squares, 1), ("logistic", nn.BCEWithLogitsLoss(), 1), ("softmax", functional.cross_entropy, 3)],
)
def test_a_linear_module_gives_the_built_in_run(model, loss, outputs, training):
    fault = {"fault": [{"client": "b", "time": 0.7, "labels": "flipped"}]}
    own = mfgfl.train(game_of(TorchModel(at_zero(outputs), loss), model, fault, **training))
    built_in = mfgfl.train(game_of(model, model, fault, **training))
    np.testing.assert_allclose(in_built_in_order(own.server, outputs), built_in.server, rtol=0, atol=1e-8)
    np.testing.assert_allclose(own.risk, built_in.risk, rtol=1e-8)
    np.testing.assert_allclose(own.score[1:], built_in.score[1:], rtol=1e-8)


@pytest.mark.parametrize(
    "loss",
    [
        lambda out, y: 0.5 * ((out - y) ** 2).mean(),
        lambda out, y: 0.5 * ((out.squeeze(-1) - y) ** 2).mean(),
        lambda out, y: half_squares(out[:, 0], y),
        lambda out, y: half_squares(out, y.unsqueeze(1)),
    ],
)
def test_targets_never_broadcast_against_outputs(loss):
    own = mfgfl.train(game_of(TorchModel(at_zero(), loss)))
    np.testing.assert_allclose(own.risk, mfgfl.train(game_of("linear")).risk, rtol=1e-8)


def test_training_starts_from_the_module_and_leaves_it_and_its_frozen_weights_alone():
    module = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))
    module[0].requires_grad_(False)
    before = nn.utils.parameters_to_vector(module.parameters()).detach().numpy().copy()
    model = TorchModel(module, nn.MSELoss())
    run = mfgfl.train(game_of(model, precision="float32"))
    assert run.parameters == ("2.weight[0,0]", "2.weight[0,1]", "2.weight[0,2]", "2.bias[0]")
    np.testing.assert_array_equal(run.server[0], before[-4:])
    np.testing.assert_array_equal(nn.utils.parameters_to_vector(module.parameters()).detach(), before)
    predictions = model.module_at(run.final_server)(torch.tensor(X, dtype=torch.float32)).detach().numpy()[:, 0]
    assert run.history("mse", "train")[-1] == pytest.approx(np.mean((predictions - TARGETS["linear"]) ** 2), rel=1e-5)


def test_a_plan_for_a_module_is_the_built_in_plan_and_meets_the_same_baselines(tmp_path):
    settings = {
        "dynamics": {"aggregation": "rounds"},
        "control": {"shape": "scalar"},
        "cost": {"running": 0.0, "effort": 0.01},
        "solver": {"engine": "schedule", "objective": "server"},
    }
    games = [
        game_of(model, game=settings, batch="all", rounds=2, local_steps=2)
        for model in (TorchModel(at_zero(), half_squares), "linear")
    ]
    own, built_in = map(mfgfl.solve, games)
    np.testing.assert_allclose(own.schedule, built_in.schedule, atol=1e-4)
    loaded = mfgfl.load(own.save(tmp_path / "plan.h5") or tmp_path / "plan.h5")
    with pytest.raises(mfgfl.InputError, match="Pass the game"):
        mfgfl.baselines(loaded)
    found, expected = mfgfl.baselines(loaded, game=games[0], seeds=2), mfgfl.baselines(built_in, seeds=2)
    assert found.least_risk == pytest.approx(expected.least_risk, rel=1e-9)
    for name in ("schedule", "constant"):
        assert found.excess_risk[name] == pytest.approx(expected.excess_risk[name], rel=1e-3)


@pytest.mark.parametrize(
    ("module", "loss", "message"),
    [
        (nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)), functional.cross_entropy, "'1.running_mean' changes"),
        (
            nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3, track_running_stats=False)),
            functional.cross_entropy,
            "BatchNorm",
        ),
        (nn.Sequential(nn.Linear(2, 3), nn.Dropout()), functional.cross_entropy, "module.eval"),
        (nn.Linear(5, 3), functional.cross_entropy, r"rows of shape \(2,\)"),
        (nn.Linear(2, 2), functional.cross_entropy, r"3 classes a row, and for 7 rows it returned \(7, 2\)"),
        (nn.Linear(2, 3), nn.MSELoss(), "one number a row"),
        (nn.Linear(2, 3), nn.CrossEntropyLoss(reduction="sum"), "plain mean"),
        (nn.Linear(2, 3), nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 5.0])), "class weights"),
        (nn.Linear(2, 3), nn.CrossEntropyLoss, "an instance"),
        (nn.LazyLinear(3), functional.cross_entropy, "lazy"),
        (nn.Tanh(), functional.cross_entropy, "no parameters"),
    ],
)
def test_a_module_that_cannot_be_trained_is_refused_with_its_cause(module, loss, message):
    with pytest.raises(mfgfl.InputError, match=message):
        mfgfl.train(game_of(TorchModel(module, loss), "softmax"))


def test_without_pytorch_the_import_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; import mfgfl.bridges.torch"
    assert (
        'pip install ".[torch]"' in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


def test_a_convolutional_network_learns_digits():
    from sklearn.datasets import load_digits

    digits = load_digits()
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(128, 10))
    data = mfgfl.Data(
        table={"x": digits.images[:, None] / 16, "y": digits.target},
        target="y",
        partition={"kind": "dirichlet", "clients": 20, "alpha": 0.5},
        test={"fraction": 0.2},
        model=TorchModel(network, functional.cross_entropy),
    )
    run = mfgfl.train(mfgfl.Game(data=data, training={"rounds": 30, "step": 0.2}))
    assert run.history("accuracy")[-1] > 0.9


def small_network():
    torch.manual_seed(0)
    return TorchModel(nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)), loss=half_squares)


def test_a_plans_gradient_meets_differences_with_cohorts_on_scaffold():
    by_gradient, by_differences = slopes(game_of(small_network(), algorithm="scaffold", cohort=2))
    np.testing.assert_allclose(by_gradient, by_differences, rtol=1e-6)
    assert np.all(by_differences != 0)


def test_tune_improves_a_module_whose_step_is_far_too_small(monkeypatch):
    monkeypatch.setattr("mfgfl.verbs.tune.tune._SECONDS", (1.0, 1.0))
    game = game_of(small_network(), rounds=2, local_steps=2, step=1e-4).updated({"data.validation": {"fraction": 0.4}})
    tuned = mfgfl.tune(game, ["fedavg"])
    assert tuned.recommended != "as given"
    assert mfgfl.train(game, tuned).risk[-1] < 0.5 * mfgfl.train(game).risk[-1]

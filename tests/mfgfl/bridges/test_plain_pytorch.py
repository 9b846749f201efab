"""FedSGD weighted by size is gradient descent on all rows, so plain PyTorch gives each module's right numbers."""

import copy

import numpy as np
import pandas as pd
import pytest

import mfgfl

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
nn, functional = torch.nn, torch.nn.functional

from mfgfl.bridges.torch import TorchModel  # noqa: E402

ROUNDS, STEP, ROWS = 6, 0.2, 25
RANDOM = np.random.default_rng(0)
# Two clients of one size go through the module together, and one has a single row.
SITES = np.repeat(list("abc"), [12, 12, 1])
POINTS = RANDOM.normal(size=(ROWS, 2))
SERIES = RANDOM.normal(size=(ROWS, 5, 2))
TOKENS = RANDOM.integers(1, 9, (ROWS, 4))
PADDED = np.where(np.arange(4) <= RANDOM.integers(0, 4, (ROWS, 1)), TOKENS, 0)
PIXELS = RANDOM.integers(0, 256, (ROWS, 2)).astype(np.uint8)
CLASSES = np.arange(ROWS) % 3
SIGNS = np.sign(POINTS[:, 0] - 0.3)
BITS = (SIGNS > 0).astype(float)
CHANCES = RANDOM.dirichlet(np.ones(3), ROWS)
ENTROPY, BINARY = functional.cross_entropy, functional.binary_cross_entropy_with_logits
torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.compute = forward
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.compute(self, x)


def linear(outputs=None, *after):
    return nn.Sequential(nn.Linear(2, outputs or 1), *[nn.Flatten(0)] * (not outputs), *after)


def recurrent(cell, **options):
    return Net(
        lambda net, x: net.out(net.cell(x)[0][:, -1]),
        cell=cell(2, 4, **{"batch_first": True} | options),
        out=nn.Linear(4 * (1 + options.get("bidirectional", 0)), 3),
    )


def embedded(**options):
    return nn.Sequential(nn.Embedding(9, 2, **options), nn.Flatten(), nn.Linear(8, 3))


def packed(net, x):
    lengths = (x > 0).sum(dim=1)
    words = nn.utils.rnn.pack_padded_sequence(net.words(x), lengths, batch_first=True, enforce_sorted=False)
    return net.out(net.cell(words)[1][0])


def transformer():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    return Net(
        lambda net, x: net.out(net.encoder(net.words(x), src_key_padding_mask=x == 0).mean(dim=1)),
        words=nn.Embedding(9, 4, padding_idx=0),
        encoder=nn.TransformerEncoder(layer, 1),
        out=nn.Linear(4, 3),
    ).eval()


def next_token():
    net = Net(lambda net, x: net.out(net.words(x)).transpose(1, 2), words=nn.Embedding(9, 3), out=nn.Linear(3, 9))
    net.out.weight = net.words.weight
    return net


def on_layer(forward, inputs=2):
    return Net(forward, layer=nn.Linear(inputs, 3))


def aliased():
    net = on_layer(lambda net, x: x @ net.aliases[0].T)
    net.aliases = [net.layer.weight]
    return net


def slopes(net, x):
    return torch.autograd.grad(net.layer(x.requires_grad_()).tanh().sum(), x, create_graph=True)[0]


def gaussian(outputs, y):
    return functional.gaussian_nll_loss(outputs[:, 0], y, outputs[:, 1].exp())


def game_of(module, loss, x, y, data=None, **training):
    table = {"site": SITES, "x": x, "y": y}
    keys = {"table": table, "client": "site", "target": "y", "model": TorchModel(module, loss)} | (data or {})
    return mfgfl.Game(data=keys, training={"algorithm": "fedsgd", "rounds": ROUNDS, "step": STEP} | training)


def descended(module, loss, x, y, precision=torch.float64):
    """The trained module's outputs, and its loss."""
    plain = copy.deepcopy(module).to(precision)
    x, y = (own.to(precision) if own.is_floating_point() else own for own in map(torch.tensor, (x, y)))
    optimizer = torch.optim.SGD(plain.parameters(), lr=STEP)
    for _ in range(ROUNDS):
        optimizer.zero_grad()
        loss(plain(x.clone()), y.clone()).backward()
        optimizer.step()
    outputs = plain(x)
    return outputs, loss(outputs, y).item()


TARGETS = {
    "signed labels": (linear(), nn.SoftMarginLoss(), POINTS, SIGNS),
    "a hinge": (linear(), lambda out, y: (1 - y * out).relu().mean(), POINTS, SIGNS.astype(int)),
    "two soft labels": (linear(), BINARY, POINTS, 0.1 + 0.8 * BITS),
    "one soft label": (linear(), BINARY, POINTS, np.full(ROWS, 0.7)),
    "many soft labels": (linear(1), nn.BCEWithLogitsLoss(), POINTS, CHANCES[:, :1]),
    "two measurements": (linear(), lambda out, y: (out - y).square().mean(), POINTS, 2.5 + 4.5 * BITS),
    "one value": (linear(), lambda out, y: (out - y).square().mean(), POINTS, np.full(ROWS, 3.0)),
    "counts": (linear(), nn.PoissonNLLLoss(), POINTS, np.arange(ROWS) % 4),
    "classes from 1": (linear(3), lambda out, y: ENTROPY(out, y - 1), POINTS, CLASSES + 1),
    "a large vocabulary": (linear(10_003), ENTROPY, POINTS, CLASSES + 10_000),
    "ignored rows": (
        linear(3),
        lambda out, y: ENTROPY(out, y, reduction="none").mean(),
        POINTS,
        np.where(CLASSES == 2, -100, CLASSES),
    ),
    "distributions": (linear(3), ENTROPY, POINTS, CHANCES),
    "several labels": (linear(3), BINARY, POINTS, (CHANCES > 0.3).astype(float)),
    "several measurements": (linear(3), nn.MSELoss(), POINTS, CHANCES * [1, 2, 3]),
    "probabilities": (linear(None, nn.Sigmoid()), nn.BCELoss(), POINTS, BITS),
    "a mean and a variance": (linear(2), gaussian, POINTS, POINTS[:, 1]),
    "a column against quantiles": (linear(3), lambda out, y: (y - out).abs().mean(), POINTS, POINTS[:, :1]),
    "a mask": (linear(), lambda out, y: torch.where(y, -out, out).exp().mean(), POINTS, SIGNS > 0),
    "a loss that writes": (linear(), lambda out, y: (out * y.mul_(2).sub_(1)).neg().exp().mean(), POINTS, BITS),
}
MODULES = {
    "LSTM": (recurrent(nn.LSTM), ENTROPY, SERIES, CLASSES),
    "GRU": (recurrent(nn.GRU, num_layers=2, bidirectional=True), ENTROPY, SERIES, CLASSES),
    "RNN": (recurrent(nn.RNN), ENTROPY, SERIES, CLASSES),
    "tokens": (embedded(), ENTROPY, TOKENS, CLASSES),
    "padding": (embedded(padding_idx=0), ENTROPY, PADDED.astype(np.int32), CLASSES),
    "sparse gradients": (embedded(sparse=True), ENTROPY, TOKENS, CLASSES),
    "a bag": (nn.EmbeddingBag(9, 3), ENTROPY, TOKENS, CLASSES),
    "one token a row": (nn.Embedding(9, 3), ENTROPY, TOKENS[:, 0], CLASSES),
    "packed sequences": (
        Net(packed, words=nn.Embedding(9, 2), cell=nn.GRU(2, 4), out=nn.Linear(4, 3)),
        ENTROPY,
        PADDED,
        CLASSES,
    ),
    "a transformer": (transformer(), ENTROPY, PADDED, CLASSES),
    "the next token": (next_token(), ENTROPY, TOKENS, np.roll(TOKENS, 1, axis=1)),
    "a squeeze": (Net(lambda net, x: net.layer(x).squeeze(), layer=nn.Linear(2, 1)), BINARY, POINTS, BITS),
    "a branch": (
        on_layer(lambda net, x: net.layer(x) * (1 + (net.layer.bias[0].item() > 0))),
        ENTROPY,
        POINTS,
        CLASSES,
    ),
    "a pair": (on_layer(lambda net, x: (net.layer(x), x)), lambda out, y: ENTROPY(out[0], y), POINTS, CLASSES),
    "a write to the input": (on_layer(lambda net, x: net.layer(x.add_(1))), ENTROPY, POINTS, CLASSES),
    "a gradient as the output": (on_layer(slopes), nn.MSELoss(), POINTS, 2 * POINTS),
    "an alias": (aliased(), ENTROPY, POINTS, CLASSES),
}
FLOAT32_MODULES = {
    "x.float()": (on_layer(lambda net, x: net.layer(x.float())), ENTROPY, POINTS, CLASSES),
    "a first state": (
        Net(lambda net, x: net.cell(x, torch.zeros(1, len(x), 3))[1][0], cell=nn.GRU(2, 3, batch_first=True)),
        ENTROPY,
        SERIES,
        CLASSES,
    ),
    "one-hot tokens": (
        on_layer(lambda net, x: net.layer(functional.one_hot(x, 9).flatten(1).float()), 36),
        ENTROPY,
        TOKENS,
        CLASSES,
    ),
    "bytes": (on_layer(lambda net, x: net.layer(x / 255 if x.dtype == torch.uint8 else x)), ENTROPY, PIXELS, CLASSES),
}
CASES = TARGETS | MODULES


@pytest.mark.parametrize("name", CASES)
def test_a_module_trains_to_plain_pytorchs_loss(name):
    run = mfgfl.train(game_of(*CASES[name]))
    assert run.final_risk == pytest.approx(descended(*CASES[name])[1], rel=1e-10)
    assert not {warning.code for warning in run.warnings} & {"recoded_target", "low_precision", "guessed_task"}


@pytest.mark.parametrize("name", FLOAT32_MODULES)
def test_a_module_that_needs_float32_trains_in_it_and_says_so(name):
    run = mfgfl.train(game_of(*FLOAT32_MODULES[name]))
    assert run.final_risk == pytest.approx(descended(*FLOAT32_MODULES[name], torch.float32)[1], rel=1e-5)
    assert "low_precision" in [warning.code for warning in run.warnings]


@pytest.mark.parametrize("name", ["signed labels", "LSTM", "tokens", "a transformer", "the next token"])
def test_single_precision_gives_the_same_loss(name):
    run = mfgfl.train(game_of(*CASES[name], precision="float32"))
    assert run.final_risk == pytest.approx(descended(*CASES[name])[1], rel=1e-5)


def test_integers_keep_double_precision_where_their_type_does_not_matter():
    module = on_layer(lambda net, x: net.layer(x / 255))
    expected = descended(module, ENTROPY, PIXELS.astype(float), CLASSES)[1]
    assert mfgfl.train(game_of(module, ENTROPY, PIXELS, CLASSES)).final_risk == pytest.approx(expected, rel=1e-12)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_torchscript_module_trains_as_its_source_does():
    module, *rest = MODULES["tokens"]
    run = mfgfl.train(game_of(torch.jit.script(module), *rest))
    assert run.final_risk == pytest.approx(descended(module, *rest)[1], rel=1e-10)
    assert all(parameter.grad is None for parameter in module.parameters())


def test_tokens_from_a_file_reach_an_embedding(tmp_path):
    pd.DataFrame(TOKENS, columns=list("pqrs")).assign(site=SITES, y=CLASSES).to_csv(tmp_path / "t.csv", index=False)
    run = mfgfl.train(game_of(*MODULES["tokens"], {"table": None, "file": tmp_path / "t.csv"}))
    assert run.final_risk == pytest.approx(descended(*MODULES["tokens"])[1], rel=1e-10)


@pytest.mark.parametrize(
    ("module", "loss", "labels"), [(linear(2), ENTROPY, BITS.astype(int)), (linear(), BINARY, BITS)]
)
def test_signed_labels_are_numbered_with_a_warning_for_a_loss_that_cannot_take_them(module, loss, labels):
    run = mfgfl.train(game_of(module, loss, POINTS, SIGNS))
    assert run.final_risk == pytest.approx(descended(module, loss, POINTS, labels)[1], rel=1e-10)
    assert any("0 for -1, 1 for 1" in warning for warning in run.warnings)


@pytest.mark.parametrize(
    ("name", "metric", "score"),
    [
        ("signed labels", "accuracy", lambda out, y: np.mean(np.sign(out) == y)),
        ("signed labels", "log_loss", lambda out, y: np.mean(np.log1p(np.exp(-y * out)))),
        ("two soft labels", "accuracy", lambda out, y: np.mean((out > 0) == (y > 0.5))),
        ("two measurements", "accuracy", lambda out, y: np.mean((out > 4.75) == (y > 4.75))),
        ("probabilities", "log_loss", lambda out, y: -np.mean(np.log(np.where(y, out, 1 - out)))),
        ("classes from 1", "accuracy", lambda out, y: np.mean(out.argmax(axis=1) + 1 == y)),
        ("distributions", "accuracy", lambda out, y: np.mean(out.argmax(axis=1) == y.argmax(axis=1))),
        ("several labels", "accuracy", lambda out, y: np.mean((out > 0) == y)),
        ("the next token", "accuracy", lambda out, y: np.mean(out.argmax(axis=1) == y)),
        ("several measurements", "mae", lambda out, y: np.mean(np.abs(out - y))),
        ("counts", "mse", lambda out, y: np.mean((out - y) ** 2)),
        ("a mean and a variance", "mse", lambda out, y: np.nan),
    ],
)
def test_scores_read_the_outputs_as_the_loss_does(name, metric, score):
    expected = score(descended(*CASES[name])[0].detach().numpy(), CASES[name][3])
    run = mfgfl.train(game_of(*CASES[name]))
    assert run.history(metric, "train")[-1] == pytest.approx(expected, rel=1e-9, nan_ok=True)


def test_a_fault_turns_signed_labels_round():
    faults = [{"client": site, "time": 0, "labels": "flipped"} for site in "abc"]
    module, loss, x, y = TARGETS["signed labels"]
    game = game_of(module, loss, x, y)
    run = mfgfl.train(mfgfl.Game(data=game.data, training=game.training, fault=faults))
    assert run.final_risk == pytest.approx(loss(descended(module, loss, x, -y)[0], torch.tensor(y)).item(), rel=1e-10)


@pytest.mark.parametrize("name", ["LSTM", "padding", "a transformer"])
def test_second_derivatives_give_a_gradient_step_on_the_adapted_loss(name):
    """Per-FedAvg's step, by differentiating through the inner one."""
    module, loss, x, y = MODULES[name]
    plain, step = copy.deepcopy(module).double(), 0
    weights = dict(plain.named_parameters())
    for site in "abc":
        own_x, own_y = torch.tensor(x[site == SITES]), torch.tensor(y[site == SITES])
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            inner = torch.autograd.grad(loss(plain(own_x), own_y), list(weights.values()), create_graph=True)
            adapted = {key: value - 0.3 * slope for (key, value), slope in zip(weights.items(), inner, strict=True)}
            outer = loss(torch.func.functional_call(plain, adapted, own_x), own_y)
        step += len(own_y) / ROWS * nn.utils.parameters_to_vector(torch.autograd.grad(outer, list(weights.values())))
    settings = {"algorithm": "perfedavg", "inner_step": 0.3, "rounds": 1, "local_steps": 1, "batch": "all"}
    run = mfgfl.train(game_of(module, loss, x, y, **settings))
    np.testing.assert_allclose(run.server[0] - run.server[1], STEP * step, atol=1e-12)


OUTSIDE = linear(3)
RARE = np.where(np.arange(ROWS) == 5, 3, CLASSES)
LATE_TOKEN = np.where(np.arange(ROWS)[:, None] == 5, 9, TOKENS)
REFUSED = {
    "max_norm": (embedded(max_norm=50.0), ENTROPY, TOKENS, CLASSES, "changes its own weights"),
    "gradients by frequency": (embedded(scale_grad_by_freq=True), ENTROPY, TOKENS, CLASSES, "scale_grad_by_freq"),
    "time first": (recurrent(nn.LSTM, batch_first=False), ENTROPY, SERIES, CLASSES, "batch_first=True"),
    "rare dropout": (linear(3, nn.Dropout(1e-9)), ENTROPY, POINTS, CLASSES, r"module\.eval"),
    "a random loss": (linear(3), lambda out, y: ENTROPY(functional.dropout(out), y), POINTS, CLASSES, "random"),
    "a rare class's weight": (linear(4), nn.CrossEntropyLoss(torch.tensor([1.0, 1, 1, 5])), POINTS, RARE, "weights"),
    "ignored rows": (linear(4), ENTROPY, POINTS, np.where(RARE == 3, -100, RARE), "ignore_index"),
    "ignored tokens": (next_token(), nn.CrossEntropyLoss(ignore_index=0), TOKENS, PADDED, "ignore_index"),
    "a closure": (OUTSIDE, lambda out, y: ENTROPY(out, y) + OUTSIDE[0].weight.square().sum(), POINTS, CLASSES, "l2"),
    "a token out of range": (embedded(), ENTROPY, LATE_TOKEN, CLASSES, "every token.*IndexError"),
    "two inputs": (nn.Bilinear(2, 2, 3), ENTROPY, POINTS, CLASSES, "one tensor"),
    "three names for one output": (linear(), lambda out, y: BINARY(out, y), POINTS, SITES, "3 classes"),
    "no gradient": (linear(3), lambda out, y: ENTROPY(out.detach(), y), POINTS, CLASSES, "no gradient"),
    "huge tokens": (Net(lambda net, x: net.e(x % 9), e=embedded()), ENTROPY, TOKENS + 2**60, CLASSES, "would round"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_give_other_numbers_is_refused_with_its_remedy(name):
    *case, message = REFUSED[name]
    with pytest.raises(mfgfl.InputError, match=message):
        mfgfl.train(game_of(*case))


def test_single_precision_does_not_round_tokens():
    case = Net(lambda net, x: net.e(x % 9), e=embedded()), ENTROPY, TOKENS + 2**30, CLASSES
    assert mfgfl.train(game_of(*case)).final_risk == pytest.approx(descended(*case)[1], rel=1e-10)
    with pytest.raises(mfgfl.InputError, match=r'would round.*precision = "float64"'):
        mfgfl.train(game_of(*case, precision="float32"))


def test_a_missing_second_derivative_is_refused():
    with pytest.raises(mfgfl.InputError, match="second derivatives"):
        mfgfl.train(game_of(*MODULES["a bag"], algorithm="perfedavg"))


def test_a_gradient_hook_is_not_lost_in_silence():
    module = linear(3)
    module[0].weight.register_hook(torch.sign)
    with pytest.raises(mfgfl.InputError, match="gradient hook"):
        TorchModel(module, ENTROPY)

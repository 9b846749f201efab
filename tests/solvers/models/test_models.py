"""The model kernels against losses written out in NumPy, and against finite differences."""

import numpy as np
import pytest
from scipy.special import logsumexp

from mfgfl_solvers.models.batches import ClientTable, RowSets, equal_sets
from mfgfl_solvers.models.predictor import Architecture, BuiltInPredictor, derivatives, mean_losses, new_scratch
from mfgfl_solvers.models.products import multiply
from mfgfl_solvers.models.row_losses import LINEAR, LOGISTIC, SOFTMAX
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import bounded_exp, small_log1p
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, load_before, pack_size, store_before

FEATURES = 19
# Widths on both sides of a pack's, so that whole and partial packs are used.
MODELS = {
    "linear": (LINEAR, None),
    "logistic": (LOGISTIC, None),
    "softmax": (SOFTMAX, [3]),
    "wide softmax": (SOFTMAX, [21]),
    "mlp": (SOFTMAX, [17, 4]),
    "deep regression": (LINEAR, [5, 16, 1]),
}


class Problem:
    def __init__(self, name, row_count):
        random = np.random.default_rng(row_count)
        self.link, widths = MODELS[name]
        self.shapes = (
            list(zip([FEATURES, *(w + 1 for w in widths)], widths, strict=False)) if widths else [(FEATURES, 1)]
        )
        sizes = np.prod(self.shapes, axis=1)
        self.starts = sizes.cumsum() - sizes
        self.weights, self.direction = random.normal(0, 0.4, (2, sizes.sum()))
        self.model = Architecture(
            self.link, widths and np.column_stack([self.starts, self.shapes]), random.random(sizes.sum())
        )
        self.features = random.normal(size=(50, FEATURES))
        classes = widths[-1] if self.link == SOFTMAX else 2
        self.targets = (
            random.normal(size=50) if self.link == LINEAR else random.integers(classes, size=50).astype(float)
        )
        self.rows = random.integers(50, size=row_count)
        self.table = ClientTable(
            self.features, np.stack([self.targets] * 2), np.array([0, 50]), np.arange(50), np.ones(1)
        )

    def loss(self, weights):
        outputs, targets = self.features[self.rows], self.targets[self.rows]
        for start, shape in zip(self.starts, self.shapes, strict=True):
            inputs = np.column_stack([np.ones(len(outputs)), np.tanh(outputs)]) if start else outputs
            outputs = inputs @ weights[start : start + np.prod(shape)].reshape(shape)
        if self.link == SOFTMAX:
            losses = logsumexp(outputs, axis=1) - outputs[np.arange(targets.size), targets.astype(int)]
        elif self.link == LOGISTIC:
            losses = np.logaddexp(0, outputs[:, 0]) - targets * outputs[:, 0]
        else:
            losses = 0.5 * (outputs[:, 0] - targets) ** 2
        return losses.mean() + 0.5 * self.model.penalty @ weights**2

    def derivative(self, weights, along=None):
        guarded, sets = np.full((1, self.weights.size + 32), np.nan), equal_sets(self.rows[None])
        out, along = guarded[0, 16:-16].reshape(1, -1), None if along is None else along[None]
        derivatives(self.model, self.table, sets, weights[None], along, out, new_scratch(self.model))
        assert np.isnan(guarded).sum() == 32
        return out[0]


@pytest.fixture(params=[(name, rows) for name in MODELS for rows in (1, 13, 295)], ids=str)
def problem(request):
    return Problem(*request.param)


@pytest.mark.parametrize("scale", [1.0, 1000.0])
def test_value_is_the_mean_loss_plus_the_penalty(problem, scale):
    weights, model = scale * problem.weights, problem.model._replace(penalty=problem.model.penalty / scale**2)
    problem.model = model
    found = mean_losses(
        BuiltInPredictor(model, weights.size), problem.table, equal_sets(problem.rows[None]), weights[None]
    )[0]
    assert found == pytest.approx(problem.loss(weights), rel=1e-12)


def test_gradient_passes_finite_differences(problem):
    weights, nudges = problem.weights, 1e-5 * np.eye(problem.weights.size)
    expected = [(problem.loss(weights + nudge) - problem.loss(weights - nudge)) / 2e-5 for nudge in nudges]
    np.testing.assert_allclose(problem.derivative(weights), expected, rtol=0, atol=2e-8)


def test_hessian_product_passes_finite_differences(problem):
    ahead, behind = (problem.derivative(problem.weights + h * problem.direction) for h in (1e-6, -1e-6))
    found = problem.derivative(problem.weights, problem.direction)
    np.testing.assert_allclose(found, (ahead - behind) / 2e-6, rtol=0, atol=2e-8)


@pytest.mark.parametrize("name", ["logistic", "softmax"])
def test_a_sets_gradient_does_not_depend_on_its_neighbours(name):
    problem, edges = Problem(name, 700), np.cumsum([0, 3, 0, 100, 26, 300, 1, 128, 5, 0])
    predictor, sets = BuiltInPredictor(problem.model, 1), RowSets(problem.rows, edges[:-1], edges[1:], 0 * edges[1:])
    weights = problem.weights * np.arange(1, 4)[:, None]
    for index, found in enumerate(predictor.gradients(problem.table, sets, weights)):
        problem.rows = sets.rows[edges[index] : edges[index + 1]]
        np.testing.assert_array_equal(found, problem.derivative(weights[index % 3]) if problem.rows.size else 0)


@kernel()
def exponentials(values):
    for index in range(0, values.size, pack_size(values)):
        store_before(values, index, values.size, bounded_exp(load_before(values, index, values.size, 0.0)))


@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_exponential_is_right_to_rounding_and_keeps_nan(precision):
    values = np.append(np.linspace(-60, 60, 10_001), [np.nan, -np.inf, np.inf]).astype(precision)
    expected = np.exp(np.clip(values.astype(float), -60, 60))
    exponentials(values)
    np.testing.assert_allclose(values, expected, rtol=2 * np.finfo(precision).eps)


@kernel()
def logarithms(values):
    for index in range(0, values.size, pack_size(values)):
        store_before(values, index, values.size, small_log1p(load_before(values, index, values.size, 0.0)))


@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_logarithm_is_right_to_rounding_however_small(precision):
    values = np.concatenate([np.linspace(0, 1, 10_001), np.logspace(-26, 0, 100), [np.nan]]).astype(precision)
    expected = np.log1p(values.astype(float))
    logarithms(values)
    np.testing.assert_allclose(values, expected, rtol=2 * np.finfo(precision).eps)


@kernel()
def copy_one_pack(source, target, end):
    store_before(target, 1, end, load_before(source, 1, end, 0.0))


@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_a_partial_pack_ends_where_it_is_told_to(precision):
    source = np.arange(1, 40, dtype=precision)
    size = PACK_SIZE * 8 // source.itemsize
    for end in range(-2, size + 4):
        target = np.zeros_like(source)
        copy_one_pack(source, target, end)
        np.testing.assert_array_equal(target, np.where((source > 1) & (source <= min(end, size + 1)), source, 0))


@pytest.mark.parametrize("add", [False, True])
@pytest.mark.parametrize(("precision", "rounding"), [(np.float32, 2e-5), (np.float64, 1e-13)])
def test_products_of_many_shapes_touch_only_their_output(precision, rounding, add):
    random = np.random.default_rng(0)
    for rows, inner, columns in random.integers(2, 35, (100, 3)):
        left = random.normal(size=(inner + 2, rows + 2)).astype(precision)[1:-1, 1:-1].T
        right = random.normal(size=(inner, 40)).astype(precision)
        frame = random.normal(size=(40, 40)).astype(precision)
        expected = frame.astype(float)
        expected[:rows, :columns] = add * expected[:rows, :columns] + left.astype(float) @ right[:, :columns]
        multiply(left, right[:, :columns], frame[:rows, :columns], add)
        np.testing.assert_allclose(frame, expected, rtol=0, atol=rounding)

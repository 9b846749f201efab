"""Where each weight of a table's model lies in the flat vector, what it is called, and how it starts."""

from dataclasses import dataclass, replace

import numpy as np

from mfgfl.data.federation import Federation
from mfgfl.game.data_settings import Data
from mfgfl.game.user_model import FittedModel, UserModel
from mfgfl.limits import require_feasible
from mfgfl_solvers.models.predictor import Architecture, BuiltInPredictor, Predictor
from mfgfl_solvers.models.row_losses import LINEAR, LOGISTIC, SOFTMAX
from mfgfl_solvers.runtime.arrays import Flags, Floats, Integers

_BYTES_PER_NAME = 300
_ARRAYS_BY_CLIENT_AND_WEIGHT = 7


@dataclass(frozen=True)
class BuiltInLayout:
    """Each layer is an (input, output) matrix in C order whose first row, if it has one, holds the intercepts."""

    data: Data
    federation: Federation

    @property
    def link(self) -> int:
        if self.data.model == "logistic":
            return LOGISTIC
        return SOFTMAX if self.data.model != "linear" and self.federation.classes else LINEAR

    @property
    def shapes(self) -> list[tuple[int, int]]:
        hidden = self.data.hidden if self.data.model == "mlp" else ()
        inputs = [len(self.federation.feature_names), *(units + 1 for units in hidden)]
        return list(zip(inputs, [*hidden, len(self.federation.classes) if self.link == SOFTMAX else 1], strict=True))

    @property
    def size(self) -> int:
        return sum(inputs * outputs for inputs, outputs in self.shapes)

    def predictor(self, precision: str) -> Predictor:
        penalty = self.data.l2 * ~self._is_intercept() if self.data.l2 else np.empty(0)
        layers = self._layers() if self.data.model in ("softmax", "mlp") else None
        return BuiltInPredictor(Architecture(self.link, layers, penalty.astype(precision)), self.size)

    def parameters(self) -> tuple[str, ...]:
        """Such as "age" for one output, and "age→cat" or "age→h1.3" from an input to a class or hidden unit."""
        return self._names(self.federation.feature_names)

    def initial_weights(self) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of the model's own normal start.

        An MLP's deviations follow Glorot and Bengio's rule. Intercepts and all other models have none.
        """
        if len(self.shapes) == 1:
            return np.zeros(self.size), np.zeros(self.size)
        by_layer = [np.full(inputs * outputs, np.sqrt(2 / (inputs + outputs))) for inputs, outputs in self.shapes]
        return np.zeros(self.size), np.concatenate(by_layer) * ~self._is_intercept()

    def coefficients(self, weights: Floats) -> tuple[tuple[str, ...], Floats]:
        """The names and weights of the same model on the table's own, unstandardised columns."""
        federation = self.federation
        (inputs, outputs) = self.shapes[0]
        names = federation.feature_names
        first = weights[: inputs * outputs].reshape(inputs, outputs) / federation.feature_scale[:, None]
        shift = -federation.feature_mean @ first
        if federation.has_intercept:
            first[0] += shift
        elif federation.feature_mean.any():  # Centring the features has implied one.
            names = ("(intercept)" if "intercept" in names else "intercept", *names)
            first = np.vstack([shift, first])
        return self._names(names), np.concatenate([first.ravel(), weights[inputs * outputs :]])

    def weight_groups(self, categories_apart: bool) -> Integers:
        """(weight,): one number for the weights of each column of the table, and of each further parameter tensor."""
        names = [name if categories_apart else name.partition("=")[0] for name in self.federation.feature_names]
        columns = np.unique(names, return_inverse=True)[1]
        (_, outputs), *later = self.shapes
        tensor_sizes = np.array([size for rows, units in later for size in (units, (rows - 1) * units)], np.int64)
        tensors = columns.max() + 1 + np.arange(tensor_sizes.size)
        return np.concatenate([np.repeat(columns, outputs), np.repeat(tensors, tensor_sizes)])

    def input_squares(self) -> Floats | None:
        """(weight,): the mean square of the column that each multiplies, or NaN. None if no column has a size."""
        features = self.federation.train.features
        squares = np.einsum("rf,rf->f", features, features) / len(features)
        first_layer = np.repeat(np.where(squares > 0, squares, np.nan), self.shapes[0][1])
        return np.append(first_layer, np.full(self.size - first_layer.size, np.nan)) if squares.any() else None

    def _layers(self) -> Integers:
        """(layer, 3): where it starts in the vector, its inputs and its outputs."""
        shapes = np.array(self.shapes, np.int64)
        sizes = shapes.prod(axis=1)
        return np.column_stack([sizes.cumsum() - sizes, shapes])

    def _is_intercept(self) -> Flags:
        found = np.zeros(self.size, bool)
        for start, _, outputs in self._layers()[0 if self.federation.has_intercept else 1 :]:
            found[start : start + outputs] = True
        return found

    def _names(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        if self.data.model in ("linear", "logistic"):
            return inputs
        names: list[str] = []
        for depth, (_, width) in enumerate(self.shapes[:-1], 1):
            units = tuple(f"h{depth}.{unit}" for unit in range(1, width + 1))
            names += (f"{source}→{unit}" for source in inputs for unit in units)
            inputs = (f"h{depth}.intercept", *units)
        outputs = self.federation.classes or ("output",)
        return (*names, *(f"{source}→{output}" for source in inputs for output in outputs))


@dataclass(frozen=True)
class UserLayout:
    """The same methods for a user's own model, whose weights are grouped by parameter tensor."""

    model: FittedModel
    federation: Federation

    @property
    def size(self) -> int:
        return self.model.start.size

    def parameters(self) -> tuple[str, ...]:
        return self.model.parameters

    def initial_weights(self) -> tuple[Floats, Floats]:
        return self.model.start, np.zeros(self.size)

    def coefficients(self, weights: Floats) -> tuple[tuple[str, ...], Floats]:
        return self.model.parameters, weights

    def predictor(self, precision: str) -> Predictor:
        return self.model.predictor(precision)

    def weight_groups(self, categories_apart: bool) -> Integers:
        return np.unique([name.partition("[")[0] for name in self.model.parameters], return_inverse=True)[1]

    def input_squares(self) -> None:
        return None


WeightLayout = BuiltInLayout | UserLayout


def weight_layout(data: Data, federation: Federation) -> WeightLayout:
    layout: WeightLayout = BuiltInLayout(data, federation)
    if isinstance(data.model, UserModel):
        fitted = data.model.fit_to(federation.examples(data.known_task), data.l2)
        layout = UserLayout(fitted, replace(federation, warnings=federation.warnings + fitted.warnings))
    clients = len(federation.clients)
    require_feasible(
        f"A model of {layout.size:,} weights on {clients:,} clients",
        memory=layout.size * (_BYTES_PER_NAME + 8.0 * _ARRAYS_BY_CLIENT_AND_WEIGHT * clients),
        seconds=0.0,
        remedy="Use fewer data.features, classes or data.hidden units.",
    )
    return layout

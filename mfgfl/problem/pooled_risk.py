"""A table's pooled risk L*, and the model that minimises it."""

import numpy as np

from mfgfl.data.federation import Federation
from mfgfl.game.data_settings import Data
from mfgfl.problem.weight_layout import WeightLayout
from mfgfl_solvers.models.client_losses import client_values_and_gradients
from mfgfl_solvers.models.model import new_scratch
from mfgfl_solvers.runtime.arrays import Floats

# Separable classes have no optimum, so the search must end somewhere.
_MOST_ITERATIONS = 500


class PooledRisk:
    def __init__(self, data: Data, federation: Federation) -> None:
        self._federation, self._model = federation, WeightLayout(data, federation).model()

    def by_client(self, weights: Floats) -> tuple[Floats, Floats]:
        """L_k (client,) and ∇L_k (client, weight)."""
        rows, count = self._federation.train, len(self._federation.clients)
        values, gradients = np.zeros(count), np.zeros((count, weights.size))
        client_values_and_gradients(
            self._model, rows.features, rows.targets, rows.starts, np.arange(rows.targets.size),
            np.array(weights, dtype=float), values, gradients, new_scratch(self._model),
        )  # fmt: skip
        return values, gradients

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        values, gradients = self.by_client(weights)
        return float(self._federation.shares @ values), self._federation.shares @ gradients

    def optimum(self, start: Floats) -> Floats:
        from scipy.optimize import minimize

        options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-15, "gtol": 1e-10}
        return minimize(self, start, jac=True, method="L-BFGS-B", options=options).x

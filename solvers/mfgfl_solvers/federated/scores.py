"""How well models do on each client's rows."""

from typing import Any

from mfgfl_solvers.federated.batches import span_of
from mfgfl_solvers.federated.local_steps import subtract_multiple
from mfgfl_solvers.federated.setup import Table
from mfgfl_solvers.models.model import Model, gradient, penalty_value, row_totals
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel


@kernel()
def client_totals(
    model: Model,
    scored: Table,
    path: Floats,
    adapting_on: Any,
    inner_step: float,
    out: Floats,
    vectors: Floats,
    scratch: Floats,
) -> None:
    """The three `row_totals` of each model of `path` on each client, into `out` (total, model, client).

    Given a table in `adapting_on`, each client first takes one full-batch step on its rows there.
    """
    for client in range(out.shape[2]):  # Outermost, so that a client's rows stay in the cache.
        rows = scored.every_row[span_of(scored, client)]
        for index in range(len(path)):
            weights = path[index]
            if adapting_on is not None:
                own = adapting_on.every_row[span_of(adapting_on, client)]
                if own.size and rows.size:
                    gradient(model, adapting_on.features, adapting_on.targets[0], own, weights, vectors[0], scratch)
                    subtract_multiple(weights, inner_step, vectors[0], vectors[1])
                    weights = vectors[1]
            totals = row_totals(model.link, model.layers, scored.features, scored.targets[0], rows, weights, scratch)
            out[0, index, client], out[1, index, client], out[2, index, client] = totals


@kernel()
def penalties(penalty: Floats, path: Floats, out: Floats) -> None:
    for index in range(len(path)):
        out[index] = penalty_value(penalty, path[index])

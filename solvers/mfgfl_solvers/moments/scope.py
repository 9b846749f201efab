"""Which losses the closure covers, and roughly what it costs."""

from mfgfl_solvers.models.formula_model import FormulaModel, LossChange, table_part
from mfgfl_solvers.models.model import Model
from mfgfl_solvers.models.predictor import BuiltInPredictor
from mfgfl_solvers.models.row_losses import LINEAR, SOFTMAX
from mfgfl_solvers.models.table_model import TableModel
from mfgfl_solvers.moments import cubature

MOST_WEIGHTS = 100
# Up to here a linear model's noise is a table of fourth moments, and beyond it is summed over the rows in each step.
MOST_TABULATED_WEIGHTS = 24


def link_of(rows: TableModel) -> int | None:
    """None for a network."""
    if not isinstance(rows.predictor, BuiltInPredictor):
        return None
    link, layers, _ = rows.predictor.architecture
    return link if layers is None or (len(layers) == 1 and link == SOFTMAX) else None


def is_tabulated(rows: TableModel, weights: int) -> bool:
    return link_of(rows) == LINEAR and weights <= MOST_TABULATED_WEIGHTS


def needs_cubature(change: LossChange) -> bool:
    return change.formula is not None and change.formula.curvature_by_weight() is None


def uses_cubature(model: Model) -> bool:
    return isinstance(model, FormulaModel) and any(map(needs_cubature, model.changes))


def why_no_closure(model: Model, weights: int) -> str:
    """Empty if there is one."""
    if (rows := table_part(model)) and link_of(rows) is None:
        return "the model is a network, whose weights are far from normal"
    if weights > (most := cubature.MOST_WEIGHTS if uses_cubature(model) else MOST_WEIGHTS):
        return f"the covariance of {weights:,} weights is too costly, the limit being {most}"
    return ""


def is_exact(model: Model) -> bool:
    """Whether every loss is quadratic."""
    return not uses_cubature(model) and ((rows := table_part(model)) is None or link_of(rows) == LINEAR)


def has_adjoint(model: Model) -> bool:
    return not uses_cubature(model) and ((rows := table_part(model)) is None or link_of(rows) != SOFTMAX)


def tabulated_seconds(clients: int, weights: int, steps: float) -> float:
    """Forward and back, for quadratic losses."""
    size = weights + 1
    return steps * (22 * size**3 + size**4) * (4e-9 + 2e-10 * clients)


def forward_seconds(model: Model, clients: int, weights: int, steps: float) -> float:
    rows, size = table_part(model), weights + 1
    step = 7 * size**3 * (6e-10 + 1e-10 * clients) + uses_cubature(model) * (3e-4 + 1e-7 * clients * size**3)
    if rows and is_tabulated(rows, weights):
        step += size**4 * (1e-9 + 5e-11 * clients)
    elif rows:
        outputs = weights // rows.table.features.shape[1]
        step += (rows.table.every_row.size + 8 * clients) * (1e-8 + 1.5e-10 * size**2 + 6e-9 * (outputs**3 - 1))
    return steps * step

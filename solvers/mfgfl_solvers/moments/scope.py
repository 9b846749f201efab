"""Which losses the closure covers, and roughly what it costs."""

from mfgfl_solvers.models.formula_model import FormulaModel, LossChange, table_part
from mfgfl_solvers.models.model import Model
from mfgfl_solvers.models.predictor import BuiltInPredictor
from mfgfl_solvers.models.risk import TableRisk
from mfgfl_solvers.models.row_losses import LINEAR, SOFTMAX
from mfgfl_solvers.models.table_model import TableModel
from mfgfl_solvers.moments import cubature
from mfgfl_solvers.runtime.work import Seconds

MOST_WEIGHTS = 100
# Up to here a linear model's noise is a table of fourth moments, and beyond it is summed over the rows in each step.
MOST_TABULATED_WEIGHTS = 24


def link_of(rows: TableModel | TableRisk) -> int | None:
    """LINEAR, LOGISTIC or SOFTMAX for a regression, and None for a network."""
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
    """The reason in words, which is empty if the closure covers this model."""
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
    """The time of so many steps and their adjoint, for quadratic losses."""
    size = weights + 1
    return steps * (22 * size**3 + size**4) * Seconds.CLOSURE_TERM_WITH_ADJOINT.seconds(clients)


def forward_seconds(model: Model, clients: int, weights: int, steps: float) -> float:
    """The time of so many steps without their adjoint, for any losses."""
    rows = table_part(model)
    size = weights + 1
    step = 7 * size**3 * Seconds.CLOSURE_MATRIX_TERM.seconds(clients)
    if uses_cubature(model):
        step += Seconds.CUBATURE.seconds(clients * size**3)
    if rows and is_tabulated(rows, weights):
        step += size**4 * Seconds.CLOSURE_NOISE_TERM.seconds(clients)
    elif rows:
        outputs = weights // rows.table.features.shape[1]
        row_seconds = Seconds.FITTED_ROW.seconds(size**2) + Seconds.FITTED_SOFTMAX_TERM * (outputs**3 - 1)
        step += (rows.table.every_row.size + 8 * clients) * row_seconds
    return steps * step

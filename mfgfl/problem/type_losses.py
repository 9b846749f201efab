"""The losses that each type trains on, at the many points of a grid."""

from dataclasses import dataclass, replace

import numpy as np

from mfgfl.errors import InputError, NotFinite
from mfgfl.game.game import Game
from mfgfl.problem.client_losses import ClientLosses
from mfgfl.problem.client_types import SAME_TIME, ClientTypes
from mfgfl.problem.population import first_step_from
from mfgfl_solvers.models.formula_model import LossFunction, gradient_noise_at
from mfgfl_solvers.models.loss_tables import LossTable, RowsLoss
from mfgfl_solvers.models.risk import TableRisk
from mfgfl_solvers.models.table_model import TableModel
from mfgfl_solvers.runtime.arrays import Flags, Floats, Integers


@dataclass(frozen=True, eq=False)
class FormulaLoss:
    """Points are (weight, point)."""

    key: str
    formula: LossFunction
    gradient_noise: Floats | float = 0.0
    rows = 1

    def tabulate(self, points: Floats) -> LossTable:
        weights, count = points.shape
        with np.errstate(all="ignore"):
            gradient = self.formula.gradient_at(points.T).T
            variance = gradient_noise_at(self.formula, self.gradient_noise, points.T).T ** 2
        self._require(np.isfinite(gradient) & np.isfinite(variance), points)
        covariance = np.zeros((weights, weights, count))
        np.einsum("iin->in", covariance)[:] = variance
        return LossTable(self.values(points), gradient, covariance)

    def values(self, points: Floats) -> Floats:
        with np.errstate(all="ignore"):
            values = self.formula.value_at(points.T)
        self._require(np.isfinite(values), points)
        return values

    def _require(self, is_finite: Flags, points: Floats) -> None:
        if not is_finite.all():
            point = points[:, is_finite.argmin() % points.shape[1]].tolist()
            raise NotFinite(f"{self.key} is not finite at w = {point}. Set grid.bounds to a box in which it is.")


TypeLoss = FormulaLoss | RowsLoss
"""`values` is a table's `value` alone, which is all that a target needs. `rows` is the work of one point."""


@dataclass(frozen=True)
class TypeLosses:
    """Every loss that a type ever trains on: each type's clean one, then one for each fault."""

    losses: tuple[TypeLoss, ...]
    switches: tuple[tuple[int, float], ...]
    """The type and time of each fault, in order of time."""
    shares: Floats
    target: TypeLoss | None
    """L*, unless it is the types' mixture."""
    personal: float

    @property
    def fault_times(self) -> Floats:
        return np.array([time for _, time in self.switches], dtype=float)

    def on_clock_of(self, game: Game) -> "TypeLosses":
        """Under `rounds`, a fault waits for SGD's next step."""
        return self.with_faults_on_steps(game.training.step) if game.dynamics.aggregation == "rounds" else self

    def with_faults_on_steps(self, step: float) -> "TypeLosses":
        """Each fault waits for the first step of this length that starts at or after its time."""
        return replace(self, switches=tuple((kind, step * first_step_from(time, step)) for kind, time in self.switches))

    def in_force(self, times: Floats) -> Integers:
        """(step, type): the loss of each step, from the times at which they start and the horizon."""
        in_force = np.tile(np.arange(len(self.shares)), (times.size, 1))
        for index, (kind, time) in enumerate(self.switches, len(self.shares)):
            if (step := np.searchsorted(times, time - SAME_TIME * times[-1])) < times.size - 1:
                in_force[step:, kind] = index
        return in_force

    def risk(self, points: Floats, values: Floats | None = None) -> Floats:
        """L* at points (weight, point). Pass the losses' `values` there if they are at hand."""
        if self.target:
            return self.target.values(points)
        if values is None:
            values = np.array([loss.values(points) for loss in self.losses[: len(self.shares)]])
        return self.shares @ values[: len(self.shares)]

    def running_loss(self, points: Floats, values: Floats) -> Floats:
        """F = (1 − γ) L* + γ L_k for each loss, from the losses' values at the points."""
        return (1 - self.personal) * self.risk(points, values) + self.personal * values


def type_losses(types: ClientTypes) -> TypeLosses:
    """The losses that training uses, by type and ready to be tabulated."""
    game = types.game
    if game.data and game.data.model not in ("linear", "logistic"):
        raise InputError(
            f'data.model: the grid engine takes "linear" and "logistic", not "{game.data.model_kind}". '
            'Set solver.engine = "schedule".'
        )
    clients = ClientLosses(game, types.population)
    type_of = {int(members[0]): kind for kind, members in enumerate(types.members)}
    faults = [(client, fault) for client, fault in types.population.faults if client in type_of]
    losses: list[TypeLoss] = []
    for kind, members in enumerate(types.members):
        if clients.clean_rows:
            losses.append(_rows_loss(types, clients.clean_rows, members))
        else:
            key = f"client.{types.names[kind]}.loss"
            losses.append(FormulaLoss(key, clients.formulas[kind], clients.gradient_noise(kind)))
    for client, fault in faults:
        if fault.loss:
            losses.append(FormulaLoss("fault.loss", fault.loss, clients.gradient_noise(client)))
        elif clients.clean_rows:
            losses.append(_rows_loss(types, clients.clean_rows, np.array([client]), is_flipped=True))
    switches = tuple((type_of[client], fault.time) for client, fault in faults)
    return TypeLosses(tuple(losses), switches, types.shares, _target(types, clients), game.cost.personal)


def _target(types: ClientTypes, clients: ClientLosses) -> TypeLoss | None:
    if types.game.cost.target:
        return FormulaLoss("cost.target", types.game.cost.target)
    if clients.risk is clients.clients_risk and all(members.size == 1 for members in types.members):
        return None
    assert isinstance(clients.risk, TableRisk)
    return RowsLoss(clients.risk)


def _rows_loss(types: ClientTypes, rows: TableModel, members: Integers, is_flipped: bool = False) -> RowsLoss:
    """The members count as they do in the server's model."""
    influence = np.zeros_like(types.client_influence)
    influence[members] = types.client_influence[members]
    table = rows.table._replace(targets=rows.table.targets[1:]) if is_flipped else rows.table
    return RowsLoss(TableRisk(rows.predictor, table, influence), types.game.training.step * rows.batch_variance)

"""The normal closure of a training run, and the tests of whether it applies. `moments/server.py` has the equations."""

import numpy as np

from mfgfl.limits import memory_limit_bytes
from mfgfl.training.schedules import Schedule
from mfgfl.training.trainer import Trainer
from mfgfl_solvers.federated.forms import MomentumForm, momentum_form, step_form
from mfgfl_solvers.federated.round import FederatedProblem, RateTable
from mfgfl_solvers.models.formula_model import table_part
from mfgfl_solvers.models.row_losses import LINEAR
from mfgfl_solvers.moments import cubature
from mfgfl_solvers.moments.normal_risk import NormalRisk
from mfgfl_solvers.moments.scope import forward_seconds, is_tabulated, link_of, why_no_closure
from mfgfl_solvers.moments.server import RunClosure, ServerLaw
from mfgfl_solvers.runtime.work import Bytes

# Beyond these the clouds are too far from normal, and a forecast makes real runs.
MOST_LOGIT_VARIANCE = 2.0
MOST_MISS = 0.5
MOST_NOISE_FEEDBACK = 0.25
_MOST_SECONDS = 60.0


class NoClosure(Exception):
    """Its text completes "The closure does not apply, because …"."""


class TrainingClosure:
    """Raises NoClosure if the run's settings rule it out. `require_near_normal` tests its clouds afterwards."""

    def __init__(self, trainer: Trainer, schedule: Schedule) -> None:
        self._trainer = trainer
        self.origin = trainer.population.start_mean
        problem = trainer.problem_under(schedule)
        participation = trainer.setup.participation
        game = trainer.game
        self.server_steps = _server_steps(trainer, problem)
        if reason := why_no_closure(problem.model, self.origin.size):
            raise NoClosure(reason)
        if problem.kicks and not problem.kicks.noise.is_constant:
            raise NoClosure("the noise is a callable, and one that depends on the weights skews their clouds")
        target = game.cost.target
        if target and target.curvature_by_weight() is None and self.origin.size > cubature.MOST_WEIGHTS:
            raise NoClosure(f"cost.target is not quadratic, and has more than {cubature.MOST_WEIGHTS} weights")
        clients = participation.candidates.size
        self.seconds = forward_seconds(problem.model, clients, self.origin.size, game.sgd_steps)
        """The time of following all rounds once."""
        if self.seconds > max(_MOST_SECONDS, trainer.work.seconds(1000)) or _memory(trainer) > memory_limit_bytes():
            raise NoClosure(f"a covariance for each of {clients:,} clients would cost more than real runs")
        self.run = RunClosure(problem, participation, game.round_count, self.origin)
        self.risk = NormalRisk(trainer.losses.risk, self.origin)

    def first_law(self) -> ServerLaw:
        return self.run.first_law(self._trainer.start_deviations)

    def compile(self) -> None:
        """Compile the kernels now, so that the time reported for a forecast leaves that out."""
        self.run.clients.blocks[0].compile()
        self.risk.expansion(*self.first_law().of_weights())

    def require_near_normal(self, rates: RateTable) -> None:
        """Raises NoClosure if the clouds were far from normal in the rounds that `run` has followed."""
        clients = self.run.clients
        rows = table_part(self._trainer.setup.problem.model)
        influence = clients.motion.influence
        if not clients.worst_misses.max() <= MOST_MISS:
            raise NoClosure("a client's gradient is far from linear across its cloud, as near a double well's ridge")
        if rows and link_of(rows) != LINEAR and not influence @ clients.output_variances <= MOST_LOGIT_VARIANCE:
            raise NoClosure("the clients' logits vary so much from run to run that their clouds are skewed")
        if rows and link_of(rows) == LINEAR and rows.batching.size:
            # A batch's noise grows with the distance from the optimum. At 1 it would outgrow the pull back.
            candidates = self._trainer.setup.participation.candidates
            squares = np.vecdot(rows.table.features, rows.table.features)
            fourth, second = (np.add.reduceat(squares**power, rows.table.starts[candidates]) for power in (2, 1))
            rate = clients.motion.dt * np.abs(rates.values).max(axis=2).mean(axis=0)[rates.columns[candidates]]
            if influence @ (rate * fourth / second.clip(1e-300)) / (2 * rows.batching.size) > MOST_NOISE_FEEDBACK:
                raise NoClosure("the steps are so long for the batch size that the weights have heavy tails")


def _server_steps(trainer: Trainer, problem: FederatedProblem) -> MomentumForm:
    """Raises NoClosure unless the round is equal steps of plain or proximal SGD, and a server with momentum."""
    participation = trainer.setup.participation
    if trainer.game.privacy:
        raise NoClosure("clipping bends the clients' clouds")
    if trainer.game.training.sampling == "poisson":
        raise NoClosure("it covers cohorts of a fixed size")
    local_steps = step_form(problem)
    steps = momentum_form(problem)
    if steps is None or local_steps is None or local_steps.inner_step:
        raise NoClosure(f"it does not cover {trainer.game.training.algorithm_name}")
    rows = table_part(problem.model)
    has_unequal_steps = np.any(problem.fleet.full_steps[participation.candidates] != problem.fleet.clock_steps)
    if has_unequal_steps or (rows and rows.batching.by_epochs):
        raise NoClosure("it covers training.local_steps, and not epochs")
    if participation.stragglers and participation.keeps_partial_work:
        raise NoClosure("stragglers take a random number of steps")
    return steps


def _memory(trainer: Trainer) -> float:
    size = len(trainer.population.parameters) + 1
    rows = trainer.losses.clean_rows
    numbers_a_client = 32 * size**2 + (size**4 / 2 if rows and is_tabulated(rows, size - 1) else 0)
    table_bytes = rows.table.features.nbytes if rows else 0
    return Bytes.NUMBER * trainer.setup.participation.candidates.size * numbers_a_client + 3 * table_bytes

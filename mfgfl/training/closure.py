"""The normal closure of a training run, and where it does not apply."""

import numpy as np

from mfgfl.limits import is_feasible
from mfgfl.training.schedules import Schedule
from mfgfl.training.trainer import Trainer
from mfgfl_solvers.federated.rates import RateTable
from mfgfl_solvers.federated.rules import MomentumForm, StepForm
from mfgfl_solvers.models.formula_model import table_part
from mfgfl_solvers.models.row_losses import LINEAR
from mfgfl_solvers.moments import cubature
from mfgfl_solvers.moments.normal_risk import NormalRisk
from mfgfl_solvers.moments.scope import forward_seconds, is_tabulated, link_of, why_no_closure
from mfgfl_solvers.moments.server import RunClosure, ServerLaw

# Beyond these the clouds are too far from normal, and a forecast makes real runs.
MOST_LOGIT_VARIANCE, MOST_MISS, MOST_NOISE_FEEDBACK = 2.0, 0.5, 0.25
_MOST_SECONDS = 60.0


class NoClosure(Exception):
    """Its text completes "The closure does not apply, because …"."""


class TrainingClosure:
    def __init__(self, trainer: Trainer, schedule: Schedule) -> None:
        self._trainer, self.origin = trainer, trainer.population.start_mean
        problem, participation, game = trainer.problem_under(schedule), trainer.setup.participation, trainer.game
        self.server_steps = _server_steps(trainer, schedule)
        if reason := why_no_closure(problem.model, self.origin.size):
            raise NoClosure(reason)
        if problem.kicks and not problem.kicks.noise.is_constant:
            raise NoClosure("the noise is a callable, and one that depends on the weights skews their clouds")
        if (
            game.cost.target
            and game.cost.target.curvature_by_weight() is None
            and self.origin.size > cubature.MOST_WEIGHTS
        ):
            raise NoClosure(f"cost.target is not quadratic, and has more than {cubature.MOST_WEIGHTS} weights")
        clients = participation.candidates.size
        self.seconds = forward_seconds(problem.model, clients, self.origin.size, game.sgd_steps)
        """A rough estimate for all rounds."""
        if self.seconds > max(_MOST_SECONDS, trainer.seconds(1000)) or not is_feasible(memory=_memory(trainer)):
            raise NoClosure(f"a covariance for each of {clients:,} clients would cost more than real runs")
        self.run = RunClosure(problem, participation, game.round_count, self.origin)
        self.risk = NormalRisk(trainer.losses.risk, self.origin)

    def first_law(self) -> ServerLaw:
        return self.run.first_law(self._trainer.start_deviations)

    def compile(self) -> None:
        """So that a clock can leave it out."""
        self.run.clients.blocks[0].compile()
        self.risk.expansion(*self.first_law().of_weights())

    def require_near_normal(self, rates: RateTable) -> None:
        """Judges the rounds that `run` has been through."""
        clients, rows = self.run.clients, table_part(self._trainer.setup.problem.model)
        influence = clients.motion.influence
        if not clients.worst_misses.max() <= MOST_MISS:
            raise NoClosure("a client's gradient is far from linear across its cloud, as near a double well's ridge")
        if rows and link_of(rows) != LINEAR and not influence @ clients.output_variances <= MOST_LOGIT_VARIANCE:
            raise NoClosure("the clients' logits vary so much from run to run that their clouds are skewed")
        if rows and link_of(rows) == LINEAR and rows.batching.size:
            # A batch's noise grows with the distance from the optimum. At 1 it would outgrow the pull back.
            candidates, squares = (
                self._trainer.setup.participation.candidates,
                np.vecdot(rows.table.features, rows.table.features),
            )
            fourth, second = (np.add.reduceat(squares**power, rows.table.starts[candidates]) for power in (2, 1))
            rate = clients.motion.dt * np.abs(rates.values).max(axis=2).mean(axis=0)[rates.columns[candidates]]
            if influence @ (rate * fourth / second.clip(1e-300)) / (2 * rows.batching.size) > MOST_NOISE_FEEDBACK:
                raise NoClosure("the steps are so long for the batch size that the weights have heavy tails")


def _server_steps(trainer: Trainer, schedule: Schedule) -> MomentumForm:
    problem, participation, training = (
        trainer.problem_under(schedule),
        trainer.setup.participation,
        trainer.game.training,
    )
    form, steps = (
        problem.algorithm.client.step_form() or StepForm(inner_step=1.0),
        problem.algorithm.server.momentum_form(),
    )
    if steps is None or form.inner_step or problem.first_state(np.zeros((1, 1))).of_client_rule is not None:
        raise NoClosure(f"it does not cover {training.algorithm}")
    rows = table_part(problem.model)
    if (rows and rows.batching.by_epochs) or np.any(
        problem.fleet.full_steps[participation.candidates] != problem.fleet.clock_steps
    ):
        raise NoClosure("it covers training.local_steps, and not epochs")
    if participation.stragglers and participation.keeps_partial_work:
        raise NoClosure("stragglers take a random number of steps")
    return steps


def _memory(trainer: Trainer) -> float:
    size, rows = len(trainer.population.parameters) + 1, trainer.losses.clean_rows
    noise = size**4 / 2 if rows and is_tabulated(rows, size - 1) else 0
    return 8.0 * trainer.setup.participation.candidates.size * (32 * size**2 + noise) + 3 * (
        rows.table.features.nbytes if rows else 0
    )
